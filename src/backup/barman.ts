// The backups in Barman's folders, by rsync or by pg_basebackup, plain or compressed.

import { archivesOf, BACKUP_ID, findServers, type Server } from "../archive/repositories/barman.ts";
import { nameOf } from "../archive/repositories/layout.ts";
import { WalsieveError } from "../base/errors.ts";
import { forShell } from "../base/wording.ts";
import { isRemote, list, stat } from "../store/store.ts";
import { manifestCheck } from "./backup_manifest.ts";
import { type BarmanInfo, factsOf, isCopied, readBarmanInfo } from "./barman_info.ts";
import { damaged } from "./faults.ts";
import { combinedFiles, type Link } from "./incremental.ts";
import type { BackupFiles, BackupKind, Check, OnProgress, StoredBackup } from "./kind.ts";
import { filesAmong, filesUnder, forEachAtOnce } from "./stored_files.ts";
import { openTarFolder } from "./tar.ts";

/** The field that an incremental backup of PostgreSQL 17 or later has. */
const PARENT = "parent_backup_id";

export const findBarman: BackupKind = async (location, entries) => {
  const servers = await findServers(location, entries);
  if (!servers) return undefined;
  const backups: StoredBackup[] = [];
  for (const server of servers) backups.push(...await backupsOf(server));
  return backups.sort((a, b) => Number((b.stopTime ?? 0n) - (a.stopTime ?? 0n)));
};

async function backupsOf({ folder, backupFolder }: Server): Promise<StoredBackup[]> {
  const walPaths = (await archivesOf(folder)).flatMap(({ folders }) => folders);
  const backups: StoredBackup[] = [];
  await forEachAtOnce(
    backupFolder ? [backupFolder] : await backupFoldersOf(folder),
    async (location) => {
      const label = nameOf(location);
      const info = await infoOf(folder, location);
      // A backup by snapshots of a cloud's disks has no files here.
      if (!info || !isCopied(info) || info.has("snapshots_info")) return;
      const isInPlace = !isRemote(location) &&
        !["compression", "encryption", "tablespaces", PARENT].some((field) => info.has(field));
      backups.push({
        ...factsOf(info),
        location,
        label,
        walPaths,
        server: folder,
        localFolder: isInPlace ? `${location}/data` : undefined,
        // The backups of a chain are checked one by one, before they are joined.
        check: info.has(PARENT) ? undefined : checkOf(location),
        openFiles: async (onProgress) => {
          const chain = await chainOf(folder, location, info, onProgress);
          return chain.length === 1 ? chain[0].files : combinedFiles(chain);
        },
      });
    },
  );
  return backups;
}

async function backupFoldersOf(server: string): Promise<string[]> {
  const base = `${server}/base`;
  const entries = await stat(base) ? await list(base) : [];
  return entries.filter(({ name }) => BACKUP_ID.test(name)).map(({ name }) => `${base}/${name}`);
}

async function infoOf(server: string, backup: string): Promise<BarmanInfo | undefined> {
  for (
    const location of [`${server}/meta/${nameOf(backup)}-backup.info`, `${backup}/backup.info`]
  ) {
    if (await stat(location)) return await readBarmanInfo(location);
  }
  return undefined;
}

/** A backup and, if it is incremental, those that it builds on. */
async function chainOf(
  server: string,
  location: string,
  info: BarmanInfo,
  onProgress?: OnProgress,
): Promise<Link[]> {
  if (info.has("encryption")) throw encrypted(server, location);
  const files = await openFiles(location, info, onProgress);
  const link = { location: `${location}/data`, files, check: checkOf(location) };
  const id = info.get(PARENT);
  if (id === undefined) return [link];
  const parent = `${server}/base/${id}`;
  const isId = BACKUP_ID.test(id) && id !== nameOf(location);
  const parentInfo = isId ? await infoOf(server, parent) : undefined;
  // The starts must fall, so a chain cannot be a loop.
  if (!parentInfo || !(factsOf(parentInfo).startLsn! < factsOf(info).startLsn!)) {
    throw damaged(`the earlier backup ${id} that this one builds on, found none`, location);
  }
  return [link, ...await chainOf(server, parent, parentInfo, onProgress)];
}

function checkOf(location: string): Check {
  return manifestCheck(`${location}/data/backup_manifest`);
}

/** Each tablespace lies beside `data`, under its OID. The links to them, if any, may be stale. */
async function openFiles(
  location: string,
  info: BarmanInfo,
  onProgress?: OnProgress,
): Promise<BackupFiles> {
  if (info.has("compression")) return await openTarFolder(`${location}/data`, onProgress);
  const oids = (await list(location)).map(({ name }) => name).filter((name) => /^\d+$/.test(name));
  const parts = [await filesUnder(`${location}/data`, "", oids.map((oid) => `pg_tblspc/${oid}`))];
  for (const oid of oids) parts.push(await filesUnder(`${location}/${oid}`, `pg_tblspc/${oid}/`));
  return filesAmong(parts.flat(), onProgress);
}

function encrypted(server: string, backup: string): WalsieveError {
  return new WalsieveError(
    "BACKUP_UNREADABLE",
    "This backup is encrypted, so only Barman can read it",
    `Restore it into a new folder with \`barman restore ${forShell(nameOf(server))} ` +
      `${nameOf(backup)} DIR\`, and name DIR as the backup, with no server started on it`,
    { file: backup },
  );
}
