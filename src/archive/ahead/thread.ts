// A thread that decompresses a list of files ahead of their use, as the main thread sees it.

import { type Assignment, BUFFER_BYTES, type FilledBuffer } from "./service.ts";

const SCRIPT = new URL("./read_ahead_worker.js", import.meta.url);

/** Whether the thread's script can be read. Otherwise Deno would prompt, or print an error. */
export function mayStartThreads(): boolean {
  return SCRIPT.protocol === "file:" &&
    Deno.permissions.querySync({ name: "read", path: SCRIPT }).state === "granted";
}

export class Thread {
  readonly #worker: Worker;
  readonly #paths: readonly string[];
  readonly #memory: Uint8Array;
  readonly #filled: FilledBuffer[] = [];
  #doneCount = 0;
  #isStopped = false;
  #onFilled: (() => void) | undefined;

  constructor(paths: readonly string[], bufferCount: number) {
    const assignment: Assignment = {
      paths,
      memory: new SharedArrayBuffer(bufferCount * BUFFER_BYTES),
    };
    this.#paths = paths;
    this.#memory = new Uint8Array(assignment.memory);
    this.#worker = new Worker(SCRIPT, { type: "module" });
    this.#worker.onmessage = ({ data }) => this.#take(data);
    this.#worker.onerror = (event) => {
      event.preventDefault();
      this.#take({ start: 0, end: 0, ending: "failed" });
    };
    this.#worker.postMessage(assignment);
  }

  /**
   * Yields the bytes of a file. If that is not the next in the list, or the thread fails, it stops
   * for good. It then returns how many bytes it gave, and otherwise undefined.
   */
  async *read(path: string): AsyncGenerator<Uint8Array, number | undefined> {
    if (this.#paths[this.#doneCount] !== path) this.stop();
    let givenBytes = 0;
    let ending: FilledBuffer["ending"];
    try {
      while (!ending && !this.#isStopped) {
        if (this.#filled.length === 0) {
          await new Promise<void>((resolve) => this.#onFilled = resolve);
        }
        const buffer = this.#filled.shift()!;
        if (buffer.end > buffer.start) yield this.#memory.subarray(buffer.start, buffer.end);
        givenBytes += buffer.end - buffer.start;
        ending = buffer.ending;
        this.#worker.postMessage(buffer.start);
      }
    } finally {
      if (ending === "whole") this.#doneCount++;
      if (ending !== "whole" || this.#doneCount === this.#paths.length) this.stop();
    }
    return ending === "whole" ? undefined : givenBytes;
  }

  stop(): void {
    this.#isStopped = true;
    this.#worker.terminate();
  }

  #take(buffer: FilledBuffer): void {
    this.#filled.push(buffer);
    this.#onFilled?.();
  }
}
