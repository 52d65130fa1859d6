// `check` reads the catalogs by queries, and a stream from their files. Both must give the same shapes.

import assert from "node:assert/strict";
import type { Mirror } from "../../src/catalog/mirror.ts";
import { loggedTables, userRelations } from "../../src/catalog/tables.ts";
import { queryCatalogs } from "../../src/seed/query_catalogs.ts";
import { seedMirror } from "../../src/seed/seed.ts";
import { Cluster } from "../../tools/postgres/cluster.ts";
import { testOnOneMajor } from "../support/majors.ts";

const SCHEMA = `
  SET client_encoding = UTF8;
  CREATE SCHEMA "Süd"; CREATE EXTENSION hstore; CREATE TYPE mood AS ENUM ('süß', 'sour');
  CREATE TYPE pair AS (a mood[], b int4multirange); CREATE DOMAIN price AS numeric(12, 2);
  CREATE TYPE word;
  CREATE FUNCTION word_in(cstring) RETURNS word LANGUAGE internal STRICT AS 'textin';
  CREATE FUNCTION word_out(word) RETURNS cstring LANGUAGE internal STRICT AS 'textout';
  CREATE TYPE word (INPUT = word_in, OUTPUT = word_out, LIKE = text);
  CREATE TABLE "Süd".kinds (gone int, "größe" price, p pair, h hstore, w word, m money, c regclass,
    f regprocedure, o regoperator, r regrole, l regcollation, d regconfig, a int, b text,
    g int GENERATED ALWAYS AS (a + 1) STORED, PRIMARY KEY (b, a) DEFERRABLE);
  ALTER TABLE "Süd".kinds DROP gone;
  CREATE TABLE whole (id int NOT NULL, at date NOT NULL) PARTITION BY RANGE (at);
  CREATE TABLE part (at date NOT NULL, id int NOT NULL); ALTER TABLE whole ATTACH PARTITION part DEFAULT;
  CREATE UNIQUE INDEX one ON part (id) INCLUDE (at); ALTER TABLE part REPLICA IDENTITY USING INDEX one;
  CREATE TABLE parent (); CREATE TABLE child (x int) INHERITS (parent); CREATE UNLOGGED TABLE loose ();
  CREATE MATERIALIZED VIEW totals AS SELECT 1 n; CREATE VIEW seen AS SELECT 1;
  VACUUM FULL pg_class, pg_index; CREATE ROLE nobody LOGIN;`;

function definitionsIn(mirror: Mirror) {
  const byOid = <Table extends { oid: number }>(tables: Iterable<Table>) =>
    [...tables].sort((a, b) => a.oid - b.oid);
  const { cluster, database, transactions: { isLogical } } = mirror;
  const [tables, relations] = [loggedTables(mirror, database!), userRelations(mirror, database!)];
  return { cluster, database, isLogical, tables: byOid(tables), relations: byOid(relations) };
}

testOnOneMajor(
  2,
  "a role with no rights gets by queries the shapes that a seed gives",
  async (major) => {
    await using cluster = await Cluster.create(major);
    await cluster.sql("CREATE DATABASE old ENCODING LATIN1 LOCALE 'C' TEMPLATE template0");
    await cluster.sql(SCHEMA, "old");
    const queried = definitionsIn(await queryCatalogs(`${cluster.conninfo("old")} user=nobody`));
    assert.equal(queried.tables.length, 5);
    assert.deepEqual(queried, definitionsIn((await seedMirror(cluster.conninfo("old"))).mirror));
  },
);
