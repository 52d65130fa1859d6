// Standard output for a daemon. A write must never block, because the same thread answers the source.
// It should not go through another thread either, since waking that takes longer than a row does.

import { fsync } from "node:fs";
import { promisify } from "node:util";
import { type Libc, MSG_DONTWAIT, Poll, polledEvents, pollRequest } from "../base/libc.ts";
import { ByteWriter } from "../base/byte_writer.ts";
import {
  kindOf,
  libcFor,
  nextPiece,
  OutputClosed,
  outputError,
  STDOUT,
  threadOutput,
  unreadBytes,
  writtenCount,
} from "./stdio.ts";

/** Standard output, which must never hold up the thread that answers the source. */
export interface Pipe {
  /** Copies what it cannot write at once. */
  write(bytes: Uint8Array): void;
  /** Resolves when all has been written. It is undefined if all has. */
  readonly pending: Promise<void> | undefined;
  /** Resolves when it takes more, which is sooner, so that printing and writing overlap. Undefined if it does. */
  readonly room?: Promise<void>;
  /** The program at the other end, if this is a pipe or a socket. */
  readonly consumer?: Consumer;
  /** Makes what has been written durable, if this is a file. */
  sync?(): Promise<void>;
}

/** The program that reads standard output. Counts run from the start of this process. */
export interface Consumer {
  /** How many bytes have been printed, including those that wait to be written. */
  readonly printedBytes: number;
  /** How many of them it has read, at least. Throws if it has closed its end. */
  readBytes(): number;
  /** While this is set, the last line that was printed is held back until more follow. */
  holdsLastLine: boolean;
  /** The length of the line that is held back. */
  readonly heldBytes: number;
  /** Writes the line that is held back, if there is one. */
  releaseLastLine(): void;
}

/** Writes what it can without waiting, and returns how much that was. */
type WriteNow = (bytes: Uint8Array) => number;

/** Linux's `O_WRONLY | O_NONBLOCK | O_CLOEXEC`. */
const WITHOUT_WAITING = 0o2004001;
const NEWLINE = 10;
const ROOM_BYTES = 1024 * 1024;
const MAX_KEPT_BYTES = 4 * ROOM_BYTES;

/** How many bytes the reader of a pipe has taken. If it has gone, the next write reports that. */
export function consumedBytes({ consumer }: Pipe): number {
  try {
    return consumer?.readBytes() ?? 0;
  } catch {
    return 0;
  }
}

export function openPipe(): Pipe {
  const kind = kindOf(STDOUT);
  if (kind === "pipe" || kind === "socket") return new ConsumedOutput();
  return kind === "file" ? new FileOutput() : new StandardOutput();
}

class StandardOutput implements Pipe {
  pending: Promise<void> | undefined;
  protected readonly libc = libcFor(STDOUT);
  /** How many bytes the system has taken from this thread. */
  protected writtenBytes = 0;
  readonly #writeNow = findWriteNow(this.libc);
  /** One gathers bytes while the other is being written. */
  #queued = new ByteWriter();
  #spare = new ByteWriter();
  /** The write of one buffer, after which the two change places. */
  #writing: Promise<void> | undefined;

  get room(): Promise<void> | undefined {
    return this.#queued.length < ROOM_BYTES ? undefined : this.#writing;
  }

  write(bytes: Uint8Array): void {
    try {
      while (!this.pending && bytes.length > 0) {
        const count = this.#writeNow(bytes);
        if (count === 0) break;
        this.writtenBytes += count;
        if (count === bytes.length) return;
        bytes = bytes.subarray(count);
      }
    } catch (error) {
      throw outputError(error);
    }
    this.#queued.append(bytes);
    if (this.pending || bytes.length === 0) return;
    this.pending = this.#drain();
    // Nobody waits for it while there is room.
    this.pending.catch(() => {});
  }

  /** After a failure, `pending` stays rejected. */
  async #drain(): Promise<void> {
    while (this.#queued.length > 0) {
      const bytes = this.#queued.written();
      [this.#queued, this.#spare] = [this.#spare, this.#queued];
      this.#writing = this.#writeWhole(bytes);
      await this.#writing;
      this.#spare.length = 0;
      if (this.#spare.bytes.length > MAX_KEPT_BYTES) this.#spare = new ByteWriter();
    }
    this.pending = undefined;
  }

  async #writeWhole(bytes: Uint8Array): Promise<void> {
    try {
      while (bytes.length > 0) {
        const count = await this.#writeSome(bytes);
        this.writtenBytes += count;
        bytes = bytes.subarray(count);
      }
    } catch (error) {
      throw outputError(error);
    }
  }

  #writeSome(bytes: Uint8Array): number | Promise<number> {
    const { libc } = this;
    if (!libc) return Deno.stdout.write(bytes);
    return this.#writeNow(bytes) || writeWaiting(libc, nextPiece(libc, bytes));
  }
}

class FileOutput extends StandardOutput {
  async sync(): Promise<void> {
    await promisify(fsync)(STDOUT).catch((error) => Promise.reject(outputError(error)));
  }
}

/** A pipe or a socket. Without the C library, what it has taken counts as read. */
class ConsumedOutput extends StandardOutput implements Consumer {
  readonly consumer = this;
  holdsLastLine = false;
  #printedBytes = 0;
  #heldLine: Uint8Array | undefined;
  readonly #threadBytes = new BigInt64Array(new SharedArrayBuffer(8));

  constructor() {
    super();
    threadOutput.bytes = this.#threadBytes;
  }

  get printedBytes(): number {
    return this.#printedBytes + Number(Atomics.load(this.#threadBytes, 0));
  }

  get heldBytes(): number {
    return this.#heldLine?.length ?? 0;
  }

  override write(bytes: Uint8Array): void {
    this.releaseLastLine();
    this.#printedBytes += bytes.length;
    if (!this.holdsLastLine) return super.write(bytes);
    const start = bytes.subarray(0, -1).lastIndexOf(NEWLINE) + 1;
    this.#heldLine = bytes.slice(start);
    super.write(bytes.subarray(0, start));
  }

  releaseLastLine(): void {
    const line = this.#heldLine;
    this.#heldLine = undefined;
    if (line) super.write(line);
  }

  readBytes(): number {
    // In this order, a write on another thread can only make the result too low.
    const writtenBytes = this.writtenBytes + Number(Atomics.load(this.#threadBytes, 0));
    if (!this.libc) return writtenBytes;
    const unread = unreadBytes(this.libc);
    // This comes last, because closing a socket discards the bytes that it has not read.
    const state = pollRequest(STDOUT, 0);
    this.libc.poll(state, 1, 0);
    if (polledEvents(state) & (Poll.error | Poll.hangUp)) throw new OutputClosed();
    return writtenBytes - unread;
  }
}

/** Waits for room on another thread. Returns how many bytes it wrote, which may be none. */
async function writeWaiting(libc: Libc, bytes: Uint8Array): Promise<number> {
  const result = await libc.writeAsync(STDOUT, bytes, bytes.length);
  if (result >= 0) return result;
  // The output is non-blocking or broken. So a write here returns at once, and its errno says which.
  const count = writtenCount(libc, libc.write(STDOUT, bytes, 1));
  const request = pollRequest(STDOUT, Poll.out);
  await libc.pollAsync(request, 1, -1);
  return count;
}

function findWriteNow(libc: Libc | undefined): WriteNow {
  const kind = kindOf(STDOUT);
  if (kind === "file" || kind === "device") return (bytes) => Deno.stdout.writeSync(bytes);
  if (!libc || kind === "terminal") return () => 0;
  const { open, write, send } = libc;
  // After a fault, the slow way meets the same one and reports it.
  if (kind === "socket") {
    return (bytes) => Math.max(0, send(STDOUT, bytes, bytes.length, MSG_DONTWAIT));
  }
  // A pipe is opened a second time, since its mode is shared with whoever else has it open.
  const descriptor = open(new TextEncoder().encode("/dev/stdout\0"), WITHOUT_WAITING);
  return (bytes) => Math.max(0, write(descriptor, bytes, bytes.length));
}
