// What a thread of thread.ts does: it decompresses its files into parcels of shared memory.
// Transferring buffers instead would make the collector run every few segments.

import { readInput } from "../read_input.ts";

/** The first message to a thread. Each later one is the `start` of a parcel that has been used. */
export interface Order {
  readonly paths: readonly string[];
  /** A whole number of parcels. */
  readonly memory: SharedArrayBuffer;
}

/** The next bytes of the current file. */
export interface Parcel {
  readonly start: number;
  readonly end: number;
  /** After `failed` nothing more comes. */
  readonly ending?: "whole" | "failed";
}

/** A message costs as much as decompressing a hundred kilobytes. */
export const PARCEL_BYTES = 2 * 1024 * 1024;

/**
 * V8 copies to and from shared memory by words if both sides are aligned alike, and else by bytes.
 * So a chunk lies in its parcel as it does in its file, to within a word.
 */
const WORD_BYTES = 8;

export class ReadAheadService {
  readonly #paths: readonly string[];
  readonly #memory: Uint8Array;
  readonly #send: (parcel: Parcel) => void;
  /** Where the parcels begin that are neither being filled nor in use. */
  readonly #spares: number[] = [];
  readonly #aligned = new Uint8Array(PARCEL_BYTES);
  #onReturn: (() => void) | undefined;
  #start = 0;
  #end = 0;

  constructor({ paths, memory }: Order, send: (parcel: Parcel) => void) {
    this.#paths = paths;
    this.#memory = new Uint8Array(memory);
    this.#send = send;
    for (let at = PARCEL_BYTES; at < memory.byteLength; at += PARCEL_BYTES) this.#spares.push(at);
  }

  async run(): Promise<void> {
    try {
      for (const path of this.#paths) {
        for await (const chunk of readInput(path)) {
          if (this.#end + chunk.length > baseOf(this.#start) + PARCEL_BYTES) await this.#handOver();
          this.#add(chunk);
        }
        await this.#handOver("whole");
      }
    } catch {
      // The main thread meets the same fault when it reads the file itself.
      await this.#handOver("failed");
    }
  }

  takeBack(start: number): void {
    this.#spares.push(baseOf(start));
    this.#onReturn?.();
  }

  #add(chunk: Uint8Array): void {
    const phase = this.#end % WORD_BYTES;
    if (chunk.byteOffset % WORD_BYTES !== phase) {
      this.#aligned.set(chunk, phase);
      chunk = this.#aligned.subarray(phase, phase + chunk.length);
    }
    this.#memory.set(chunk, this.#end);
    this.#end += chunk.length;
  }

  async #handOver(ending?: Parcel["ending"]): Promise<void> {
    this.#send({ start: this.#start, end: this.#end, ending });
    if (this.#spares.length === 0) await new Promise<void>((resolve) => this.#onReturn = resolve);
    this.#start = this.#end = this.#spares.pop()! + (ending ? 0 : this.#end % WORD_BYTES);
  }
}

function baseOf(start: number): number {
  return start - start % PARCEL_BYTES;
}
