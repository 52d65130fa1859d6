// Tells for how long a run has made no progress, whatever holds it up.

import { pause, unlessAborted } from "../base/waiting.ts";

const POLL_MILLISECONDS = 100;

export interface ProgressCounters {
  /** Any number that changes as the destination takes output. */
  delivered(): number;
  /** How many bytes of standard output its consumer has read, at least. */
  consumedBytes(): number;
}

/**
 * A run that is well saves a checkpoint about once a second, even on an idle source. In a long
 * transaction or a load there is none, but then the counts of what has been delivered grow.
 */
export class StallClock {
  #progressAt = performance.now();
  #pendingSaves = 0;
  #deliveredCount = 0;
  #consumedBytes = 0;
  readonly #counters: ProgressCounters;

  constructor(counters: ProgressCounters) {
    this.#counters = counters;
  }

  get milliseconds(): number {
    const deliveredCount = this.#counters.delivered();
    if (deliveredCount !== this.#deliveredCount) this.noteProgress();
    this.#deliveredCount = deliveredCount;
    const consumedBytes = this.#counters.consumedBytes();
    if (consumedBytes > this.#consumedBytes) {
      // This counts during a save too, because a save waits for exactly these reads.
      this.#progressAt = performance.now();
      this.#consumedBytes = consumedBytes;
    }
    return performance.now() - this.#progressAt;
  }

  noteProgress(): void {
    // Output that flows while an earlier save hangs is not becoming durable.
    if (this.#pendingSaves === 0) this.#progressAt = performance.now();
  }

  /** Follows the saving of one checkpoint. */
  async watchSave(saving: Promise<void>): Promise<void> {
    this.#pendingSaves++;
    try {
      await saving;
      this.#progressAt = performance.now();
    } finally {
      this.#pendingSaves--;
    }
  }

  /**
   * Waits for the work, unless `stop` has aborted and there is then no progress for `milliseconds`.
   * Returns whether the work was finished. If not, it goes on.
   */
  async finishes(
    work: Promise<unknown>,
    stop: AbortSignal,
    milliseconds: number,
  ): Promise<boolean> {
    const finished = work.then(() => true);
    if (await unlessAborted(finished, stop)) return true;
    const stoppedAt = performance.now();
    const over = new AbortController();
    const giveUp = async (): Promise<boolean> => {
      while (!over.signal.aborted) {
        if (Math.min(this.milliseconds, performance.now() - stoppedAt) >= milliseconds) break;
        await pause(POLL_MILLISECONDS, over.signal);
      }
      return false;
    };
    return await Promise.race([finished, giveUp()]).finally(() => over.abort());
  }
}
