// The other side of threaded_reader.ts: reads a run, and sends it on in parcels.

import { WalsieveError, type Warning } from "../errors.ts";
import type { WalBatch } from "../wal/batch.ts";
import { pack, packedBytes, type Parcel, PARCEL_BYTES, PARCEL_COUNT } from "./parcel.ts";
import type { FilePlan } from "./plan.ts";
import { type RunOptions, RunReader } from "./run_reader.ts";

/** The first message. Each later one is the buffer of a parcel that has been used. */
export interface ReadRequest extends Pick<RunOptions, "partial" | "holdsBack"> {
  readonly plan: FilePlan;
}

/** The part of a worker's global scope that is used here. */
interface Port {
  onmessage: ((event: MessageEvent) => void) | null;
  postMessage(message: Parcel, transfer: Transferable[]): void;
}

export function serveRun(port: Port): void {
  port.onmessage = ({ data }) => void new Sender(port).send(data);
}

class Sender {
  readonly #port: Port;
  readonly #free = Array.from({ length: PARCEL_COUNT }, () => new ArrayBuffer(PARCEL_BYTES));
  #onFree: (() => void) | undefined;

  constructor(port: Port) {
    this.#port = port;
    port.onmessage = ({ data }) => {
      this.#free.push(data.byteLength === PARCEL_BYTES ? data : new ArrayBuffer(PARCEL_BYTES));
      this.#onFree?.();
    };
  }

  async send({ plan, ...options }: ReadRequest): Promise<void> {
    const warnings: Warning[] = [];
    const batches: WalBatch[] = [];
    let progress: Parcel["progress"];
    let buffer = this.#free.pop()!;
    let [filled, sentFiles] = [0, 0];
    const reader = new RunReader(plan, {
      ...options,
      onWarning: (warning) => warnings.push(warning),
      onProgress: (...counts) => progress = counts,
    });
    const post = (isLast: boolean, failure?: Parcel["failure"]): void => {
      const { windowEnd, end } = reader;
      const started = reader.started.slice(sentFiles);
      this.#port.postMessage({
        buffer,
        batches,
        started,
        warnings,
        progress,
        windowEnd,
        end,
        isLast,
        failure,
      }, [buffer]);
      sentFiles += started.length;
      filled = batches.length = warnings.length = 0;
    };
    try {
      for await (const batch of reader.batches()) {
        const size = packedBytes(batch);
        if (filled + size > buffer.byteLength) {
          post(false);
          buffer = await this.#takeBuffer(size);
        }
        batches.push(pack(batch, buffer, filled));
        // Blank batches take no room, and must not pile up either.
        filled += Math.max(size, 4096);
      }
      post(true);
    } catch (error) {
      if (!(error instanceof WalsieveError)) throw error;
      const { code, message, remedy, position } = error;
      post(true, { code, message, remedy, position });
    }
  }

  /** A huge record gets a buffer of its own, and only when all others are back. */
  async #takeBuffer(size: number): Promise<ArrayBuffer> {
    while (this.#free.length < (size > PARCEL_BYTES ? PARCEL_COUNT : 1)) {
      await new Promise<void>((resolve) => this.#onFree = resolve);
    }
    const buffer = this.#free.pop()!;
    return size > PARCEL_BYTES ? new ArrayBuffer(size) : buffer;
  }
}
