// Owners and modes of the shadow's files. PostgreSQL will not run as root, so under root the shadow runs
// as another account, which root must not trust. walsieve therefore writes, and changes owners and
// modes, only in folders that the account cannot write to, where no link can have been planted.

import { attemptIo } from "../../fs/io_error.ts";
import { folderOf, readPart, unlessMissing } from "../../fs/files.ts";
import { makeFolder, PendingFile } from "../../fs/pending_file.ts";
import { WalsieveError } from "../../base/errors.ts";

/** Whom the shadow runs as when we are root. Undefined stands for our own user. */
export interface Account {
  readonly name: string;
  readonly uid: number;
  readonly gid: number;
}

/** Makes the account the owner. */
export function giveTo(account: Account | undefined, path: string): void {
  if (account) setAccess(path, undefined, account.uid, account.gid);
}

/** Makes a folder of ours that the account can pass through, but neither list nor write to. */
export function makeSharedFolder(path: string, account: Account | undefined): Promise<void> {
  return makeOwnFolder(path, account ? 0o710 : 0o700, account?.gid);
}

/** Makes a folder that nobody else can enter, or takes over one that exists. */
export function makePrivateFolder(path: string): Promise<void> {
  return makeOwnFolder(path, 0o700);
}

/** Publishes a file that the account can read but not change. */
export async function publishForAccount(
  path: string,
  content: Uint8Array,
  account: Account | undefined,
): Promise<void> {
  const file = new PendingFile(folderOf(path));
  try {
    file.write(content);
    if (account) setAccess(file.temporaryPath, 0o640, null, account.gid);
    await file.publish(path);
  } finally {
    file.discard();
  }
}

/** Sets the mode, whatever the umask, and the owners that are not null. */
export function setAccess(
  path: string,
  mode: number | undefined,
  uid: number | null = null,
  gid: number | null = null,
): void {
  attemptIo("set the owner and mode of", path, () => {
    if (uid !== null || gid !== null) Deno.chownSync(path, uid, gid);
    if (mode !== undefined) Deno.chmodSync(path, mode);
  });
}

/** What is at a path, without following a link there, or undefined if nothing is. */
export function inspect(path: string): Deno.FileInfo | undefined {
  return unlessMissing(path, Deno.lstatSync);
}

/**
 * Reads up to `length` bytes of a file that the account can replace. Anything but a plain file counts
 * as empty: opening a pipe would block us.
 */
export function readUntrusted(path: string, length: number, offset = 0): Uint8Array {
  return inspect(path)?.isFile ? readPart(path, offset, length) : new Uint8Array();
}

async function makeOwnFolder(path: string, mode: number, gid?: number): Promise<void> {
  if (inspect(path)?.isDirectory === false) {
    throw new WalsieveError(
      "SHADOW_SETUP",
      `Expected a folder at ${path}, found a link or a file`,
      "Remove it. To keep the shadow on another volume, put the whole state folder there",
    );
  }
  await makeFolder(path, 0o700);
  setAccess(path, mode, Deno.uid() === 0 ? 0 : null, gid);
}
