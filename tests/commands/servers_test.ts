// WAL as running servers leave it: in pg_wal, across timelines, and through archive_command.

import assert from "node:assert/strict";
import { concat } from "../../src/base/bytes.ts";
import { Cluster } from "../../tools/postgres/cluster.ts";
import { walsieve } from "../support/cli.ts";
import {
  assertSameBytes,
  assertSameFiles,
  type Files,
  holdsText,
  joined,
  MARKER,
  MEGABYTE,
  readFolder,
  Scratch,
  segmentsOf,
} from "../support/fixtures.ts";
import { newestMajor, testOnTwoMajors } from "../support/majors.ts";
import { faultOf, filteredFiles, runFilter, sieve } from "../support/sieve.ts";
import { geometryOf } from "../support/wal_format.ts";
import { assertFiltered } from "../support/waldump.ts";

const CREATE = "CREATE TABLE doc (id int, body text);";

/** About this many kilobytes of WAL. */
const insert = (kilobytes: number) =>
  `INSERT INTO doc SELECT g, repeat('${MARKER}', 50) FROM generate_series(1, ${kilobytes}) g;`;

const only = (files: Files, test: (name: string) => boolean): Files =>
  Object.fromEntries(Object.entries(files).filter(([name]) => test(name)));

/** Checks the filtering of a pg_wal whose last segment lies on top of old rows. */
async function assertFiltersRecycled(cluster: Cluster, scratch: Scratch) {
  const folder = `${cluster.data}/pg_wal`;
  const output = segmentsOf(await filteredFiles(scratch, [folder]));
  const all = segmentsOf(readFolder(folder));
  const written = only(all, (name) => name in output);
  assert(Object.keys(all).length > Object.keys(written).length, "there are recycled files");
  assert(holdsText(Object.values(written).at(-1)!.subarray(MEGABYTE / 2), MARKER), "a stale tail");
  const records = await assertFiltered(joined(written), joined(output));
  assert(records.some(({ description }) => description.includes("the end")));
  assertSameBytes((await sieve(joined(all))).output, joined(output), "as one stream");
}

Deno.test("The live pg_wal of a primary and of a standby ends cleanly", async () => {
  using scratch = new Scratch();
  const settings = { min_wal_size: "8MB", max_wal_size: "16MB" };
  await using primary = await Cluster.create(newestMajor, { settings });
  await primary.sql(`${CREATE} SELECT pg_create_physical_replication_slot('standby', true)`);
  await using standby = await primary.backup(["-R", "-S", "standby"]);
  await standby.start();
  const caughtUp = async () => {
    const lsn = await primary.sql("SELECT pg_current_wal_flush_lsn()");
    await standby.waitFor(`SELECT pg_last_wal_replay_lsn() >= '${lsn}'`);
  };
  for (let round = 0; round < 3; round++) {
    await primary.sql(insert(5000));
    await caughtUp();
    await primary.sql("CHECKPOINT");
    await caughtUp();
    await standby.sql("CHECKPOINT");
  }
  await primary.sql(`SELECT pg_switch_wal(), pg_create_restore_point('the end'); ${insert(20)}`);
  await caughtUp();
  // Paused or not, the servers log a little now and then. A crash leaves the files as they are.
  for (const cluster of [standby, primary]) await cluster.stop("immediate");
  for (const cluster of [primary, standby]) await assertFiltersRecycled(cluster, scratch);
});

Deno.test("pg_wal can be read while the server writes as fast as it can", async () => {
  const settings = { wal_keep_size: "1GB", max_wal_size: "1GB" };
  await using cluster = await Cluster.create(newestMajor, { settings, segmentMegabytes: 16 });
  await cluster.sql(CREATE);
  let isWriting = true;
  const writing = cluster.sql(insert(300).repeat(200)).finally(() => isWriting = false);
  const folder = `${cluster.data}/pg_wal`;
  do {
    const newest = await cluster.sql("SELECT pg_walfile_name(pg_current_wal_lsn())");
    for (let count = 0; count < 5; count++) {
      const { output } = await runFilter([`${folder}/${newest}`], { siblings: false });
      assert(output.length === 16 * MEGABYTE && !holdsText(output, MARKER));
    }
  } while (isWriting);
  await writing;
});

Deno.test("A server's WAL is followed across 4 GiB, at LSNs above 2^53", async () => {
  await using cluster = await Cluster.create(newestMajor, {
    archive: true,
    segmentMegabytes: 2,
    beforeStart: (cluster) =>
      cluster.tool("pg_resetwal", ["-l", "00000001F0000001000007FF", cluster.data]),
  });
  await cluster.sql(CREATE + insert(3000));
  await cluster.switchWal();
  using scratch = new Scratch();
  const source = readFolder(cluster.archive);
  assert.deepEqual(Object.keys(source), ["00000001F0000001000007FF", "00000001F000000200000000"]);
  const files = await filteredFiles(scratch, [cluster.archive]);
  await assertFiltered(joined(source), joined(segmentsOf(files)));
  const [outDir, stateDir] = [scratch.path(), scratch.path()];
  for (const name in source) await runFilter([`${cluster.archive}/${name}`], { outDir, stateDir });
  assertSameFiles(readFolder(outDir), files);
});

/** The segments of a line of history: of the files for each place, that of the newest timeline. */
function lineOf(archive: Files, timelines: number[]) {
  const line: Files = {};
  for (const timeline of timelines) {
    const own = only(segmentsOf(archive), (name) => parseInt(name.slice(0, 8), 16) === timeline);
    const [first] = Object.keys(own);
    for (const name in line) if (name.slice(8) >= first.slice(8)) delete line[name];
    Object.assign(line, own);
  }
  return line;
}

async function assertFollows(scratch: Scratch, archive: Files, timelines: number[]) {
  const line = lineOf(archive, timelines);
  const options = { timeline: timelines.at(-1) };
  const files = await filteredFiles(scratch, [scratch.folder(archive)], options);
  const output = segmentsOf(files);
  assert.deepEqual(Object.keys(output), Object.keys(line));
  await assertFiltered(joined(line), joined(output));
  const isHistory = (name: string) => name.endsWith(".history");
  assertSameFiles(only(files, isHistory), only(archive, isHistory));
  const bare = await filteredFiles(scratch, [scratch.folder(segmentsOf(archive))], options);
  assertSameFiles(bare, only(files, (name) => !isHistory(name)));
  // From a pipe, the names can only come from the WAL itself.
  const outDir = scratch.path();
  const piped = await walsieve(["filter", "--out-dir", outDir], { input: joined(line) });
  assert.equal(piped.code, 0, piped.stderr);
  assertSameFiles(readFolder(outDir), bare);
  return files;
}

testOnTwoMajors(1, "A folder with a promotion and a recovery is followed", async (major) => {
  using scratch = new Scratch();
  await using primary = await Cluster.create(major, { archive: true });
  await primary.sql(CREATE);
  await using standby = await primary.backup(["-R"]);
  await using restored = await primary.backup();
  const archiving = { archive_command: `cp %p ${primary.archive}/%f` };
  await primary.sql(`${insert(1500)} VACUUM FULL pg_class`);
  // Timeline 2 leaves by promotion, and its changed setting is logged before the promotion is.
  standby.configure({ ...archiving, full_page_writes: "off" });
  await standby.start();
  const lsn = await primary.sql("SELECT pg_current_wal_flush_lsn()");
  await standby.waitFor(`SELECT pg_last_wal_replay_lsn() >= '${lsn}'`);
  await standby.sql(`SELECT pg_promote(); ${insert(3500)}`);
  await standby.switchWal();
  // Timeline 3 leaves timeline 1 later than that, and before its end.
  await primary.sql(`${insert(1500)} SELECT pg_create_restore_point('here'); ${insert(2500)}`);
  await primary.switchWal();
  restored.configure({
    ...archiving,
    restore_command: `cp ${primary.archive}/%f %p`,
    recovery_target_name: "here",
    recovery_target_timeline: "current",
    recovery_target_action: "promote",
  });
  Deno.writeTextFileSync(`${restored.data}/recovery.signal`, "");
  await restored.start();
  await restored.waitFor("SELECT NOT pg_is_in_recovery()");
  await restored.sql(`VACUUM FULL pg_class; ${insert(1200)}`);
  await restored.switchWal();
  const archive = readFolder(primary.archive);
  assert(Object.keys(archive).some((name) => name.endsWith(".partial")));
  for (const timelines of [[1], [1, 2]]) await assertFollows(scratch, archive, timelines);
  const newest = await assertFollows(scratch, archive, [1, 3]);
  assertSameFiles(await filteredFiles(scratch, [primary.archive]), newest);
  const outDir = scratch.path();
  for (const name in segmentsOf(newest)) {
    await runFilter([`${primary.archive}/${name}`], { outDir });
  }
  assertSameFiles(readFolder(outDir), only(newest, (name) => name !== "00000002.history"));
  await faultOf(sieve(joined(segmentsOf(archive))), "WAL_OUT_OF_ORDER");
  // Without the new timeline's first file, the old one's last leads nowhere.
  const [, second] = Object.values(only(segmentsOf(archive), (name) => name > "00000003"));
  const upTo = only(
    lineOf(archive, [1]),
    (name) => geometryOf(archive[name]).startLsn < geometryOf(second).startLsn,
  );
  await faultOf(sieve(concat([joined(upTo), second])), "WAL_TIMELINE");
});
