// WAL-G's layout, as walg_writer.ts makes it from real backups. Those backups are the judge.

import assert from "node:assert/strict";
import { planRun } from "../../src/archive/plan.ts";
import { findWal } from "../../src/archive/repositories/find_archive.ts";
import { listBackups } from "../../src/backup/backup.ts";
import { namesIn } from "../../src/fs/files.ts";
import { formatLsn, parseLsn } from "../../src/wal/lsn.ts";
import { Minio } from "../../tools/minio.ts";
import { Cluster } from "../../tools/postgres/cluster.ts";
import { rotated, RUNS_ALL } from "../../tools/rotation.ts";
import { walsieve } from "../support/cli.ts";
import { noise } from "../support/compression.ts";
import { Scratch } from "../support/fixtures.ts";
import { Random } from "../support/random.ts";
import {
  addTablespace,
  assertRefused,
  assertUnpacksTo,
  backUp,
  changesAt,
  ROUNDS,
} from "./chain_support.ts";
import { filesOf, pushBackup, type Pushed, pushWal } from "./walg_writer.ts";

/** Runs `work` while a file is missing, or has other content. */
async function withChanged(path: string, bytes: Uint8Array | undefined, work: () => Promise<void>) {
  const original = Deno.readFileSync(path);
  if (bytes) Deno.writeFileSync(path, bytes);
  else Deno.removeSync(path);
  await work().finally(() => Deno.writeFileSync(path, original));
}

Deno.test("WAL-G's backups are read where they lie", async (test) => {
  using scratch = new Scratch();
  await using cluster = await Cluster.create(17, { archive: true });
  await addTablespace(cluster);
  const prefix = scratch.folder();
  const chain: Pushed[] = [];
  const plain: string[] = [];
  for (const [round, script] of ROUNDS.entries()) {
    await cluster.sql(script);
    plain.push(await backUp(cluster, `${cluster.folder}/backup${round}`));
    const stopLsn = parseLsn(await cluster.sql("SELECT pg_current_wal_lsn()"))!;
    const options = { suffix: [".lz4", ".br", ".lzma"][round], base: chain.at(-1) };
    chain.push(await pushBackup(prefix, filesOf(plain[round]), stopLsn, options));
    await cluster.sql(`INSERT INTO t VALUES (${round}, 'after')`);
  }
  await cluster.switchWal();
  await pushWal(prefix, cluster.archive, rotated("walg", [".lz4", ".zst", ".br", ""], 0));
  const [full, delta, last] = chain;
  const expected = await changesAt(cluster.archive, plain[2]);
  assert.match(expected, /text\tafter\textra\t7/);

  await test.step("a full backup and two deltas give the files that were backed up", async () => {
    for (const { folder, files } of chain) await assertUnpacksTo(folder, files);
  });

  await test.step("every level leads to the backups and the WAL", async () => {
    const labelsAt = async (location: string) =>
      (await listBackups(location)).map(({ label }) => label);
    for (const level of ["", "/", "/basebackups_005", "/wal_005"]) {
      assert.deepEqual(await labelsAt(prefix + level), [last.name, delta.name, full.name]);
    }
    for (const level of ["", "/tar_partitions", "_backup_stop_sentinel.json"]) {
      assert.deepEqual(await labelsAt(delta.folder + level), [delta.name]);
    }
    for (const location of [prefix, `${prefix}/basebackups_005`, delta.folder]) {
      assert.deepEqual(await findWal([location]), [`${prefix}/wal_005`]);
    }
    const [{ systemId, timeline, startLsn }] = await listBackups(prefix);
    const id = await cluster.sql("SELECT system_identifier FROM pg_control_system()");
    assert.deepEqual([systemId, timeline, startLsn], [BigInt(id), 1, last.startLsn]);
  });

  await test.step("changes reads it", async () => {
    assert.equal(await changesAt(prefix, last.folder), expected);
    // barman_cloud_test.ts reads the same kind of archives from S3 in every run.
    if (!RUNS_ALL) return;
    await using minio = await Minio.start();
    const remote = await minio.upload(prefix, "shop");
    assert.equal(await changesAt(remote, `${remote}/basebackups_005/${last.name}`), expected);
  });

  await test.step("restore chooses the backup for its target, with a restore command too", async () => {
    const rows = await cluster.sql(
      "COPY (SELECT * FROM t WHERE id < 2) TO STDOUT (FORMAT csv, HEADER)",
    );
    const restore = [
      "restore",
      "--table",
      "t",
      "--format",
      "csv",
      "--endpos",
      formatLsn(last.startLsn),
    ];
    const backupsOnly = scratch.folder();
    Deno.symlinkSync(`${prefix}/basebackups_005`, `${backupsOnly}/basebackups_005`);
    const command = ["--restore-command", `cp ${cluster.archive}/%f %p`];
    for (const more of [[prefix], [backupsOnly, ...command]]) {
      const { stdout, stderr } = await walsieve([...restore, "--backup", ...more], { check: true });
      assert(stderr.includes(delta.name), stderr);
      assert.deepEqual(stdout.trim().split("\n").sort(), rows.split("\n").sort());
    }
  });

  await test.step("what is missing, damaged or encrypted is named", async () => {
    const part = `${full.folder}/tar_partitions/part_001.tar.lz4`;
    const refuses = (path: string, bytes: Uint8Array | undefined, code: string, message: RegExp) =>
      withChanged(path, bytes, () => assertRefused(last.folder, code, message));
    await refuses(part, undefined, "BACKUP_DAMAGED", /in the part part_001\.tar\.lz4/);
    await refuses(part, Deno.readFileSync(part).subarray(0, -9), "ARCHIVE_BAD_COMPRESSION", /end/);
    const sentinel = `${delta.folder}_backup_stop_sentinel.json`;
    await refuses(sentinel, undefined, "BACKUP_DAMAGED", /is a delta of, found none/);
    await refuses(
      `${last.folder}/files_metadata.json`,
      Uint8Array.of(123),
      "BACKUP_DAMAGED",
      /JSON/,
    );
    for (const [{ folder }, suffix] of [[full, ".lz4"], [delta, ".br"]] as const) {
      const control = `${folder}/tar_partitions/pg_control.tar${suffix}`;
      await refuses(control, noise(new Random(1), 900), "BACKUP_UNREADABLE", /encrypted/);
    }
    const [oldest] = namesIn(`${prefix}/wal_005`);
    for (const suffix of [".lz4", ".br"]) {
      const wal = scratch.folder({ [oldest.slice(0, 24) + suffix]: noise(new Random(1), 9000) });
      await assert.rejects(planRun([wal]), { remedy: /--restore-command 'wal-g wal-fetch/ });
    }
    // A backup that is under way has no sentinel yet.
    await withChanged(`${last.folder}_backup_stop_sentinel.json`, undefined, async () => {
      assert.equal((await listBackups(prefix))[0].label, delta.name);
    });
  });

  await test.step("a part that has no wanted file is not read", async () => {
    const path = await cluster.sql("SELECT pg_relation_filepath('still')");
    const { TarFileSets } = JSON.parse(Deno.readTextFileSync(`${full.folder}/files_metadata.json`));
    await using backup = await (await listBackups(full.folder))[0].open();
    const others = Object.keys(TarFileSets).filter((name) =>
      !TarFileSets[name].includes(`/${path}`)
    );
    assert(others.length > 1);
    for (const name of others) Deno.removeSync(`${full.folder}/tar_partitions/${name}`);
    const [database, relNumber] = path.split("/").slice(1).map(Number);
    await backup.fetch([{ tablespace: 1663, database, relNumber }]);
    assert.deepEqual(Deno.readFileSync(`${backup.folder.path}/${path}`), full.files[path]);
  });

  await test.step("backups that were taken remotely, or with no list of files", async () => {
    const variants = [{ suffix: "", isRemote: true }, { suffix: ".zst", hasNoMetadata: true }];
    for (const options of variants) {
      const { folder } = await pushBackup(scratch.folder(), full.files, 0n, options);
      await assertUnpacksTo(folder, full.files);
      const part = namesIn(`${folder}/tar_partitions`).find((name) => name.startsWith("part_"));
      Deno.removeSync(`${folder}/tar_partitions/${part}`);
      await assertRefused(folder, "BACKUP_DAMAGED", /one of the parts|bytes in all/);
    }
  });
});
