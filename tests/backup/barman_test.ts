import assert from "node:assert/strict";
import { findWal } from "../../src/archive/repositories/find_archive.ts";
import { baseName } from "../../src/fs/files.ts";
import { ensureBackupTool, ensureNewerBarman } from "../../tools/backup_tools.ts";
import { Minio } from "../../tools/minio.ts";
import { Cluster } from "../../tools/postgres/cluster.ts";
import { run } from "../../tools/process.ts";
import { rotated, RUNS_ALL, shareOf } from "../../tools/rotation.ts";
import {
  assertHolds,
  chosenAt,
  idsOf,
  insert,
  locationsAt,
  makeTables,
  tableFiles,
  withEdited,
} from "./support.ts";

/** The newest major that Debian 12's Barman knows. */
const MAJOR = 15;
const METHODS = [
  ["backup_method = local-rsync", "backup_options = concurrent_backup"],
  ["backup_method = postgres"],
  ...shareOf("barman", ["gzip", "lz4", "zstd"])
    .map((type) => ["backup_method = postgres", `backup_compression = ${type}`]),
];
const WAL_COMPRESSIONS = ["gzip", "bzip2", "pygzip", "pybzip2"];

for (const release of shareOf("barman release", [12, 13])) {
  Deno.test(`the folders of Debian ${release}'s Barman`, (test) => testBarman(release, test));
}

async function testBarman(release: number, test: Deno.TestContext): Promise<void> {
  const program = await (release === 12 ? ensureBackupTool("barman") : ensureNewerBarman());
  await using cluster = await Cluster.create(MAJOR, { settings: { archive_mode: "on" } });
  await makeTables(cluster);
  const home = `${cluster.folder}/barman`;
  const server = `${home}/shop`;
  const { uid, gid } = Deno.statSync(cluster.folder);
  Deno.mkdirSync(home);
  cluster.own(home);
  const user = (await run("id", ["-un", `${uid}`])).stdout.trim();
  const barman = async (settings: string[], ...args: string[]) => {
    const config = `${cluster.folder}/barman.conf`;
    const lines = [
      ...["[barman]", `barman_home = ${home}`, `barman_user = ${user}`, `log_file = ${home}.log`],
      ...[
        "[shop]",
        `conninfo = ${cluster.conninfo()}`,
        `streaming_conninfo = ${cluster.conninfo()}`,
      ],
      ...[
        "archiver = on",
        "immediate_checkpoint = true",
        `path_prefix = ${cluster.bin}`,
        ...settings,
      ],
    ];
    Deno.writeTextFileSync(config, lines.join("\n"));
    const owner = Deno.uid() === 0 ? { uid: uid!, gid: gid! } : {};
    const options = { cwd: cluster.folder, ...owner, check: false };
    const { code, stdout, stderr } = await run(program, ["-c", config, ...args], options);
    assert.equal(code, 0, stdout + stderr);
  };
  for (const folder of [server, `${server}/incoming`]) {
    Deno.mkdirSync(folder);
    cluster.own(folder);
  }
  await cluster.sql(`
    ALTER SYSTEM SET archive_command = 'cp %p ${home}/%f && mv ${home}/%f ${server}/incoming';
    SELECT pg_reload_conf()`);
  await cluster.switchWal();
  await barman(METHODS[1], "archive-wal", "shop");

  const compressions = [...WAL_COMPRESSIONS, ...release === 12 ? [] : ["xz"]];
  const history = [];
  for (const [index, method] of METHODS.entries()) {
    const settings = [...method, `compression = ${rotated("barman WAL", compressions, index)}`];
    await barman(settings, "backup", "shop");
    const files = await tableFiles(cluster);
    const xid = await insert(cluster, index + 1);
    await cluster.switchWal();
    await barman(settings, "archive-wal", "shop");
    const id = Array.from(Deno.readDirSync(`${server}/base`), ({ name }) => name).sort().at(-1);
    history.push({ backup: `${server}/base/${id}`, files, xid });
  }
  const backups = history.map(({ backup }) => backup).reverse();
  const ids = history.map((_, index) => index + 1);

  await test.step("each method gives the files that the server had", async () => {
    for (const { backup, files } of history) await assertHolds(backup, files);
  });

  await test.step("every level has the backups and the archive", async () => {
    const folders = await findWal([server]);
    assert.deepEqual(folders, ["wals", "streaming", "incoming"].map((name) => `${server}/${name}`));
    for (const level of [home, server, `${server}/base`, `${server}/wals`]) {
      assert.deepEqual(await locationsAt(level), backups, level);
    }
    for (const level of [backups[0], `${backups[0]}/data`]) {
      assert.deepEqual(await locationsAt(level), [backups[0]], level);
    }
    for (const level of [home, `${server}/base`, backups[0], `${backups[0]}/data`]) {
      assert.deepEqual(await findWal([level]), folders, level);
    }
    assert.deepEqual(await findWal([`${server}/wals`]), [`${server}/wals`]);
  });

  await test.step("the latest finished backup before the target is chosen", async () => {
    for (const { backup, xid } of history) {
      assert.equal(await chosenAt(server, { inputs: [server], before: { xids: [xid] } }), backup);
    }
    const info = release === 12
      ? `${backups[0]}/backup.info`
      : `${server}/meta/${baseName(backups[0])}-backup.info`;
    for (const status of ["FAILED", "STARTED"]) {
      const edit = (bytes: Uint8Array) =>
        new TextEncoder().encode(
          new TextDecoder().decode(bytes).replace(/^status=.*/m, `status=${status}`),
        );
      const chosen = await withEdited(
        info,
        edit,
        () => chosenAt(server, {}),
      );
      assert.equal(chosen, backups[1]);
    }
  });

  await test.step("WAL that is still in incoming/ and streaming/ is read too", async () => {
    await insert(cluster, 100);
    await cluster.switchWal();
    await insert(cluster, 101);
    const lsn = await cluster.sql("SELECT pg_current_wal_flush_lsn()");
    await insert(cluster, 102);
    await cluster.tool("pg_receivewal", [
      "-D",
      `${server}/streaming`,
      "-n",
      "--no-sync",
      "-E",
      lsn,
    ]);
    const found = await idsOf(server, "--catalog", server);
    assert.deepEqual(found.ids, [...ids, 100, 101, 102]);
    assert(found.stderr.includes(`Using the backup ${history[0].backup},`), found.stderr);
  });

  if (!RUNS_ALL || release !== 12) return;
  await test.step("on an object store", async () => {
    await using minio = await Minio.start();
    const remote = await minio.upload(server, "shop");
    for (const { backup, files } of history) {
      await assertHolds(backup.replace(server, remote), files);
    }
    assert.deepEqual((await idsOf(remote, "--catalog", remote)).ids, [...ids, 100, 101, 102]);
  });
}
