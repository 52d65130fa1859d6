// The folders of a pgBackRest repository:
//
//   archive/STANZA/archive.info
//   archive/STANZA/15-1/            one archive id for each cluster that the stanza has had
//   backup/STANZA/backup.info
//   backup/STANZA/SET/              with backup.manifest, pg_data/, pg_tblspc/ and bundle/
//   backup/STANZA/latest            a link, where the storage has links

import { type Entry, list, stat } from "../../store/store.ts";
import { type Archive, isThere, type Layout, nameOf, parentOf } from "./layout.ts";
import { InfoFile } from "./pgbackrest_info.ts";

const ARCHIVE_ID = /^\d+(?:\.\d)?-(\d+)$/;
export const SET_LABEL = /^\d{8}-\d{6}F(?:_\d{8}-\d{6}[DI])?$/;

/** A stanza, and how much of it a location names. */
export interface Stanza {
  readonly name: string;
  readonly archiveFolder: string;
  readonly backupFolder: string;
  readonly archiveId?: string;
  /** A set's folder name, which may be `latest`. */
  readonly set?: string;
}

export const findPgBackRestArchives: Layout = async (location, entries) => {
  const stanzas = await findStanzas(location, entries);
  if (!stanzas) return undefined;
  const archives: Archive[] = [];
  for (const stanza of stanzas) {
    const systemId = await systemIdOfSet(stanza);
    const all = await archivesOf(stanza);
    archives.push(...all.filter((archive) => (systemId ?? archive.systemId) === archive.systemId));
  }
  return archives;
};

/** The stanzas at or around a location. Undefined if it is no part of a repository. */
export async function findStanzas(
  location: string,
  entries: readonly Entry[],
): Promise<Stanza[] | undefined> {
  const [name, parent] = [nameOf(location), parentOf(location)];
  const has = (file: string): boolean =>
    entries.some((entry) => entry.name === file || entry.name === `${file}.copy`);
  if (has("backup.manifest")) return [{ ...stanzaAt(parent, "backup"), set: name }];
  if (name === "pg_data" && await holds(parent, "backup.manifest")) {
    return [{ ...stanzaAt(parentOf(parent), "backup"), set: nameOf(parent) }];
  }
  if (has("PG_VERSION")) return undefined;
  if (name === "latest" && await holds(parent, "backup.info")) {
    return [{ ...stanzaAt(parent, "backup"), set: name }];
  }
  if (ARCHIVE_ID.test(name) && await holds(parent, "archive.info")) {
    return [{ ...stanzaAt(parent, "archive"), archiveId: name }];
  }
  if (has("archive.info")) return [stanzaAt(location, "archive")];
  // Barman has a backup.info too, but no copy of it.
  if (entries.some((entry) => entry.name === "backup.info.copy")) {
    return [stanzaAt(location, "backup")];
  }
  const stanzas = new Map<string, Stanza>();
  for (const part of ["archive", "backup"] as const) {
    const isBelow = entries.some((entry) => entry.name === part && entry.isFolder);
    if (!isBelow && name !== part) continue;
    const folder = isBelow ? `${location}/${part}` : location;
    for (const entry of isBelow ? await list(folder) : entries) {
      if (!entry.isFolder || stanzas.has(entry.name)) continue;
      const below = `${folder}/${entry.name}`;
      if (await isThere(`${below}/${part}.info.copy`)) {
        stanzas.set(entry.name, stanzaAt(below, part));
      }
    }
  }
  return stanzas.size > 0 ? [...stanzas.values()] : undefined;
}

/** A stanza's archives that have any WAL, the newest cluster's first. */
export async function archivesOf({ name, archiveFolder, archiveId }: Stanza): Promise<Archive[]> {
  if (!await holds(archiveFolder, "archive.info")) return [];
  const info = await InfoFile.read(`${archiveFolder}/archive.info`, name);
  const archives: Archive[] = [];
  for (const [id, { systemId, version }] of [...info.clusters()].sort(([a], [b]) => b - a)) {
    const folder = `${archiveFolder}/${version}-${id}`;
    const isNamed = archiveId === undefined || archiveId === `${version}-${id}`;
    if (isNamed && await stat(folder)) archives.push({ folders: [folder], systemId });
  }
  return archives;
}

export async function holds(folder: string, infoFile: string): Promise<boolean> {
  const location = `${folder}/${infoFile}`;
  return !!(await stat(location) ?? await stat(`${location}.copy`));
}

function stanzaAt(folder: string, part: "archive" | "backup"): Stanza {
  const name = nameOf(folder);
  const root = parentOf(parentOf(folder));
  return {
    name,
    archiveFolder: part === "archive" ? folder : `${root}/archive/${name}`,
    backupFolder: part === "backup" ? folder : `${root}/backup/${name}`,
  };
}

async function systemIdOfSet({ name, backupFolder, set }: Stanza): Promise<bigint | undefined> {
  if (set === undefined || !await holds(backupFolder, "backup.info")) return undefined;
  const info = await InfoFile.read(`${backupFolder}/backup.info`, name);
  const sets = info.section("backup:current");
  const json = sets.get(set === "latest" ? [...sets.keys()].sort().at(-1) ?? "" : set);
  return json === undefined ? undefined : info.clusters().get(JSON.parse(json)["db-id"])?.systemId;
}
