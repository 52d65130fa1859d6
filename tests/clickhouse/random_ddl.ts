// Random definitions and rows for a few names. Any statement may fail, so none counts on another.

import { BIG } from "../support/decoding.ts";
import type { Random } from "../support/random.ts";

const ROOTS = ["p", "q"];
const LEAVES = ["a", "b", "c", "d"];
const TABLES = [...ROOTS, ...ROOTS, ...LEAVES];
const COLUMNS = ["x", "y", "z"];
const LABELS = ["l", "m", "n"];
/** Types, each with a value that ClickHouse's type does not hold. */
const UNFIT = [
  ["date", "infinity"],
  ["timestamp", "0044-03-15 12:00 BC"],
  ["int[]", "[5:6]={1,2}"],
  ["numeric(12, 2)", "NaN"],
  ["numeric", "1e-30"],
];
const VIEWS = ["v", "w"];
const BAND = 10;
const BANDS = 3;

/** `put` adds a few rows, with a value in each column that the table has by then. */
export const SET_UP = `${BIG} CREATE SCHEMA s; CREATE TYPE side AS ENUM ('l', 'm');
  CREATE TYPE pair AS (a int);
  ALTER DATABASE postgres SET search_path = public, s;
  CREATE FUNCTION put(target regclass, serial int) RETURNS void LANGUAGE plpgsql AS $$
  BEGIN FOR i IN 1..6 LOOP BEGIN
    EXECUTE (SELECT format('INSERT INTO %s VALUES (%s)', target, string_agg(CASE
        WHEN attname = 'id' THEN ((serial * 7 + i * 11) % ${BAND * BANDS})::text
        WHEN attname = 'body' THEN format('big(%s)', (serial + i) % 2 * (200 + serial % 9) + 1)
        WHEN NOT attnotnull AND (serial + i + attnum) % 5 = 0 THEN 'NULL'
        WHEN atttypid = 'side'::regtype THEN format('(enum_range(NULL::side))[%s]', i % 2 + 1)
        WHEN atttypid = 'pair'::regtype THEN format('json_populate_record(NULL::pair, %L)',
          json_build_object('a', serial, 'x', i))
        WHEN atttypid = 'date'::regtype OR atttypid = 'timestamp'::regtype THEN quote_literal(
          ('{infinity,9999-12-31,0001-01-01,-infinity,2020-02-29}'::text[])[(serial + i) % 5 + 1])
        WHEN atttypid = 'int[]'::regtype THEN quote_literal(
          (ARRAY['{{1,2},{3,NULL}}', '[0:1]={1,2}', '{1,2}'])[(serial + i) % 3 + 1])
        WHEN atttypid = 'numeric'::regtype AND i < 3 THEN (ARRAY['''NaN''', serial || ' / 7e9'])[i]
        ELSE quote_literal(serial * 10 + i) END, ', ' ORDER BY attnum))
      FROM pg_attribute WHERE attrelid = target AND attnum > 0 AND NOT attisdropped);
  EXCEPTION WHEN integrity_constraint_violation THEN END; END LOOP; END $$;`;

/** The tables that ClickHouse must have. A root has none until it has a partition. */
export const FOLLOWED = `SELECT CASE nspname WHEN 's' THEN 's_' ELSE '' END || relname
  FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
  WHERE nspname IN ('public', 's') AND NOT relispartition AND relpersistence = 'p' AND (relkind IN ('r', 'm')
    OR EXISTS (SELECT FROM pg_partition_tree(c.oid) WHERE isleaf AND relkind = 'p'))`;

/** Runs the statement only for a table of which this holds in `pg_class`. */
function guarded(table: string, condition: string, statement: string) {
  return `DO $$ BEGIN IF (SELECT ${condition} FROM pg_class WHERE oid = '${table}'::regclass)
    THEN ${statement}; END IF; END $$`;
}

function swap(prefix: string, one: string, other: string, spare: string) {
  const steps = [[one, spare], [other, one], [spare, other]];
  return `DO $$ BEGIN ${steps.map(([from, to]) => `${prefix} ${from} TO ${to};`).join(" ")} END $$`;
}

function swapTables(...[one, other]: string[]) {
  return `DO $$ BEGIN ALTER TABLE ${one} RENAME TO spare; ALTER TABLE ${other} RENAME TO ${one};
    ALTER TABLE spare RENAME TO ${other}; END $$`;
}

function rows(random: Random, serial: number) {
  const [table, column, id] = [random.pick(TABLES), random.pick(COLUMNS), random.below(3)];
  return random.pick([
    `SELECT put('${table}', ${serial})`,
    `SELECT put('${table}', ${serial})`,
    `UPDATE ${table} SET k = k + 1 WHERE id % 3 = ${id}`,
    `UPDATE ${table} SET ${column} = DEFAULT WHERE id % 3 = ${id}`,
    `UPDATE ${table} SET id = (id + ${serial}) % ${BAND * BANDS} WHERE id % 7 = ${id}`,
    `DELETE FROM ${table} WHERE id % 5 = ${id}`,
  ]);
}

function definition(random: Random, serial: number, keys: string[]) {
  const [table, other] = [random.pick(TABLES), random.pick(TABLES)];
  const [root, leaf] = [random.pick(ROOTS), random.pick(LEAVES)];
  const [column, another] = [random.pick(COLUMNS), random.pick(COLUMNS)];
  const [label, next] = [random.pick(LABELS), random.pick(LABELS)].map((text) => `'${text}'`);
  const band = random.below(BANDS);
  const bounds = `FOR VALUES FROM (${band * BAND}) TO (${(band + 1) * BAND})`;
  const alter = `ALTER TABLE ${table}`;
  const type = random.pick(["int", "bigint", "text", "varchar(20)", "numeric(12, 2)", "numeric"]);
  const [limited, unfit] = random.pick(UNFIT);
  const key = random.pick(keys);
  const shape = `(id int ${key}, k int NOT NULL, body text, x int, e side, z date, secret text)`;
  // An unlogged partition writes no WAL, and so its root's copy lacks its rows.
  const attach = guarded(
    leaf,
    "relpersistence = 'p' AND relkind = 'r'",
    `DELETE FROM ${leaf} WHERE id / ${BAND} <> ${band};
      ALTER TABLE ${root} ATTACH PARTITION ${leaf} ${bounds}`,
  );
  return random.pick([
    `CREATE TABLE ${leaf} ${shape}`,
    `CREATE TABLE ${root} ${shape} PARTITION BY RANGE (id)`,
    `CREATE TABLE ${root} ${shape} PARTITION BY RANGE (id)`,
    `CREATE TABLE ${leaf} PARTITION OF ${root} ${bounds}`,
    `CREATE TABLE ${leaf} PARTITION OF ${root} ${bounds}`,
    `CREATE TABLE ${leaf} (LIKE ${root} INCLUDING ALL); SELECT put('${leaf}', ${serial})`,
    attach,
    attach,
    `ALTER TABLE ${root} DETACH PARTITION ${leaf}`,
    `ALTER TABLE ${root} DETACH PARTITION ${leaf}`,
    `DROP TABLE ${table}`,
    `TRUNCATE ${table}`,
    `TRUNCATE ${table}, ${other}`,
    `${alter} RENAME TO ${ROOTS.includes(table) ? root : leaf}`,
    swapTables(...random.chance(30) ? ROOTS : [leaf, random.pick(LEAVES)]),
    `${alter} SET SCHEMA ${random.pick(["public", "s"])}`,
    guarded(table, "relkind = 'r' AND NOT relispartition", `${alter} SET UNLOGGED`),
    `${alter} SET LOGGED`,
    `${alter} REPLICA IDENTITY ${random.pick(["FULL", "DEFAULT"])}`,
    `SELECT format('${alter} DROP CONSTRAINT %I, ADD PRIMARY KEY (${
      random.pick(["id", "id, k", "k, id"])
    })', conname) FROM pg_constraint WHERE conrelid = '${table}'::regclass AND contype = 'p' \\gexec\n`,
    `${alter} ADD ${column} ${type}`,
    `${alter} ADD ${column} ${type} ${random.pick(["", "NOT NULL"])} DEFAULT ${serial}`,
    `${alter} ADD ${column} ${limited} DEFAULT '${unfit}'`,
    `${alter} ADD ${column} int DEFAULT random() * 1000`,
    `${alter} DROP ${column}`,
    `${alter} RENAME ${column} TO ${another}`,
    swap(`${alter} RENAME`, column, another, "spare"),
    `${alter} ALTER ${column} TYPE ${type} USING ${column}::${type}`,
    `${alter} ALTER ${column} TYPE int USING length(${column}::text) + id`,
    `${alter} ALTER k TYPE ${random.pick(["int", "bigint"])}`,
    `${alter} ALTER ${column} ${random.pick(["SET", "DROP"])} NOT NULL`,
    `${alter} ALTER ${column} SET DEFAULT ${serial}`,
    `ALTER TYPE side RENAME VALUE ${label} TO ${next}`,
  ]);
}

/** Takes a table's key away or gives it back, or makes and removes equal rows. */
function keyless(random: Random) {
  const table = random.pick(TABLES);
  const dropKey = `SELECT format('ALTER TABLE ${table} DROP CONSTRAINT %I', conname)
    FROM pg_constraint WHERE conrelid = '${table}'::regclass AND contype = 'p' \\gexec\n`;
  return random.pick([
    dropKey,
    dropKey,
    `ALTER TABLE ${table} ADD PRIMARY KEY (id)`,
    `ALTER TABLE ${table} ADD PRIMARY KEY (id) DEFERRABLE`,
    `UPDATE ${table} SET id = id / ${BAND} * ${BAND} + (id + 1) % ${BAND}`,
    `ALTER TABLE ${table} REPLICA IDENTITY NOTHING`,
    `INSERT INTO ${table} SELECT * FROM ${table} LIMIT 3`,
    `DELETE FROM ${table} WHERE (tableoid, ctid) = (SELECT tableoid, ctid FROM ${table} LIMIT 1)`,
  ]);
}

/** What gives rows other places or other texts, and writes no row to the WAL or all of them. */
function upheaval(random: Random, serial: number) {
  const [table, view, column] = [random.pick(TABLES), random.pick(VIEWS), random.pick(COLUMNS)];
  // It reads no table, so that it keeps no DDL from working. Each refresh gives it other rows.
  const create = `CREATE MATERIALIZED VIEW ${view} AS SELECT g AS id, (random() * 2)::int AS k
    FROM generate_series(1, 9) g WHERE random() < 0.8; CREATE UNIQUE INDEX ON ${view} (id)`;
  return `SELECT setseed(${serial % 1000 / 1000}); ` + random.pick([
    create,
    create,
    `REFRESH MATERIALIZED VIEW ${view}`,
    `REFRESH MATERIALIZED VIEW CONCURRENTLY ${view}`,
    `REFRESH MATERIALIZED VIEW CONCURRENTLY ${view}`,
    random.pick([
      `REFRESH MATERIALIZED VIEW ${view} WITH NO DATA`,
      `DROP MATERIALIZED VIEW ${view}`,
    ]),
    `ALTER TABLE ${table} ADD ${column} pair DEFAULT json_populate_record(NULL::pair, '{"a": 1}')`,
    `ALTER TYPE pair ${random.pick([`ADD ATTRIBUTE ${column} int`, `DROP ATTRIBUTE ${column}`])}`,
    guarded(
      table,
      "relkind = 'r'",
      `CREATE INDEX falling ON ${table} (id DESC); CLUSTER ${table} USING falling; DROP INDEX falling`,
    ),
    `UPDATE ${table} SET secret = big(200)`,
  ]);
}

/** A psql script of that many transactions. With `losesKeys`, keys can be deferrable or absent. */
export function script(random: Random, firstSerial: number, count: number, losesKeys: boolean) {
  const lines = ["\\set ON_ERROR_STOP off", "\\set ON_ERROR_ROLLBACK on"];
  const keys = ["PRIMARY KEY", ...losesKeys ? ["PRIMARY KEY", "PRIMARY KEY DEFERRABLE", ""] : []];
  for (let serial = firstSerial; serial < firstSerial + count; serial++) {
    const statements = Array.from(
      { length: 1 + random.below(14) },
      () => {
        if (losesKeys && random.chance(20)) return keyless(random);
        if (random.chance(10)) return upheaval(random, serial);
        return random.chance(55) ? definition(random, serial, keys) : rows(random, serial);
      },
    );
    lines.push("BEGIN;", ...statements.map((each) => `${each};`));
    lines.push(random.chance(10) ? "ROLLBACK;" : "COMMIT;");
    if (random.chance(10)) lines.push(`VACUUM FULL ${random.pick(TABLES)};`);
  }
  return lines.join("\n");
}
