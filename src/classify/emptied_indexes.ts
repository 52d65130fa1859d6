// Keeps a standby able to plan queries although it gets no statistics, and to look for large objects.
//
// PostgreSQL reads those catalogs through their indexes, so each index must be valid, and must not
// point at rows that the standby lacks. Some dropped records therefore become images of an empty index
// instead of NOOPs:
//
// - A record that writes an index's metapage. Every build or copy of an index has one.
// - A record with an image of any page of the catalog. A standby made from a full backup starts with
//   rows there. Such an image would have repaired a page that the backup tore, or is the first change
//   to a page. From then on the old rows are out of date, and the empty index hides them.

import { dataCatalogOf, isDataIndex } from "../catalog/data_catalogs.ts";
import type { Mirror } from "../catalog/mirror.ts";
import type { RelationFile } from "../catalog/storage.ts";
import { isMetapage, roomForIndexes } from "../wal/empty_index.ts";
import { restoreImage } from "../wal/image.ts";
import type { BlockReference, Locator, RecordReader } from "../wal/record.ts";

const METAPAGE_BLOCK = 0;

/** The indexes that a standby should empty in place of this record, which is for a sieved catalog. */
export function indexesToEmpty(
  mirror: Mirror,
  record: RecordReader,
  file: RelationFile,
): Locator[] {
  const blocks = record.blocks.slice(0, record.blockCount);
  const first = blocks.find(({ block }) => block === METAPAGE_BLOCK);
  const writesMetapage = first !== undefined && isIndex(file, record, first);
  if (!writesMetapage && blocks.every(({ imageBytes }) => imageBytes === 0)) return [];

  const { index } = dataCatalogOf(file.catalogOid)!;
  const isMainIndex = file.catalogOid === index;
  const { tablespace, database, relNumber } = file;
  const indexes: Locator[] = [];
  if (writesMetapage || isMainIndex) indexes.push({ tablespace, database, relNumber });
  const main = isMainIndex ? undefined : findIndex(mirror, record, file, index);
  if (main) indexes.push(main);
  return indexes.slice(0, roomForIndexes(record.totalBytes));
}

/** Whether the file is an index. If its OID is only a guess, this looks for a metapage in block 0. */
function isIndex(file: RelationFile, record: RecordReader, first: BlockReference): boolean {
  if (file.certainty !== "guessed" || first.imageBytes === 0) return isDataIndex(file.catalogOid);
  return isMetapage(restoreImage(record, first));
}

/** The file of the index with this OID, in the database of `file`. */
function findIndex(
  { rule }: Mirror,
  record: RecordReader,
  { tablespace, database, relNumber, catalogOid }: RelationFile,
  oid: number,
): Locator | undefined {
  // CREATE DATABASE copies the index too, and its new pg_class may not be there yet.
  if (rule.activity.get(record.xid)?.newDatabase === database) return undefined;
  const named = rule.fileOfRelation(database, oid);
  if (named) return named;
  // There is no pg_class row to ask. If the catalog still has the file number that initdb gave it,
  // which is its OID, assume that its index has too.
  return relNumber === catalogOid ? { tablespace, database, relNumber: oid } : undefined;
}
