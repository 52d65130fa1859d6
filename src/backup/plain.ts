// A plain base backup, or a stopped data directory.

import { concat, viewOf } from "../base/bytes.ts";
import { baseName } from "../fs/files.ts";
import { CONTROL_FILE } from "../seed/data_folder.ts";
import { isRemote, read, stat } from "../store/store.ts";
import { manifestCheck } from "./backup_manifest.ts";
import type { BackupKind, StoredBackup } from "./kind.ts";
import { filesAmong, filesUnder } from "./stored_files.ts";

export const findPlain: BackupKind = async (location, entries) => {
  if (!entries.some(({ name }) => name === "PG_VERSION")) return undefined;
  return [{ ...plainBackup(location), systemId: await systemIdIn(`${location}/${CONTROL_FILE}`) }];
};

/** A control file starts with it. If there is none, opening the backup says so. */
async function systemIdIn(control: string): Promise<bigint | undefined> {
  if (((await stat(control))?.bytes ?? 0) < 8) return undefined;
  const chunks = await Array.fromAsync(read(control, { offset: 0, bytes: 8 }));
  return viewOf(concat(chunks)).getBigUint64(0, true);
}

export function plainBackup(location: string): StoredBackup {
  return {
    location,
    label: baseName(location),
    walPaths: [],
    localFolder: isRemote(location) ? undefined : location,
    check: manifestCheck(`${location}/backup_manifest`),
    openFiles: async (onProgress) => filesAmong(await filesUnder(location), onProgress),
  };
}
