// The folders that Barman keeps for a server:
//
//   SERVER/identity.json
//   SERVER/wals/                  the archive
//   SERVER/streaming/, incoming/  WAL from pg_receivewal and archive_command, until `barman cron` runs
//   SERVER/base/ID/               with data/, and a folder for each tablespace
//   SERVER/meta/ID-backup.info    before Barman 3.13.2, SERVER/base/ID/backup.info

import { type Entry, stat } from "../../store/store.ts";
import { linesOf } from "../text_lines.ts";
import { type Archive, isThere, type Layout, nameOf, parentOf } from "./layout.ts";

export const BACKUP_ID = /^\d{8}T\d{6}$/;
/** A folder with more subfolders than this is not searched for servers. */
const MAX_SERVERS = 500;

export interface Server {
  readonly folder: string;
  /** The one backup that the location names, if it does. */
  readonly backupFolder?: string;
}

export const findBarmanArchives: Layout = async (location, entries) => {
  // Each of these is an archive as it stands.
  if (["wals", "streaming", "incoming"].includes(nameOf(location))) return undefined;
  const servers = await findServers(location, entries);
  if (!servers) return undefined;
  const archives: Archive[] = [];
  for (const { folder } of servers) archives.push(...await archivesOf(folder));
  return archives;
};

/** The servers at or around a location. Undefined if it is no part of Barman's folders. */
export async function findServers(
  location: string,
  entries: readonly Entry[],
): Promise<Server[] | undefined> {
  const [name, parent] = [nameOf(location), parentOf(location)];
  const folders = entries.filter(({ isFolder }) => isFolder).map((entry) => entry.name);
  const backup = name === "data" ? parent : location;
  if (BACKUP_ID.test(nameOf(backup)) && await stat(`${backup}/data`)) {
    const server = { folder: parentOf(parentOf(backup)), backupFolder: backup };
    const isBarmans = await stat(`${backup}/backup.info`) || await isServer(server.folder);
    if (isBarmans) return [server];
  }
  if (entries.some((entry) => entry.name === "PG_VERSION")) return undefined;
  if (folders.includes("wals") && await isServer(location)) return [{ folder: location }];
  if (["base", "wals", "streaming", "incoming"].includes(name) && await isServer(parent)) {
    return [{ folder: parent }];
  }
  const servers: Server[] = [];
  for (const each of folders.length > MAX_SERVERS ? [] : folders) {
    const folder = `${location}/${each}`;
    if (await isServer(folder)) servers.push({ folder });
  }
  return servers.length > 0 ? servers : undefined;
}

/** A server has one archive, or none if only its backups are at hand. */
export async function archivesOf(server: string): Promise<Archive[]> {
  const folders = [];
  for (const name of ["wals", "streaming", "incoming"]) {
    if (await stat(`${server}/${name}`)) folders.push(`${server}/${name}`);
  }
  return folders.length === 0 ? [] : [{ folders, systemId: await systemIdOf(server) }];
}

/** barman-cloud has `base` and `wals` too, but neither of these files. */
async function isServer(folder: string): Promise<boolean> {
  return await isThere(`${folder}/identity.json`) || await isThere(`${folder}/wals/xlog.db`);
}

async function systemIdOf(server: string): Promise<bigint | undefined> {
  const identity = `${server}/identity.json`;
  if (!await stat(identity)) return undefined;
  const text = (await Array.fromAsync(linesOf(identity))).flat().join("");
  const digits = /"systemid": *"(\d+)"/.exec(text)?.[1];
  return digits === undefined ? undefined : BigInt(digits);
}
