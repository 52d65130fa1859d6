// Random DML and DDL on plain, partitioned and inherited tables. It keeps no model of the schema:
// names come from small pools, so they are often reused, and a statement that fails is passed over.

import { BIG } from "../support/decoding.ts";
import type { Random } from "../support/random.ts";

const PLAIN = ["a", "b", "c", "d"];
const ROOTS = ["p", "q"];
const PARTITIONS = ["p0", "p1", "p2", "p3"];
const VIEWS = ["m", "n"];
const COLUMNS = "id int PRIMARY KEY, n int, body text, mood mood";
/** Each partition takes a quarter of the ids. */
const IDS = 40;

export const SET_UP = `${BIG} CREATE TYPE mood AS ENUM ('calm', 'glad'); CREATE SCHEMA s;
  ALTER DATABASE postgres SET search_path = public, s, s2;
  CREATE TABLE feed (id int PRIMARY KEY);`;

/** Makes again whichever of the first tables is missing, and fills them. */
export const REPLENISH = [
  ...Object.entries({
    a: `TABLE a (${COLUMNS})`,
    b: "TABLE b (PRIMARY KEY (id)) INHERITS (a)",
    c: `TABLE c (${COLUMNS})`,
    d: `TABLE s.d (${COLUMNS})`,
    p: `TABLE p (${COLUMNS}) PARTITION BY RANGE (id)`,
    q: `TABLE q (${COLUMNS}) PARTITION BY RANGE (id)`,
    p0: "TABLE p0 PARTITION OF p FOR VALUES FROM (0) TO (10)",
    p1: "TABLE p1 PARTITION OF p FOR VALUES FROM (10) TO (20)",
    p2: "TABLE p2 PARTITION OF q FOR VALUES FROM (20) TO (30)",
    m: "MATERIALIZED VIEW m AS TABLE feed",
  }).map(([name, definition]) => ifFree(name, `CREATE ${definition}`)),
  ...["a", "b", "c", "d", "p0", "p1", "p2"].map((name, index) =>
    insertInto(name, Math.max(0, index - 4) * 10, "big(200)")
  ),
].map((statement) => `DO $$ ${attempt(statement)} $$;`).join("\n");

function attempt(statement: string) {
  return `BEGIN ${statement}; EXCEPTION WHEN OTHERS THEN NULL; END;`;
}

/** Output without schemas needs names that are unique among them. */
function ifFree(name: string, statement: string) {
  return `IF to_regclass('${name}') IS NULL THEN ${statement}; END IF`;
}

/** A few rows that all fit one partition. */
function insertInto(table: string, id: number, body: string) {
  return `INSERT INTO ${table} (id, n, body, mood) SELECT g, g, ${body}, enum_first(NULL::mood)
    FROM generate_series(${id}, ${id - id % 10 + 9}, 2) g ON CONFLICT DO NOTHING`;
}

export function randomTransaction(random: Random) {
  const statements = Array.from({ length: 1 + random.below(5) }, () => {
    const statement = random.chance(55) ? dml(random) : ddl(random);
    return attempt(random.chance(5) ? `${statement}; RAISE 'undo'` : statement);
  });
  return `BEGIN; DO $$ BEGIN ${statements.join("\n")} END $$; ${
    random.chance(5) ? "ROLLBACK" : "COMMIT"
  };`;
}

function dml(random: Random) {
  const table = random.pick([...PLAIN, ...ROOTS, ...PARTITIONS]);
  const id = random.below(IDS);
  const body = random.pick(["NULL", "'short'", `big(${200 + id})`]);
  const some = `id % 3 = ${random.below(3)}`;
  const insert = insertInto(table, id, body);
  return random.pick([
    insert,
    insert,
    `UPDATE ${table} SET n = n + 1 WHERE ${some}`,
    `UPDATE ${table} SET body = ${body} WHERE ${some}`,
    `UPDATE ${table} SET id = ${id} WHERE id = (SELECT min(id) FROM ${table})`,
    `DELETE FROM ${table} WHERE id % 5 = ${random.below(5)}`,
    random.chance(70) ? `INSERT INTO feed VALUES (${id})` : "DELETE FROM feed",
  ]);
}

function ddl(random: Random) {
  const pool = random.pick([PLAIN, PLAIN, PARTITIONS, ROOTS]);
  const [one, other] = [random.pick(pool), random.pick(pool)];
  const [plain, parent, root] = [random.pick(PLAIN), random.pick(PLAIN), random.pick(ROOTS)];
  const [partition, view] = [random.pick(PARTITIONS), random.pick(VIEWS)];
  const start = 10 * random.below(4);
  const bounds = `FOR VALUES FROM (${start}) TO (${start + 10})`;
  const column = random.pick(["x", "y"]);
  const rename = (from: string, to: string) => `ALTER TABLE ${from} RENAME TO ${to}`;
  const choices = [
    `TRUNCATE ${random.pick(["", "ONLY "])}${one}`,
    `DROP TABLE ${one} CASCADE`,
    ifFree(plain, `CREATE TABLE ${plain} (${COLUMNS})`),
    ifFree(plain, `CREATE TABLE ${plain} (PRIMARY KEY (id)) INHERITS (${parent})`),
    ifFree(
      plain,
      `CREATE TABLE ${plain} AS TABLE ONLY ${parent}; ALTER TABLE ${plain} ADD PRIMARY KEY (id)`,
    ),
    ifFree(root, `CREATE TABLE ${root} (${COLUMNS}) PARTITION BY RANGE (id)`),
    ifFree(partition, `CREATE TABLE ${partition} PARTITION OF ${root} ${bounds}`),
    ifFree(other, rename(one, other)),
    `${rename(one, "spare")}; ${rename(other, one)}; ${rename("spare", other)}`,
    `${rename(one, "spare")}; UPDATE spare SET n = n + 1; ${rename("spare", one)}`,
    `${
      rename(plain, "spare")
    }; CREATE TABLE ${plain} (${COLUMNS}); INSERT INTO ${plain} VALUES (99);
      DROP TABLE ${plain}; ${rename("spare", plain)}`,
    `DROP TABLE ${plain} CASCADE; ${rename(parent, plain)}`,
    `DROP TABLE ${plain} CASCADE; CREATE TABLE ${plain} (${COLUMNS}); INSERT INTO ${plain} VALUES (1, 1)`,
    `CREATE TABLE spare (LIKE ${plain} INCLUDING ALL); INSERT INTO spare TABLE ONLY ${plain};
      DROP TABLE ${plain} CASCADE; ${rename("spare", plain)}`,
    `ALTER TABLE ${one} SET SCHEMA ${random.pick(["public", "s", "s2"])}`,
    random.pick(["ALTER SCHEMA s RENAME TO s2", "ALTER SCHEMA s2 RENAME TO s"]),
    `ALTER TABLE ${root} DETACH PARTITION ${partition}`,
    `ALTER TABLE ${root} ATTACH PARTITION ${partition} ${bounds}`,
    `ALTER TABLE ${plain} INHERIT ${parent}`,
    `ALTER TABLE ${plain} NO INHERIT ${parent}`,
    `ALTER TABLE ${random.pick([plain, partition])} SET UNLOGGED`,
    `ALTER TABLE ${plain} SET LOGGED; ALTER TABLE ${partition} SET LOGGED`,
    `ALTER TABLE ${one} ALTER n TYPE ${random.pick(["int", "bigint"])} USING n % 1000 * 2`,
    `ALTER TABLE ${one} ALTER body TYPE ${random.pick(["text", "varchar"])}`,
    `ALTER TABLE ${one} ADD ${column} int ${
      random.pick(["", "DEFAULT 7", "DEFAULT random() * 9"])
    }`,
    `ALTER TABLE ${one} DROP ${column}`,
    `ALTER TABLE ${one} RENAME ${column} TO ${random.pick(["x", "y"])}`,
    `ALTER TABLE ${one} REPLICA IDENTITY ${random.pick(["FULL", "DEFAULT"])}`,
    `EXECUTE format('CLUSTER ${plain} USING %I', (SELECT relname FROM pg_class, pg_index
      WHERE oid = indexrelid AND indrelid = '${plain}'::regclass LIMIT 1))`,
    `ALTER TYPE mood RENAME VALUE ${random.pick(["'calm' TO 'cool'", "'cool' TO 'calm'"])}`,
    `REFRESH MATERIALIZED VIEW ${view} ${random.pick(["", "", "WITH NO DATA"])}`,
    ifFree(view, `CREATE MATERIALIZED VIEW ${view} AS TABLE feed`),
    random.chance(30) ? `DROP MATERIALIZED VIEW ${view}` : `ALTER MATERIALIZED VIEW m RENAME TO n`,
  ];
  return random.pick(choices);
}
