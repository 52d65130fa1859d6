// Waits for an object store that is down, as a live run does for a server.

import type { Log } from "../base/errors.ts";
import { backoff } from "../base/retry.ts";
import { pause } from "../base/waiting.ts";
import { isOutage } from "../store/store.ts";

const DELAYS = { firstMilliseconds: 100, maxMilliseconds: 5000 };

export class Patience {
  /** How many attempts have failed in a row. */
  #failures = 0;

  /** @param waits If false, an outage is thrown as any other fault is. */
  constructor(
    private readonly waits: boolean | undefined,
    private readonly log: Log,
    private readonly signal: AbortSignal,
  ) {}

  get isWaiting(): boolean {
    return this.#failures > 0;
  }

  /** Repeats `work` until it ends in something other than an outage. */
  async run<Result>(work: () => Promise<Result>): Promise<Result> {
    while (true) {
      try {
        const result = await work();
        this.#noteSuccess();
        return result;
      } catch (error) {
        await this.#waitAfter(error);
      }
    }
  }

  /** Yields a file's bytes once each. After an outage it calls `reset`, and opens the file again. */
  async *read(
    open: () => AsyncIterable<Uint8Array>,
    reset: () => void,
  ): AsyncGenerator<Uint8Array> {
    let givenBytes = 0;
    while (true) {
      let offset = 0;
      try {
        for await (const chunk of open()) {
          this.#noteSuccess();
          const fresh = chunk.subarray(Math.max(0, givenBytes - offset));
          offset += chunk.length;
          givenBytes += fresh.length;
          if (fresh.length > 0) yield fresh;
        }
        return;
      } catch (error) {
        reset();
        await this.#waitAfter(error);
      }
    }
  }

  async #waitAfter(error: unknown): Promise<void> {
    if (!this.waits || !isOutage(error) || this.signal.aborted) throw error;
    const delay = backoff(++this.#failures, DELAYS);
    const message = `${error.message}. Trying again in ${delay} ms`;
    this.log.warn({ code: "SOURCE_RETRY", message });
    await pause(delay, this.signal);
    if (this.signal.aborted) throw error;
  }

  #noteSuccess(): void {
    if (this.isWaiting) this.log.info("connected", "The archive's store answers again");
    this.#failures = 0;
  }
}
