// Paths, and looking at files with errors that name them.

import { attemptIo, ioError } from "./io_error.ts";

export function baseName(path: string): string {
  return path.replace(/\/+$/, "").replace(/^.*\//s, "");
}

export function folderOf(path: string): string {
  return path.includes("/") ? path.replace(/\/[^/]*$/, "") || "/" : ".";
}

/** The names in a folder, sorted. */
export function namesIn(folder: string): string[] {
  const list = (): string[] => Array.from(Deno.readDirSync(folder), ({ name }) => name);
  return attemptIo("list", folder, list).sort();
}

export function statOf(path: string): Deno.FileInfo {
  return attemptIo("read", path, () => Deno.statSync(path));
}

export function exists(path: string): boolean {
  return unlessMissing(path, Deno.statSync) !== undefined;
}

/** Runs an operation that reads a path. Returns undefined if nothing is there. */
export function unlessMissing<Result>(
  path: string,
  read: (path: string) => Result,
): Result | undefined {
  try {
    return read(path);
  } catch (error) {
    if (error instanceof Deno.errors.NotFound) return undefined;
    throw ioError(error, "read", path);
  }
}

/** Reads `length` bytes of an open file, or fewer at its end. `path` is for errors. */
export function readAt(
  file: Deno.FsFile,
  path: string,
  position: number,
  length: number,
): Uint8Array {
  return attemptIo("read", path, () => {
    const bytes = new Uint8Array(length);
    file.seekSync(position, Deno.SeekMode.Start);
    let filled = 0;
    while (filled < length) {
      const count = file.readSync(bytes.subarray(filled));
      if (!count) break;
      filled += count;
    }
    return bytes.subarray(0, filled);
  });
}

/** Like {@link readAt}, for a file that is not open. Returns no bytes if the file is missing. */
export function readPart(path: string, position: number, length: number): Uint8Array {
  const file = unlessMissing(path, Deno.openSync);
  try {
    return file ? readAt(file, path, position, length) : new Uint8Array();
  } finally {
    file?.close();
  }
}
