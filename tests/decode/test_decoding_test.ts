// Row changes against test_decoding's account of the same WAL.

import assert from "node:assert/strict";
import { tearRecord } from "../../tools/postgres/faults.ts";
import { fromRoot } from "../../tools/root.ts";
import { BIG, Source } from "../support/decoding.ts";
import { testOnEachMajor } from "../support/majors.ts";

const workload = (name: string) =>
  Deno.readTextFileSync(fromRoot(`fixtures/workloads/${name}.sql`));

const KINDS_OF_TABLE = `
  CREATE TABLE base (id int PRIMARY KEY, n int, body text);
  INSERT INTO base SELECT g, g, big(g * 150) FROM generate_series(1, 4) g;
  CREATE MATERIALIZED VIEW summary AS SELECT id, n FROM base;
  CREATE UNIQUE INDEX ON summary (id);
  UPDATE base SET n = -n WHERE id < 3;
  REFRESH MATERIALIZED VIEW CONCURRENTLY summary;
  REFRESH MATERIALIZED VIEW summary;
  CREATE TABLE copied AS SELECT * FROM base;
  CREATE UNLOGGED TABLE scratch AS SELECT * FROM base;
  ALTER TABLE scratch SET LOGGED;
  DELETE FROM scratch;
  CREATE TEMP TABLE private AS SELECT 1;
  ALTER TABLE base REPLICA IDENTITY NOTHING;
  UPDATE base SET id = 9 WHERE id = 1;
  DELETE FROM base WHERE id = 2;
  ALTER TABLE base REPLICA IDENTITY FULL;
  ALTER TABLE base ADD long text DEFAULT repeat('ab', 3000), ADD at date DEFAULT '2026-01-02', ADD num numeric DEFAULT 1.50;
  UPDATE base SET n = 0 WHERE id = 3;
  DELETE FROM base WHERE id = 4;
  CREATE TABLE long_key (k text PRIMARY KEY, n int);
  ALTER TABLE long_key ALTER k SET STORAGE EXTERNAL;
  INSERT INTO long_key VALUES (big(70), 0);
  UPDATE long_key SET n = 1;
  CREATE TABLE deferred (id int PRIMARY KEY DEFERRABLE, n int);
  INSERT INTO deferred VALUES (1, 1);
  UPDATE deferred SET id = 2;
  DELETE FROM deferred;
  CREATE TABLE nothing ();
  INSERT INTO nothing DEFAULT VALUES;
  CREATE TABLE heir (extra int) INHERITS (base);
  INSERT INTO heir (id, extra) VALUES (1, 2);
  TRUNCATE base, long_key RESTART IDENTITY CASCADE;
  BEGIN; INSERT INTO base VALUES (1, 1, big(500)); CLUSTER base USING base_pkey; UPDATE base SET n = 2; COMMIT;
  SELECT pg_replication_origin_create('upstream');
  SELECT pg_replication_origin_session_setup('upstream');
  INSERT INTO base VALUES (2, 2, 'replicated');`;

const longValues = (compression: string) => `
  CREATE TABLE long_${compression} (id int PRIMARY KEY, a text COMPRESSION ${compression}, b jsonb COMPRESSION ${compression}, c int[]);
  INSERT INTO long_${compression} VALUES (1, repeat(big(100), 300), (SELECT jsonb_agg(g) FROM generate_series(1, 9000) g), ARRAY(SELECT generate_series(1, 5000)));
  BEGIN;
  INSERT INTO long_${compression} VALUES (2, repeat('inline ', 2000)), (3, big(2000));
  UPDATE long_${compression} SET id = id + 10;
  UPDATE long_${compression} SET a = a || '!' WHERE id > 11;
  UPDATE long_${compression} SET a = NULL WHERE id = 11;
  COMMIT;
  COPY (SELECT g, CASE WHEN g % 3 = 0 THEN big(80 + g % 5) ELSE 'short' END FROM generate_series(100, 400) g) TO :'file';
  COPY long_${compression} (id, a) FROM :'file';`;

const OBJECT_NAMES = `
  CREATE SCHEMA "Other"; CREATE ROLE "odd role";
  CREATE TABLE "Other"."select" (); CREATE TABLE public.pg_class (); CREATE TYPE public.box AS (n int);
  CREATE FUNCTION "Other".f(int, text[]) RETURNS int LANGUAGE sql AS 'SELECT 1';
  CREATE FUNCTION public.lower(text) RETURNS int LANGUAGE sql AS 'SELECT 1';
  CREATE OPERATOR "Other".=== (LEFTARG = int, RIGHTARG = text[], FUNCTION = "Other".f);
  CREATE TABLE names (a regclass, b regtype, c regproc, d regprocedure, e regoper, f regoperator, g regrole,
    h regnamespace, i regconfig, j regdictionary, k regcollation, l aclitem[], m public.box);
  INSERT INTO names (a) SELECT oid FROM pg_class;
  INSERT INTO names (b) SELECT oid FROM pg_type;
  INSERT INTO names (c, d) SELECT oid, oid FROM pg_proc;
  INSERT INTO names (e, f) SELECT oid, oid FROM pg_operator;
  INSERT INTO names (g) SELECT oid FROM pg_roles;
  INSERT INTO names (h) SELECT oid FROM pg_namespace;
  INSERT INTO names (i) SELECT oid FROM pg_ts_config;
  INSERT INTO names (j) SELECT oid FROM pg_ts_dict;
  INSERT INTO names (k) SELECT oid FROM pg_collation;
  INSERT INTO names VALUES (0, 0, 0, 0, 0, 0, 7, 7, 7, 7, 7, '{"\\"odd role\\"=r*w/postgres"}', ROW(1));
  BEGIN;
  ALTER TABLE "Other"."select" RENAME TO renamed;
  INSERT INTO names (a) VALUES ('"Other".renamed');
  COMMIT;
  ALTER SCHEMA "Other" RENAME TO other;
  INSERT INTO names (a, h) VALUES ('other.renamed', 'other');`;

/** The first index's function makes an upsert wait after its check, so that it can lose the race. */
async function loseUpsertRace(source: Source) {
  await source.sql(`
    CREATE FUNCTION pause(id int) RETURNS int IMMUTABLE LANGUAGE plpgsql AS $$ BEGIN
      IF current_setting('application_name') = 'loser' THEN PERFORM pg_advisory_xact_lock(1); END IF;
      RETURN id;
    END $$;
    CREATE TABLE raced (id int, body text);
    CREATE INDEX ON raced (pause(id));
    CREATE UNIQUE INDEX ON raced (id);`);
  const [winner, loser] = [await source.session(), await source.session()];
  await winner.query("SELECT pg_advisory_lock(1)");
  await loser.query("SET application_name = loser");
  const upsert = loser.query(
    "INSERT INTO raced VALUES (1, big(500)) ON CONFLICT (id) DO UPDATE SET body = 'lost'",
  );
  await source.cluster.waitFor("SELECT count(*) = 1 FROM pg_locks WHERE NOT granted");
  await winner.query("INSERT INTO raced VALUES (1, 'won')");
  await winner.query("SELECT pg_advisory_unlock(1)");
  await upsert;
}

testOnEachMajor("changes equal test_decoding's", async (major) => {
  const settings = { wal_compression: major % 2 ? "pglz" : "off" };
  await using source = await Source.create(major, { settings });
  await source.sql(BIG);
  const hasLz4 = await source.sql(
    "SELECT 'lz4' = ANY (enumvals) FROM pg_settings WHERE name = 'default_toast_compression'",
  ) === "t";
  const file = `\\set file ${source.cluster.folder}/copy.txt\n`;
  const scripts = {
    types: workload("types"),
    transactions: workload("transactions"),
    "kinds of table": KINDS_OF_TABLE,
    "long values": file + longValues("pglz") + (hasLz4 ? longValues("lz4") : ""),
    "object names": OBJECT_NAMES,
  };
  for (const [name, script] of Object.entries(scripts)) {
    await source.attach();
    await source.sql(script);
    assert(await source.assertEqualsTestDecoding() > 20, name);
  }

  await source.attach();
  await loseUpsertRace(source);
  assert.equal(await source.assertEqualsTestDecoding(), 2);
});

testOnEachMajor(
  "subtransactions, crashes and prepared transactions equal test_decoding's",
  async (major) => {
    await using source = await Source.create(major, {
      settings: { wal_compression: major % 2 ? "off" : "pglz" },
    });
    await source.sql(
      `${BIG} CREATE TABLE t (id int PRIMARY KEY, n int, body text); CREATE DATABASE other`,
    );
    await source.attach();
    await source.sql(`
    DO $$ BEGIN FOR i IN 1..3000 LOOP
      BEGIN
        BEGIN
          INSERT INTO t VALUES (i, 0, CASE WHEN i % 50 < 5 THEN big(100) END);
          IF i % 5 = 0 THEN RAISE 'inner'; END IF;
        EXCEPTION WHEN raise_exception THEN NULL; END;
        IF i % 7 = 0 THEN RAISE 'outer'; END IF;
        UPDATE t SET n = 1 WHERE id = i;
      EXCEPTION WHEN raise_exception THEN NULL; END;
    END LOOP; END $$;
    -- The outer savepoint's first record is its abort, which names no top transaction.
    BEGIN; SAVEPOINT a; SAVEPOINT b; ALTER TABLE t ADD gone int; INSERT INTO t VALUES (-9); RELEASE b;
    ROLLBACK TO a; INSERT INTO t VALUES (-8); COMMIT;
    BEGIN; INSERT INTO t VALUES (-1, 0, big(500)); SAVEPOINT s; INSERT INTO t VALUES (-2); PREPARE TRANSACTION 'kept';
    BEGIN; INSERT INTO t VALUES (-3); PREPARE TRANSACTION 'undone';
    \\c other
    CREATE TABLE t (id text); INSERT INTO t VALUES ('of another database');`);
    const lost = await source.session();
    await lost.query(
      "BEGIN; INSERT INTO t VALUES (-4, 0, big(500)); SAVEPOINT s; INSERT INTO t VALUES (-5)",
    );
    await tearRecord(source.cluster, "torn");
    await source.sql(
      "INSERT INTO t VALUES (-4); ROLLBACK PREPARED 'undone'; COMMIT PREPARED 'kept'; CHECKPOINT",
    );
    const count = await source.assertEqualsTestDecoding();
    assert(count > 4000);
    // With next to no memory, rollbacks cut into what has been spilled.
    assert.equal(await source.assertEqualsTestDecoding({ memoryBytes: 10_000 }), count);
    assert.equal((await source.print()).unfinished, 0);
  },
);
