// Copies the files of a backup that keeps each one apart.

import { writeScratchFile } from "../seed/scratch_folder.ts";
import { isRemote, list, read } from "../store/store.ts";
import { Pacer } from "./pacer.ts";
import type { BackupFiles, OnProgress } from "./kind.ts";

/** Most catalogs are small, so an object store's latency counts for more than its speed. */
const REQUESTS_AT_ONCE = 8;

export interface StoredFile {
  /** In the data directory. */
  readonly path: string;
  /** The file or object that holds it. */
  readonly location: string;
  readonly bytes: number;
  /** Its content. A chunk is valid until the next. */
  read(): AsyncIterable<Uint8Array> | Iterable<Uint8Array>;
}

/** Runs `work` on each item, a few at a time. After a fault it starts no more, and waits for the rest. */
export async function forEachAtOnce<Item>(
  items: readonly Item[],
  work: (item: Item) => Promise<void>,
  limit = REQUESTS_AT_ONCE,
): Promise<void> {
  const faults: unknown[] = [];
  let next = 0;
  const worker = async (): Promise<void> => {
    while (next < items.length && faults.length === 0) {
      await work(items[next++]).catch((error) => faults.push(error));
    }
  };
  await Promise.all(Array.from({ length: limit }, worker));
  if (faults.length > 0) throw faults[0];
}

export async function copyFiles(
  files: readonly StoredFile[],
  folder: string,
  onProgress?: OnProgress,
): Promise<void> {
  const totalBytes = files.reduce((sum, { bytes }) => sum + bytes, 0);
  const pacer = new Pacer(onProgress);
  let doneBytes = 0;
  async function* chunksOf(file: StoredFile): AsyncGenerator<Uint8Array> {
    // An empty file is made too.
    yield new Uint8Array();
    for await (const chunk of file.read()) {
      yield chunk;
      doneBytes += chunk.length;
      if (pacer.isDue) await pacer.report(doneBytes, totalBytes);
    }
  }
  const copy = async (file: StoredFile): Promise<void> => {
    await writeScratchFile(`${folder}/${file.path}`, chunksOf(file));
  };
  const isLocal = !files.some(({ location }) => isRemote(location));
  await forEachAtOnce(files, copy, isLocal ? 1 : REQUESTS_AT_ONCE);
}

export function filesAmong(files: readonly StoredFile[], onProgress?: OnProgress): BackupFiles {
  return {
    copy: (wants, folder) => copyFiles(files.filter(({ path }) => wants(path)), folder, onProgress),
  };
}

/**
 * Every file under a folder, as it lies.
 *
 * @param prefix Where the folder belongs in the data directory: empty, or with a slash at its end.
 * @param skipped Subfolders to leave out, by their paths in the data directory.
 */
export async function filesUnder(
  location: string,
  prefix = "",
  skipped: readonly string[] = [],
): Promise<StoredFile[]> {
  const files: StoredFile[] = [];
  for (let level = [""]; level.length > 0;) {
    const below: string[] = [];
    await forEachAtOnce(level, async (folder) => {
      for (const { name, isFolder, bytes } of await list(`${location}/${folder}`)) {
        const [path, file] = [prefix + folder + name, `${location}/${folder}${name}`];
        // An object's key may have any name in it.
        if (name === "." || name === ".." || skipped.includes(path)) continue;
        if (isFolder) below.push(`${folder}${name}/`);
        else files.push({ path, location: file, bytes, read: () => read(file) });
      }
    });
    level = below;
  }
  return files;
}
