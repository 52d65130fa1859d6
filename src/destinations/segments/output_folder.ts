// Publishes files in `--out-dir` without destroying anything.

import { attemptIo, ioError } from "../../fs/io_error.ts";
import { type ArchiveFile, archiveFolderOf } from "../../archive/listing.ts";
import { baseName, exists, folderOf, statOf } from "../../fs/files.ts";
import type { PendingFile } from "../../fs/pending_file.ts";
import { readHistoryFile } from "../../archive/timelines.ts";
import { WalsieveError } from "../../base/errors.ts";
import { isRemote } from "../../store/store.ts";
import { type Access, createOutputFile, makeOutputFolder } from "./output_access.ts";

/** Stands for a pipe among the inputs. A shell can put any file behind it. */
export const STANDARD_INPUT = "/dev/stdin";

export class OutputFolder {
  private constructor(
    readonly path: string,
    private readonly inputs: readonly string[],
    /** Whether new files replace any that exist. */
    readonly overwrites: boolean,
    private readonly access: Access,
  ) {}

  /** Refuses a folder that the input is in: filtered files there would pass for the originals. */
  static async open(
    path: string,
    inputs: readonly string[],
    overwrites: boolean,
    access: Access,
  ): Promise<OutputFolder> {
    await makeOutputFolder(path, access);
    const real = realPath(path);
    const clash = inputs.find((input) =>
      input !== STANDARD_INPUT && !isRemote(input) &&
      [folderOf(realPath(input)), realPath(archiveFolderOf(input))].includes(real)
    );
    if (clash) throw outputIsInput(`The output folder ${path} holds the input`, clash);
    const pipes = inputs.filter((input) => input === STANDARD_INPUT);
    return new OutputFolder(path, pipes, overwrites, access);
  }

  /** Whether a path is that of this folder's file of this name. Its own folder must exist. */
  isPathOf(name: string, path: string): boolean {
    if (isRemote(path)) return false;
    return baseName(path) === name && realPath(folderOf(path)) === realPath(this.path);
  }

  create(): PendingFile {
    return createOutputFile(this.path, this.access);
  }

  /**
   * Whether a new file should take this name. It does if the name is free, or if it only fills in
   * zeros of the file there, as when more WAL has come. It need not if it adds nothing.
   */
  accepts(file: PendingFile, name: string): boolean {
    const path = `${this.path}/${name}`;
    if (!exists(path)) return true;
    requireNotInput(path, this.inputs);
    if (this.overwrites) return true;
    const { adds, conflict } = compare(file.temporaryPath, path);
    if (conflict === undefined) return adds;
    throw new WalsieveError(
      "ARCHIVE_CONFLICT",
      "The output exists already, with other content",
      "Choose another --out-dir, or pass --force to replace it",
      { file: path, offset: conflict },
    );
  }

  async copy({ path, name }: ArchiveFile): Promise<void> {
    await this.put(name, await readHistoryFile(path));
  }

  async put(name: string, content: Uint8Array): Promise<void> {
    const file = this.create();
    try {
      file.write(content);
      if (this.accepts(file, name)) await file.publish(`${this.path}/${name}`);
    } finally {
      file.discard();
    }
  }
}

/** Refuses to write to a file that is one of the inputs, under whatever name. */
export function requireNotInput(path: string, inputs: readonly string[]): void {
  const output = identityOf(path);
  const clash = output && inputs.find((input) => identityOf(input) === output);
  if (clash) throw outputIsInput(`The output ${path} is also an input`, clash);
}

/** The device and inode of an ordinary file, which all its names share. Undefined for anything else. */
function identityOf(path: string): string | undefined {
  try {
    const { isFile, dev, ino } = Deno.statSync(path);
    return isFile ? `${dev}/${ino}` : undefined;
  } catch {
    // Either it is not there, or it is a standard stream, which Deno shows only to --allow-all.
    return undefined;
  }
}

/** Resolves links, so that publishing replaces the file behind `path`. It refuses all but a file. */
export function replaceableFile(path: string): string {
  if (path !== "-" && !exists(path)) return path;
  if (path !== "-" && statOf(path).isFile) return realPath(path);
  throw new WalsieveError(
    "USAGE",
    `Expected the path of a file to write, found ${path}, which is a folder, a pipe or a device`,
    "Name a file",
  );
}

function outputIsInput(message: string, file: string): WalsieveError {
  return new WalsieveError("OUTPUT_IS_INPUT", message, "Write the output somewhere else", { file });
}

function realPath(path: string): string {
  return attemptIo("read", path, () => Deno.realPathSync(path));
}

/**
 * Finds whether `fresh` has bytes where `old` has zeros, and a place where they disagree. They do so
 * too if each has bytes that the other lacks, since neither can then stand for both.
 */
function compare(fresh: string, old: string): { adds: boolean; conflict?: number } {
  const files: Deno.FsFile[] = [];
  try {
    for (const path of [fresh, old]) files.push(Deno.openSync(path));
    const [size, oldSize] = files.map((file) => file.statSync().size);
    if (size !== oldSize) return { adds: true, conflict: Math.min(size, oldSize) };
    const [ours, theirs] = files.map(() => new Int32Array(64 * 1024));
    let adds = false;
    let lacks = false;
    for (let offset = 0; offset < size; offset += ours.byteLength) {
      readPadded(files[0], ours);
      readPadded(files[1], theirs);
      for (let i = 0; i < ours.length; i++) {
        if (ours[i] === theirs[i]) continue;
        adds ||= ours[i] !== 0;
        lacks ||= theirs[i] !== 0;
        if (adds && lacks) return { adds, conflict: offset + i * 4 };
      }
    }
    return { adds };
  } catch (error) {
    throw ioError(error, "read", old);
  } finally {
    for (const file of files) file.close();
  }
}

/** Past the end of the file, the words are zeros. */
function readPadded(file: Deno.FsFile, words: Int32Array): void {
  const buffer = new Uint8Array(words.fill(0).buffer);
  for (let at = 0; at < buffer.length;) at += file.readSync(buffer.subarray(at)) ?? buffer.length;
}
