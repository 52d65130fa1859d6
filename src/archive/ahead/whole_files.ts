// Decompresses whole files with a library of the host, a few at a time.

import type { Helper } from "./helper.ts";
import { hugeBuffer } from "./huge_pages.ts";
import type { DecodeWhole } from "./libraries.ts";

const CHUNK_BYTES = 1024 * 1024;

/** The memory for one file. */
interface Slot {
  readonly input: Uint8Array;
  readonly output: Uint8Array;
}

/** Those that a library is writing to. A helper can be stopped and dropped before it is done. */
const busySlots = new Set<Slot>();

export class WholeFiles implements Helper {
  readonly #paths: readonly string[];
  readonly #decode: DecodeWhole;
  /** The files after those that are done, in order. */
  #pending: { slot: Slot; isDecoded: Promise<boolean> }[] = [];
  #doneCount = 0;

  constructor(paths: readonly string[], decode: DecodeWhole, fileBytes: number, slotCount: number) {
    this.#paths = paths;
    this.#decode = decode;
    for (let count = Math.min(slotCount, paths.length); count > 0; count--) {
      // Data that does not compress grows a little.
      const input = hugeBuffer(fileBytes + CHUNK_BYTES);
      this.#startNext({ input, output: hugeBuffer(fileBytes) });
    }
  }

  async *read(path: string): AsyncGenerator<Uint8Array, number | undefined> {
    const next = this.#paths[this.#doneCount] === path ? this.#pending[0] : undefined;
    if (!next || !await next.isDecoded) {
      this.stop();
      return 0;
    }
    const { output } = next.slot;
    for (let at = 0; at < output.length; at += CHUNK_BYTES) {
      yield output.subarray(at, at + CHUNK_BYTES);
    }
    this.#pending.shift();
    this.#doneCount++;
    this.#startNext(next.slot);
    return undefined;
  }

  stop(): void {
    this.#pending = [];
    this.#doneCount = this.#paths.length;
  }

  #startNext(slot: Slot): void {
    const path = this.#paths.at(this.#doneCount + this.#pending.length);
    if (path !== undefined) this.#pending.push({ slot, isDecoded: this.#fill(slot, path) });
  }

  async #fill(slot: Slot, path: string): Promise<boolean> {
    const input = readWhole(path, slot.input);
    if (!input) return false;
    busySlots.add(slot);
    return await this.#decode(input, slot.output).finally(() => busySlots.delete(slot));
  }
}

/** Undefined if the file cannot be read, or does not fit. */
function readWhole(path: string, into: Uint8Array): Uint8Array | undefined {
  let file: Deno.FsFile | undefined;
  try {
    // Opening a pipe could wait for ever.
    if (!Deno.statSync(path).isFile) return undefined;
    file = Deno.openSync(path);
    for (let length = 0; length < into.length;) {
      const count = file.readSync(into.subarray(length));
      if (count === null) return into.subarray(0, length);
      length += count;
    }
  } catch {
    // Reading the file in the usual way reports this.
  } finally {
    file?.close();
  }
  return undefined;
}
