// Every file that walsieve stores is written here: to a temporary name, then fsync, rename, fsync.
// A reader therefore finds the whole file or none, whenever the process or the machine stops.

import { disk, type DiskFile } from "./disk.ts";
import { attemptIo, ioError } from "./io_error.ts";
import { exists, folderOf, namesIn } from "./files.ts";

/** What to remove if a signal ends the process. */
const unfinished = new Set<{ discard(): void }>();

/** Marks this process's temporary files, so that another can remove them if it is killed. */
export const PROCESS_ID: string = crypto.randomUUID();

const PROCESS_PREFIX = prefixOf(PROCESS_ID);
let createdCount = 0;

export class PendingFile {
  readonly temporaryPath: string;
  readonly #folder: string;
  #file: DiskFile | undefined;
  #synced: Promise<void> | undefined;

  /** WAL and catalogs are private, as they are in PostgreSQL, unless `mode` says otherwise. */
  constructor(folder: string, mode = 0o600) {
    this.#folder = folder;
    this.temporaryPath = `${folder}/${PROCESS_PREFIX}${createdCount++}.tmp`;
    this.#file = disk.open(this.temporaryPath, { use: "new", mode, label: folder });
    unfinished.add(this);
  }

  write(bytes: Uint8Array): void {
    this.#file!.write(bytes);
  }

  /** Extends the file with zeros. */
  padTo(size: number): void {
    this.#file!.truncate(size);
  }

  /** Ends the writing, and starts the fsync that {@link publish} waits for. */
  startSync(): void {
    this.#synced ??= this.#file!.sync();
    // A file that is discarded need not be durable.
    this.#synced.catch(() => {});
  }

  /** Gives the file its name, in the same folder, replacing any file of that name. */
  async publish(path: string): Promise<void> {
    try {
      await (this.#synced ?? this.#file!.sync());
      this.#close();
      disk.rename(this.temporaryPath, path);
      unfinished.delete(this);
      await disk.syncFolder(this.#folder);
    } finally {
      this.discard();
    }
  }

  /** Removes the file unless it was published. */
  discard(): void {
    if (!unfinished.delete(this)) return;
    try {
      this.#close();
      disk.remove(this.temporaryPath);
    } catch {
      // The fault that led here matters more, and nothing reads a temporary file.
    }
  }

  #close(): void {
    this.#file?.close();
    this.#file = undefined;
  }
}

/** Removes this process's unpublished files and scratch folders, before it exits on a signal. */
export function discardUnfinishedFiles(): void {
  for (const file of unfinished) file.discard();
}

/** Removes the temporary files that a killed process left in a folder, or that any process did. */
export function removeLeftovers(folder: string, processId?: string): void {
  if (!exists(folder)) return;
  for (const name of namesIn(folder)) {
    if (name.startsWith(prefixOf(processId))) disk.remove(`${folder}/${name}`);
  }
}

function prefixOf(processId: string | undefined): string {
  return processId === undefined ? ".walsieve-" : `.walsieve-${processId}-`;
}

export interface ScratchFolder {
  readonly path: string;
  /** Removes the folder. So does a signal that ends the process. */
  discard(): void;
}

/** Makes a private folder in `parent`, by default the temporary folder. */
export function makeScratchFolder(purpose: string, parent: string | undefined): ScratchFolder {
  const path = attemptIo(
    "create a folder in",
    parent ?? "the temporary folder (TMPDIR)",
    () => Deno.makeTempDirSync({ dir: parent, prefix: `walsieve-${purpose}-` }),
  );
  const folder = {
    path,
    discard(): void {
      if (unfinished.delete(folder)) Deno.removeSync(path, { recursive: true });
    },
  };
  unfinished.add(folder);
  return folder;
}

/** Runs `work` on a new scratch folder, and then removes it. */
export async function withScratchFolder<Result>(
  purpose: string,
  parent: string | undefined,
  work: (path: string) => Promise<Result>,
): Promise<Result> {
  const { path, discard } = makeScratchFolder(purpose, parent);
  return await work(path).finally(discard);
}

export async function publishFile(
  path: string,
  chunks: Iterable<Uint8Array> | AsyncIterable<Uint8Array>,
  mode?: number,
): Promise<void> {
  const file = new PendingFile(folderOf(path), mode);
  try {
    for await (const chunk of chunks) file.write(chunk);
    await file.publish(path);
  } finally {
    file.discard();
  }
}

/** Makes a folder and its parents, durably. */
export async function makeFolder(path: string, mode?: number): Promise<void> {
  try {
    const missing = [];
    for (let folder = path.replace(/(.)\/+$/, "$1"); !exists(folder); folder = folderOf(folder)) {
      missing.push(folder);
    }
    disk.makeFolder(path, mode);
    for (const folder of missing) await disk.syncFolder(folderOf(folder));
  } catch (error) {
    throw ioError(error, "create the folder", path);
  }
}
