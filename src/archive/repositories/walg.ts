// WAL-G's layout:
//
//   PREFIX/wal_005/SEGMENT.lz4
//   PREFIX/basebackups_005/NAME_backup_stop_sentinel.json
//   PREFIX/basebackups_005/NAME/files_metadata.json
//   PREFIX/basebackups_005/NAME/tar_partitions/{part_001,pg_control,backup_label}.tar.lz4

import { type Entry, stat } from "../../store/store.ts";
import { type Layout, nameOf, parentOf } from "./layout.ts";

export const PARTS_FOLDER = "tar_partitions";
export const SENTINEL_SUFFIX = "_backup_stop_sentinel.json";
/** It has the first segment of its WAL, and for a delta that of the backup that it builds on. */
export const BACKUP_NAME = /^base_([0-9A-F]{8})[0-9A-F]{16}(?:_D_[0-9A-F]{24})?$/;

const BACKUPS_FOLDER = "basebackups_005";
const WAL_FOLDER = "wal_005";

export interface WalgPlace {
  /** The folder of backups. It need not exist. */
  readonly folder: string;
  /** The one backup that the location names, if it does. */
  readonly only?: string;
}

export const findWalgArchives: Layout = async (location, entries) => {
  // That is an archive as it stands.
  const place = nameOf(location) === WAL_FOLDER ? undefined : walgPlaceOf(location, entries);
  if (!place) return undefined;
  const folders = await walgWalOf(place);
  return folders.length === 0 ? [] : [{ folders }];
};

/** It takes the prefix, either of its folders, or one backup by its folder, parts or sentinel. */
export function walgPlaceOf(location: string, entries: readonly Entry[]): WalgPlace | undefined {
  const holds = (name: string): boolean => entries.some((entry) => entry.name === name);
  const [name, parent] = [nameOf(location), parentOf(location)];
  const sentinelOf = backupOfSentinel(name);
  if (sentinelOf !== undefined) return { folder: parent, only: sentinelOf };
  if (entries.length === 0) return undefined;
  if (holds(BACKUPS_FOLDER) || holds(WAL_FOLDER)) {
    return { folder: `${location}/${BACKUPS_FOLDER}` };
  }
  if (name === WAL_FOLDER) return { folder: `${parent}/${BACKUPS_FOLDER}` };
  if (name === PARTS_FOLDER) return { folder: parentOf(parent), only: nameOf(parent) };
  if (holds(PARTS_FOLDER)) return { folder: parent, only: name };
  const hasBackups = entries.some((entry) => backupOfSentinel(entry.name) !== undefined);
  return hasBackups || name === BACKUPS_FOLDER ? { folder: location } : undefined;
}

/** Its archive, or nothing if only its backups are at hand. */
export async function walgWalOf({ folder }: WalgPlace): Promise<string[]> {
  const wal = `${parentOf(folder)}/${WAL_FOLDER}`;
  return await stat(wal) ? [wal] : [];
}

/** The name of the backup that a file marks as finished, if it does. */
export function backupOfSentinel(file: string): string | undefined {
  const name = file.slice(0, -SENTINEL_SUFFIX.length);
  return file.endsWith(SENTINEL_SUFFIX) && BACKUP_NAME.test(name) ? name : undefined;
}
