// Segments are separate files, so other threads can decompress the next ones while this one is used.
//
// A thread reports no faults: it only stops. Its file is then read again here, skipping the bytes
// that the thread gave. So bytes and errors are those of `readInput`, with or without threads.

import { mountOf } from "../../store/mounts.ts";
import { readInput, type ReadInputOptions } from "../read_input.ts";
import { SeriesReader } from "../read_series.ts";
import { COMPRESSION_SUFFIXES } from "../suffixes.ts";
import { mayStartThreads, Thread } from "./thread.ts";

/** Tests lower these. */
export const readAheadLimits = {
  /** With less WAL than this, starting the threads takes as long as they save. */
  minBytes: 64 * 2 ** 20,
  /** Buffers for each thread. A usual segment must fit, or the threads could not work at once. */
  bufferCount: 10,
  /** More would hold more memory, and only the slowest formats could keep them busy. */
  threadCount: navigator.hardwareConcurrency > 1 ? 2 : 0,
};

/** Reads a list of files in order. */
export class ReadAhead {
  readonly #threadOf = new Map<string, Thread>();
  readonly #reader = new SeriesReader();
  readonly #paths: readonly string[];
  #index = 0;

  /** @param paths Whole files of about `fileBytes` each, once decompressed. */
  constructor(paths: readonly string[], fileBytes: number) {
    this.#paths = paths;
    const { minBytes, bufferCount, threadCount } = readAheadLimits;
    // Only this thread can reach a restore command's files.
    const compressed = [...new Set(paths)].filter((path) =>
      !mountOf(path) && COMPRESSION_SUFFIXES.some((suffix) => path.endsWith(suffix))
    );
    const isWorthwhile = compressed.length > 1 && compressed.length * fileBytes >= minBytes;
    if (!isWorthwhile || !mayStartThreads()) return;
    for (let number = 0; number < threadCount; number++) {
      const share = compressed.filter((_, index) => index % threadCount === number);
      const thread = new Thread(share, bufferCount);
      for (const path of share) this.#threadOf.set(path, thread);
    }
  }

  /** Yields what {@link readInput} does. Any file can be read, but only the next in the list is ready. */
  read(path: string, options: ReadInputOptions = {}): AsyncGenerator<Uint8Array> {
    const thread = this.#threadOf.get(path);
    const index = this.#paths.indexOf(path, this.#index);
    if (index >= 0) this.#index = index;
    if (thread) return readThrough(thread, path, options);
    if (index < 0) return readInput(path, options);
    return this.#reader.readAmong(this.#paths, index, options);
  }

  /** Stops the threads and the downloads, which would keep the process alive. */
  close(): void {
    for (const thread of new Set(this.#threadOf.values())) thread.stop();
    this.#threadOf.clear();
    this.#reader[Symbol.dispose]();
  }
}

async function* readThrough(
  thread: Thread,
  path: string,
  options: ReadInputOptions,
): AsyncGenerator<Uint8Array> {
  let givenBytes = yield* thread.read(path);
  if (givenBytes === undefined) return;
  for await (const chunk of readInput(path, options)) {
    if (givenBytes < chunk.length) yield chunk.subarray(givenBytes);
    givenBytes = Math.max(0, givenBytes - chunk.length);
  }
}
