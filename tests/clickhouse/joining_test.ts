// Where the sink meets loads, other options and earlier streams.

import assert from "node:assert/strict";
import { run } from "../../tools/process.ts";
import { until } from "../run/support.ts";
import { BIG } from "../support/decoding.ts";
import { ANY_NAME, majorFor, Replica } from "./replica.ts";

Deno.test(`loads keep every table whole (PostgreSQL ${majorFor(0)})`, async (t) => {
  await using replica = await Replica.create(majorFor(0));
  const { cluster, engine, state } = replica;
  const choose = (names: string) => replica.options = ["-o", `tables=${names}`, ...ANY_NAME];
  await replica.sql(`${BIG} CREATE TYPE mood AS ENUM ('sad');
    CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1);
    CREATE TABLE p (id int PRIMARY KEY, m mood) PARTITION BY LIST (id);
    CREATE TABLE p1 PARTITION OF p DEFAULT; INSERT INTO p VALUES (1, 'sad');
    CREATE TABLE staged (id int PRIMARY KEY, n int, body text); INSERT INTO staged VALUES (1, 0, big(500));
    CREATE UNLOGGED TABLE logged (LIKE staged INCLUDING ALL)`);
  await cluster.stop();
  await run("cp", ["-a", cluster.data, `${cluster.data}-old`]);
  await cluster.start();
  await replica.sql("SELECT pg_create_physical_replication_slot('keep', true), pg_switch_wal()");
  choose("t,p");
  await replica.catchUp();

  await t.step(
    "one that ClickHouse has lost, or let go in a run that saved no cursor",
    async () => {
      await run("cp", ["-a", state, `${state}-before`]);
      choose("p");
      await replica.catchUp();
      await engine.sql("DROP TABLE copy.p");
      replica.state = `${state}-before`;
      choose("t,p");
      await replica.sql("INSERT INTO t VALUES (2)");
      await replica.catchUp();
      await replica.assertEqual(["t", "p"]);
    },
  );

  await t.step("a partition whose root changes between the stream and its load", async () => {
    const attached = await replica.sql(`CREATE TABLE p9 (LIKE p); INSERT INTO p9 VALUES (9, 'sad');
      ALTER TABLE p ATTACH PARTITION p9 FOR VALUES IN (9); SELECT pg_current_wal_lsn()`);
    await replica.sql(
      `INSERT INTO p VALUES (2, 'sad'); ALTER TYPE mood RENAME VALUE 'sad' TO 'blue';
      ALTER TABLE p ADD c int; CREATE TABLE p3 PARTITION OF p FOR VALUES IN (3);
      INSERT INTO p VALUES (3), (4); DELETE FROM p WHERE id = 4; UPDATE p SET c = 1;
      ALTER TABLE p DROP CONSTRAINT p_pkey, ADD PRIMARY KEY (id, c); UPDATE p SET c = 2`,
    );
    await replica.catchUp("--endpos", attached);
    await replica.catchUp();
    await replica.assertEqual(["p"]);
  });

  await t.step("schemas that swap names while their tables are copied", async () => {
    await replica.sql(`CREATE SCHEMA a; CREATE SCHEMA b;
      CREATE TABLE filler AS SELECT generate_series(1, 50000) id; ALTER TABLE filler ADD PRIMARY KEY (id);
      CREATE TABLE a.u (id int PRIMARY KEY); INSERT INTO a.u VALUES (1);
      CREATE TABLE b.u (id int PRIMARY KEY); INSERT INTO b.u VALUES (2)`);
    await replica.catchUp();
    choose("t,p,filler,u");
    await engine.inject({ kind: "silence", match: "^INSERT INTO .copy...filler" });
    const bounds = ["--batch-rows", "20000", "--clickhouse-timeout", "2"];
    await using stream = replica.start("--endpos", "now", ...bounds);
    await until("the insert", async () => (await engine.history()).injected);
    await replica.sql(`BEGIN; ALTER SCHEMA a RENAME TO x; ALTER SCHEMA b RENAME TO a;
      ALTER SCHEMA x RENAME TO b; COMMIT`);
    assert.equal(await stream.exited, 0, stream.log);
    await replica.catchUp();
    await replica.assertEqual(["a_u", "b_u"]);
  });

  await t.step("one that joins a stream with --no-initial-load", async () => {
    [replica.database, replica.state] = ["unloaded", `${state}-unloaded`];
    replica.options = ["--no-initial-load", "-o", "tables=renamed,logged", ...ANY_NAME];
    await replica.catchUp();
    await replica.sql(`ALTER TABLE staged RENAME TO renamed; UPDATE renamed SET n = 1;
      ALTER TABLE logged SET LOGGED; INSERT INTO logged VALUES (1, 0, big(500)); UPDATE logged SET n = 1`);
    await replica.catchUp();
    await replica.assertEqual(["renamed", "logged"]);
  });

  await t.step(
    "a new stream from a source that has been restored to an earlier point",
    async () => {
      await cluster.stop();
      await Deno.remove(cluster.data, { recursive: true });
      await Deno.rename(`${cluster.data}-old`, cluster.data);
      await cluster.start();
      // A base backup has no slots, but this copy of the folder has the old stream's.
      await replica.sql("SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots");
      [replica.database, replica.state] = ["copy", `${state}-restored`];
      replica.options = ["-o", "tables=t,p", ...ANY_NAME];
      await replica.fails(/CLICKHOUSE_STATE: .* has rows from beyond/, "--no-initial-load");
      await replica.catchUp("--initial-load");
      await replica.sql("UPDATE t SET n = 2; ALTER TABLE t ADD c int DEFAULT 3; DELETE FROM p");
      await replica.catchUp();
      await replica.assertEqual(["t", "p"]);
    },
  );
});
