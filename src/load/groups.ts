// Divides the tables of a load into groups. Each has a snapshot of its own, and is kept once it is done.

import type { Connection } from "../pg/connection.ts";

/** This bounds the locks that are held at once. */
const MAX_TABLES = 500;
/** Each group costs a checkpoint, which on a pipe takes seconds. So there are not many, and none is small. */
const MIN_BYTES = 128 * 1024 * 1024;
const GROUP_COUNT = 16;

/** Asking for a table's size takes a lock, so the planner's figure stands in where that would wait. */
const SIZES = `
  SELECT oid, greatest(reltuples, 0)::int8,
    CASE WHEN oid IN (SELECT relation FROM pg_locks WHERE mode = 'AccessExclusiveLock')
      THEN relpages * 8192::int8 ELSE pg_table_size(oid) END
  FROM pg_class WHERE oid = ANY ($1)`;

export interface LoadPlan {
  /** The OIDs of each group's tables. */
  readonly groups: number[][];
  readonly estimatedRows: number;
}

export async function planGroups(
  connection: Connection,
  oids: readonly number[],
): Promise<LoadPlan> {
  const rows = await connection.query(SIZES, [`{${oids}}`]);
  const sum = (column: number): number => rows.reduce((sum, row) => sum + Number(row[column]), 0);
  const sizes = new Map(rows.map(([oid, , bytes]) => [Number(oid), Number(bytes)]));
  return { groups: groupsOf(oids, sizes, sum(2)), estimatedRows: sum(1) };
}

function groupsOf(
  oids: readonly number[],
  sizes: ReadonlyMap<number, number>,
  totalBytes: number,
): number[][] {
  const maxBytes = Math.max(MIN_BYTES, totalBytes / GROUP_COUNT);
  const groups: number[][] = [];
  let bytes = Infinity;
  for (const oid of oids.toSorted((a, b) => a - b)) {
    const size = sizes.get(oid) ?? 0;
    if (bytes + size > maxBytes || groups.at(-1)!.length === MAX_TABLES) {
      groups.push([]);
      bytes = 0;
    }
    groups.at(-1)!.push(oid);
    bytes += size;
  }
  return groups;
}
