// A file that gets every line exactly once.
//
// After a kill, the file has a tail that the cursor does not count. The same WAL gives the same
// bytes, so the next run compares its output with that tail, and appends only what goes beyond it.
// Whoever follows the file thus never sees it shrink or repeat itself.

import { disk, type DiskFile } from "../../fs/disk.ts";
import { attemptIo } from "../../fs/io_error.ts";
import { listFolder } from "../../archive/listing.ts";
import { exists, folderOf, readAt, readPart, statOf, unlessMissing } from "../../fs/files.ts";
import { usageError, WalsieveError, type WarningHandler } from "../../base/errors.ts";
import type { FormatName } from "../../formats/formats.ts";
import { crc32c } from "../../wal/crc32c.ts";
import type { FileMark, LinesMark } from "./saved.ts";

export const VERSION_1 = "wal2json -o format-version=1";
/** A kind of lines that cannot be mixed with another, as it is written after `--format`. */
export type LineKind = FormatName | typeof VERSION_1;

/** As pg_recvlogical's. A file that exists keeps its own. */
const MODE = 0o600;
const END_BYTES = 256;
const COPY_BYTES = 1024 * 1024;
/** How a line starts in each format. The first that matches counts. */
const STARTS = [
  ["_", "deltaflood"],
  ['{"op"', "json"],
  ['{"action"', "wal2json"],
  ["{", VERSION_1],
] as const;
const START_BYTES = Math.max(...STARTS.map(([start]) => start.length));

export class LineFile {
  readonly inode: number;
  readonly #onWarning: WarningHandler;
  readonly #writer: DiskFile;
  readonly #reader: Deno.FsFile;
  /** The part of the tail that is yet to be compared, and a handle that can write inside it. */
  #tail: { at: number; readonly end: number; readonly writer: DiskFile } | undefined;
  /** Its size at the last `noteSize` at which it had not been removed. */
  #seenSize: number;
  #isLocked = false;

  private constructor(readonly path: string, onWarning: WarningHandler, tailStart = Infinity) {
    if (exists(path)) requireOrdinaryFile(path);
    this.#onWarning = onWarning;
    this.#writer = disk.open(path, { use: "append", mode: MODE });
    this.#reader = attemptIo("read", path, () => Deno.openSync(path));
    const { size, ino } = this.#writer.stat();
    this.inode = ino ?? 0;
    this.#seenSize = size;
    if (tailStart >= size) return;
    this.#tail = {
      at: tailStart,
      end: size,
      writer: disk.open(path, { use: "update", mode: MODE }),
    };
  }

  /** Opens a file to go on after whatever it holds. */
  static async open(path: string, onWarning: WarningHandler): Promise<LineFile> {
    const file = new LineFile(path, onWarning);
    try {
      await file.lock();
      await disk.syncFolder(folderOf(Deno.realPathSync(path)));
    } catch (error) {
      file.close();
      throw error;
    }
    return file;
  }

  /** Opens the file that a run was killed in, under whatever name it has now, if it has a tail. */
  static resume(
    { file: mark, isFinal }: LinesMark,
    onWarning: WarningHandler,
  ): LineFile | undefined {
    if (!mark || isFinal) return undefined;
    const folder = folderOf(mark.path);
    const siblings = exists(folder) ? listFolder(folder).map(({ path }) => path) : [];
    const isSameInode = (path: string): boolean => exists(path) && statOf(path).ino === mark.inode;
    // A copy of the file has another inode. Its content identifies it, unless the mark is of no content.
    const copies = mark.size > 0 ? [mark.path] : [];
    const path = [...[mark.path, ...siblings].filter(isSameInode), ...copies]
      .find((path) => startsAs(path, mark));
    if (path !== undefined) return new LineFile(path, onWarning, mark.size);
    onWarning({
      code: "FILE_REPLACED",
      message: `The last run was cut short, and ${mark.path} has since been removed or cut. ` +
        "Lines of that run's last moments may come again",
    });
    return undefined;
  }

  /** Keeps other streams out until it is closed. Where the file system has no locks, it does nothing. */
  async lock(): Promise<void> {
    this.#isLocked ||= await this.#reader.tryLock(true).catch(() => true);
    if (this.#isLocked) return;
    throw new WalsieveError(
      "STATE_LOCKED",
      "Another process has locked the file that --file names",
      "Give each stream a file of its own",
      { file: this.path },
    );
  }

  /** Whether it holds output of an earlier run that this one has yet to reach. */
  get hasTail(): boolean {
    return this.#tail !== undefined;
  }

  /** A power cut can leave a tail of zeros, which no reader can have seen as lines. */
  get hasLinesInTail(): boolean {
    return this.#tail !== undefined && readAt(this.#reader, this.path, this.#tail.at, 1)[0] !== 0;
  }

  get isRemoved(): boolean {
    return this.#writer.stat().nlink === 0;
  }

  /** Whether `path` still names this file, and the file has not shrunk. */
  isIntactAt(path: string): boolean {
    const info = this.#infoAt(path);
    return info !== undefined && info.size >= this.#seenSize;
  }

  isAt(path: string): boolean {
    return this.#infoAt(path) !== undefined;
  }

  /** Records the size, and warns if the file has shrunk. Call it between transactions, after writing. */
  noteSize(): void {
    const { size, nlink } = this.#writer.stat();
    if (nlink === 0) return;
    if (size < this.#seenSize) {
      this.#forgetTail();
      this.#onWarning({
        code: "FILE_TRUNCATED",
        message:
          `Another program has truncated ${this.path}. If it made a copy first, that lacks ` +
          "the lines that came in between. Rotate the file by renaming it",
      });
    }
    this.#seenSize = size;
  }

  /** Appends to another file the lines that may have been written to this one after its removal. */
  rescueLinesTo(other: LineFile): void {
    const { size } = this.#writer.stat();
    for (let at = this.#seenSize; at < size; at += COPY_BYTES) {
      other.write(readAt(this.#reader, this.path, at, Math.min(COPY_BYTES, size - at)));
    }
  }

  write(bytes: Uint8Array): void {
    this.#writer.write(this.#tail ? bytes.subarray(this.#passTail(bytes)) : bytes);
  }

  dropTail(): void {
    const tail = this.#tail;
    if (!tail) return;
    // If another program has cut it shorter, truncating would pad it with zeros.
    if (tail.at < this.#writer.stat().size) {
      this.#writer.truncate(tail.at);
      this.#seenSize = tail.at;
    }
    this.#forgetTail();
  }

  mark(): FileMark {
    const size = this.#tail?.at ?? this.#writer.stat().size;
    const length = Math.min(size, END_BYTES);
    const endCrc = crc32c(readAt(this.#reader, this.path, size - length, length));
    return { path: this.path, inode: this.inode, size, endCrc };
  }

  sync(): Promise<void> {
    return this.#writer.sync();
  }

  close(): void {
    this.#tail?.writer.close();
    this.#writer.close();
    this.#reader.close();
  }

  #forgetTail(): void {
    this.#tail?.writer.close();
    this.#tail = undefined;
  }

  /** Undefined unless `path` names this file. */
  #infoAt(path: string): Deno.FileInfo | undefined {
    if (path !== this.path) return undefined;
    const info = unlessMissing(path, Deno.statSync);
    return info?.ino === this.inode ? info : undefined;
  }

  /** Compares new output with the tail, and returns how many of its bytes the file has already. */
  #passTail(bytes: Uint8Array): number {
    const tail = this.#tail!;
    const old = readAt(
      this.#reader,
      this.path,
      tail.at,
      Math.min(bytes.length, tail.end - tail.at),
    );
    let same = 0;
    while (same < old.length && old[same] === bytes[same]) same++;
    // After a failed fsync, the system may hold these bytes and yet never write them.
    tail.writer.write(bytes.subarray(0, same), tail.at);
    tail.at += same;
    if (same === bytes.length && tail.at < tail.end) return same;
    this.dropTail();
    if (old[same]) {
      this.#onWarning({
        code: "FILE_REWRITTEN",
        message: `${this.path} had other lines from offset ${tail.at} on than this run gives, as ` +
          "happens if options were changed after a kill or an error. They have been replaced",
      });
    }
    return same;
  }
}

/** The format of lines that start with these bytes, if it is one of ours. */
export function formatStarting(lines: Uint8Array | undefined): LineKind | undefined {
  const text = String.fromCharCode(...lines?.subarray(0, START_BYTES) ?? []);
  // A kill can leave too little of a first line to tell.
  if (STARTS.some(([start]) => start !== text && start.startsWith(text))) return undefined;
  return STARTS.find(([start]) => text.startsWith(start))?.[1];
}

/** Refuses a file that has lines of another format. */
export function requireFormat(path: string, format: LineKind, remedy: string): void {
  const found = formatStarting(readPart(path, 0, START_BYTES)) ?? format;
  if (found === format) return;
  throw usageError(
    `Expected lines in the format ${format} in ${path}, found ${found}`,
    `Pass ${flagsToChange(format, found)}${remedy}`,
  );
}

/** The flags that give another kind of lines. The state remembers each `-o`, so a version must be named. */
export function flagsToChange(from: LineKind, to: LineKind): string {
  return `--format ${to}${from === VERSION_1 && to === "wal2json" ? " -o format-version=2" : ""}`;
}

export function requireOrdinaryFile(path: string): void {
  if (statOf(path).isFile) return;
  const message = `Expected an ordinary file for --file, found ${path}, which is not one`;
  throw usageError(message, "Name a file. For a pipe, use standard output");
}

function startsAs(path: string, { size, endCrc }: FileMark): boolean {
  const info = unlessMissing(path, Deno.statSync);
  if (!info?.isFile || info.size < size) return false;
  const length = Math.min(size, END_BYTES);
  return crc32c(readPart(path, size - length, length)) === endCrc;
}
