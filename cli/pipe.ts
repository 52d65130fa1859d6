// Standard output for a daemon. A write must never block, because the same thread answers the source.
// It should not go through another thread either, since waking that takes longer than a row does.

import type { Pipe } from "../src/daemon/printer.ts";
import { pause } from "../src/pause.ts";
import { outputError } from "./stdio.ts";

/** Writes what it can without waiting, and returns how much that was. */
type WriteNow = (bytes: Uint8Array) => number;

/** A pipe takes this much whole or not at all. Of more, the runtime would not say how much went. */
const ATOMIC_BYTES = 4096;

export async function openPipe(): Promise<Pipe> {
  return new StandardOutput(await findWriteNow().catch(() => undefined) ?? (() => 0));
}

class StandardOutput implements Pipe {
  pending: Promise<void> | undefined;
  readonly #writeNow: WriteNow;
  readonly #queue: Uint8Array[] = [];

  constructor(writeNow: WriteNow) {
    this.#writeNow = writeNow;
  }

  write(bytes: Uint8Array): void {
    let at = 0;
    try {
      for (
        let count;
        !this.pending && at < bytes.length && (count = this.#writeNow(bytes.subarray(at)));
      ) at += count;
    } catch (error) {
      throw outputError(error);
    }
    if (at === bytes.length) return;
    this.#queue.push(bytes.slice(at));
    this.pending ??= this.#drain();
  }

  /** After a failure, `pending` stays rejected. */
  async #drain(): Promise<void> {
    for (let bytes; (bytes = this.#queue.shift());) {
      for (let at = 0; at < bytes.length;) {
        at += await Deno.stdout.write(bytes.subarray(at)).catch((error) =>
          // A parent can hand down a pipe in non-blocking mode.
          error instanceof Deno.errors.WouldBlock
            ? pause(1).then(() => 0)
            : Promise.reject(outputError(error))
        );
      }
    }
    this.pending = undefined;
  }
}

async function findWriteNow(): Promise<WriteNow | undefined> {
  const { isFile, isFifo, isCharDevice } = Deno.statSync("/dev/stdout");
  if (isFile || (isCharDevice && !Deno.stdout.isTerminal())) {
    return (bytes) => Deno.stdout.writeSync(bytes);
  }
  // Linux can open a pipe a second time, in a mode that whoever shares it does not see.
  if (!isFifo || Deno.build.os !== "linux" || Deno.version.deno.startsWith("1.")) return undefined;
  const { constants, openSync, writeSync } = await import("node:fs");
  const descriptor = openSync("/dev/stdout", constants.O_WRONLY | constants.O_NONBLOCK);
  return (bytes) => {
    if (bytes.length > ATOMIC_BYTES) return 0;
    try {
      return writeSync(descriptor, bytes);
    } catch {
      // The pipe is full, or the slow way will meet the same fault and report it.
      return 0;
    }
  };
}
