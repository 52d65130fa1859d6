// Whatever befalls walsieve, the source commits, vacuums and shuts down as it would without it.

import assert from "node:assert/strict";
import { pause } from "../../src/base/waiting.ts";
import { baseBackup } from "../../src/pg/base_backup.ts";
import { LiveWal } from "../../src/sources/live_wal.ts";
import { identifySystem, startReplication } from "../../src/pg/replication.ts";
import { endLsnOf } from "../../src/wal/batch.ts";
import { formatLsn, parseLsn } from "../../src/wal/lsn.ts";
import { Walker } from "../../src/wal/walker.ts";
import { Cluster } from "../../tools/postgres/cluster.ts";
import { testOnEachMajor, testOnOneMajor } from "../support/majors.ts";
import { open } from "../pg/support.ts";
import { idsIn, range, Running, Site, standbyOf } from "./support.ts";

const physical = (conninfo: string) => open(conninfo, { replication: "physical" });
const flushed = async (cluster: Cluster) =>
  parseLsn(await cluster.sql("SELECT pg_current_wal_flush_lsn()"))!;
const WAITERS = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'SyncRep'";
const backlog = (megabytes: number) =>
  `SELECT pg_logical_emit_message(true, '', repeat('x', 1 << 20)) FROM generate_series(1, ${megabytes})`;

async function setStandbyNames(cluster: Cluster, names: string) {
  await cluster.sql(
    `ALTER SYSTEM SET synchronous_standby_names = '${names}'; SELECT pg_reload_conf()`,
  );
  await cluster.waitFor(`SELECT current_setting('synchronous_standby_names') = '${names}'`);
}

testOnEachMajor("Moving the slot past a waiting commit does not release it", async (major) => {
  await using cluster = await Cluster.create(major);
  await cluster.sql(
    "CREATE TABLE t (id int); SELECT pg_create_physical_replication_slot('s', true)",
  );
  await using sender = await physical(cluster.conninfo());
  await using writer = await open(cluster.conninfo());
  for (const names of ["*", "FIRST 1 (walsieve)", "ANY 1 (*)"]) {
    for (const level of ["remote_write", "on", "remote_apply"]) {
      const { lsn } = await identifySystem(sender);
      const stream = await startReplication(sender, { lsn, timeline: 1, slot: "s" });
      await setStandbyNames(cluster, names);
      await writer.query(`SET synchronous_commit = ${level}`);
      const commit = writer.query("INSERT INTO public.t VALUES (1)");
      await cluster.waitFor(`SELECT (${WAITERS}) = 1`);
      const end = await flushed(cluster);
      for (let at = lsn; at < end;) at += BigInt((await stream.next()).value!.bytes.length);
      stream.moveSlot(end);
      await stream.stop();
      const next = await startReplication(sender, {
        lsn: end,
        timeline: 1,
        slot: "s",
        slotLsn: end,
      });
      await cluster.waitFor("SELECT state = 'streaming' FROM pg_stat_replication");
      assert.equal(await cluster.sql("SELECT sync_state FROM pg_stat_replication"), "async");
      await next.stop();
      assert.equal(
        await cluster.sql(
          `SELECT restart_lsn - '${formatLsn(end)}', (${WAITERS}) FROM pg_replication_slots`,
        ),
        "0|1",
      );
      await cluster.sql(
        "SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE wait_event = 'SyncRep'",
      );
      await commit;
    }
  }
  assert.doesNotMatch(cluster.log(), /is now a (candidate for quorum )?synchronous standby/);
});

testOnOneMajor(0, "A real standby is the synchronous one, and our slot advances", async (major) => {
  await using site = await Site.create(major, {
    settings: { synchronous_standby_names: "*", synchronous_commit: "local" },
  });
  const { cluster } = site;
  await site.sql("CREATE ROLE cdc LOGIN REPLICATION");
  Deno.writeTextFileSync(
    `${cluster.data}/pg_hba.conf`,
    "local all postgres trust\nlocal replication all trust\n",
  );
  await site.sql("SELECT pg_reload_conf()");
  site.conninfo += " user=cdc";
  await using daemon = site.start();
  await daemon.sees("ready");
  const slotPassesNow = async () => {
    const lsn = formatLsn(await flushed(cluster));
    await cluster.waitFor(`SELECT restart_lsn >= '${lsn}' AND active FROM pg_replication_slots`);
  };
  const states = () =>
    site.sql(`SELECT string_agg(usename || ' ' || sync_state, ', ' ORDER BY usename)
      FROM pg_stat_replication`);

  // With no standby, a commit goes on waiting.
  await using writer = await open(cluster.conninfo());
  const commit = writer.query("SET synchronous_commit = on; INSERT INTO public.t VALUES (1)");
  await cluster.waitFor(`SELECT (${WAITERS}) = 1`);
  await slotPassesNow();
  assert.deepEqual([await site.sql(WAITERS), await states()], ["1", "cdc async"]);

  await using _standby = await standbyOf(cluster);
  await commit;
  await daemon.reaches("the standby", async () => await states() === "cdc async, postgres sync");
  await setStandbyNames(cluster, "ANY 1 (*)");
  await writer.query("INSERT INTO public.t VALUES (2)");
  await slotPassesNow();
  assert.equal(await states(), "cdc async, postgres quorum");
  await daemon.stop();
  assert.deepEqual(site.ids(), [1, 2]);
  assert.doesNotMatch(cluster.log(), /"walsieve" is now a/);
  assert.doesNotMatch(daemon.log, /SOURCE_RETRY/);
});

testOnOneMajor(1, "A former standby's slot no longer holds up vacuum", async (major) => {
  await using site = await Site.create(major);
  {
    await using standby = await site.cluster.backup(["-R", "-C", "-S", "former"]);
    standby.configure({ hot_standby_feedback: "on" });
    await standby.start();
    await site.cluster.waitFor("SELECT xmin IS NOT NULL FROM pg_replication_slots");
  }
  await site.cluster.waitFor("SELECT NOT active FROM pg_replication_slots");
  await site.sql("INSERT INTO t SELECT generate_series(1, 1000); DELETE FROM t");
  await site.catchUp("--slot", "former");
  assert.equal(await site.sql("SELECT xmin, catalog_xmin FROM pg_replication_slots"), "|");
  assert.equal(await site.sql("VACUUM t; SELECT pg_relation_size('t')"), "0");
});

/** pg_ctl's own limit fails the test if the server is held up. */
const shutDown = (cluster: Cluster) =>
  cluster.tool("pg_ctl", ["-D", cluster.data, "-m", "fast", "-t", "15", "stop"]);

testOnOneMajor(2, "The source shuts down whatever its reader does", async (major, test) => {
  await using site = await Site.create(major, {
    segmentMegabytes: 16,
    settings: { wal_sender_timeout: 0, wal_keep_size: "128MB" },
  });
  const { cluster } = site;
  const insert = (first: number, last: number) =>
    site.sql(`INSERT INTO t SELECT n, repeat('x', 900) FROM generate_series(${first}, ${last}) n`);

  await test.step("a consumer that has stalled, and later gets every row", async () => {
    await using daemon = new Running(site.args("stream"));
    await daemon.sees("ready");
    await insert(1, 5000);
    await insert(5001, 15000);
    await shutDown(cluster);
    await cluster.start();
    const output = new Response(daemon.child.stdout).text();
    await daemon.reaches("the rows", () => site.published.changes?.transactions === 2);
    await daemon.stop();
    assert.deepEqual(idsIn(await output), range(1, 15000));
  });

  await test.step("a slow reader with a backlog, a stalled backup and a stopped process", async () => {
    await using daemon = site.start("--state", `${site.state}2`);
    await daemon.sees("ready");
    daemon.child.kill("SIGSTOP");
    await using sender = await physical(cluster.conninfo());
    const { lsn } = await identifySystem(sender);
    await site.sql(backlog(60));
    await using backup = await physical(cluster.conninfo());
    await baseBackup(backup, { label: "never read" });
    const reading = (async () => {
      for await (const _ of await startReplication(sender, { lsn, timeline: 1 })) await pause(1000);
    })().catch((error) => error);
    await shutDown(cluster);
    assert.equal((await reading).code, "SOURCE_CONNECTION");
  });
});

testOnOneMajor(
  3,
  "A segment that is recycled while it is sent comes from the archive",
  async (major) => {
    await using cluster = await Cluster.create(major, {
      archive: true,
      segmentMegabytes: 16,
      settings: { min_wal_size: "32MB" },
    });
    await cluster.switchWal();
    const lsn = await flushed(cluster);
    await cluster.sql(backlog(12));
    const name = await cluster.sql("SELECT pg_walfile_name(pg_current_wal_lsn())");
    await cluster.switchWal();
    await cluster.sql("CREATE TABLE marker ()");
    const end = await flushed(cluster);
    const [first] = new Walker().push(Deno.readFileSync(`${cluster.archive}/${name}`));
    await using sql = await open(cluster.conninfo());
    const wal = new LiveWal(
      { conninfo: cluster.conninfo(), cluster: first.cluster, archive: cluster.archive },
      { lsn },
    );
    try {
      let hasRecycled = false;
      for await (const batch of wal.batches()) {
        // The sender has the file open, and waits for room in the socket.
        if (!hasRecycled) await sql.query("CHECKPOINT");
        hasRecycled = true;
        if (endLsnOf(batch) >= end) break;
      }
    } finally {
      await wal.close();
    }
    assert.match(cluster.log(), new RegExp(`${name} has already been removed`));
  },
);
