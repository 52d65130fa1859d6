// Standard output for a daemon. A write must never block, because the same thread answers the source.
// It should not go through another thread either, since waking that takes longer than a row does.

import type { Pipe } from "../src/daemon/printer.ts";
import { pause } from "../src/pause.ts";
import { outputError } from "./stdio.ts";

/** Writes what it can without waiting, and returns how much that was. */
type WriteNow = (bytes: Uint8Array) => number;

/** Linux's `O_WRONLY | O_NONBLOCK | O_CLOEXEC`, and `MSG_DONTWAIT`. */
const WITHOUT_WAITING = { open: 0o2004001, send: 0x40 };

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
  readonly #queue: Uint8Array[] = [];

  constructor(writeNow: WriteNow) {
    this.#writeNow = writeNow;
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
    this.#queue.push(bytes.slice());
    this.pending ??= this.#drain();
  }

  /** After a failure, `pending` stays rejected. */
  async #drain(): Promise<void> {
    while (this.#queue.length > 0) {
      const bytes = this.#queue.shift()!;
      for (let at = 0; at < bytes.length;) at += await writeSome(bytes.subarray(at));
    }
    this.pending = undefined;
  }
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
  const mayCall = Deno.permissions.querySync({ name: "ffi" }).state === "granted";
  if (!(isFifo || isSocket) || Deno.build.os !== "linux" || !mayCall) return undefined;
  // The runtime has no write that gives up, but the C library has.
  const { open, write, send } = Deno.dlopen("libc.so.6", {
    open: { parameters: ["buffer", "i32"], result: "i32" },
    write: { parameters: ["i32", "buffer", "u32"], result: "i32" },
    send: { parameters: ["i32", "buffer", "u32", "i32"], result: "i32" },
  }).symbols;
  // After a fault, the slow way meets the same one and reports it.
  if (isSocket) return (bytes) => Math.max(0, send(1, bytes, bytes.length, WITHOUT_WAITING.send));
  // A pipe is opened a second time, since its mode is shared with whoever else has it open.
  const descriptor = open(new TextEncoder().encode("/dev/stdout\0"), WITHOUT_WAITING.open);
  return (bytes) => Math.max(0, write(descriptor, bytes, bytes.length));
}
