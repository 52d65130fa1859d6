// Who may read the output of `filter`. Filtered WAL still has password hashes and definitions, so
// the output is never more open than the input.

import { attemptIo } from "../../fs/io_error.ts";
import { exists, folderOf, statOf } from "../../fs/files.ts";
import { makeFolder, PendingFile } from "../../fs/pending_file.ts";
import { isRemote } from "../../store/store.ts";

export interface Access {
  /** The mode of files. The umask narrows it further. */
  readonly mode: number;
  /** The group that the mode's group bits are meant for. Undefined if they suit any group. */
  readonly gid?: number;
}

/** For WAL from a pipe, a server or an object store. */
export const PRIVATE: Access = { mode: 0o600 };

const READ_BITS = 0o444;

/** The permissions that all these files grant, plus reading and writing for the owner. */
export function accessOf(paths: readonly string[]): Access {
  const each = paths.map((path): Access => {
    if (isRemote(path)) return PRIVATE;
    const { mode, gid } = statOf(path);
    return mode === null ? PRIVATE : { mode: mode & 0o066 | PRIVATE.mode, gid: gid ?? undefined };
  });
  return each.length === 0 ? PRIVATE : each.reduce(commonAccess);
}

/** The permissions that both grant. */
export function commonAccess(first: Access, second: Access): Access {
  const gid = first.gid ?? second.gid;
  return { mode: modeInGroup(first, gid) & modeInGroup(second, gid), gid };
}

export function createOutputFile(folder: string, access: Access): PendingFile {
  const file = new PendingFile(folder, access.mode);
  // A new file's group depends on the folder and on the system, so it is known only now.
  const mode = modeInGroup(access, statOf(file.temporaryPath).gid);
  if (mode === access.mode) return file;
  file.discard();
  return new PendingFile(folder, mode);
}

/** Makes a folder and its missing parents. A folder that exists keeps its mode. */
export async function makeOutputFolder(path: string, access: Access): Promise<void> {
  if (exists(path)) return await makeFolder(path);
  await makeOutputFolder(folderOf(path.replace(/(.)\/+$/, "$1")), access);
  await makeFolder(path, folderMode(access.mode));
  const { mode, gid } = statOf(path);
  const excess = folderMode(access.mode) & ~folderMode(modeInGroup(access, gid));
  if (excess === 0) return;
  attemptIo("set the mode of", path, () => Deno.chmodSync(path, mode! & 0o7777 & ~excess));
}

/**
 * The mode for a file whose group is not the input's. Its group and all others get only the
 * permissions that the input gave to both.
 */
function modeInGroup({ mode, gid }: Access, group: number | null | undefined): number {
  if (gid === undefined || gid === group) return mode;
  const shared = mode >> 3 & mode & 0o7;
  return mode & 0o700 | shared << 3 | shared;
}

/** Whoever may read the files may enter their folder. */
function folderMode(fileMode: number): number {
  return fileMode | (fileMode & READ_BITS) >> 2;
}
