// A cluster with a history of numbered rows, and the judges of what is read from its backups.

import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { type BackupInfo, listBackups } from "../../src/backup/backup.ts";
import { type BackupNeed, chooseBackup } from "../../src/backup/choose.ts";
import { isSameBytes } from "../../src/base/bytes.ts";
import { WalsieveError } from "../../src/base/errors.ts";
import type { Locator } from "../../src/wal/record.ts";
import type { Cluster } from "../../tools/postgres/cluster.ts";
import { walsieve } from "../support/cli.ts";

/** `item` gets a row for each step of a test. The catalogs are rewritten, so they take rounds to find. */
export async function makeTables(cluster: Cluster): Promise<void> {
  const space = `${cluster.folder}/space`;
  Deno.mkdirSync(space);
  cluster.own(space);
  await cluster.sql(`
    UPDATE pg_database SET datistemplate = false WHERE datistemplate;
    DROP DATABASE template0;
    DROP DATABASE template1;
    CREATE TABLESPACE space LOCATION '${space}';
    CREATE TABLE item (id int PRIMARY KEY);
    CREATE TABLE empty (id int);
    CREATE TABLE near WITH (fillfactor = 80) AS SELECT n, md5(n::text) FROM generate_series(1, 30000) n;
    CREATE TABLE far TABLESPACE space AS SELECT * FROM near LIMIT 3000;
    VACUUM FULL pg_class, pg_namespace, pg_attribute;
  `);
}

/** Inserts a row into `item`, and returns its transaction. */
export async function insert(cluster: Cluster, id: number): Promise<number> {
  return Number(await cluster.sql(`INSERT INTO item VALUES (${id}) RETURNING xmin`));
}

export type TableFiles = readonly { locator: Locator; path: string; bytes: Uint8Array }[];

/** The tables' files as they are now. On an idle server, that is what the last backup has. */
export async function tableFiles(cluster: Cluster): Promise<TableFiles> {
  const rows = await cluster.sql(`
    SELECT coalesce(nullif(reltablespace, 0), 1663), relfilenode, pg_relation_filepath(oid)
    FROM pg_class WHERE relname IN ('item', 'empty', 'near', 'far')`);
  return rows.split("\n").map((row) => {
    const [tablespace, relNumber, path] = row.split("|");
    const locator = { tablespace: Number(tablespace), database: 5, relNumber: Number(relNumber) };
    return { locator, path, bytes: Deno.readFileSync(`${cluster.data}/${path}`) };
  });
}

/** Asserts that a backup gives these files, and a catalog with its own repository's WAL. */
export async function assertHolds(location: string, files: TableFiles): Promise<void> {
  const [info] = await listBackups(location);
  const backup = await info.open();
  try {
    await backup.fetch(files.map(({ locator }) => locator));
    for (const { path, bytes } of files) {
      assert(isSameBytes(backup.folder.read(path)!, bytes), `${path} of ${location}`);
    }
    const mirror = await backup.mirror([], () => "all");
    assert(mirror.lsn >= (info.stopLsn ?? 0n));
    assert.equal(mirror.cluster.systemId, info.systemId ?? mirror.cluster.systemId);
  } finally {
    await backup[Symbol.asyncDispose]();
  }
  assert.equal(existsSync(backup.folder.path), backup.folder.path.startsWith(info.location));
}

export async function locationsAt(location: string): Promise<string[]> {
  return (await listBackups(location)).map(({ location }) => location);
}

export async function chosenAt(location: string, need: BackupNeed): Promise<string> {
  return (await chooseBackup<BackupInfo>(await listBackups(location), need)).location;
}

/** The ids that `changes` prints for `item`, and its standard error. */
export async function idsOf(...args: string[]): Promise<{ ids: number[]; stderr: string }> {
  const options = ["--table", "item", "--format", "json"];
  const { stdout, stderr } = await walsieve(["changes", ...args, ...options], { check: true });
  return { ids: idsIn(stdout), stderr };
}

export function idsIn(lines: string): number[] {
  return lines.split("\n").filter(Boolean).map((line) => JSON.parse(line))
    .filter(({ op }) => op === "insert").map(({ after }) => after.id);
}

export async function faultOf(work: Promise<unknown>): Promise<WalsieveError> {
  const error = await work.then(() => assert.fail("Expected an error"), (error) => error);
  if (error instanceof WalsieveError) return error;
  throw error;
}

/** Runs `work` while a file has other content, or is missing. */
export async function withEdited<Result>(
  path: string,
  edit: (bytes: Uint8Array) => Uint8Array | undefined,
  work: () => Promise<Result>,
): Promise<Result> {
  const edited = edit(Deno.readFileSync(path));
  Deno.renameSync(path, `${path}.aside`);
  try {
    if (edited) Deno.writeFileSync(path, edited);
    return await work();
  } finally {
    Deno.renameSync(`${path}.aside`, path);
  }
}

/** A file that is missing, one that is short, and one with a wrong byte. */
export const DAMAGES: readonly ((bytes: Uint8Array) => Uint8Array | undefined)[] = [
  () => undefined,
  (bytes) => bytes.subarray(0, bytes.length >> 1),
  (bytes) => bytes.with(bytes.length >> 1, bytes[bytes.length >> 1] ^ 1),
];
