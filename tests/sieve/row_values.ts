// A workload that puts marked row values into statistics and large objects.

import assert from "node:assert/strict";

/** No statement has one of these whole. */
export const STATISTICS = ["SECRET_TAX_NUMBER", "SECRET_SECRET_LONG_NOTE", "SECRET_PAIRED_VALUE"];
export const LARGE_OBJECTS = ["SECRET_SMALL_OBJECT", "PACKED_OBJECT_".repeat(4)];
export const SECRETS = [...STATISTICS, ...LARGE_OBJECTS];

/** The statistics of `note` are compressed and out of line. Only extended statistics have `pair`. */
export const PEOPLE = `
  CREATE TABLE people AS SELECT g % 7 AS n, 'SECRET_' || 'TAX_NUMBER' || g % 5 AS tax,
    'SECRET_' || 'SECRET_LONG_NOTE' || repeat(md5(g::text) || md5((-g)::text), 9) AS note,
    'SECRET_' || 'PAIRED_VALUE' AS pair
  FROM generate_series(1, 100) g;
  CREATE STATISTICS paired ON n, (pair || n) FROM people;
  ALTER TABLE people ALTER pair SET STATISTICS 0;`;

export const WRITE_VALUES = `
  ANALYZE people, pg_class;
  SELECT lo_from_bytea(0, convert_to('SECRET_' || 'SMALL_OBJECT', 'UTF8')),
    lo_from_bytea(0, convert_to(repeat('PACKED_OBJECT_', 4096), 'UTF8'));`;

/** It reads each of the three catalogs through its index, as the planner and `lo_get` do. */
const READ_VALUES = `
  EXPLAIN SELECT FROM pg_class c JOIN pg_attribute ON attrelid = c.oid WHERE relname = 'people';
  SET enable_seqscan = off;
  SELECT (SELECT count(s::text) FROM pg_statistic s WHERE starelid > 0),
    (SELECT count(d::text) FROM pg_statistic_ext_data d WHERE stxoid > 0),
    (SELECT coalesce(sum(length(lo_get(oid))), 0) FROM pg_largeobject_metadata),
    (SELECT count(result) FROM
      (SELECT bt_index_check(index) FROM unnest('{2696, 2841, 3433, 3431, 2683}'::oid[]) index)
      checks (result));`;

/** Plans a query on a standby, and counts its statistics, extended statistics and object bytes. */
export async function valuesOn(sql: (script: string) => Promise<string>) {
  const counts = (await sql(READ_VALUES)).split("\n").at(-1)!.split("|").map(Number);
  assert.equal(counts.pop(), 5, "amcheck has seen each index");
  return counts;
}
