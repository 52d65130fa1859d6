import assert from "node:assert/strict";
import { pause } from "../../src/base/waiting.ts";
import { parseLsn } from "../../src/wal/lsn.ts";
import { walsieve } from "../support/cli.ts";
import { Random, SEED } from "../support/random.ts";
import { majorFor, Replica } from "./replica.ts";

Deno.test(`faults of ClickHouse (PostgreSQL ${majorFor(0)})`, async (t) => {
  await using replica = await Replica.create(majorFor(0));
  const { engine } = replica;
  const match = "^INSERT INTO `copy`.`t`";
  await replica.sql("CREATE TABLE t (id int PRIMARY KEY)");
  await t.step("a first run gives up on a wrong address, before it makes a slot", async () => {
    await engine.inject({ kind: "unavailable" });
    await replica.fails(/CLICKHOUSE_UNAVAILABLE: Cannot reach[^]*HTTP port/);
    assert.equal(await replica.sql("SELECT count(*) FROM pg_replication_slots"), "0");
  });
  await using stream = replica.start(
    "--clickhouse-timeout",
    "2",
    "--metrics",
    "0",
    "--batch-rows",
    "400",
  );
  await stream.sees("ready");
  const status = async () =>
    JSON.parse((await walsieve(["status", "--state", replica.state, "--json"])).stdout);
  let count = 0;
  const insert = (rows = 1) =>
    replica.sql(
      `INSERT INTO t SELECT generate_series(${count + 1}, ${count +=
        rows}) ; SELECT pg_current_wal_lsn()`,
    );
  const arrives = () =>
    stream.reaches("the rows", async () => await replica.live("t", "count()") === `${count}`);
  const says = (pattern: RegExp) => stream.reaches(`${pattern}`, () => pattern.test(stream.log));

  await t.step("a batch has no more rows than it may", async () => {
    await engine.sql("SYSTEM STOP MERGES copy.t");
    await insert(1000);
    await arrives();
    assert.equal(
      await engine.sql("SELECT rows FROM system.parts WHERE table = 't' ORDER BY rows"),
      "200\n400\n400",
    );
  });

  await t.step("too many parts is waited out, and the cursor stays behind", async () => {
    await engine.sql("ALTER TABLE copy.t MODIFY SETTING parts_to_throw_insert = 3");
    const lsn = await insert();
    await says(/Code: 252(.*\n)*.*Trying again in 1\.6 s/);
    const { durable_lsn, clickhouse } = await status();
    assert(parseLsn(durable_lsn)! < parseLsn(lsn)!);
    assert.deepEqual([clickhouse.failing, clickhouse.rows], [true, 1000]);
    await engine.sql("ALTER TABLE copy.t RESET SETTING parts_to_throw_insert");
    await arrives();
  });

  await t.step(
    "an insert with an unknown outcome is sent again, with the same version",
    async () => {
      await engine.inject({ kind: "silence", isApplied: true, match });
      await insert();
      const copies = () =>
        engine.sql(`SELECT count() > 1, uniqExact(_version) FROM copy.t WHERE id = ${count}`);
      await stream.reaches("two copies", async () => await copies() === "1\t1");
      await arrives();
    },
  );

  await t.step("an error after status 200 is not taken for success", async () => {
    await engine.inject({ kind: "late error", code: 241, match });
    await insert();
    await says(/Code: 241/);
    await arrives();
  });

  await t.step("an outage is waited out, and the metrics count it all", async () => {
    await engine.kill();
    await insert();
    await says(/onnection refused/);
    await engine.start();
    await arrives();
    const [url] = /http\S+metrics/.exec(stream.log)!;
    const metrics = async () => await (await fetch(url)).text();
    await stream.reaches(
      "the count",
      async () => (await metrics()).includes(`clickhouse_rows_total ${count}\n`),
    );
    assert.match(await metrics(), /clickhouse_retries_total [1-9]/);
  });

  await t.step("a lasting error shows ClickHouse's message, and loses nothing", async () => {
    await engine.sql("ALTER TABLE copy.t ADD CONSTRAINT small CHECK id < 0");
    await insert();
    assert.match((await stream.sees("TABLE_SET_ASIDE")).message, /Code: 469.*Constraint `small`/);
    // The table that is loaded in its place has the constraint too, until it is made anew.
    await says(/Code: 469.*_walsieve_load/);
    await stream.stop();
    await engine.sql("ALTER TABLE copy.t DROP CONSTRAINT small");
    await replica.catchUp();
    await replica.assertEqual();
  });

  await t.step("nor does a stop during an outage", async () => {
    await engine.inject({ kind: "unavailable", match, times: 1e6 });
    await insert();
    await using again = replica.start();
    await again.sees("CLICKHOUSE_RETRY");
    again.child.kill("SIGTERM");
    await again.sees("CLICKHOUSE_UNAVAILABLE");
    assert.equal(await again.exited, 1);
    await engine.inject();
    await replica.catchUp();
    await replica.assertEqual();
  });
});

const DDL = [
  "ALTER TABLE pgbench_accounts ADD extra int DEFAULT 7",
  "TRUNCATE pgbench_history",
  "ALTER TABLE pgbench_tellers ALTER tbalance TYPE bigint",
  "ALTER TABLE pgbench_accounts RENAME extra TO other",
  "ALTER TABLE pgbench_branches ALTER bid TYPE bigint",
  "CREATE TABLE richest AS SELECT aid, abalance FROM pgbench_accounts WHERE abalance > 0",
  "ALTER TABLE richest ADD PRIMARY KEY (aid); UPDATE richest SET aid = -aid",
  "ALTER TABLE pgbench_accounts DROP filler",
  "VACUUM FULL pgbench_accounts",
  "TRUNCATE pgbench_accounts_2",
];

Deno.test(`pgbench with DDL, kills and outages ends equal to the source (PostgreSQL ${majorFor(3)})`, async () => {
  await using replica = await Replica.create(majorFor(3));
  const { cluster, engine } = replica;
  const random = new Random(SEED);
  await cluster.tool("pgbench", ["-i", "-I", "dtp", "--partitions=3"]);
  await replica.sql(`ALTER TABLE pgbench_history ADD id serial PRIMARY KEY;
    INSERT INTO pgbench_branches VALUES (1, 0); INSERT INTO pgbench_tellers SELECT g, 1, 0 FROM generate_series(1, 10) g;
    INSERT INTO pgbench_accounts SELECT g, 1, 0 FROM generate_series(1, 100000, 5) g`);
  let isBusy = true;
  const load = (async () => {
    while (isBusy) await cluster.tool("pgbench", ["-n", "-c2", "-T1", "-R300", "--max-tries=5"]);
  })();
  try {
    for (const [round, ddl] of DDL.entries()) {
      await using stream = replica.start();
      await stream.sees(round === 0 ? "load" : "ready");
      await engine.inject(
        { kind: "error", code: 252, skip: random.below(5) },
        { kind: "unavailable", isApplied: true, skip: random.below(8), times: 2 },
      );
      await replica.sql(ddl);
      if (round % 4 === 2) await engine.kill().then(() => engine.start());
      await pause(random.below(900));
      assert.equal(stream.code, undefined, stream.log);
    }
  } finally {
    isBusy = false;
    await load;
  }
  await replica.catchUp();
  assert(Number(await replica.sql("SELECT count(*) FROM pgbench_history")) > 0);
  await replica.assertEqual();
});
