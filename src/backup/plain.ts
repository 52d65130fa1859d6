// A plain base backup, or a stopped data directory.

import { baseName } from "../fs/files.ts";
import { isRemote } from "../store/store.ts";
import { manifestCheck } from "./backup_manifest.ts";
import type { BackupKind, StoredBackup } from "./kind.ts";
import { filesAmong, filesUnder } from "./stored_files.ts";

export const findPlain: BackupKind = (location, entries) => {
  const isPlain = entries.some(({ name }) => name === "PG_VERSION");
  return Promise.resolve(isPlain ? [plainBackup(location)] : undefined);
};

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
