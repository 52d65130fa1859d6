// Reads, decompresses and checks a long run on a second thread, while this one classifies and writes.

import { WalsieveError } from "../errors.ts";
import type { WalBatch } from "../wal/batch.ts";
import type { Parcel } from "./parcel.ts";
import type { FilePlan, RunPlan } from "./plan.ts";
import type { ReadRequest } from "./reader_thread.ts";
import { type RunOptions, RunReader } from "./run_reader.ts";

/** For less WAL than this, a thread takes longer to start than it saves. */
const MIN_THREADED_BYTES = 128 * 2 ** 20;

/** Gives the quicker reader for a plan. Both give the same batches, warnings and errors. */
export function openRun(plan: RunPlan, options: RunOptions = {}): RunReader {
  if (plan.stream !== undefined || navigator.hardwareConcurrency < 2) {
    return new RunReader(plan, options);
  }
  const bytes = (plan.before.length + plan.files.length) * (plan.cluster?.segmentBytes ?? 0);
  return bytes < MIN_THREADED_BYTES
    ? new RunReader(plan, options)
    : new ThreadedReader(plan, options);
}

export class ThreadedReader extends RunReader {
  readonly #plan: FilePlan;
  readonly #options: RunOptions;

  constructor(plan: FilePlan, options: RunOptions) {
    super(plan, options);
    this.#plan = plan;
    this.#options = options;
  }

  override async *batches(): AsyncGenerator<WalBatch, void> {
    const { partial, holdsBack, onWarning, onProgress } = this.#options;
    const worker = new Worker(new URL("./reader_worker.js", import.meta.url), { type: "module" });
    const parcels = new ReadableStream<Parcel>({
      start(controller): void {
        worker.onmessage = ({ data }) => controller.enqueue(data);
        worker.onerror = (event) => {
          event.preventDefault();
          controller.error(new Error(`The reading thread failed: ${event.message}`));
        };
      },
    }).getReader();
    try {
      worker.postMessage({ plan: this.#plan, partial, holdsBack } satisfies ReadRequest);
      for (;;) {
        const parcel = (await parcels.read()).value!;
        this.started.push(...parcel.started);
        this.windowEnd = parcel.windowEnd;
        this.end = parcel.end;
        if (parcel.progress) onProgress?.(...parcel.progress);
        for (const warning of parcel.warnings) onWarning?.(warning);
        yield* parcel.batches;
        if (parcel.failure) {
          const { code, message, remedy, position } = parcel.failure;
          throw new WalsieveError(code, message, remedy, position);
        }
        if (parcel.isLast) return;
        worker.postMessage(parcel.buffer, [parcel.buffer]);
      }
    } finally {
      worker.terminate();
    }
  }
}
