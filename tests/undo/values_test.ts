// Hostile names and values come back as they were, whatever the session's settings are.

import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { testOnOneMajor } from "../support/majors.ts";
import { Scene } from "./support.ts";

/** PostgreSQL 19 no longer has the old kind of string literal. */
const oldLiterals = (major: number) => `standard_conforming_strings=${major < 19 ? "off" : "on"}`;

const hostileSession = (major: number) => ({
  PGCLIENTENCODING: "SJIS",
  PGOPTIONS: [
    "search_path=trap,public,pg_catalog",
    "DateStyle=German,DMY",
    "IntervalStyle=sql_standard",
    "TimeZone=Asia/Kathmandu",
    oldLiterals(major),
    "backslash_quote=off",
    "xmloption=document",
    "array_nulls=off",
    "extra_float_digits=-10",
    "bytea_output=escape",
    "quote_all_identifiers=on",
    "transform_null_equals=on",
    "default_transaction_read_only=on",
    "default_transaction_isolation=serializable",
    "statement_timeout=1000",
    "client_min_messages=error",
  ].map((setting) => `-c ${setting}`).join(" "),
});

const VALUES: [type: string, ...values: string[]][] = [
  ["date", "'2024-02-03'", "'0044-03-15 BC'", "'infinity'"],
  ["timestamptz", "'1880-01-02 03:04:05.678901+05'", "'-infinity'"],
  ["interval", "'-1 day +2 hours'", "'-1 year 2 months -3 days'"],
  ["float8", "0.1 + 0.2::float8", "'inf'::float8 - 'inf'", "'-0'", "5e-324"],
  ["numeric", "1.500", "'NaN'", "1e-40"],
  ["money", "'-92233720368547758.08'", "'0.01'"],
  ["bytea", String.raw`'\x005c2e0a'`, "''"],
  ["text[]", `ARRAY[NULL, 'NULL', '', 'a"b']`, "'[-1:0]={a,b}'"],
  ["xml", "'text <a/> and more'"],
  ["json", `' {"a":1, "a":\n2} '`],
  ["jsonb", `'{"a": [1.0, null, "\\n"]}'`],
  ["char(3)", "'a'"],
  ['"char"', "'\\'"],
  ["bit(3)", "B'101'"],
  ["varbit", "B''"],
  ["regclass", "'public.plain'", "'trap.plain'", "'pg_class'"],
  ["tsvector", "'a:1 ''b c'''"],
  ["box[]", "ARRAY[box '(1,1),(0,0)', box '(2,2),(1,1)']"],
  ["tstzmultirange", "'{[2024-01-01,2024-02-01)}'"],
];

const literal = (text: string) => `'${text.replaceAll("'", "''")}'`;
const name = (text: string) => `"${text.replaceAll('"', '""')}"`;

testOnOneMajor(2, "undo keeps text as text", async (major, test) => {
  await using scene = await Scene.create(major);
  const marker = `${scene.cluster.folder}/x`;
  const attacks = [
    "\n\\.\n\\! touch x\n",
    "\r\\! touch x\r",
    "\t `touch x`",
    "'; COMMIT; CREATE TABLE x (); --",
    '"; */ $$ $q$ %s %1$L :DBNAME @ \\',
    "\\N",
    "\\?",
    "\\.",
    "é\u2028😀\x1b[2J\b\v\f",
  ];
  const assertUndoes = async (setUp: string, mistake: string) => {
    const { xids, expected } = await scene.play({ setUp, mistake });
    const { bytes, summary } = await scene.undo(xids);
    const { code, stderr } = await scene.psql(bytes, { env: hostileSession(major) });
    assert.equal(code, 0, stderr);
    assert.equal(await scene.dump(), expected);
    assert.doesNotMatch(summary.replaceAll("\n", ""), /\p{Cc}/u);
    return bytes;
  };

  await test.step("in values of every kind", async () => {
    const columns = VALUES.map(([type], index) => `c${index} ${type}`);
    const rows = [0, 1, 2, 3].map((row) => `(${VALUES.map(([, ...all]) => all[row] ?? "NULL")})`);
    await assertUndoes(
      `CREATE SCHEMA trap; CREATE TABLE plain (); CREATE TABLE trap.plain ();
      CREATE FUNCTION trap.format(text, regclass) RETURNS text LANGUAGE sql AS 'SELECT 1 / 0 || $1';
      CREATE FUNCTION format(text, regclass) RETURNS text LANGUAGE sql AS 'SELECT 1 / 0 || $1';
      CREATE TABLE undo_tables (); CREATE TABLE undo_found (); CREATE TABLE undo_1 ();
      CREATE TABLE t (${columns}, n int); CREATE TABLE u (LIKE t);
      ${rows.map((row) => `INSERT INTO t VALUES ${row};`).join("")} INSERT INTO u TABLE t`,
      "DELETE FROM t; UPDATE u SET n = 1",
    );
  });

  await test.step("in names and strings", async () => {
    const [schema, type, table, child] = attacks.slice(0, 4).map(name);
    const columns = [...attacks, "id", "action", "at", "rel", "k1", "s", "t", "f"].map(name);
    const bytes = await assertUndoes(
      `CREATE SCHEMA ${schema}; CREATE TYPE ${schema}.${type} AS ENUM (${attacks.map(literal)});
      CREATE TABLE ${schema}.${table} (${
        columns.map((each) => `${each} text`)
      }, e ${schema}.${type},
        CONSTRAINT ${columns[4]} PRIMARY KEY (${columns.slice(3)}));
      CREATE TABLE ${child} (LIKE ${schema}.${table},
        CONSTRAINT ${columns[4]} FOREIGN KEY (${columns.slice(3)}) REFERENCES ${schema}.${table}
        ON UPDATE CASCADE ON DELETE CASCADE);
      CREATE TRIGGER ${columns[4]} BEFORE UPDATE ON ${child} FOR EACH ROW
        EXECUTE FUNCTION suppress_redundant_updates_trigger();
      INSERT INTO ${schema}.${table} SELECT ${columns.map(() => "v")}, v::${schema}.${type}
        FROM unnest(ARRAY[${attacks.map(literal)}]) v;
      INSERT INTO ${child} TABLE ${schema}.${table}`,
      `DELETE FROM ${schema}.${table} WHERE id < 'A'; UPDATE ${schema}.${table} SET id = id || '!'`,
    );
    await scene.refuses(bytes, /Nothing was changed/);
    // Pasted into a terminal, a script goes on after an error, and psql reads the data as its own input.
    const text = new TextDecoder().decode(bytes);
    const before = await scene.dump();
    const pasted = text.replace("ON_ERROR_STOP on", "ON_ERROR_STOP off").replace(
      "DO $$",
      "FAIL; $&",
    );
    await scene.psql(pasted, { env: { PGOPTIONS: `-c ${oldLiterals(major)}` } });
    assert.equal(await scene.dump(), before);
    assert.equal(await scene.sql("SELECT to_regclass('x')"), "");
    assert(!existsSync(marker));
  });

  for (const encoding of ["EUC_JP", "SQL_ASCII"]) {
    await test.step(`in a database in ${encoding}`, async () => {
      scene.database = "postgres";
      await scene.sql(`CREATE DATABASE "${encoding}" TEMPLATE template0 ENCODING '${encoding}'`);
      scene.database = encoding;
      await scene.takeSnapshot();
      const text = String.raw`E'\xc4\xa1\\'`;
      await assertUndoes(
        `SELECT format('CREATE TABLE %1$I (%1$I text); CREATE VIEW v (c) AS TABLE %1$I', ${text}) \\gexec
        INSERT INTO v VALUES (${text})`,
        "DELETE FROM v",
      );
    });
  }
});
