// Which of a server's files a seed needs, as far as the files fetched so far show.

import { type ClassRow, readClassRow } from "../catalog/rows.ts";
import { dataOffsetOf } from "../heap/tuple.ts";
import { CatalogOid, SYSTEM_CATALOGS } from "../catalog/system_catalogs.ts";
import { viewOf } from "../base/bytes.ts";
import { readHeapPage } from "../heap/page.ts";
import type { Locator } from "../wal/record.ts";
import { CONTROL_FILE, type DatabaseFolder, type DataFolder, MAP_FILE } from "./data_folder.ts";

/** The folders that hold transactions' outcomes. All their files are needed. */
export const LOG_FOLDERS: readonly string[] = [
  "pg_xact",
  "pg_multixact/offsets",
  "pg_multixact/members",
];

/**
 * The paths of the catalog files in one folder. It errs towards too many: `pg_class` may be torn or
 * out of date at this stage, so every version of every row that can be read counts.
 */
export function catalogPaths(folder: DataFolder, place: DatabaseFolder): string[] {
  const map = folder.readMap(place);
  if (!map) return [];
  const paths = [...map].filter(([oid]) => SYSTEM_CATALOGS.has(oid))
    .map(([, number]) => folder.pathOf(place, number));
  if (place.database === 0) return paths;
  // A rewrite may remove pg_class before it is fetched, so each catalog's original file counts too.
  for (const { oid, isMapped } of SYSTEM_CATALOGS.values()) {
    if (!isMapped) paths.push(folder.pathOf(place, oid));
  }
  for (const row of classRows(folder, { ...place, relNumber: map.get(CatalogOid.class) ?? 0 })) {
    const number = row.fileNumber || (row.rewriteOf && row.oid);
    const tablespace = row.tablespace || place.tablespace;
    if (number) paths.push(folder.pathOf({ ...place, tablespace }, number));
  }
  return paths;
}

/** Adds the catalog files of every database, as far as the folder's files name them, to `wanted`. */
export function addCatalogPaths(folder: DataFolder, wanted: Set<string>): void {
  for (const place of folder.databaseFolders()) {
    for (const file of catalogPaths(folder, place)) wanted.add(file);
  }
}

/** @param wanted Paths of catalog files whose numbers are not their catalogs' OIDs. */
export function isWanted(file: string, wanted: ReadonlySet<string>): boolean {
  const relation = /^((?:global|base|pg_tblspc)\/(?:.*\/)?(\d+))(?:\.\d+)?$/.exec(file);
  if (relation) return SYSTEM_CATALOGS.has(Number(relation[2])) || wanted.has(relation[1]);
  return ["PG_VERSION", "backup_label", CONTROL_FILE].includes(file) ||
    file.endsWith(`/${MAP_FILE}`) ||
    /^pg_wal\/[^/]+$/.test(file) || LOG_FOLDERS.some((log) => file.startsWith(`${log}/`));
}

function* classRows(folder: DataFolder, file: Locator): Generator<ClassRow> {
  const { layout } = folder.control;
  for (const [, page] of folder.pages(file)) {
    for (const { tuple } of readHeapPage(page) ?? []) {
      const data = viewOf(tuple.subarray(Math.max(0, dataOffsetOf(tuple))));
      if (data.byteLength < SYSTEM_CATALOGS.get(CatalogOid.class)!.minimumBytes) continue;
      const row = readClassRow({ xmin: 0, xmax: 0, tuple, data }, layout);
      if (SYSTEM_CATALOGS.has(row.rewriteOf || row.oid)) yield row;
    }
  }
}
