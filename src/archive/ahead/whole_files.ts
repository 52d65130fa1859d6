// Decompresses whole files with a library of the host, a few at a time.

import type { Helper } from "./helper.ts";
import { hugeBuffer, readWhole } from "./libc.ts";
import type { Decoded, DecodeWhole } from "./libraries.ts";

const CHUNK_BYTES = 1024 * 1024;

/** The files take turns with these. A slot's next file is read while its last one is in use. */
interface Slot {
  readonly input: Uint8Array;
  readonly output: Uint8Array;
  reading: Promise<Uint8Array | undefined>;
  decoding?: Promise<Decoded | undefined>;
}

export class WholeFiles implements Helper {
  readonly #decode: DecodeWhole;
  readonly #slots: Slot[];
  #paths: readonly string[];
  #doneCount = 0;

  constructor(paths: readonly string[], decode: DecodeWhole, fileBytes: number, slotCount: number) {
    this.#paths = paths;
    this.#decode = decode;
    this.#slots = paths.slice(0, slotCount).map((path) => {
      // Data that does not compress grows a little.
      const input = hugeBuffer(fileBytes + CHUNK_BYTES);
      const output = hugeBuffer(fileBytes);
      return { input, output, reading: readWhole(path, input) };
    });
    this.#slots.forEach((slot, index) => slot.decoding = this.#fill(slot, index));
  }

  async *read(path: string): AsyncGenerator<Uint8Array, number | undefined> {
    const slots = this.#slots;
    const slot = slots[this.#doneCount % slots.length];
    const decoded = this.#paths[this.#doneCount] === path && await slot.decoding;
    for (let at = 0; decoded && at < slot.output.length; at += CHUNK_BYTES) {
      yield slot.output.subarray(at, at + CHUNK_BYTES);
    }
    if (!decoded || !await decoded.isSound) {
      this.stop();
      return decoded ? slot.output.length : 0;
    }
    slot.decoding = this.#fill(slot, this.#doneCount++ + slots.length);
    return undefined;
  }

  stop(): void {
    this.#paths = [];
  }

  async #fill(slot: Slot, index: number): Promise<Decoded | undefined> {
    const input = index < this.#paths.length ? await slot.reading : undefined;
    const decoded = input && await this.#decode(input, slot.output);
    const next = this.#paths.at(index + this.#slots.length);
    if (next !== undefined) slot.reading = readWhole(next, slot.input);
    return decoded;
  }
}
