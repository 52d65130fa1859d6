// What the tests of delta, incremental and cloud backups share.

import assert from "node:assert/strict";
import { listBackups } from "../../src/backup/backup.ts";
import type { StoredBackup } from "../../src/backup/kind.ts";
import type { Cluster } from "../../tools/postgres/cluster.ts";
import { walsieve } from "../support/cli.ts";
import { assertSameFiles, type Files, Scratch } from "../support/fixtures.ts";
import { filesOf } from "./walg_writer.ts";

/** Each round changes pages, and grows, shrinks, makes and drops files, in a tablespace too. */
export const ROUNDS = [
  `CREATE TABLE t (id int PRIMARY KEY, body text) TABLESPACE far;
  CREATE TABLE shrinks AS SELECT generate_series(1, 20000) n;
  CREATE TABLE dropped AS SELECT 1 n; CREATE TABLE still AS SELECT generate_series(1, 2000) n;
  INSERT INTO t SELECT -n, md5(n::text) FROM generate_series(1, 9000) n; VACUUM FREEZE`,
  `UPDATE t SET body = 'first' WHERE id = -5; DELETE FROM shrinks WHERE n > 10000; VACUUM shrinks;
  DROP TABLE dropped; CREATE TABLE made AS SELECT 1 n; ALTER TABLE t ADD extra int DEFAULT 7`,
  `UPDATE t SET body = 'second' WHERE id = -8000; INSERT INTO shrinks SELECT generate_series(1, 900);
  VACUUM FULL pg_class; ALTER TABLE t RENAME body TO text`,
];

/** Returns its folder. Templates are dropped to make the backups small. */
export async function addTablespace(cluster: Cluster) {
  const folder = `${cluster.folder}/far, 12`;
  Deno.mkdirSync(folder);
  cluster.own(folder);
  await cluster.sql(`CREATE TABLESPACE far LOCATION '${folder}';
    UPDATE pg_database SET datistemplate = false; DROP DATABASE template0; DROP DATABASE template1`);
  return folder;
}

/** Takes a plain backup with no WAL into `folder/data`, with its tablespace under its OID beside. */
export async function backUp(cluster: Cluster, folder: string, ...more: string[]) {
  const [oid, far] = (await cluster.sql(
    "SELECT oid, pg_tablespace_location(oid) FROM pg_tablespace WHERE spcname = 'far'",
  )).split("|");
  await cluster.tool("pg_basebackup", [
    ...["-D", `${folder}/data`, "-T", `${far}=${folder}/${oid}`, "-X", "none", "-c", "fast"],
    ...["--no-sync", ...more],
  ]);
  return `${folder}/data`;
}

/** Compares every file that the newest backup at a location gives, taken in two rounds. */
export async function assertUnpacksTo(location: string, expected: Files) {
  using scratch = new Scratch();
  const folder = scratch.folder();
  const [newest] = await listBackups(location);
  const files = await (newest as unknown as StoredBackup).openFiles();
  const isWanted = (path: string) => /^(base|global|pg_tblspc|pg_xact)\/|^backup_label$/.test(path);
  for (const half of [0, 1]) {
    await files.copy(
      (path) => isWanted(path) && path.charCodeAt(path.length - 1) % 2 === half,
      folder,
    );
  }
  const only = (all: Files) =>
    Object.fromEntries(Object.entries(all).filter(([path]) => isWanted(path)));
  assertSameFiles(only(filesOf(folder)), only(expected));
}

/** What `changes` prints with a location as both its WAL and its catalog. */
export async function changesAt(location: string, catalog = location) {
  return (await walsieve(["changes", location, "--catalog", catalog], { check: true })).stdout;
}

export async function assertRefused(location: string, code: string, message: RegExp) {
  await assert.rejects(async () => {
    await using _backup = await (await listBackups(location))[0].open();
  }, { code, message });
}
