// Tells for how long a run has made no progress, whatever holds it up.

import { clock } from "../base/clock.ts";
import { pause, unlessAborted } from "../base/waiting.ts";
import type { Stage } from "./stage.ts";

const POLL_MILLISECONDS = 100;

/**
 * A run that is well saves a checkpoint about once a second, even on an idle source. In a long
 * transaction or a load there is none, but then the counts of what has been delivered grow.
 */
export class StallClock {
  #progressAt = clock.now();
  #pendingSaves = 0;
  #deliveredCount = 0;
  #consumedBytes = 0;
  readonly #stages: readonly Stage[];

  /** @param stages The run adds to this list as it opens them. */
  constructor(stages: readonly Stage[]) {
    this.#stages = stages;
  }

  get milliseconds(): number {
    let deliveredCount = 0;
    let consumedBytes = 0;
    for (const report of this.#stages.flatMap((stage) => stage.describe?.() ?? [])) {
      deliveredCount += report.deliveredCount ?? 0;
      consumedBytes += report.consumedBytes ?? 0;
    }
    if (deliveredCount !== this.#deliveredCount) this.noteProgress();
    this.#deliveredCount = deliveredCount;
    if (consumedBytes > this.#consumedBytes) {
      // This counts during a save too, because a save waits for exactly these reads.
      this.#progressAt = clock.now();
      this.#consumedBytes = consumedBytes;
    }
    return clock.now() - this.#progressAt;
  }

  noteProgress(): void {
    // Output that flows while an earlier save hangs is not becoming durable.
    if (this.#pendingSaves === 0) this.#progressAt = clock.now();
  }

  /** Follows the saving of one checkpoint. */
  async watchSave(saving: Promise<void>): Promise<void> {
    this.#pendingSaves++;
    try {
      await saving;
      this.#progressAt = clock.now();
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
    const stoppedAt = clock.now();
    const over = new AbortController();
    const giveUp = async (): Promise<boolean> => {
      while (!over.signal.aborted) {
        if (Math.min(this.milliseconds, clock.now() - stoppedAt) >= milliseconds) break;
        await pause(POLL_MILLISECONDS, over.signal);
      }
      return false;
    };
    return await Promise.race([finished, giveUp()]).finally(() => over.abort());
  }
}
