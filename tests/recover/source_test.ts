// `--source`: the WAL that a server still has, copied before anything can remove it.

import assert from "node:assert/strict";
import { readdirSync } from "node:fs";
import { WalsieveError } from "../../src/base/errors.ts";
import { disk } from "../../src/fs/disk.ts";
import { copySource } from "../../src/recover/copy/copy_source.ts";
import { Cluster, type ServerSettings } from "../../tools/postgres/cluster.ts";
import { run } from "../../tools/process.ts";
import { fromRoot } from "../../tools/root.ts";
import { openSession } from "../catalog/support.ts";
import { WALSIEVE, walsieve } from "../support/cli.ts";
import { testOnOneMajor } from "../support/majors.ts";

const SILENT = { info() {}, warn() {} };
const CHECKPOINT = "SELECT checkpoint_lsn FROM pg_control_checkpoint()";

/** A default server on which rows were deleted, and their table then altered and dropped. */
async function afterMistake(major: number, settings: ServerSettings = {}, archive = false) {
  const cluster = await Cluster.create(major, {
    archive,
    settings: { wal_level: "replica", ...settings },
  });
  await cluster.sql(`CREATE TABLE lost (id int PRIMARY KEY, name text); CREATE TABLE t (id int);
    INSERT INTO lost SELECT g, 'row ' || g FROM generate_series(1, 3) g;
    CREATE ROLE streamer LOGIN REPLICATION; CREATE ROLE plain LOGIN;
    SELECT pg_switch_wal(); CHECKPOINT`);
  const xid = await cluster.sql("BEGIN; DELETE FROM lost; SELECT pg_current_xact_id(); COMMIT");
  await cluster.sql("ALTER TABLE lost DROP name; DROP TABLE lost");
  return Object.assign(cluster, { xid: Number(xid) });
}

function asRole(cluster: Cluster, role: string) {
  return cluster.conninfo().replace("user=postgres", `user=${role}`);
}

/** Runs a command whose default folder for the copy is in the cluster's. */
function command(cluster: Cluster, name: string, args: string[] = [], source = cluster.conninfo()) {
  const env = { XDG_STATE_HOME: `${cluster.folder}/state` };
  return walsieve([name, "--source", source, ...args], { env });
}

async function listed(cluster: Cluster, args: string[] = [], source?: string) {
  const { code, stdout, stderr } = await command(
    cluster,
    "transactions",
    ["--json", ...args],
    source,
  );
  assert.equal(code, 0, stderr);
  const xids: number[] = stdout.split("\n").filter(Boolean).map((line) => JSON.parse(line).xid);
  return { xids, stderr, folder: /rm -r (\S+)/.exec(stderr)![1] };
}

async function deletedRows(cluster: Cluster, args: string[] = [], source?: string) {
  const format = ["--old-rows", "--format", "wal2json", "-o", "actions=delete"];
  const { code, stdout, stderr } = await command(cluster, "changes", [...format, ...args], source);
  assert.equal(code, 0, stderr);
  return stdout.match(/row \d/g);
}

const ROWS = ["row 1", "row 2", "row 3"];

/** Makes the server remove all the WAL that it has. */
function recycle(cluster: Cluster) {
  return cluster.sql("INSERT INTO t VALUES (0); SELECT pg_switch_wal(); CHECKPOINT;".repeat(2));
}

async function commit(cluster: Cluster) {
  return Number(await cluster.sql("INSERT INTO t VALUES (1) RETURNING pg_current_xact_id()"));
}

testOnOneMajor(
  0,
  "A superuser's copy is private, forces nothing and outlasts the WAL",
  async (major) => {
    await using cluster = await afterMistake(major, { max_wal_senders: 0 });
    const checkpoint = await cluster.sql(CHECKPOINT);
    const [first, rows] = await Promise.all([listed(cluster), deletedRows(cluster)]);
    assert(first.xids.includes(cluster.xid));
    assert.deepEqual(rows, ROWS);
    assert.match(first.stderr, /Commits are covered from \S+ \(20/);
    assert.equal(await cluster.sql(CHECKPOINT), checkpoint);
    const { folder } = first;
    assert(folder.startsWith(`${cluster.folder}/state/walsieve/wal-`));
    const modes = readdirSync(folder).map((name) =>
      Deno.statSync(`${folder}/${name}`).mode! & 0o777
    );
    assert.deepEqual([Deno.statSync(folder).mode! & 0o777, ...new Set(modes)], [0o700, 0o600]);

    await cluster.sql("INSERT INTO t VALUES (5), (6)");
    const unbroken = Number(
      await cluster.sql("DELETE FROM t WHERE id = 5 RETURNING pg_current_xact_id()"),
    );
    const second = await listed(cluster);
    assert.deepEqual(second.xids, [...first.xids, unbroken - 1, unbroken]);
    assert.match(second.stderr, /Copied \S+ k?B of/);
    assert.equal(readdirSync(folder).filter((name) => name.endsWith(".snapshot")).length, 1);

    await recycle(cluster);
    const afterGap = await commit(cluster);
    const third = await listed(cluster);
    assert.deepEqual(third.xids, [...second.xids, afterGap]);
    assert.match(third.stderr, /warning WAL_GAP: The WAL between .* is missing/);
    // An early start must not hide the commits from before the first checkpoint.
    assert.deepEqual((await listed(cluster, ["--startpos", "0/1"])).xids, third.xids);
    assert.deepEqual((await listed(cluster, ["--xid", `${cluster.xid}`])).xids, [cluster.xid]);
    const { code, stdout, stderr } = await command(cluster, "changes");
    assert.deepEqual([code, stdout], [1, ""]);
    const [, endpos] = /error WAL_GAP[^]*--endpos (\S+)/.exec(stderr)!;
    assert.deepEqual(await deletedRows(cluster, ["--endpos", endpos]), ROWS);

    // The script has today's names, which the WAL before the gap does not show.
    await cluster.sql("ALTER TABLE t RENAME id TO n; ALTER TABLE t RENAME TO today");
    const undone = await command(cluster, "undo", ["--xid", `${unbroken}`]);
    assert.equal(undone.code, 0, undone.stderr);
    await cluster.sql(undone.stdout);
    assert.equal(await cluster.sql("SELECT count(*) FROM today WHERE n = 5"), "1");
  },
);

testOnOneMajor(1, "Each role is served, or told which grant it lacks", async (major) => {
  await using cluster = await afterMistake(major, { max_replication_slots: 2 });
  await cluster.sql(`INSERT INTO t SELECT generate_series(1, 90000)`);
  const streamer = asRole(cluster, "streamer");
  const checkpoint = await cluster.sql(CHECKPOINT);

  const elsewhere = ["--copy-dir", `${cluster.folder}/elsewhere`];
  const refused = await command(cluster, "changes", elsewhere, asRole(cluster, "plain"));
  assert.match(refused.stderr, /ALTER ROLE \.\.\. REPLICATION/);
  await cluster.sql(/GRANT .*;/.exec(refused.stderr)![0]);
  assert.deepEqual(await deletedRows(cluster, elsewhere, asRole(cluster, "plain")), ROWS);

  await cluster.sql("SELECT pg_create_physical_replication_slot(unnest('{a,b}'::name[]))");
  const slotless = await command(cluster, "changes", [], streamer);
  assert.match(slotless.stderr, /temporary slot[^]*Drop an unused slot.*GRANT EXECUTE/);
  assert.equal(await cluster.sql(CHECKPOINT), checkpoint);
  await cluster.sql("SELECT pg_drop_replication_slot('a')");

  assert.deepEqual(await deletedRows(cluster, [], streamer), ROWS);
  const forced = await cluster.sql(CHECKPOINT);
  const later = await commit(cluster);
  const { xids } = await listed(cluster, [], streamer);
  assert(xids.includes(cluster.xid) && xids.includes(later));
  assert.equal(await cluster.sql(CHECKPOINT), forced);
  await cluster.waitFor("SELECT array_agg(slot_name) = '{b}' FROM pg_replication_slots");
});

testOnOneMajor(2, "A standby serves, before and after its promotion", async (major) => {
  await using primary = await afterMistake(major);
  await primary.sql("CREATE TABLE kept AS SELECT 'row ' || g AS a FROM generate_series(1, 3) g");
  await using standby = await primary.backup(["-R"]);
  await standby.start();
  await primary.sql("DELETE FROM kept; ALTER TABLE kept RENAME TO renamed");
  await standby.waitFor("SELECT to_regclass('renamed') IS NOT NULL");
  const roles = ["postgres", "streamer"];
  const deletedAs = (role: string) =>
    deletedRows(standby, ["--copy-dir", `${standby.folder}/${role}`], asRole(standby, role));
  for (const role of roles) assert.deepEqual(await deletedAs(role), ROWS);
  await standby.promote();
  await standby.sql("INSERT INTO renamed VALUES ('row 4'); DELETE FROM renamed");
  for (const role of roles) assert.deepEqual(await deletedAs(role), [...ROWS, "row 4"]);
});

testOnOneMajor(1, "Commits that a failover lost are not listed", async (major) => {
  await using primary = await afterMistake(major);
  await using standby = await primary.backup(["-R"]);
  await standby.start();
  const args = ["--copy-dir", `${primary.folder}/copies`];
  const kept = await commit(primary);
  await listed(primary, args);
  const flushed = await primary.sql("SELECT pg_current_wal_flush_lsn()");
  await standby.waitFor(`SELECT pg_last_wal_replay_lsn() >= '${flushed}'`);
  await standby.promote();
  await primary.sql("SELECT pg_current_xact_id();\n".repeat(20));
  const lost = await commit(primary);
  assert.equal((await listed(primary, args)).xids.at(-1), lost);
  await recycle(standby);
  const newest = await commit(standby);
  assert.deepEqual((await listed(standby, args)).xids.slice(-2), [kept, newest]);
});

testOnOneMajor(3, "An archive is joined with the server's newest WAL", async (major) => {
  await using cluster = await afterMistake(major, {}, true);
  await cluster.switchWal();
  await recycle(cluster);
  await cluster.switchWal();
  await cluster.sql("CHECKPOINT");
  await using long = await openSession(cluster);
  await long.sql("BEGIN; INSERT INTO t VALUES (7)");
  await recycle(cluster);
  await cluster.waitFor("SELECT count(*) = 0 FROM pg_ls_archive_statusdir() WHERE name ~ 'ready'");
  await cluster.sql("CHECKPOINT");
  const newest = await commit(cluster);
  const beforeLong = await cluster.sql("SELECT pg_current_wal_insert_lsn() - 1");
  await long.sql("COMMIT");

  // The long transaction began before the WAL that the server has.
  const incomplete = await command(cluster, "changes");
  assert.match(incomplete.stderr, /error TRANSACTION_INCOMPLETE/);
  const before = await command(cluster, "changes", ["--endpos", beforeLong]);
  assert.match(before.stderr, /Printed 1 transaction/);
  const joined = await command(cluster, "changes", [cluster.archive, "--startpos", beforeLong]);
  assert.match(joined.stderr, /Printed 1 transaction/);
  assert.match(joined.stdout, /7/);

  const { xids } = await listed(cluster, [cluster.archive]);
  assert(xids.includes(cluster.xid) && xids.includes(newest));
  assert.deepEqual(await deletedRows(cluster, [cluster.archive]), ROWS);
});

testOnOneMajor(0, "The copy copes with a kill, a full disk and a clone", async (major) => {
  await using cluster = await afterMistake(major);
  await cluster.sql("INSERT INTO t SELECT generate_series(1, 30000)");
  const copyDir = `${cluster.folder}/copies`;
  const copy = (source: Cluster) =>
    copySource(source.conninfo(), { copyDir, needsCatalog: true, log: SILENT });
  const faultOf = (source: Cluster) => copy(source).then(() => assert.fail("no fault"), (e) => e);

  const { space } = disk;
  disk.space = () => ({ totalBytes: 100 * 2 ** 30, freeBytes: 5 * 2 ** 30 });
  const full = await faultOf(cluster).finally(() => disk.space = space);
  assert(full instanceof WalsieveError && /--copy-dir/.test(full.remedy), full);
  const folder = `${copyDir}/${readdirSync(copyDir)[0]}`;
  assert.deepEqual(readdirSync(folder), ["lock"]);
  const [, blocks, available] = /\n\S+ +(\d+) +\d+ +(\d+)/.exec(
    (await run("df", ["-Pk", folder])).stdout,
  )!;
  const found = space(folder)!;
  assert.equal(found.totalBytes, Number(blocks) * 1024);
  assert(Math.abs(found.freeBytes / 1024 / Number(available) - 1) < 0.2);

  const args = ["changes", "--source", cluster.conninfo(), "--copy-dir", copyDir];
  const killed = [...WALSIEVE.slice(1, -1), fromRoot("tests/support/killed_main.ts"), ...args];
  for (const step of ["1", "2"]) {
    const { code } = await run(WALSIEVE[0], killed, { check: false, env: { KILL_AT_STEP: step } });
    assert.equal(code, 137);
    assert(readdirSync(folder).some((name) => name.endsWith(".tmp")));
  }
  assert.deepEqual(await deletedRows(cluster, ["--copy-dir", copyDir]), ROWS);
  assert.deepEqual(readdirSync(folder).filter((name) => /walsieve/.test(name)), []);

  await cluster.stop();
  await using clone = new Cluster(major, cluster.bin);
  await run("cp", ["-Rp", cluster.data, clone.data]);
  clone.configure({});
  for (const each of [cluster, clone]) {
    await each.start();
    await commit(each);
  }
  await copy(cluster);
  assert.equal((await faultOf(clone)).code, "SOURCE_DIVERGED");
  Deno.chmodSync(folder, 0o755);
  assert.match((await faultOf(cluster)).remedy, /chmod 700/);
});
