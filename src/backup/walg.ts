// WAL-G's backups. src/archive/repositories/walg.ts has its layout.

import {
  BACKUP_NAME,
  backupOfSentinel,
  SENTINEL_SUFFIX,
  walgPlaceOf,
  walgWalOf,
} from "../archive/repositories/walg.ts";
import { list, stat } from "../store/store.ts";
import { damaged } from "./faults.ts";
import type { BackupFiles, BackupKind, OnProgress, StoredBackup } from "./kind.ts";
import { forEachAtOnce } from "./stored_files.ts";
import { WalgFiles } from "./walg_files.ts";
import { readSentinel, type Sentinel } from "./walg_metadata.ts";

export const findWalg: BackupKind = async (location, entries) => {
  const place = walgPlaceOf(location, entries);
  if (!place) return undefined;
  const { folder, only } = place;
  const finished = (await stat(folder) ? await list(folder) : [])
    .flatMap(({ name }) => backupOfSentinel(name) ?? [])
    .filter((name) => only === undefined || name === only);
  const walPaths = await walgWalOf(place);
  const backups: (StoredBackup & { stopLsn: bigint })[] = [];
  await forEachAtOnce(finished, async (name) => {
    const sentinel = await readSentinel(`${folder}/${name}${SENTINEL_SUFFIX}`);
    backups.push({
      location: `${folder}/${name}`,
      label: name,
      walPaths,
      server: folder,
      systemId: sentinel.SystemIdentifier ?? undefined,
      startLsn: sentinel.LSN,
      stopLsn: sentinel.FinishLSN,
      // WAL-G gives up a backup whose timeline changes.
      timeline: parseInt(BACKUP_NAME.exec(name)![1], 16),
      stopTime: sentinel.FinishTime,
      openFiles: (onProgress) => openChain(folder, name, sentinel, onProgress),
    });
  });
  return backups.sort((a, b) =>
    Number((b.stopTime ?? 0n) - (a.stopTime ?? 0n)) || Number(b.stopLsn - a.stopLsn)
  );
};

/** Opens a backup and, if it is a delta, those that it builds on. */
async function openChain(
  folder: string,
  name: string,
  sentinel: Sentinel,
  onProgress: OnProgress | undefined,
): Promise<BackupFiles> {
  const { DeltaFrom: baseName, DeltaLSN: baseLsn, LSN: startLsn } = sentinel;
  let base: BackupFiles | undefined;
  if (baseName) {
    const location = `${folder}/${baseName}${SENTINEL_SUFFIX}`;
    const earlier = await stat(location) && await readSentinel(location);
    // The starts must fall, so a chain cannot be a loop.
    if (!earlier || earlier.LSN !== baseLsn || earlier.LSN >= startLsn) {
      const found = earlier ? "one with another start" : "none";
      throw damaged(`the backup that ${name} is a delta of, found ${found}`, location);
    }
    base = await openChain(folder, baseName, earlier, onProgress);
  }
  return await WalgFiles.open(`${folder}/${name}`, sentinel, base, onProgress);
}
