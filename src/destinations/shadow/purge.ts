// Empties the files that a shadow of version 0.1.0 has and a new one would not: statistics, large
// objects, and user tables with OIDs below 16384.

import { disk } from "../../fs/disk.ts";
import { folderOf, namesIn } from "../../fs/files.ts";
import { PendingFile } from "../../fs/pending_file.ts";
import type { Mirror } from "../../catalog/mirror.ts";
import type { KeptFiles } from "../../classify/kept_files.ts";
import { DataPaths, type FileFate } from "./data_paths.ts";
import { emptyContents, knownFate } from "./file_fates.ts";
import { type Account, giveTo, inspect } from "./ownership.ts";

export interface PurgeOptions {
  /** The shadow's folder. */
  readonly folder: string;
  readonly account: Account | undefined;
  /** It must have read at least as much WAL as the shadow has replayed. */
  readonly mirror: Mirror;
  readonly kept: KeptFiles;
}

interface Unwanted {
  readonly path: string;
  readonly fate: FileFate;
  readonly isMainFork: boolean;
}

/**
 * The server must be stopped, with a restartpoint past the last record that it was given for those
 * files. The shadow works after a crash at any step, and the purge can then be repeated.
 */
export async function purge(options: PurgeOptions): Promise<void> {
  const files = findUnwanted(options);
  // No index may point at rows that are gone.
  const indexes = files.filter(({ fate, isMainFork }) => fate === "emptyIndex" && isMainFork);
  for (const file of indexes) await empty(file, options);
  for (const file of files) if (!indexes.includes(file)) await empty(file, options);
}

function findUnwanted({ folder, mirror, kept }: PurgeOptions): Unwanted[] {
  const data = `${folder}/data`;
  const paths = new DataPaths(mirror.cluster.major, () => "keep");
  const found: Unwanted[] = [];
  const visit = (parent: string): void => {
    // The account can write here, so no link is followed.
    if (!inspect(`${data}/${parent}`)?.isDirectory) return;
    for (const name of namesIn(`${data}/${parent}`)) {
      const relative = `${parent}/${name}`;
      if (paths.isFolder(relative)) visit(relative);
      const file = paths.relationFileAt(relative);
      const fate = file && knownFate(file.locator, mirror, kept);
      const path = `${data}/${relative}`;
      if (!fate || fate === "keep" || !inspect(path)?.size) continue;
      found.push({ path, fate, isMainFork: file.isMainFork });
    }
  };
  visit("base");
  visit("pg_tblspc");
  return found;
}

async function empty(
  { path, fate, isMainFork }: Unwanted,
  { folder, account }: PurgeOptions,
): Promise<void> {
  if (isMainFork) {
    // It is made in a folder of our own, where the account cannot swap it for a link.
    const file = new PendingFile(folder);
    try {
      file.write(emptyContents(fate));
      giveTo(account, file.temporaryPath);
      await file.publish(path);
    } finally {
      file.discard();
    }
  } else disk.remove(path);
  await disk.syncFolder(folderOf(path));
}
