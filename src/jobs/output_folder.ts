// Publishes files in `--out-dir` without destroying anything.

import { ioError } from "../archive/io_error.ts";
import { type ArchiveFile, archiveFolderOf, exists, folderOf } from "../archive/listing.ts";
import { makeFolder, PendingFile } from "../archive/pending_file.ts";
import { readHistoryFile } from "../archive/timelines.ts";
import { WalsieveError } from "../errors.ts";

/** A standby may run as another user, so the umask alone decides who reads the output. */
export const OUTPUT_MODE = 0o666;

export class OutputFolder {
  private constructor(readonly path: string, readonly overwrites: boolean) {}

  /** Refuses a folder that the input is in: filtered files there would pass for the originals. */
  static async open(
    path: string,
    inputs: readonly ArchiveFile[],
    overwrites: boolean,
  ): Promise<OutputFolder> {
    await makeFolder(path);
    const real = realPath(path);
    const clash = inputs.find((file) =>
      [folderOf(realPath(file.path)), realPath(archiveFolderOf(file.path))].includes(real)
    );
    if (clash) throw outputIsInput(`The output folder ${path} holds the input`, clash.path);
    return new OutputFolder(path, overwrites);
  }

  create(): PendingFile {
    return new PendingFile(this.path, OUTPUT_MODE);
  }

  /**
   * Whether a new file should take this name. It does if the name is free, or if it only fills in
   * zeros of the file there, as when more WAL has come. It need not if it adds nothing.
   */
  accepts(file: PendingFile, name: string): boolean {
    const path = `${this.path}/${name}`;
    if (this.overwrites || !exists(path)) return true;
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
    const file = this.create();
    try {
      file.write(await readHistoryFile(path));
      if (this.accepts(file, name)) await file.publish(`${this.path}/${name}`);
    } finally {
      file.discard();
    }
  }
}

/** Refuses to write a file over one of the inputs. */
export function requireNotInput(path: string, inputs: readonly ArchiveFile[]): void {
  const real = exists(path) ? realPath(path) : undefined;
  if (inputs.some((file) => realPath(file.path) === real)) {
    throw outputIsInput("This file is an input", path);
  }
}

function outputIsInput(message: string, file: string): WalsieveError {
  return new WalsieveError("OUTPUT_IS_INPUT", message, "Write the output somewhere else", { file });
}

function realPath(path: string): string {
  try {
    return Deno.realPathSync(path);
  } catch (error) {
    throw ioError(error, "read", path);
  }
}

/** Finds whether `fresh` has bytes where `old` has zeros, and the first place where they disagree. */
function compare(fresh: string, old: string): { adds: boolean; conflict?: number } {
  const files: Deno.FsFile[] = [];
  try {
    for (const path of [fresh, old]) files.push(Deno.openSync(path));
    const [size, oldSize] = files.map((file) => file.statSync().size);
    if (size !== oldSize) return { adds: true, conflict: Math.min(size, oldSize) };
    const [ours, theirs] = files.map(() => new Int32Array(64 * 1024));
    let adds = false;
    for (let offset = 0; offset < size; offset += ours.byteLength) {
      files.forEach((file, index) =>
        readFully(file, new Uint8Array([ours, theirs][index].fill(0).buffer))
      );
      for (let i = 0; i < ours.length; i++) {
        if (ours[i] === theirs[i] || ours[i] === 0) continue;
        if (theirs[i] !== 0) return { adds, conflict: offset + i * 4 };
        adds = true;
      }
    }
    return { adds };
  } catch (error) {
    throw ioError(error, "read", old);
  } finally {
    for (const file of files) file.close();
  }
}

function readFully(file: Deno.FsFile, buffer: Uint8Array): void {
  for (let at = 0; at < buffer.length;) at += file.readSync(buffer.subarray(at)) ?? buffer.length;
}
