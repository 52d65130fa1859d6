import assert from "node:assert/strict";
import { findWal } from "../../src/archive/repositories/find_archive.ts";
import { listBackups } from "../../src/backup/backup.ts";
import { parseLsn } from "../../src/wal/lsn.ts";
import { segmentName } from "../../src/wal/segment_name.ts";
import { timeOfUnix } from "../../src/wal/time.ts";
import { Minio } from "../../tools/minio.ts";
import { Cluster } from "../../tools/postgres/cluster.ts";
import { run } from "../../tools/process.ts";
import { RUNS_ALL, shareOf } from "../../tools/rotation.ts";
import { outputOf } from "../cli/remedies.ts";
import { walsieve } from "../support/cli.ts";
import { PgBackRest, PGBACKREST_MAJOR } from "../support/pgbackrest.ts";
import {
  assertHolds,
  chosenAt,
  DAMAGES,
  faultOf,
  idsIn,
  idsOf,
  insert,
  locationsAt,
  makeTables,
  tableFiles,
  withEdited,
} from "./support.ts";

const ARCHIVING = { settings: { archive_mode: "on" } };
const [COMPRESSION, ...OTHER_COMPRESSIONS] = shareOf("pgbackrest", [
  "none",
  "gz",
  "bz2",
  "lz4",
  "zst",
]);
/** Small files go in bundles, and the tables stay apart. */
const BUNDLES = { "repo1-bundle": "y", "repo1-bundle-limit": "1MiB" };

Deno.test(`a pgBackRest repository, with compress-type=${COMPRESSION}`, async (test) => {
  await using cluster = await Cluster.create(PGBACKREST_MAJOR, {
    ...ARCHIVING,
    beforeStart: async ({ data, folder }) => {
      await Deno.rename(`${data}/pg_xact`, `${folder}/linked`);
      await Deno.symlink(`${folder}/linked`, `${data}/pg_xact`);
    },
  });
  await makeTables(cluster);
  const settings = { "compress-type": COMPRESSION, ...BUNDLES };
  const repository = await PgBackRest.attach(cluster, { settings });
  const { root } = repository;
  const history = [];
  for (const [index, type] of (["full", "diff", "incr"] as const).entries()) {
    if (type === "diff") await cluster.sql("UPDATE far SET md5 = 'changed' WHERE n = 7");
    const set = await repository.backup(type, ...type === "diff" ? ["--no-repo1-bundle"] : []);
    const files = await tableFiles(cluster);
    const lsn = parseLsn(await cluster.sql("SELECT pg_current_wal_insert_lsn()"))!;
    history.push({ set, files, lsn, xid: await insert(cluster, index + 1) });
    if (type !== "full") continue;
    // A segment between two backups, which neither needs.
    await cluster.switchWal();
    await cluster.sql("SELECT pg_logical_emit_message(false, 'between', '')");
    await cluster.switchWal();
  }
  await cluster.switchWal();
  const [full, diff, incr] = history;
  const sets = [incr.set, diff.set, full.set];
  const archive = `${root}/archive/main/15-1`;

  await test.step("each kind of set gives the files that the server had", async () => {
    for (const { set, files } of history) await assertHolds(set, files);
  });

  await test.step("every level has the backups and the archive", async () => {
    const levels = ["", "/", "/backup", "/archive", "/backup/main", "/archive/main"];
    for (const level of [...levels.map((level) => root + level), archive]) {
      assert.deepEqual(await locationsAt(level), sets, level);
      assert.deepEqual(await findWal([level]), [archive], level);
    }
    for (const level of [incr.set, `${incr.set}/pg_data`, `${root}/backup/main/latest`]) {
      assert.deepEqual(await locationsAt(level), [incr.set], level);
      assert.deepEqual(await findWal([level]), [archive], level);
    }
  });

  await test.step("the latest backup before the target is chosen", async () => {
    const [{ stopTime }] = await listBackups(diff.set);
    for (const inputs of [[], [root], [archive]]) {
      for (const { set, xid, lsn } of history) {
        assert.equal(await chosenAt(root, { inputs, before: { xids: [xid] } }), set);
        assert.equal(await chosenAt(root, { inputs, before: { lsn } }), set);
      }
      const xids = [incr.xid, diff.xid];
      assert.equal(await chosenAt(root, { inputs, before: { xids } }), diff.set);
      assert.equal(await chosenAt(root, { inputs, before: { time: stopTime } }), diff.set);
      assert.equal(await chosenAt(root, { inputs, before: { time: stopTime! - 1n } }), full.set);
      assert.equal(await chosenAt(root, { inputs, before: { time: timeOfUnix(0) } }), full.set);
      // A command with no input reads a pipe, of which nothing is known.
      const whole = inputs.length > 0 ? full : incr;
      assert.equal(await chosenAt(root, { inputs, reaching: {} }), whole.set);
      assert.equal(await chosenAt(root, { inputs }), incr.set);
    }
  });

  await test.step("a gap that expiry leaves is passed over, and any other is an error", async () => {
    const [{ stopLsn }] = await listBackups(full.set);
    const folder = `${archive}/0000000100000000`;
    const nameAfter = (count: bigint) => segmentName(1, stopLsn! + count * 2n ** 20n, 2 ** 20);
    const without = (segment: string) => {
      const { name } = [...Deno.readDirSync(folder)]
        .find(({ name }) => name.startsWith(`${segment}-`))!;
      const changes = () => walsieve(["changes", root, "--catalog", root, "--format", "json"]);
      return withEdited(`${folder}/${name}`, () => undefined, changes);
    };
    const expired = await without(nameAfter(1n));
    assert.deepEqual([expired.code, idsIn(expired.stdout)], [0, [2, 3]], expired.stderr);
    assert(expired.stderr.includes(`a gap at segment ${nameAfter(1n)}.`), expired.stderr);

    const lost = await without(nameAfter(2n));
    assert.deepEqual([lost.code, idsIn(lost.stdout)], [1, [1]], lost.stderr);
    assert.match(lost.stderr, new RegExp(`WAL_GAP.*expected segment ${nameAfter(2n)}`));
    assert(lost.stderr.includes(`pass --catalog ${diff.set}\n`), lost.stderr);
  });

  await test.step("the commands take the repository for both", async () => {
    const { ids, stderr } = await idsOf(root, "--catalog", root);
    assert.deepEqual(ids, [1, 2, 3]);
    assert(stderr.includes(`Using the backup ${full.set}, which ended at 0/`), stderr);
    const undone = await walsieve(["undo", root, "--catalog", root, "--xid", `${diff.xid}`]);
    assert.match(undone.stdout, /DELETE FROM.*item/s, undone.stderr);
    assert(undone.stderr.includes(diff.set), undone.stderr);
    const restore = ["restore", root, "--backup", root, "--table", "item", "--format", "csv"];
    assert.equal(await outputOf([...restore, "--before-xid", `${incr.xid}`]), "id\n1\n2\n");
    const stream = ["stream", "--archive", root, "--catalog", root, "--format", "json"];
    const state = ["--state", `${cluster.folder}/state`, "--endpos", "now"];
    assert.deepEqual(idsIn(await outputOf([...stream, ...state])), [3]);
    assert.match(await outputOf(["classify", `${root}/backup`]), /^catalog +[1-9]/m);
  });

  await test.step("a damaged file is an error that names it", async () => {
    const near = full.files.find(({ bytes }) => bytes.length > 2 ** 20)!;
    const suffix = COMPRESSION === "none" ? "" : `.${COMPRESSION}`;
    const file = `${full.set}/pg_data/${near.path}${suffix}`;
    for (const damage of DAMAGES) {
      const fault = await withEdited(file, damage, () => faultOf(assertHolds(incr.set, [near])));
      assert.match(fault.code, /BACKUP_DAMAGED|ARCHIVE_BAD_COMPRESSION/);
      assert.equal(fault.position.file, file);
    }
    // As pgBackRest does, it turns to the manifest's copy.
    const manifest = `${incr.set}/backup.manifest`;
    await withEdited(manifest, DAMAGES[2], async () => {
      assert.deepEqual(await locationsAt(incr.set), [incr.set]);
      const list = () => faultOf(listBackups(incr.set));
      const { code, position } = await withEdited(`${manifest}.copy`, DAMAGES[1], list);
      assert.deepEqual([code, position.file], ["BACKUP_DAMAGED", manifest]);
    });
    const unfinished = await withEdited(manifest, DAMAGES[0], () => faultOf(listBackups(incr.set)));
    assert.match(unfinished.message, /a finished backup/);
  });

  await test.step("on an object store", async () => {
    await using minio = await Minio.start();
    const remote = await minio.upload(root, "a repository");
    await assertHolds(`${remote}/backup/main/latest`, incr.files);
    assert.deepEqual((await idsOf(remote, "--catalog", remote)).ids, [1, 2, 3]);
  });

  for (const compression of OTHER_COMPRESSIONS) {
    await test.step(`with compress-type=${compression}`, async () => {
      for (const bundle of [[], ["--no-repo1-bundle"]]) {
        const set = await repository.backup("full", `--compress-type=${compression}`, ...bundle);
        await assertHolds(set, await tableFiles(cluster));
      }
    });
  }

  if (!RUNS_ALL) return;
  await test.step("a backup from a standby, and a line of history that forks", async () => {
    const moved = `-T${cluster.folder}/space=${cluster.folder}/standby_space`;
    await using standby = await cluster.backup(["-R", moved]);
    // pg_basebackup leaves links out.
    await run("cp", ["-Rp", `${cluster.folder}/linked`, `${standby.data}/pg_xact`]);
    await standby.start();
    const set = await repository.backup(
      "full",
      "--backup-standby",
      `--pg2-path=${standby.data}`,
      `--pg2-socket-path=${standby.folder}`,
      "--pg2-user=postgres",
    );
    await insert(cluster, 4);
    await cluster.switchWal();
    assert.deepEqual((await idsOf(root, "--catalog", set)).ids, [4]);

    await standby.sql("ALTER SYSTEM SET primary_conninfo = ''; SELECT pg_reload_conf()");
    await standby.waitFor("SELECT NOT EXISTS (SELECT FROM pg_stat_wal_receiver)");
    const abandoned = await repository.backup("incr");
    await cluster.stop();
    await PgBackRest.attach(standby, { root, settings }, "version");
    await standby.promote();
    const xid = await insert(standby, 5);
    await standby.switchWal();
    assert.equal(await chosenAt(root, { inputs: [root] }), set);
    assert.equal(await chosenAt(root, { inputs: [root], before: { xids: [xid] } }), set);
    assert.equal(await chosenAt(root, { inputs: [root], timeline: 1 }), abandoned);
  });
});
