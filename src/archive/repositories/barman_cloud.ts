// What the barman-cloud commands keep in a bucket. It has none of the files by which a Barman server's
// folder is known.
//
//   SERVER/wals/0000000100000000/SEGMENT.gz
//   SERVER/base/ID/backup.info
//   SERVER/base/ID/data.tar.gz, data_0001.tar.gz, and OID.tar.gz for each tablespace

import { type Entry, list, stat } from "../../store/store.ts";
import { BACKUP_ID, type Server } from "./barman.ts";
import { type Layout, nameOf, parentOf } from "./layout.ts";

/** Captures `data` or the tablespace's OID, and the number of a further part. */
export const CLOUD_ARCHIVE = /^(data|\d+)(?:_(\d+))?\.tar(?:\.(?:gz|bz2|snappy))?$/;
/** A folder with more subfolders than this is not searched for servers. */
const MAX_SERVERS = 100;

export const findCloudArchives: Layout = async (location, entries) => {
  // That is an archive as it stands.
  if (nameOf(location) === "wals") return undefined;
  const servers = await findCloudServers(location, entries);
  if (!servers) return undefined;
  const archives = [];
  for (const { folder } of servers) archives.push({ folders: await cloudWalOf(folder) });
  return archives.filter(({ folders }) => folders.length > 0);
};

/** The servers at or around a location. Undefined if it is no part of barman-cloud's folders. */
export async function findCloudServers(
  location: string,
  entries: readonly Entry[],
): Promise<Server[] | undefined> {
  const [name, parent] = [nameOf(location), parentOf(location)];
  const names = entries.map((entry) => entry.name);
  if (names.includes("backup.info") && names.some((each) => CLOUD_ARCHIVE.test(each))) {
    return [{ folder: parentOf(parent), backupFolder: location }];
  }
  if (name === "wals" || (name === "base" && names.some((each) => BACKUP_ID.test(each)))) {
    return entries.length > 0 ? [{ folder: parent }] : undefined;
  }
  // A data directory, or a folder that has WAL of its own.
  if (names.some((each) => /^(PG_VERSION$|[0-9A-F]{16})/.test(each))) return undefined;
  if (await isServer(location, entries)) return [{ folder: location }];
  const folders = entries.filter(({ isFolder }) => isFolder);
  const servers: Server[] = [];
  for (const each of folders.length > MAX_SERVERS ? [] : folders) {
    const folder = `${location}/${each.name}`;
    // A folder that we may not enter, such as lost+found, is not the one that was meant.
    if (await stat(`${folder}/wals`).catch(() => undefined)) servers.push({ folder });
  }
  return servers.length > 0 ? servers : undefined;
}

/** Its archive, or nothing if only its backups are at hand. */
export async function cloudWalOf(server: string): Promise<string[]> {
  return await stat(`${server}/wals`) ? [`${server}/wals`] : [];
}

/** The folders of a server's backups, finished or not. */
export async function cloudBackupsOf(server: string): Promise<string[]> {
  const base = `${server}/base`;
  const entries = (await stat(base))?.isFolder ? await list(base) : [];
  return entries.filter(({ name }) => BACKUP_ID.test(name)).map(({ name }) => `${base}/${name}`);
}

async function isServer(folder: string, entries: readonly Entry[]): Promise<boolean> {
  const holds = (name: string): boolean =>
    entries.some((entry) => entry.name === name && entry.isFolder);
  return holds("wals") || (holds("base") && (await cloudBackupsOf(folder)).length > 0);
}
