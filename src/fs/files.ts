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
  try {
    Deno.statSync(path);
    return true;
  } catch (error) {
    if (error instanceof Deno.errors.NotFound) return false;
    throw ioError(error, "read", path);
  }
}
