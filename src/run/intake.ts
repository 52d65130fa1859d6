// The head of the pipeline: waits for the source's next batch or the next checkpoint, whichever
// comes first.

import { clock } from "../base/clock.ts";
import type { WalBatch } from "../wal/batch.ts";

/** While WAL is always at hand, timers and signals are served only because we yield this often. */
const MAX_BUSY_MILLISECONDS = 50;

type Arrival = { readonly batch: WalBatch | undefined } | { readonly error: unknown };

export class Intake {
  readonly #batches: AsyncIterator<WalBatch, void>;
  readonly #halted: AbortSignal;
  #isReading = false;
  #arrival: Arrival | undefined;
  #isCheckpointDue = false;
  #wasCheckpointLast = false;
  #yieldedAt = clock.now();
  #wake = (): void => {};

  constructor(batches: AsyncIterator<WalBatch, void>, halted: AbortSignal) {
    this.#batches = batches;
    this.#halted = halted;
    halted.addEventListener("abort", () => this.#wake());
  }

  noteCheckpointDue(): void {
    this.#isCheckpointDue = true;
    this.#wake();
  }

  /** The last batch must no longer be in use. `end` means that the source has ended, or the run. */
  async next(): Promise<WalBatch | "checkpoint" | "end"> {
    if (clock.now() - this.#yieldedAt >= MAX_BUSY_MILLISECONDS) {
      await clock.yield();
      this.#yieldedAt = clock.now();
    }
    if (!this.#isReading && !this.#halted.aborted) this.#read();
    while (!this.#halted.aborted) {
      // If both keep being ready, batches and checkpoints alternate.
      if (this.#isCheckpointDue && !(this.#arrival && this.#wasCheckpointLast)) {
        this.#isCheckpointDue = false;
        this.#wasCheckpointLast = true;
        return "checkpoint";
      }
      if (this.#arrival) return this.#take(this.#arrival);
      await new Promise<void>((resolve) => this.#wake = resolve);
    }
    return "end";
  }

  #read(): void {
    const arrive = (arrival: Arrival): void => {
      this.#arrival = arrival;
      this.#wake();
    };
    this.#isReading = true;
    this.#batches.next().then(
      (step) => arrive({ batch: step.done ? undefined : step.value }),
      (error) => arrive({ error }),
    );
  }

  #take(arrival: Arrival): WalBatch | "end" {
    this.#arrival = undefined;
    this.#isReading = false;
    this.#wasCheckpointLast = false;
    if ("error" in arrival) throw arrival.error;
    return arrival.batch ?? "end";
  }
}
