// What Debian's barman-cloud commands write to MinIO. The judge is their own restore.

import assert from "node:assert/strict";
import { listBackups } from "../../src/backup/backup.ts";
import { list, remove } from "../../src/store/store.ts";
import { Minio } from "../../tools/minio.ts";
import { Cluster } from "../../tools/postgres/cluster.ts";
import { aptInstall } from "../../tools/postgres/install.ts";
import { onPath } from "../../tools/process.ts";
import { RUNS_ALL } from "../../tools/rotation.ts";
import { walsieve } from "../support/cli.ts";
import {
  addTablespace,
  assertRefused,
  assertUnpacksTo,
  changesAt,
  ROUNDS,
} from "./chain_support.ts";
import { filesOf } from "./walg_writer.ts";

async function ensureBarmanCloud() {
  if (onPath("barman-cloud-backup") || await aptInstall(["barman-cli-cloud"])) return;
  throw new Error("Install Debian's barman-cli-cloud, or run this as root.");
}

Deno.test("barman-cloud's backups and WAL are read from its bucket", async (test) => {
  await ensureBarmanCloud();
  await using minio = await Minio.start();
  // Debian's Barman knows no later major.
  await using cluster = await Cluster.create(15, { archive: true });
  const env = { ...minio.env, AWS_EC2_METADATA_DISABLED: "true" };
  const place = ["--endpoint-url", minio.endpoint, `${minio.root}/cloud`, "shop"];
  const tool = (name: string, options: string[], ...rest: string[]) =>
    cluster.asOwner(`barman-cloud-${name}`, [...options, ...place, ...rest], { env });
  const server = `${minio.root}/cloud/shop`;
  await addTablespace(cluster);
  await cluster.sql(ROUNDS.join(";"));
  // Debian 12's python3-snappy fails on any input, so tests/archive/snappy_test.ts covers that.
  await tool("backup", ["--gzip", "--immediate-checkpoint", "--max-archive-size=400KB"]);
  await cluster.sql("INSERT INTO t VALUES (1, 'after')");
  await cluster.switchWal();
  const [{ label, location, startLsn }] = await listBackups(server);
  const segments = (await list(cluster.archive)).map(({ name }) => name)
    .filter((name) => name.length === 24 && parseInt(name.slice(16), 16) >= startLsn! >> 20n);
  await Promise.all(
    segments.map((name, index) =>
      tool("wal-archive", [index % 2 ? "--bzip2" : "--gzip"], `${cluster.archive}/${name}`)
    ),
  );
  const restored = `${cluster.folder}/restored`;
  await tool("restore", ["--tablespace", `far:${restored}-far`], label, restored);
  const expected = await changesAt(cluster.archive, restored);
  assert.match(expected, /text\tafter\textra\t7/);

  await test.step("at every level", async () => {
    for (const level of [`${minio.root}/cloud`, `${server}/base`, `${server}/wals`, location]) {
      assert.deepEqual((await listBackups(level)).map((backup) => backup.location), [location]);
    }
    await assertUnpacksTo(server, filesOf(restored));
    assert.equal(await changesAt(`${minio.root}/cloud`), expected);
  });

  // Each of its dozen runs takes a second to start.
  if (RUNS_ALL) {
    await test.step("through barman-cloud-wal-restore", async () => {
      const command = `barman-cloud-wal-restore ${place.join(" ")} %f %p`;
      const args = ["changes", "--catalog", restored, "--restore-command", command];
      assert.equal((await walsieve(args, { env, check: true })).stdout, expected);
    });
  }

  await test.step("a missing archive is named", async () => {
    const names = (await list(location)).map(({ name }) => name);
    assert(names.includes("data_0002.tar.gz"), names.join());
    await remove(`${location}/${names[0]}`);
    await assertRefused(server, "BACKUP_DAMAGED", /the archive \d+\.tar, found none/);
    await remove(`${location}/data_0001.tar.gz`);
    await assertRefused(server, "BACKUP_DAMAGED", /the archive data_0001\.tar, found none/);
  });
});
