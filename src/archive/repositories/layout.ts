// What is known of each backup tool's folders. A tool is one file, and one line in find_archive.ts.

import { join, resolve } from "node:path";
import { WalsieveError } from "../../base/errors.ts";
import { baseName, folderOf } from "../../fs/files.ts";
import { type Entry, isRemote, stat } from "../../store/store.ts";

/** The WAL of one cluster in a repository. */
export interface Archive {
  /** The first is the archive itself. Any others have newer WAL that is on its way there. */
  readonly folders: readonly string[];
  readonly systemId?: bigint;
}

/**
 * Finds the archives that belong to a folder, at any level of a repository. Returns undefined if the
 * folder is not this tool's.
 *
 * @param location It has no slash at its end.
 * @param entries What it holds, less the files and folders that are named after WAL.
 */
export type Layout = (
  location: string,
  entries: readonly Entry[],
) => Promise<Archive[] | undefined>;

/**
 * What we may not look at counts as missing, such as a `lost+found` folder, or an object outside the
 * prefix that the keys are limited to.
 */
export async function isThere(location: string): Promise<boolean> {
  try {
    return await stat(location) !== undefined;
  } catch (error) {
    const code = error instanceof WalsieveError ? error.code : undefined;
    if (code === "IO_FAILED" || code === "STORE_REFUSED") return false;
    throw error;
  }
}

export function withoutEndSlash(location: string): string {
  return location.replace(/(?<=[^/])\/+$/, "");
}

/** Unlike `folderOf`, it can go up from `.`, and gives nothing above a bucket. */
export function parentOf(location: string): string {
  if (!isRemote(location)) return join(location, "..");
  return location.slice("s3://".length).includes("/") ? folderOf(location) : location;
}

/** Unlike `baseName`, it knows what `.` and `..` are called. */
export function nameOf(location: string): string {
  const name = baseName(location);
  return /^\.\.?$/.test(name) && !isRemote(location) ? baseName(resolve(location)) : name;
}
