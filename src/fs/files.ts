// Paths, and looking at files with errors that name them.

import { ioError } from "./io_error.ts";

export function baseName(path: string): string {
  return path.replace(/\/+$/, "").replace(/^.*\//s, "");
}

export function folderOf(path: string): string {
  return path.includes("/") ? path.replace(/\/[^/]*$/, "") || "/" : ".";
}

/** The names in a folder, sorted. */
export function namesIn(folder: string): string[] {
  try {
    return Array.from(Deno.readDirSync(folder), ({ name }) => name).sort();
  } catch (error) {
    throw ioError(error, "list", folder);
  }
}

export function statOf(path: string): Deno.FileInfo {
  try {
    return Deno.statSync(path);
  } catch (error) {
    throw ioError(error, "read", path);
  }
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
