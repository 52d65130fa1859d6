// What the shadow's data folder has of each relation's file.

import { isDataIndex } from "../../catalog/data_catalogs.ts";
import type { Mirror } from "../../catalog/mirror.ts";
import { RelationFile } from "../../catalog/storage.ts";
import { isKept, type KeptFiles } from "../../classify/kept_files.ts";
import { setChecksum } from "../../seed/page_checksum.ts";
import { emptyMetapage } from "../../wal/empty_index.ts";
import type { Locator } from "../../wal/record.ts";
import type { FileFate } from "./data_paths.ts";

/** Undefined if the mirror does not know the file. */
export function knownFate(locator: Locator, mirror: Mirror, kept: KeptFiles): FileFate | undefined {
  const { tablespace, database, relNumber } = locator;
  const seen = mirror.storage.find(locator);
  const file = seen?.kind
    ? seen
    : mirror.rule.lookUp(new RelationFile(tablespace, database, relNumber));
  if (!file) return undefined;
  if (isKept(file, database, kept)) return "keep";
  if (file.kind !== "catalog") return "skip";
  // The planner opens the statistics and their indexes, so those files must be there.
  return isDataIndex(file.catalogOid) ? "emptyIndex" : "empty";
}

/**
 * What the shadow gets in place of a main fork that is not copied. An index's page always has a
 * checksum, which a server without data checksums ignores.
 */
export function emptyContents(fate: FileFate): Uint8Array {
  if (fate !== "emptyIndex") return new Uint8Array();
  const page = emptyMetapage();
  setChecksum(page, 0);
  return page;
}
