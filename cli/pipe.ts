// Standard output for a daemon. A write must never block, because the same thread answers the source.
// It should not go through another thread either, since waking that takes longer than a row does.

import type { Pipe } from "../src/daemon/printer.ts";
import { pause } from "../src/pause.ts";
import { MSG_DONTWAIT, openLibc } from "../src/source/libc.ts";
import { ByteWriter } from "../src/values/byte_writer.ts";
import { outputError } from "./stdio.ts";

/** Writes what it can without waiting, and returns how much that was. */
type WriteNow = (bytes: Uint8Array) => number;

/** Linux's `O_WRONLY | O_NONBLOCK | O_CLOEXEC`. */
const WITHOUT_WAITING = 0o2004001;

const ROOM_BYTES = 1024 * 1024;
const MAX_KEPT_BYTES = 4 * ROOM_BYTES;

export function openPipe(): Pipe {
  let writeNow: WriteNow | undefined;
  try {
    writeNow = findWriteNow();
  } catch {
    // It is only a short cut.
  }
  return new StandardOutput(writeNow ?? (() => 0));
}

class StandardOutput implements Pipe {
  pending: Promise<void> | undefined;
  readonly #writeNow: WriteNow;
  /** One gathers bytes while the other is being written. */
  #queued = new ByteWriter();
  #spare = new ByteWriter();
  /** The write of one buffer, after which the two change places. */
  #writing: Promise<void> | undefined;

  constructor(writeNow: WriteNow) {
    this.#writeNow = writeNow;
  }

  get room(): Promise<void> | undefined {
    return this.#queued.length < ROOM_BYTES ? undefined : this.#writing;
  }

  write(bytes: Uint8Array): void {
    try {
      while (!this.pending) {
        const count = this.#writeNow(bytes);
        if (count === 0) break;
        if (count === bytes.length) return;
        bytes = bytes.subarray(count);
      }
    } catch (error) {
      throw outputError(error);
    }
    this.#queued.append(bytes);
    if (this.pending) return;
    this.pending = this.#drain();
    // Nobody waits for it while there is room.
    this.pending.catch(() => {});
  }

  /** After a failure, `pending` stays rejected. */
  async #drain(): Promise<void> {
    while (this.#queued.length > 0) {
      const bytes = this.#queued.written();
      [this.#queued, this.#spare] = [this.#spare, this.#queued];
      await (this.#writing = writeWhole(bytes));
      this.#spare.length = 0;
      if (this.#spare.bytes.length > MAX_KEPT_BYTES) this.#spare = new ByteWriter();
    }
    this.pending = undefined;
  }
}

async function writeWhole(bytes: Uint8Array): Promise<void> {
  for (let at = 0; at < bytes.length;) at += await writeSome(bytes.subarray(at));
}

async function writeSome(bytes: Uint8Array): Promise<number> {
  try {
    return await Deno.stdout.write(bytes);
  } catch (error) {
    // A parent can hand down a pipe in non-blocking mode.
    if (!(error instanceof Deno.errors.WouldBlock)) throw outputError(error);
    await pause(1);
    return 0;
  }
}

function findWriteNow(): WriteNow | undefined {
  const { isFile, isFifo, isSocket, isCharDevice } = Deno.statSync("/dev/stdout");
  if (isFile || (isCharDevice && !Deno.stdout.isTerminal())) {
    return (bytes) => Deno.stdout.writeSync(bytes);
  }
  // The runtime has no write that gives up, but the C library has.
  const libc = isFifo || isSocket ? openLibc() : undefined;
  if (!libc) return undefined;
  const { open, write, send } = libc;
  // After a fault, the slow way meets the same one and reports it.
  if (isSocket) return (bytes) => Math.max(0, send(1, bytes, bytes.length, MSG_DONTWAIT));
  // A pipe is opened a second time, since its mode is shared with whoever else has it open.
  const descriptor = open(new TextEncoder().encode("/dev/stdout\0"), WITHOUT_WAITING);
  return (bytes) => Math.max(0, write(descriptor, bytes, bytes.length));
}
