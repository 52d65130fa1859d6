// A thread that decompresses a list of files with walsieve's usual decoders.

import type { Helper } from "./helper.ts";
import { type Order, type Parcel, PARCEL_BYTES } from "./service.ts";

const SCRIPT = new URL("./read_ahead_worker.js", import.meta.url);

/** Asking first spares a prompt for permission, and the message of a thread that cannot start. */
export function mayStartThreads(): boolean {
  return SCRIPT.protocol === "file:" &&
    Deno.permissions.querySync({ name: "read", path: SCRIPT }).state === "granted";
}

export class Thread implements Helper {
  readonly #worker: Worker;
  readonly #paths: readonly string[];
  readonly #memory: Uint8Array;
  readonly #parcels: Parcel[] = [];
  #doneCount = 0;
  #isStopped = false;
  #onParcel: (() => void) | undefined;

  constructor(paths: readonly string[], parcelCount: number) {
    const order: Order = { paths, memory: new SharedArrayBuffer(parcelCount * PARCEL_BYTES) };
    this.#paths = paths;
    this.#memory = new Uint8Array(order.memory);
    this.#worker = new Worker(SCRIPT, { type: "module" });
    this.#worker.onmessage = ({ data }) => this.#take(data);
    this.#worker.onerror = (event) => {
      event.preventDefault();
      this.#take({ start: 0, end: 0, ending: "failed" });
    };
    this.#worker.postMessage(order);
  }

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
