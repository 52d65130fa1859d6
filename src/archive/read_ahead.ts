// Segments are separate files, so other threads can decompress the next ones while this one is used.
//
// A thread reports no faults. It only stops, and its file is then read here, past the bytes that it
// gave. So bytes and errors are those of `readInput`, whether or not a thread ever runs.

import { type Order, type Parcel, PARCEL_BYTES } from "./read_ahead_service.ts";
import { readInput, type ReadInputOptions } from "./read_input.ts";
import { COMPRESSION_SUFFIXES } from "./suffixes.ts";

/** Tests lower these. */
export const readAheadLimits = {
  /** With less WAL than this, starting the threads takes as long as they save. */
  minBytes: 64 * 2 ** 20,
  /** For each thread. A usual segment must fit, or the threads would only take turns. */
  parcelCount: 10,
  /** More would hold more memory, and only the slowest formats could keep them busy. */
  threadCount: navigator.hardwareConcurrency > 1 ? 2 : 0,
};

/** Reads a list of files in order. */
export class ReadAhead {
  readonly #threads: Thread[] = [];
  readonly #threadOf = new Map<string, Thread>();

  /** @param paths Whole files of about `fileBytes` each, once decompressed. */
  constructor(paths: readonly string[], fileBytes: number) {
    const { minBytes, parcelCount, threadCount } = readAheadLimits;
    const compressed = [...new Set(paths)].filter((path) =>
      COMPRESSION_SUFFIXES.some((suffix) => path.endsWith(suffix))
    );
    if (compressed.length < 2 || compressed.length * fileBytes < minBytes) return;
    const script = new URL("./read_ahead_worker.js", import.meta.url);
    if (!mayLoad(script)) return;
    for (let turn = 0; turn < threadCount; turn++) {
      const share = compressed.filter((_, index) => index % threadCount === turn);
      const memory = new SharedArrayBuffer(parcelCount * PARCEL_BYTES);
      const thread = new Thread(script, { paths: share, memory });
      this.#threads.push(thread);
      for (const path of share) this.#threadOf.set(path, thread);
    }
  }

  /** Yields what {@link readInput} does. Any file can be read, but only the next in the list is ready. */
  read(path: string, options: ReadInputOptions = {}): AsyncGenerator<Uint8Array> {
    const thread = this.#threadOf.get(path);
    return thread ? readWith(thread, path, options) : readInput(path, options);
  }

  /** Stops the threads, which would keep the process alive. */
  close(): void {
    for (const thread of this.#threads) thread.stop();
  }
}

/** Asking first spares a prompt for permission, and the message of a thread that cannot start. */
function mayLoad(script: URL): boolean {
  return script.protocol === "file:" &&
    Deno.permissions.querySync({ name: "read", path: script }).state === "granted";
}

async function* readWith(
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

class Thread {
  readonly #worker: Worker;
  readonly #paths: readonly string[];
  readonly #memory: Uint8Array;
  readonly #parcels: Parcel[] = [];
  #doneCount = 0;
  #isStopped = false;
  #onParcel: (() => void) | undefined;

  constructor(script: URL, order: Order) {
    this.#paths = order.paths;
    this.#memory = new Uint8Array(order.memory);
    this.#worker = new Worker(script, { type: "module" });
    this.#worker.onmessage = ({ data }) => this.#take(data);
    this.#worker.onerror = (event) => {
      event.preventDefault();
      this.#take({ start: 0, end: 0, ending: "failed" });
    };
    this.#worker.postMessage(order);
  }

  /** Returns how many bytes it gave, unless they were the whole file. */
  async *read(path: string): AsyncGenerator<Uint8Array, number | undefined> {
    if (this.#paths[this.#doneCount] !== path) this.stop();
    let givenBytes = 0;
    let ending: Parcel["ending"];
    try {
      while (!ending && !this.#isStopped) {
        if (this.#parcels.length === 0) {
          await new Promise<void>((resolve) => this.#onParcel = resolve);
        }
        const parcel = this.#parcels.shift()!;
        if (parcel.end > parcel.start) yield this.#memory.subarray(parcel.start, parcel.end);
        givenBytes += parcel.end - parcel.start;
        ending = parcel.ending;
        this.#worker.postMessage(parcel.start);
      }
    } finally {
      if (ending !== "whole" || ++this.#doneCount === this.#paths.length) this.stop();
    }
    return ending === "whole" ? undefined : givenBytes;
  }

  stop(): void {
    this.#isStopped = true;
    this.#worker.terminate();
  }

  #take(parcel: Parcel): void {
    this.#parcels.push(parcel);
    this.#onParcel?.();
  }
}
