// The code that runs on a read-ahead thread: it decompresses its files into buffers of shared memory.
// Transferring ArrayBuffers instead would make the garbage collector run every few segments.

import { SeriesReader } from "../read_series.ts";

/** The first message to a thread. Each later one is the `start` of a buffer that has been used. */
export interface Assignment {
  readonly paths: readonly string[];
  /** A whole number of buffers. */
  readonly memory: SharedArrayBuffer;
}

/** A message from a thread: where in the shared memory the next bytes of the current file lie. */
export interface FilledBuffer {
  readonly start: number;
  readonly end: number;
  /** Set on the last buffer of a file. After `failed` nothing more comes. */
  readonly ending?: "whole" | "failed";
}

/** Buffers are large, because each message costs as much as decompressing a hundred kilobytes. */
export const BUFFER_BYTES = 2 * 1024 * 1024;

/** What a thread may hold of the objects that it downloads ahead. */
const DOWNLOAD_BYTES = 16 * 1024 * 1024;

/**
 * V8 copies to and from shared memory by words if both sides are aligned alike, and else by bytes.
 * So each chunk is put at an address that equals its offset in the file, modulo this size.
 */
const WORD_BYTES = 8;

export class ReadAheadService {
  readonly #paths: readonly string[];
  readonly #memory: Uint8Array;
  readonly #send: (buffer: FilledBuffer) => void;
  /** Where the buffers begin that are neither being filled nor in use. */
  readonly #free: number[] = [];
  readonly #aligned = new Uint8Array(BUFFER_BYTES);
  #onRelease: (() => void) | undefined;
  #start = 0;
  #end = 0;

  constructor({ paths, memory }: Assignment, send: (buffer: FilledBuffer) => void) {
    this.#paths = paths;
    this.#memory = new Uint8Array(memory);
    this.#send = send;
    for (let at = BUFFER_BYTES; at < memory.byteLength; at += BUFFER_BYTES) this.#free.push(at);
  }

  async run(): Promise<void> {
    using reader = new SeriesReader(DOWNLOAD_BYTES);
    try {
      for (const index of this.#paths.keys()) {
        for await (const chunk of reader.readAmong(this.#paths, index)) {
          if (this.#end + chunk.length > baseOf(this.#start) + BUFFER_BYTES) await this.#handOver();
          this.#add(chunk);
        }
        await this.#handOver("whole");
      }
    } catch {
      // The main thread meets the same fault when it reads the file itself.
      await this.#handOver("failed");
    }
  }

  release(start: number): void {
    this.#free.push(baseOf(start));
    this.#onRelease?.();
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

  async #handOver(ending?: FilledBuffer["ending"]): Promise<void> {
    this.#send({ start: this.#start, end: this.#end, ending });
    if (this.#free.length === 0) await new Promise<void>((resolve) => this.#onRelease = resolve);
    const phase = ending ? 0 : this.#end % WORD_BYTES;
    this.#start = this.#end = this.#free.pop()! + phase;
  }
}

/** The start of the buffer that holds an address. */
function baseOf(start: number): number {
  return start - start % BUFFER_BYTES;
}
