// Keeps the load jobs of all of a run's databases within `--load-jobs`. Each job has two sessions on the
// source, so a limit for each database could use up its `max_connections`.

import { remember } from "../../../base/remember.ts";
import type { Run } from "../../../run/stage.ts";

/** The workers of one database. */
interface Claimant {
  /** Asks it to start what jobs it can. */
  wake(): void;
}

/** By a run's source, which all of its databases have in common. */
const LIMITS = new WeakMap<Run["source"], JobLimit>();

export class JobLimit {
  #freeCount: number;
  /** Those that were refused a job, in the order in which they get one. */
  readonly #waiting = new Set<Claimant>();

  private constructor(jobCount: number) {
    this.#freeCount = jobCount;
  }

  static of({ source }: Pick<Run, "source">, jobCount: number): JobLimit {
    return remember(LIMITS, source, () => new JobLimit(jobCount));
  }

  /** Whether one more job may start. If not, the claimant is woken when its turn has come. */
  take(claimant: Claimant): boolean {
    if (this.#freeCount === 0) {
      this.#waiting.add(claimant);
      return false;
    }
    this.#freeCount--;
    return true;
  }

  /** Whether the place of a job that ends will go to another database. */
  hasRival(claimant: Claimant): boolean {
    return [...this.#waiting].some((other) => other !== claimant);
  }

  /** A job has ended. Its own database goes to the back of the queue. */
  giveBack(claimant: Claimant): void {
    this.#freeCount++;
    this.#waiting.delete(claimant);
    for (const next of [...this.#waiting]) {
      if (this.#freeCount === 0) return;
      this.#waiting.delete(next);
      next.wake();
    }
  }
}
