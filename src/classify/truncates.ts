// Recognizes TRUNCATE below `wal_level=logical`, where it has no record of its own.

import type { Mirror } from "../catalog/mirror.ts";
import { type ClassRow, readClassRow } from "../catalog/rows.ts";
import type { RelationFile } from "../catalog/storage.ts";
import { isSystemRelation } from "../catalog/system_relations.ts";
import { type CatalogView, EVERYONE } from "../catalog/view.ts";
import type { RecordReader } from "../wal/record.ts";
import { heapBlock, readHeapUpdate } from "../wal/records/heap.ts";
import { readSmgrTruncate, SMGR_TRUNCATE_HEAP } from "../wal/records/storage.ts";
import { HeapOp, Rmgr } from "../wal/rmgr.ts";

/**
 * The table that a write to `pg_class` truncates, once the mirror has redone it. TRUNCATE gives a table a
 * new file. So does a move, but in another tablespace, and a rewrite, but one that another relation had.
 */
export function tableGivenEmptyFile(
  mirror: Mirror,
  pgClass: RelationFile,
  record: RecordReader,
): number | undefined {
  const isUpdate = record.is(Rmgr.heap, HeapOp.update) || record.is(Rmgr.heap, HeapOp.hotUpdate);
  if (!isUpdate) return undefined;
  const heap = pgClass.heap!;
  const { oldOffnum, newOffnum } = readHeapUpdate(record);
  const { block } = heapBlock(record);
  const [before, after] = [
    heap.rowAt(record.blockWithId(1)?.block ?? block, oldOffnum),
    heap.rowAt(block, newOffnum),
  ].map((row) => row && readClassRow(row, mirror.layout));
  if (!before || !after || before.fileNumber === after.fileNumber) return undefined;
  const sharesFile = (other: ClassRow): boolean =>
    other.oid !== after.oid && other.tablespace === after.tablespace && other.persistence !== "t";
  const isRewrite = heap.findBySecondKey(after.fileNumber)
    .some((row) => sharesFile(readClassRow(row, mirror.layout)));
  if (isRewrite || before.tablespace !== after.tablespace) return undefined;
  return isLoggedTable(after, mirror.view(pgClass.database, EVERYONE)) ? after.oid : undefined;
}

/**
 * The table that a Storage/TRUNCATE record truncates. TRUNCATE empties a file in place only if its own
 * subtransaction made that file. Vacuum shortens files too, but cannot see such a one.
 */
export function tableEmptiedInPlace(mirror: Mirror, record: RecordReader): number | undefined {
  const { blkno, rlocator: { database, relNumber, tablespace }, flags } = readSmgrTruncate(record);
  if (blkno !== 0 || !(flags & SMGR_TRUNCATE_HEAP)) return undefined;
  if (mirror.view(database).relationInFile(relNumber, tablespace)) return undefined;
  const view = mirror.view(database, EVERYONE);
  const table = view.relationInFile(relNumber, tablespace);
  return table && isLoggedTable(table, view) ? table.oid : undefined;
}

function isLoggedTable(row: ClassRow, view: CatalogView): boolean {
  return row.kind === "r" && row.persistence === "p" && !isSystemRelation(row, view);
}
