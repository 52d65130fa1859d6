// The folder of `--state`: private, locked while in use, and holding nothing but these.
//
//   lock       held by the running process
//   cursor     see cursor.ts
//   options    see options_file.ts
//   held/      see held_segments.ts
//   lines-*    see kept_lines.ts
//   own-*      files that a destination keeps for itself. Those of one database end in its OID
//   mirror-*   the catalog at each restart point, as a snapshot
//   status     what the running process last said of itself; never read back by it
//   scratch/   a seed's files, while it runs
//   shadow/    the standby and its WAL

import { disk } from "../fs/disk.ts";
import { framed } from "../fs/frame_file.ts";
import { attemptIo } from "../fs/io_error.ts";
import { exists, namesIn } from "../fs/files.ts";
import { makeFolder, PendingFile, removeLeftovers } from "../fs/pending_file.ts";
import { requireLocal } from "../store/location.ts";
import type { Mirror } from "../catalog/mirror.ts";
import { WalsieveError } from "../base/errors.ts";
import { pause } from "../base/waiting.ts";
import { encodeMirror, readSnapshot, SNAPSHOT_FORMAT } from "../seed/snapshot.ts";
import { ByteWriter } from "../base/byte_writer.ts";
import type { Lsn } from "../wal/lsn.ts";
import { type Cursor, cursorText, type Outputs, readCursor, writeCursor } from "./cursor.ts";

const OWN_NAME =
  /^(lock|cursor|options|lines-\d+|mirror-[0-9A-F]{16}|status(\.new)?|own-.*|held|scratch|shadow|\.walsieve-.*)$/;
/** A process that was just killed, or a `status`, may hold the lock for a moment. */
const LOCK_TRIES = 20;
const LOCK_PAUSE_MILLISECONDS = 50;
const WRITE_BYTES = 1024 * 1024;

export interface OpenOptions {
  /** Wait for as long as another process holds the lock. */
  readonly waits?: boolean;
  /** The folder is a state from before there were cursors. It may hold the user's files too. */
  readonly predatesCursor?: boolean;
}

export class StateFolder {
  /** As it is on disk. */
  cursor: Cursor | undefined;
  readonly #lock: Deno.FsFile;

  private constructor(readonly path: string, lock: Deno.FsFile) {
    this.#lock = lock;
    this.cursor = cursorIn(path);
  }

  /** Creates the folder if need be, locks it, and clears away what a killed run left. */
  static async open(
    given: string,
    { waits, predatesCursor }: OpenOptions = {},
  ): Promise<StateFolder> {
    requireLocal("the state folder", given);
    await makeFolder(given, 0o700);
    const path = attemptIo("read", given, () => Deno.realPathSync(given));
    if (!predatesCursor) requireOwnFolder(path);
    const lock = await takeLock(path, waits);
    try {
      const state = new StateFolder(path, lock);
      if (!state.cursor && !predatesCursor) state.share(undefined);
      removeLeftovers(path);
      if (!predatesCursor) disk.remove(state.scratchPath);
      return state;
    } catch (error) {
      lock.close();
      throw error;
    }
  }

  get scratchPath(): string {
    return `${this.path}/scratch`;
  }

  get shadowPath(): string {
    return `${this.path}/shadow`;
  }

  /** Lets one group pass through to the shadow's files, and nobody else do anything. */
  share(group: number | undefined): void {
    attemptIo("set the permissions of", this.path, () => {
      if (group !== undefined) Deno.chownSync(this.path, null, group);
      Deno.chmodSync(this.path, group === undefined ? 0o700 : 0o710);
    });
  }

  isSaved(cursor: Cursor): boolean {
    return this.cursor !== undefined && cursorText(cursor) === cursorText(this.cursor);
  }

  async save(cursor: Cursor): Promise<void> {
    await writeCursor(`${this.path}/cursor`, cursor);
    this.cursor = cursor;
  }

  /**
   * Ends the set-up: the mirror's position becomes the first restart point.
   *
   * @param redoLsn Where the WAL must be kept from, for its pages.
   */
  async begin(
    cursor: Cursor,
    mirror: Mirror,
    database: string,
    redoLsn?: Lsn,
    outputs: Outputs = {},
  ): Promise<void> {
    const { lsn } = mirror;
    await this.saveMirror(mirror);
    const points = [{ lsn, safeLsn: lsn, redoLsn, serial: 0 }];
    const progress = { database, doneLsn: lsn, timelines: [], points, outputs };
    await this.save({ ...cursor, progress });
  }

  /** The mirror may be changed as soon as this returns. The file is durable once the promise resolves. */
  saveMirror(mirror: Mirror): Promise<void> {
    const file = new PendingFile(this.path);
    try {
      const out = new ByteWriter(WRITE_BYTES);
      for (const bytes of framed(SNAPSHOT_FORMAT, encodeMirror(mirror))) {
        out.append(bytes);
        if (out.length < WRITE_BYTES / 2) continue;
        file.write(out.written());
        out.length = 0;
      }
      file.write(out.written());
    } catch (error) {
      file.discard();
      throw error;
    }
    return file.publish(`${this.path}/${mirrorName(mirror.lsn)}`);
  }

  loadMirror(lsn: Lsn): Mirror {
    return mirrorIn(this.path, lsn);
  }

  /** Removes every saved mirror but those at these positions. */
  keepMirrors(lsns: readonly Lsn[]): void {
    const kept = new Set(lsns.map(mirrorName));
    for (const name of namesIn(this.path)) {
      if (name.startsWith("mirror-") && OWN_NAME.test(name) && !kept.has(name)) {
        disk.remove(`${this.path}/${name}`);
      }
    }
  }

  /** Removes our files, the cursor last, and the folder unless the user has put others in it. */
  remove(): void {
    const last = ["cursor", "lock"];
    const names = namesIn(this.path).filter((name) => OWN_NAME.test(name) && !last.includes(name));
    for (const name of [...names, ...last]) disk.remove(`${this.path}/${name}`);
    this.cursor = undefined;
    try {
      Deno.removeSync(this.path);
    } catch {
      // It may also be a mount point, or lie in a folder that is not ours.
    }
  }

  close(): void {
    this.#lock.close();
  }
}

export function cursorIn(folder: string): Cursor | undefined {
  return exists(`${folder}/cursor`) ? readCursor(`${folder}/cursor`) : undefined;
}

export function mirrorIn(folder: string, lsn: Lsn): Mirror {
  return readSnapshot(`${folder}/${mirrorName(lsn)}`);
}

export function requireOwnFolder(path: string): void {
  const stranger = namesIn(path).find((name) => !OWN_NAME.test(name) && name !== "lost+found");
  if (stranger !== undefined && !exists(`${path}/cursor`)) {
    throw new WalsieveError(
      "STATE_INVALID",
      `Expected an empty folder or walsieve's own state, found one that holds ${stranger}`,
      "Give --state a folder of its own",
      { file: path },
    );
  }
}

export function noState(folder: string): WalsieveError {
  return new WalsieveError(
    "STATE_INVALID",
    "Expected the state of `stream`, `shadow` or `filter`, found none",
    "Pass the folder that was given to that command as --state",
    { file: folder },
  );
}

export async function isInUse(folder: string): Promise<boolean> {
  if (!exists(`${folder}/lock`)) return false;
  const lock = attemptIo("read", folder, () => Deno.openSync(`${folder}/lock`));
  try {
    return !await lock.tryLock(false);
  } finally {
    lock.close();
  }
}

async function takeLock(folder: string, waits = false): Promise<Deno.FsFile> {
  const path = `${folder}/lock`;
  const options = { write: true, create: true, mode: 0o600 };
  const lock = attemptIo("lock", folder, () => Deno.openSync(path, options));
  if (waits) await lock.lock(true);
  for (let tries = 0; tries < LOCK_TRIES; tries++) {
    if (await disk.tryLock(lock)) {
      // `drop` may have removed the file since it was opened.
      if (exists(path) && Deno.statSync(path).ino === lock.statSync().ino) return lock;
      break;
    }
    await pause(LOCK_PAUSE_MILLISECONDS);
  }
  lock.close();
  throw new WalsieveError(
    "STATE_LOCKED",
    "Another walsieve is using this state folder",
    "Stop it first. `walsieve status --state` with this folder shows its process id",
    { file: folder },
  );
}

export function mirrorName(lsn: Lsn): string {
  return `mirror-${lsn.toString(16).toUpperCase().padStart(16, "0")}`;
}
