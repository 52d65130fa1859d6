// Loads by ranges of blocks, beside the stream.

import assert from "node:assert/strict";
import { replayed, standbyOf, until } from "../run/support.ts";
import { walsieve } from "../support/cli.ts";
import { BIG } from "../support/decoding.ts";
import { majorFor, Replica } from "./replica.ts";

const SMALL_RANGES = ["--load-range-mb", "1"];
/** About how many rows such a range has, with room for those that are streamed. */
const RANGE_ROWS = 10_000;
const TABLES = `${BIG}
  CREATE TABLE keyed (id int PRIMARY KEY, n int, filler char(100) DEFAULT '', body text);
  INSERT INTO keyed (id, n, body) SELECT id, 0, CASE WHEN id % 500 = 0 THEN big(300 + id % 7) END
    FROM generate_series(1, 40000) id;
  CREATE TABLE equal (k int, n int, filler char(100) DEFAULT '');
  INSERT INTO equal SELECT id % 5000, 0 FROM generate_series(1, 30000) id;
  CREATE INDEX ON equal (k);
  CREATE TABLE small (id int PRIMARY KEY);`;

/** Moves rows between ranges, changes keys, leaves long values alone and removes one of several equal rows. */
const churn = (round: number) =>
  `UPDATE keyed SET n = n + 1 WHERE id % 250 = 0 OR id % 401 = ${round};
  UPDATE keyed SET id = id + 100000 WHERE id % 997 = ${round} AND id < 100000;
  DELETE FROM keyed WHERE id % 1009 = ${round};
  UPDATE equal SET n = n + 1 WHERE k % 211 = ${round} AND random() < 0.5;
  DELETE FROM equal WHERE k % 307 = ${round} AND random() < 0.5;
  INSERT INTO equal SELECT * FROM equal WHERE k = ${round};
  VACUUM keyed, equal;`;

Deno.test(`loads go by ranges (PostgreSQL ${majorFor(1)})`, async (t) => {
  await using replica = await Replica.create(majorFor(1));
  const { cluster, engine, state } = replica;
  const step = (name: string, database: string, work: () => Promise<void>) =>
    t.step(name, async () => {
      [replica.database, replica.state] = [database, `${state}-${database}`];
      await engine.inject();
      await work();
    });
  const status = async () =>
    JSON.parse((await walsieve(["status", "--state", replica.state, "--json"])).stdout);
  const statusOf = async (table: string) =>
    (await status()).tables?.find((each) => each.table === `public.${table}`);
  /** Lets so many of a table's inserts through, and has ClickHouse seem away for the rest. */
  const stall = (table: string, skip: number) =>
    engine.inject({
      kind: "unavailable",
      match: `^INSERT INTO .${replica.database}...${table}`,
      skip,
      times: 1e6,
    });
  const storedRows = async (table: string) =>
    Number(await engine.sql(`SELECT count() FROM ${replica.database}.${table} FINAL`));
  await replica.sql(TABLES);

  await step("a stalled load holds nothing and stops no other table", "stalled", async () => {
    await stall("keyed", 2);
    await using stream = replica.start(...SMALL_RANGES);
    await stream.sees("CLICKHOUSE_RETRY");
    await replica.sql("INSERT INTO small VALUES (1)");
    await stream.reaches("the other table's row", async () => await replica.live("small") === "1");
    await stream.reaches("a status", async () => (await statusOf("keyed"))?.loaded_rows > 0);
    assert.equal((await statusOf("keyed")).phase, "loading");
    const held = `SELECT count(*) FROM pg_locks JOIN pg_stat_activity USING (pid)
      WHERE relation = 'keyed'::regclass AND application_name LIKE 'walsieve%'`;
    await until("no lock", async () => await replica.sql(held) === "0");
    await replica.sql("SET lock_timeout = '2s'; ALTER TABLE keyed ADD extra int DEFAULT 7");
    await engine.inject();
    await stream.sees("ready");
    await stream.stop();
    await replica.catchUp();
    await replica.assertEqual();
  });

  await step("a range's fault counts until the range is done", "failing", async () => {
    const match = "^INSERT INTO .failing...keyed";
    await engine.inject({ kind: "error", code: 469, match }, {
      kind: "unavailable",
      match,
      times: 1e6,
    });
    await using stream = replica.start("--table", "keyed", "--load-jobs", "1", ...SMALL_RANGES);
    // The second attempt has read its range by then.
    await stream.sees("CLICKHOUSE_RETRY");
    await stream.publishes(replica.state, 2);
    assert.equal((await statusOf("keyed")).failing, true);
    assert.doesNotMatch(stream.log, /is ready/);
    await engine.inject();
    await stream.sees("ready");
    await replica.assertEqual(["keyed"]);
    await stream.kill();
  });

  await step("each kill repeats at most a range, whatever is written", "killed", async () => {
    const oneJob = [...SMALL_RANGES, "--load-jobs", "1"];
    for (let round = 0; round < 3; round++) {
      await stall("(keyed|equal)", round === 0 ? 2 : 4);
      await using stream = replica.start(...oneJob);
      await stream.sees("CLICKHOUSE_RETRY");
      await stream.kill();
      await replica.sql(churn(round));
    }
    await engine.inject();
    const before = await storedRows("keyed") + await storedRows("equal");
    const copies = async () =>
      Number(
        await engine.sql(`SELECT sum(rows) FROM system.parts WHERE database = 'killed' AND active
        AND table IN ('keyed', 'equal')`),
      );
    await engine.sql("SYSTEM STOP MERGES");
    const earlier = await copies();
    await replica.catchUp(...oneJob);
    const sent = await copies() - earlier;
    await engine.sql("SYSTEM START MERGES");
    await replica.assertEqual();
    assert(before > 20_000, `only ${before} rows came before the last run`);
    assert(sent > 0 && before + sent < 70_000 + RANGE_ROWS, `${before} rows, and then ${sent}`);
  });

  await step("from a standby, with writes on its primary", "standby", async () => {
    await using standby = await cluster.backup(["-R"]);
    await standby.start();
    const args = replica.args(...SMALL_RANGES);
    args[args.indexOf("--source") + 1] = standby.conninfo();
    const loading = walsieve([...args, "--endpos", "now"]);
    let isOver = false;
    loading.finally(() => isOver = true);
    for (let round = 10; !isOver; round++) await replica.sql(`${churn(round)} CHECKPOINT`);
    const { code, stderr } = await loading;
    assert.equal(code, 0, stderr);
    const lsn = await replica.sql("SELECT pg_current_wal_flush_lsn()");
    await standby.waitFor(`SELECT pg_last_wal_replay_lsn() >= '${lsn}'`);
    assert.equal((await walsieve([...args, "--endpos", "now"])).code, 0);
    await replica.assertEqual();

    [replica.database, replica.state] = ["beside", `${state}-beside`];
    const copies = "SELECT sum(seq_tup_read + coalesce(idx_tup_fetch, 0)) FROM pg_stat_user_tables";
    const readOnStandby = Number(await standby.sql(copies));
    await replica.catchUp("--load-source", standby.conninfo());
    await replica.assertEqual();
    await until("its reads", async () => Number(await standby.sql(copies)) > readOnStandby);
  });

  await step("a commit that waits for a synchronous standby is not missed", "unseen", async () => {
    await replica.catchUp("--table", "keyed");
    await replica.sql(
      `ALTER SYSTEM SET synchronous_standby_names = 'absent'; SELECT pg_reload_conf()`,
    );
    await until("the setting", async () => await replica.sql("SHOW synchronous_standby_names"));
    const committing = replica.sql("INSERT INTO small VALUES (2)");
    const waiting = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'SyncRep'";
    await until("the commit", async () => await replica.sql(waiting) === "1");
    await replica.catchUp();
    await using stream = replica.start("--table", "keyed", "--table", "small", "--endpos", "now");
    await stream.reaches("the wait", async () => (await statusOf("small"))?.waits_for);
    assert.match((await statusOf("small")).waits_for, /^transaction \d+ to end$/);
    await replica.sql("ALTER SYSTEM RESET synchronous_standby_names; SELECT pg_reload_conf()");
    await committing;
    assert.equal(await stream.exited, 0, stream.log);
    await replica.assertEqual(["small"]);
  });

  await step("rows of commits that a failover loses do not stay", "failover", async () => {
    await using standby = await standbyOf(cluster);
    await replayed(cluster, standby);
    const promoted = Object.assign(new Replica(standby, engine), { database: "failover" });
    // The stream follows the standby, and the ranges come from the primary for as long as it lives.
    const hosts = `host=${cluster.folder},${standby.folder} user=postgres dbname=postgres`;
    await promoted.catchUp("--table", "small");
    await standby.sql("ALTER SYSTEM SET primary_conninfo = ''; SELECT pg_reload_conf()");
    await standby.waitFor("SELECT count(*) = 0 FROM pg_stat_wal_receiver");
    await replica.sql(
      "UPDATE keyed SET n = -1 WHERE id % 100 = 1; INSERT INTO keyed VALUES (-1, -1)",
    );
    await using stream = promoted.start(
      ...["--table", "small", "--table", "keyed", "--load-source", hosts, ...SMALL_RANGES],
    );
    const hasLostRows = async () => await promoted.live("keyed", "min(n)").catch(() => "") === "-1";
    await stream.reaches("a lost row", hasLostRows);
    await cluster.stop("immediate");
    await standby.promote();
    await promoted.sql(churn(7));
    await stream.sees("ready");
    await stream.stop();
    await promoted.catchUp();
    await promoted.assertEqual(["keyed"]);
    await cluster.start();
  });

  await step("a table with very many partitions has few in ClickHouse", "many", async () => {
    await replica.sql(`CREATE TABLE many (id int) PARTITION BY LIST (id); BEGIN;
      SELECT format('CREATE TABLE many%s PARTITION OF many FOR VALUES IN (%1$s)', generate_series(0, 1000)) \\gexec
      INSERT INTO many SELECT generate_series(0, 1000); COMMIT`);
    await replica.catchUp("--table", "many");
    await replica.sql(
      `BEGIN; TRUNCATE many1; INSERT INTO many VALUES (1), (1); COMMIT; DROP TABLE many2;
      DELETE FROM many WHERE id = 3`,
    );
    await replica.catchUp();
    await replica.assertEqual(["many"]);
    const count =
      "SELECT uniq(partition) FROM system.parts WHERE database = 'many' AND table = 'many'";
    assert(Number(await engine.sql(count)) < 10);
  });

  await step("a range whose rows outgrow the buffer is sent as it is read", "wide", async () => {
    await replica.sql(`CREATE TABLE wide (id int PRIMARY KEY, body text);
      INSERT INTO wide SELECT id, repeat(id::text, 12000000) FROM generate_series(1, 4) id`);
    await replica.catchUp("--table", "wide");
    assert.equal(await replica.live("wide", "count(), sum(length(body))"), "4,48000000");
    const { statements } = await engine.history();
    assert.equal(
      statements.filter((each) => each.startsWith("INSERT INTO `wide`.`wide`")).length,
      2,
    );
    await replica.sql("DROP TABLE wide");
  });

  await step("a log starts exactly where its load ends", "logs", async () => {
    await stall("_walsieve_load", 2);
    const options = ["--append-only", "equal", "--table", "equal", ...SMALL_RANGES];
    await using stream = replica.start(...options);
    await stream.sees("CLICKHOUSE_RETRY");
    await replica.sql(churn(5));
    await engine.inject();
    await stream.sees("ready");
    await stream.stop();
    await replica.sql(churn(6));
    await replica.catchUp();
    const sign = "if(_action IN ('insert', 'update'), 1, -1)";
    assert.equal(
      await engine.sql(`SELECT concat(sum(${sign}), '|', sum(${sign} * n)) FROM logs.equal FINAL`),
      await replica.sql("SELECT count(*), sum(n) FROM equal"),
    );
  });
});
