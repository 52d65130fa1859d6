// An archive with several timelines: which one the commands follow when they are not told.

import assert from "node:assert/strict";
import { namesIn } from "../../src/fs/files.ts";
import { takeSnapshot } from "../../src/commands/snapshot.ts";
import { readSnapshot, writeSnapshot } from "../../src/seed/snapshot.ts";
import type { Cluster } from "../../tools/postgres/cluster.ts";
import { idsIn, replayed, Site, standbyOf } from "../run/support.ts";
import { walsieve } from "../support/cli.ts";
import { readFolder, Scratch, segmentsOf } from "../support/fixtures.ts";
import { testOnOneMajor } from "../support/majors.ts";

const insert = (id: number) => `INSERT INTO t VALUES (${id});`;
const remove = (id: number) => `DELETE FROM t WHERE id = ${id};`;

async function snapshotOf(cluster: Cluster, name: string) {
  const path = `${cluster.folder}/${name}`;
  await takeSnapshot(cluster.conninfo(), path, { force: false });
  return path;
}

async function commit(cluster: Cluster, script: string) {
  await cluster.sql(script);
  await cluster.switchWal();
}

/** Starts a backup as a restore would, with the archive_command of the server that it came from. */
async function restore(copy: Cluster, { archive }: Cluster, settings = {}) {
  const commands = {
    archive_command: `cp %p ${archive}/%f`,
    restore_command: `cp ${archive}/%f %p`,
  };
  copy.configure({ ...commands, ...settings });
  Deno.writeTextFileSync(`${copy.data}/recovery.signal`, "");
  await copy.start();
  await copy.waitFor("SELECT NOT pg_is_in_recovery()");
}

/** The ids that `changes` prints, and its warnings about timelines. */
async function changesOf(archive: string, catalog: string, ...more: string[]) {
  const args = ["changes", archive, "--catalog", catalog, ...more];
  const { stdout, stderr } = await walsieve(args, { check: true });
  return { ids: idsIn(stdout), isWarned: stderr.includes("TIMELINE_SKIPPED") };
}

/** The timelines of the segments that `filter` writes. */
async function filteredTimelines(scratch: Scratch, ...args: string[]) {
  const outDir = scratch.path();
  await walsieve(["filter", "--out-dir", outDir, ...args], { check: true });
  const names = namesIn(outDir).filter((name) => name.length === 24);
  return [...new Set(names.map((name) => parseInt(name.slice(0, 8), 16)))];
}

async function refusal(...args: string[]) {
  const { code, stdout, stderr } = await walsieve(args);
  assert.match(stderr, /error WAL_TIMELINE/);
  assert.deepEqual([code, stdout], [1, ""]);
  return stderr;
}

testOnOneMajor(1, "A restore drill is not taken for production", async (major, test) => {
  using scratch = new Scratch();
  await using site = await Site.create(major, { archive: true });
  const { cluster, cluster: { archive } } = site;
  await site.catchUp("--no-slot");
  const before = await snapshotOf(cluster, "before");
  await using drill = await cluster.backup();
  await site.sql(insert(1) + insert(2));
  const sharedLsn = await cluster.switchWal();
  await restore(drill, cluster);
  const ofDrill = await snapshotOf(drill, "snapshot");
  await commit(drill, insert(100));
  await commit(cluster, remove(1));
  // A snapshot that names no timeline is placed by its last record, which the drill must not have too.
  await commit(cluster, "CREATE TABLE u ()");
  const after = await snapshotOf(cluster, "after");
  await using backup = await cluster.backup();
  await commit(cluster, remove(2));
  const bare = scratch.folder(segmentsOf(readFolder(archive)));

  await test.step("where both lines could be meant, both are shown", async () => {
    const stderr = await refusal("changes", archive, "--catalog", before);
    assert.match(stderr, /Timeline 1 went on with commits.*Timeline 2 is newer/);
    const [, older, newer, query] = /Pass --timeline (\d) or --timeline (\d).*(SELECT.*\))/.exec(
      stderr,
    )!;
    assert.equal(await site.sql(query), older);
    assert.deepEqual((await changesOf(archive, before, "--timeline", older)).ids, [1, 2, 1, 2]);
    assert.deepEqual((await changesOf(archive, before, "--timeline", newer)).ids, [1, 2, 100]);
    await refusal("changes", bare, "--catalog", before);
    await refusal("filter", archive);
    await refusal("classify", archive, "--catalog", before);
    await refusal("classify", ...namesIn(archive).map((name) => `${archive}/${name}`));
    assert.deepEqual(await filteredTimelines(scratch, archive, "--timeline", older), [1]);
    assert.deepEqual((await changesOf(archive, before, "--endpos", sharedLsn)).ids, [1, 2]);
  });

  await test.step("a catalog from after the fork decides", async () => {
    const unnamed = readSnapshot(after);
    unnamed.timeline = undefined;
    await writeSnapshot(`${after}.old`, unnamed);
    for (const catalog of [after, `${after}.old`, backup.data]) {
      assert.deepEqual(await changesOf(archive, catalog), { ids: [2], isWarned: true });
    }
    assert.deepEqual((await changesOf(bare, after)).ids, [2]);
    assert.deepEqual(await changesOf(archive, ofDrill), { ids: [100], isWarned: false });
    for (const more of [[], ["--state", scratch.path()]]) {
      assert.deepEqual(await filteredTimelines(scratch, archive, "--catalog", after, ...more), [1]);
    }
    const report = async (...more: string[]) =>
      (await walsieve(["classify", archive, "--catalog", after, ...more], { check: true })).stdout;
    assert.equal(await report(), await report("--timeline", "1"));
    const stderr = await refusal("changes", archive, "--catalog", after, "--timeline", "2");
    assert.match(stderr, /another line of history.*with --timeline 1/s);
  });

  await test.step("a drill that outlives production's last commit is no different", async () => {
    await commit(drill, insert(101));
    await refusal("changes", archive, "--catalog", before);
  });

  await test.step("a daemon takes from the archive only its source's line", async () => {
    await site.sql("CHECKPOINT; SELECT pg_switch_wal(); CHECKPOINT");
    assert.match(await site.catchUp("--no-slot", "--archive", archive), /no longer has/);
    assert.deepEqual(site.ids(), [1, 2, 1, 2]);
  });
});

testOnOneMajor(2, "Failovers and a recovery are followed with no option", async (major) => {
  using scratch = new Scratch();
  await using site = await Site.create(major, { archive: true });
  const { cluster: first, cluster: { archive } } = site;
  first.configure({ archive_command: `cp %p ${archive}/%f`, wal_retrieve_retry_interval: 100 });
  const before = await snapshotOf(first, "before");
  await using restored = await first.backup();
  await using second = await standbyOf(first);
  await using third = await standbyOf(second);

  // The standby has all that its primary committed.
  await first.sql(insert(1));
  await replayed(first, second);
  await first.stop("immediate");
  await second.promote();
  await commit(second, insert(2));
  assert.deepEqual(await changesOf(archive, before), { ids: [1, 2], isWarned: false });

  // The next has not, and what it lacks is in the archive.
  await replayed(second, third);
  await third.sql("ALTER SYSTEM SET primary_conninfo = ''; SELECT pg_reload_conf()");
  await third.waitFor("SELECT NOT EXISTS (SELECT FROM pg_stat_wal_receiver)");
  await commit(second, insert(200));
  await second.stop("immediate");
  await third.promote();
  await commit(third, insert(3));
  assert.deepEqual(await changesOf(archive, before), { ids: [1, 2, 3], isWarned: true });

  // A mistake is taken back by a recovery to just before it.
  await commit(third, `SELECT pg_create_restore_point('sound'); ${remove(1)}`);
  await third.stop();
  await restore(restored, first, {
    recovery_target_name: "sound",
    recovery_target_action: "promote",
  });
  await commit(restored, insert(4));
  assert.deepEqual((await changesOf(archive, before)).ids, [1, 2, 3, 4]);
  const bare = scratch.folder(segmentsOf(readFolder(archive)));
  assert.deepEqual((await changesOf(bare, before)).ids, [1, 2, 3, 4]);
  assert.deepEqual(await filteredTimelines(scratch, archive), [1, 2, 3, 4]);
});
