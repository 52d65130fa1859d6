// Finds the folder that was probably meant, when the one that was named is a level too high or too low.

import type { WarningHandler } from "../base/errors.ts";
import { forShell } from "../base/wording.ts";
import { inFolder, isRemote } from "../store/location.ts";
import { mountOf } from "../store/mounts.ts";
import { stat } from "../store/store.ts";
import { listArchive } from "./listing.ts";
import { findWal } from "./repositories/find_archive.ts";

const SEGMENT = /^[0-9A-F]{24}/;
const BACKUP_FILE = /^(backup_label|base\.tar(\.\w+)?)$/;
/** These bound the search, which is only for a hint. */
const MAX_ENTRIES = 200;
const MAX_NAMED = 3;

/** A sentence to end a remedy with, or nothing. */
export function hintAtWal(folder: string): string {
  return hint("WAL", folder, SEGMENT);
}

/** A sentence to end a remedy with, or nothing. */
export function hintAtBackup(folder: string): string {
  return hint("a backup", folder, BACKUP_FILE);
}

/** For inputs that are joined with other WAL, among which a wrong folder would go unnoticed. */
export async function warnOfFoldersWithoutWal(
  inputs: readonly string[],
  onWarning: WarningHandler,
): Promise<void> {
  for (const input of inputs) {
    if (!isLocal(input) || !(await stat(input))?.isFolder || holds(input, SEGMENT)) continue;
    // A repository keeps its WAL further down.
    if ((await findWal([input]).catch(() => []))[0] !== input) continue;
    if ((await listArchive(input)).some(({ kind }) => kind === "segment")) continue;
    const message = `Found no WAL segment in ${input}, so it adds nothing${hintAtWal(input)}`;
    onWarning({ code: "ARCHIVE_EMPTY", message });
  }
}

function hint(what: string, folder: string, sign: RegExp): string {
  if (!isLocal(folder)) return "";
  const below = entriesOf(folder).filter(({ isFile }) => !isFile).map(({ name }) => name).sort();
  const found = [...below, ".."].map((name) => inFolder(folder, name))
    .filter((path) => holds(path, sign)).slice(0, MAX_NAMED);
  return found.length > 0 ? `. There is ${what} in ${found.map(forShell).join(", ")}` : "";
}

function isLocal(location: string): boolean {
  return !isRemote(location) && !mountOf(location);
}

function holds(folder: string, sign: RegExp): boolean {
  return entriesOf(folder).some(({ name }) => sign.test(name));
}

function entriesOf(folder: string): Deno.DirEntry[] {
  const entries = [];
  try {
    for (const entry of Deno.readDirSync(folder)) if (entries.push(entry) === MAX_ENTRIES) break;
  } catch {
    // What cannot be listed gives no hint.
  }
  return entries;
}
