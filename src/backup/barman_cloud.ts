// The backups of barman-cloud-backup.

import {
  CLOUD_ARCHIVE,
  cloudBackupsOf,
  cloudWalOf,
  findCloudServers,
} from "../archive/repositories/barman_cloud.ts";
import { nameOf } from "../archive/repositories/layout.ts";
import { list, stat } from "../store/store.ts";
import { type BarmanInfo, factsOf, isCopied, readBarmanInfo } from "./barman_info.ts";
import { damaged } from "./faults.ts";
import type { BackupFiles, BackupKind, OnProgress, StoredBackup } from "./kind.ts";
import { forEachAtOnce } from "./stored_files.ts";
import { type TarArchive, TarFiles } from "./tar_files.ts";

/** `tablespaces` is a Python list of (name, OID, location). This matches its strings too, to pass them. */
const STRING_OR_NUMBER = /'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|(\d+)/g;

export const findBarmanCloud: BackupKind = async (location, entries) => {
  const servers = await findCloudServers(location, entries);
  if (!servers) return undefined;
  const backups: StoredBackup[] = [];
  for (const { folder: server, backupFolder } of servers) {
    const walPaths = await cloudWalOf(server);
    const folders = backupFolder ? [backupFolder] : await cloudBackupsOf(server);
    await forEachAtOnce(folders, async (folder) => {
      if (!await stat(`${folder}/backup.info`)) return;
      const info = await readBarmanInfo(`${folder}/backup.info`);
      // A backup by snapshots of a cloud's disks has no files here.
      if (!isCopied(info) || info.has("snapshots_info")) return;
      backups.push({
        ...factsOf(info),
        location: folder,
        label: nameOf(folder),
        walPaths,
        server,
        openFiles: (onProgress) => openFiles(folder, info, onProgress),
      });
    });
  }
  return backups.sort((a, b) => Number((b.stopTime ?? 0n) - (a.stopTime ?? 0n)));
};

async function openFiles(
  folder: string,
  info: BarmanInfo,
  onProgress: OnProgress | undefined,
): Promise<BackupFiles> {
  const entries = await list(folder);
  const oids = [...(info.get("tablespaces") ?? "").matchAll(STRING_OR_NUMBER)]
    .flatMap(([, oid]) => oid ?? []);
  const archives: TarArchive[] = [];
  for (const stem of ["data", ...oids]) {
    // The listing is sorted, so the parts are in order.
    const parts = entries.filter(({ name }) => CLOUD_ARCHIVE.exec(name)?.[1] === stem);
    const numbers = parts.map(({ name }) => Number(CLOUD_ARCHIVE.exec(name)![2] ?? 0));
    const missing = parts.length === 0 ? 0 : numbers.findIndex((number, at) => number !== at);
    if (missing >= 0) {
      const name = missing === 0 ? stem : `${stem}_${`${missing}`.padStart(4, "0")}`;
      throw damaged(`the archive ${name}.tar, found none`, folder);
    }
    const prefix = stem === "data" ? "" : `pg_tblspc/${stem}/`;
    for (const { name, bytes } of parts) {
      archives.push({ location: `${folder}/${name}`, bytes, prefix, isByTool: true });
    }
  }
  return new TarFiles(archives, onProgress);
}
