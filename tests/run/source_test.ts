// What `stream` does when the source restarts, fails over, loses WAL or is another one.

import assert from "node:assert/strict";
import { connect } from "../../src/pg/connection.ts";
import { Cluster } from "../../tools/postgres/cluster.ts";
import { loseRewriteCommit, tearRecord } from "../../tools/postgres/faults.ts";
import { run } from "../../tools/process.ts";
import { walsieve } from "../support/cli.ts";
import { majors, newestMajor, testOnOneMajor } from "../support/majors.ts";
import { account, assertLines, ORACLE, range, replayed, Site, standbyOf } from "./support.ts";

const insert = (id: number) => `INSERT INTO public.t VALUES (${id});`;
const either = (...clusters: Cluster[]) =>
  `host=${clusters.map(({ folder }) => folder)} user=postgres dbname=postgres`;

/** Stops a standby's replication, so that it falls behind. */
async function cutOff(primary: Cluster, standby: Cluster) {
  await replayed(primary, standby);
  await standby.sql("ALTER SYSTEM SET primary_conninfo = ''; SELECT pg_reload_conf()");
  await standby.waitFor("SELECT NOT EXISTS (SELECT FROM pg_stat_wal_receiver)");
}

testOnOneMajor(
  1,
  "It goes on through a restart, a crash that tears a record, and a lost slot",
  async (major) => {
    await using site = await Site.create(major, {
      archive: true,
      settings: { wal_keep_size: "64MB" },
    });
    await site.catchUp();
    await site.sql(insert(1));
    await tearRecord(site.cluster, "torn");
    await using daemon = site.start();
    const add = async (id: number) => {
      await site.sql(insert(id));
      await daemon.reaches(`row ${id}`, () => site.ids().includes(id));
    };
    await add(2);
    for (const [id, mode] of [[3, "fast"], [4, "immediate"]] as const) {
      const lost = await connect(site.conninfo);
      await lost.query(`BEGIN; ${insert(id * 100)}`);
      await add(id * 10);
      await site.cluster.stop(mode);
      await lost.close();
      if (mode === "immediate") {
        await run("rm", [
          "-r",
          `${site.cluster.data}/pg_replslot/${(await site.status()).slot}`,
        ]);
      }
      await site.cluster.start();
      await add(id);
    }
    await daemon.sees("SLOT_RECREATED");
    await daemon.stop();
    assert.deepEqual(site.ids(), [1, 2, 30, 3, 40, 4]);
  },
);

testOnOneMajor(
  3,
  "It goes on through a crash that costs a catalog's rewrite its commit",
  async (major) => {
    await using site = await Site.create(major);
    await site.catchUp();
    await site.sql(ORACLE);
    for (const [id, catalog] of ["pg_class", "pg_attribute"].entries()) {
      await site.sql(
        `BEGIN; ${insert(id)} ALTER TABLE t ADD c${id} int DEFAULT 7; UPDATE t SET id = id; COMMIT`,
      );
      await loseRewriteCommit(site.cluster, catalog);
    }
    await site.sql(`ALTER TABLE t RENAME c0 TO last; ${insert(2)}`);
    await site.catchUp();
    const text = Deno.readTextFileSync(site.file);
    assert.match(text, /update\tid\t0\tc0\t7\n[^]*insert\tid\t2\tlast\t7\tc1\t7\n$/);
    assertLines(text, await account(site.cluster));
  },
);

testOnOneMajor(2, "It follows two promotions, whether it is running or not", async (major) => {
  await using site = await Site.create(major, { settings: { wal_keep_size: "64MB" } });
  await using second = await standbyOf(site.cluster);
  await using third = await standbyOf(second);
  site.conninfo = either(site.cluster, second, third);
  await using daemon = site.start();
  await daemon.sees("ready");
  await site.sql(`${insert(1)} BEGIN; ${insert(3)} PREPARE TRANSACTION 'p'`);
  await site.cluster.stop();
  await second.sql(`SELECT pg_promote(); ${insert(2)}`);
  await daemon.reaches("the new timeline", () => site.ids().includes(2));
  await daemon.kill();
  await second.sql(`COMMIT PREPARED 'p'; SELECT pg_switch_wal(); ${insert(4)}`);
  await replayed(second, third);
  await second.stop("immediate");
  await third.sql(`SELECT pg_promote(); ${insert(5)}`);
  await site.catchUp();
  assert.deepEqual(site.ids(), range(1, 5));
  assert.equal((await site.status()).timeline, 3);
  // The first primary comes back, and knows nothing of all this.
  await site.cluster.start();
  assert.match((await site.attempt()).stderr, /SOURCE_DIVERGED[^]*This is the old primary/);
});

testOnOneMajor(3, "It stops if it has delivered a commit from beyond the fork", async (major) => {
  await using site = await Site.create(major, { settings: { wal_keep_size: "64MB" } });
  await using standby = await standbyOf(site.cluster);
  site.conninfo = either(site.cluster, standby);
  await site.catchUp();
  await site.sql(insert(1));
  await cutOff(site.cluster, standby);
  await using daemon = site.start();
  await daemon.sees("ready");
  // The state as a kill could leave it: the file has the commit, and the cursor does not count it.
  daemon.child.kill("SIGSTOP");
  await run("cp", ["-a", site.state, `${site.state}.before`]);
  daemon.child.kill("SIGCONT");
  await site.sql(insert(2));
  await daemon.reaches("the row", () => site.ids().includes(2));
  await site.cluster.stop("immediate");
  await daemon.sees("SOURCE_RETRY", 2);
  await standby.sql(`SELECT pg_promote(); ${insert(3)}`);
  assert.equal(await daemon.exited, 1);
  assert.match((await daemon.sees("SOURCE_DIVERGED")).message, /timeline 2 forked at .* delivered/);
  assert.match((await site.attempt()).stderr, /SOURCE_DIVERGED.*delivered/);
  await run("rm", ["-r", site.state]);
  await run("mv", [`${site.state}.before`, site.state]);
  assert.match((await site.attempt()).stderr, /SOURCE_DIVERGED.*delivered/);
  assert.deepEqual(site.ids(), [1, 2]);
});

testOnOneMajor(1, "WAL that is gone is named, and an archive fills the gap", async (major) => {
  await using site = await Site.create(major, {
    archive: true,
    settings: { max_slot_wal_keep_size: "1MB", min_wal_size: "2MB" },
  });
  const { archive } = site.cluster;
  await site.catchUp();
  for (const id of range(1, 5)) {
    // The message lies across the end of a segment.
    await site.sql(`SELECT pg_logical_emit_message(true, '', repeat('x', 1200000)); ${insert(id)}`);
  }
  const last = await site.sql("SELECT pg_walfile_name(pg_current_wal_lsn())");
  await site.cluster.waitFor(
    "SELECT NOT EXISTS (SELECT FROM pg_ls_archive_statusdir() WHERE name ~ 'ready')",
  );
  await site.sql(`CHECKPOINT; CHECKPOINT; ${insert(6)}`);
  const gone = await site.attempt();
  assert.equal(gone.code, 1);
  const [, first] = /WAL_GAP: .* no longer has segment (\w{24})/.exec(gone.stderr)!;
  const names = [...Deno.readDirSync(archive)].map(({ name }) => name)
    .filter((name) => name.length === 24 && name > first && name < last).sort();
  await run("gzip", [`${archive}/${names[0]}`]);
  await run("mv", [`${archive}/${names[1]}`, `${site.cluster.folder}/aside`]);
  assert.match(
    (await site.attempt("--archive", archive)).stderr,
    new RegExp(`WAL_GAP.*${names[1]}, nor does`),
  );
  const foreign = Deno.readFileSync(`${site.cluster.folder}/aside`);
  foreign[24] ^= 1;
  Deno.writeFileSync(`${archive}/${names[1]}`, foreign);
  assert.match(
    (await site.attempt("--archive", archive)).stderr,
    /WAL_OTHER_CLUSTER.*system \d+.*system \d+/,
  );
  await run("mv", [`${site.cluster.folder}/aside`, `${archive}/${names[1]}`]);
  await site.catchUp("--archive", archive);
  assert.deepEqual(site.ids(), range(1, 6));
});

Deno.test("Another cluster is refused, and so is an older copy of the same one", async () => {
  await using site = await Site.create(newestMajor, { settings: { wal_keep_size: "64MB" } });
  await using other = await Cluster.create(newestMajor);
  await site.catchUp();
  await using copy = await site.cluster.backup();
  await site.sql(`${insert(1)} SELECT pg_switch_wal(); ${insert(2)}`);
  await site.catchUp();
  site.conninfo = other.conninfo();
  assert.match((await site.attempt()).stderr, /WAL_OTHER_CLUSTER.*system \d+, found system \d+/);
  assert.equal(await other.sql("SELECT count(*) FROM pg_replication_slots"), "0");
  await copy.start();
  site.conninfo = copy.conninfo();
  assert.match((await site.attempt()).stderr, /SOURCE_DIVERGED: Expected WAL up to/);
  await copy.sql("INSERT INTO t SELECT generate_series(10, 50000)");
  assert.match((await site.attempt()).stderr, /SOURCE_DIVERGED: Expected the record/);
  assert.deepEqual(site.ids(), [1, 2]);
});

Deno.test("--endpos now ends on a standby that is left with half a record", async () => {
  await using site = await Site.create(newestMajor, {
    settings: { wal_keep_size: "64MB", wal_writer_delay: "10s" },
  });
  await using standby = await standbyOf(site.cluster);
  site.conninfo = standby.conninfo();
  await site.catchUp();
  await site.sql(insert(1));
  // The end of a segment is flushed as soon as it is written, and the rest of the record is not.
  const open = await connect(site.cluster.conninfo());
  await open.query("BEGIN; SELECT pg_logical_emit_message(true, '', repeat('x', 3000000))");
  const [[end]] = await open.query("SELECT pg_current_wal_flush_lsn()");
  await standby.waitFor(`SELECT pg_last_wal_receive_lsn() >= '${end}'`);
  await site.cluster.stop("immediate");
  await open.close();
  await site.catchUp();
  assert.deepEqual(site.ids(), [1]);
});

Deno.test("`drop` clears the slot from every host that has had it", async () => {
  await using site = await Site.create(newestMajor, { settings: { wal_keep_size: "64MB" } });
  await using standby = await standbyOf(site.cluster);
  await site.catchUp();
  await replayed(site.cluster, standby);
  site.conninfo =
    `host=${standby.folder},${site.cluster.folder},${site.state} user=postgres dbname=postgres`;
  assert.match(await site.catchUp(), /SLOT_RECREATED/);
  assert.match((await walsieve(["drop", "--state", site.state])).stderr, /SLOT_LEFT/);
  for (const server of [site.cluster, standby]) {
    assert.equal(await server.sql("SELECT count(*) FROM pg_replication_slots"), "0");
  }
});

for (const major of majors.filter((major) => major >= 18)) {
  Deno.test(`A slot that timed out is made again (PostgreSQL ${major})`, async () => {
    await using site = await Site.create(major, {
      settings: { wal_keep_size: "64MB", idle_replication_slot_timeout: "1s" },
    });
    await site.catchUp();
    await site.cluster.waitFor(
      "CHECKPOINT; SELECT invalidation_reason IS NOT NULL FROM pg_replication_slots",
    );
    await site.sql(insert(1));
    assert.match(await site.catchUp(), /SLOT_RECREATED/);
    assert.deepEqual(site.ids(), [1]);
  });
}
