// A backup from `pg_basebackup --format=tar`.

import { baseName, folderOf } from "../fs/files.ts";
import { list, stat } from "../store/store.ts";
import { manifestCheck } from "./backup_manifest.ts";
import type { BackupFiles, BackupKind, OnProgress } from "./kind.ts";
import { TarFiles } from "./tar_files.ts";

/** The data folder, the WAL, or a tablespace by its OID. */
const ARCHIVE_NAME = /^(base|pg_wal|\d+)\.tar(?:\.(?:gz|lz4|zst|bz2|xz))?$/;

export const findTar: BackupKind = async (location, entries) => {
  const names = entries.map(({ name }) => name);
  const isNamed = isBaseArchive(baseName(location)) && (await stat(location))?.isFolder === false;
  // One that has been unpacked where it lies is a plain backup.
  if (!isNamed && (!names.some(isBaseArchive) || names.includes("PG_VERSION"))) return undefined;
  const folder = isNamed ? folderOf(location) : location;
  return [{
    location: folder,
    label: baseName(folder),
    walPaths: [],
    check: manifestCheck(`${folder}/backup_manifest`),
    openFiles: (onProgress) => openTarFolder(folder, onProgress),
  }];
};

export function isBaseArchive(name: string): boolean {
  return ARCHIVE_NAME.exec(name)?.[1] === "base";
}

/** The files of the folder that holds `base.tar`. */
export async function openTarFolder(folder: string, onProgress?: OnProgress): Promise<BackupFiles> {
  const archives = (await list(folder)).flatMap(({ name, bytes }) => {
    const part = ARCHIVE_NAME.exec(name)?.[1];
    if (part === undefined) return [];
    const prefix = part === "base" ? "" : part === "pg_wal" ? "pg_wal/" : `pg_tblspc/${part}/`;
    return { location: `${folder}/${name}`, bytes, prefix };
  });
  return new TarFiles(archives, onProgress);
}
