// Runs that cannot go on say so in time and leave nothing behind, and "start afresh" works after each.

import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { run } from "../../tools/process.ts";
import { majorFor, Replica } from "../clickhouse/replica.ts";
import { open } from "../pg/support.ts";
import { walsieve } from "../support/cli.ts";
import { testOnOneMajor } from "../support/majors.ts";
import { range, Site } from "./support.ts";

const insert = (id: number) => `INSERT INTO public.t VALUES (${id});`;
const SLOTS =
  "SELECT string_agg(slot_name, ' ') FROM pg_replication_slots WHERE restart_lsn > '0/0'";
const SMALL_WAL = { max_slot_wal_keep_size: "2MB", min_wal_size: "2MB" };
/** Fills more segments than a slot may keep. */
const RECYCLE = "SELECT pg_logical_emit_message(true, '', ''), pg_switch_wal();".repeat(5);

async function restartWith(site: Site, settings: Record<string, string | number>) {
  await site.cluster.stop();
  site.cluster.configure(settings);
  await site.cluster.start();
}

async function upgrade({ cluster }: Site) {
  const { bin, data } = cluster;
  await cluster.stop();
  await Deno.rename(data, `${data}.old`);
  const options = ["-U", "postgres", "-E", "UTF8", "--locale=C", "--data-checksums", "--no-sync"];
  await cluster.tool("initdb", ["-D", data, "--wal-segsize=1", ...options]);
  await Deno.copyFile(`${data}.old/postgresql.conf`, `${data}/postgresql.conf`);
  await cluster.tool("pg_upgrade", ["-b", bin, "-B", bin, "-d", `${data}.old`, "-D", data, "-N"]);
  await cluster.start();
}

testOnOneMajor(1, "Starting afresh works after each fault that needs it", async (major, test) => {
  await using site = await Site.create(major, { settings: SMALL_WAL });
  /** What the manual says to do by hand when no state names the slot. */
  const dropByHand = () => site.sql("SELECT pg_drop_replication_slot('walsieve_postgres')");
  const cases = [
    { name: "pg_upgrade", cause: () => upgrade(site), code: "WAL_OTHER_CLUSTER" },
    {
      name: "a wal_level that was lowered for a while",
      async cause() {
        // A server that has a slot does not start at minimal.
        await site.sql("ALTER SYSTEM SET wal_keep_size = '64MB'; SELECT pg_reload_conf()");
        await dropByHand();
        await restartWith(site, { wal_level: "minimal", max_wal_senders: 0 });
        await site.sql("UPDATE t SET body = 'unlogged'");
        await restartWith(site, { wal_level: "logical", max_wal_senders: 10 });
      },
      code: "WAL_LEVEL_MINIMAL",
      check: () => site.sql("ALTER SYSTEM RESET wal_keep_size; SELECT pg_reload_conf()"),
    },
    {
      name: "WAL that is gone",
      cause: () => site.sql(`${RECYCLE} CHECKPOINT; CHECKPOINT`),
      code: "WAL_GAP",
      async check(log: string) {
        assert.doesNotMatch(log, /is ready/);
        assert.equal(await site.sql(SLOTS), "");
        const { restart_point_lost, last_error } = await site.status();
        assert.deepEqual([restart_point_lost, last_error.code], [true, "WAL_GAP"]);
      },
    },
    {
      name: "a damaged state",
      cause: () => Deno.truncate(`${site.state}/cursor`, 40),
      code: "STATE_INVALID",
      check: dropByHand,
    },
  ];
  await site.catchUp();
  for (const [index, { name, cause, code, check }] of cases.entries()) {
    await test.step(name, async () => {
      await site.sql(insert(2 * index + 1));
      await cause();
      const failed = await site.attempt();
      assert.match(failed.stderr, new RegExp(`error ${code}`));
      await check?.(failed.stderr);
      const dropped = await walsieve(["drop", "--state", site.state]);
      assert.equal(dropped.code, 0, dropped.stderr);
      assert(!existsSync(site.state));
      await Deno.remove(site.file);
      await site.catchUp("--initial-load");
      await site.sql(insert(2 * index + 2));
      await site.catchUp();
      assert.deepEqual(site.ids().sort(), range(1, 2 * index + 2));
      assert.equal(await site.sql(SLOTS), "walsieve_postgres");
    });
  }

  await test.step("a lost state, whose slot the next run names and leaves alone", async () => {
    await run("rm", ["-r", site.state, site.file]);
    assert.match(await site.catchUp("--initial-load"), /Slot walsieve_postgres exists already/);
    await dropByHand();
    assert.equal(await site.sql(SLOTS), "walsieve_postgres_2");
    assert.equal(site.ids().length, 2 * cases.length);
  });

  await test.step("a database that was renamed is still named as at first, and loads", async () => {
    await site.cluster.sql("ALTER DATABASE postgres RENAME TO renamed", "template1");
    await site.cluster.sql(
      "CREATE UNLOGGED TABLE u AS SELECT 99 AS id; ALTER TABLE u SET LOGGED",
      "renamed",
    );
    await site.catchUp();
    assert.equal(site.ids().at(-1), 99);
  });
});

testOnOneMajor(0, "A lost restart point is unhealthy until it has moved on", async (major) => {
  await using site = await Site.create(major, { settings: SMALL_WAL });
  const states = [site.state, `${site.state}-no-slot`];
  await using slotted = site.start();
  await using slotless = site.start("--state", states[1], "--file", `${site.file}2`, "--no-slot");
  const daemons = [slotted, slotless];
  for (const daemon of daemons) await daemon.sees("ready");
  const published = (index: number) => JSON.parse(Deno.readTextFileSync(`${states[index]}/status`));
  const eachReaches = (what: string, holds: (index: number) => unknown) =>
    Promise.all(daemons.map((daemon, index) => daemon.reaches(what, () => holds(index))));

  await using session = await open(site.conninfo);
  await session.query(`BEGIN; ${insert(1)}`);
  await site.sql(`${RECYCLE} ${insert(2)}`);
  await eachReaches("the row", (index) => published(index).changes.transactions === 1);
  await site.sql("CHECKPOINT; CHECKPOINT");
  await eachReaches("the loss", (index) => published(index).restart_point_lost);
  for (const daemon of daemons) await daemon.sees("RESTART_POINT_LOST");
  const { healthy, problem } = await site.status();
  assert.equal(healthy, false);
  assert.match(problem, /After a stop, the next run fails with WAL_GAP/);

  await session.query("COMMIT");
  await eachReaches("health", (index) => published(index).healthy);
  await slotted.stop();
  await site.sql(insert(3));
  await site.catchUp();
  assert.deepEqual(site.ids(), [2, 1, 3]);
});

Deno.test("A first run that ClickHouse's database refuses leaves no slot", async () => {
  await using replica = await Replica.create(majorFor(2));
  await replica.sql("CREATE TABLE t (id int PRIMARY KEY); CREATE DATABASE other");
  await replica.catchUp();
  const slots = await replica.sql(SLOTS);
  const other = ["--source", replica.cluster.conninfo("other"), "--state", `${replica.state}2`];
  const { code, stderr } = await replica.attempt(...other);
  assert.match(stderr, /error CLICKHOUSE_STATE/);
  assert.doesNotMatch(stderr, /is ready|keeps WAL/);
  assert.deepEqual([code, await replica.sql(SLOTS)], [1, slots]);
});
