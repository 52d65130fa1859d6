// Trying again after a fault that may pass.

import { clock } from "./clock.ts";
import { pause } from "./waiting.ts";

export interface Delays {
  readonly firstMilliseconds: number;
  /** The delay doubles up to this. The default is not to grow at all. */
  readonly maxMilliseconds?: number;
}

export interface RetryOptions extends Delays {
  /** Whether the fault may pass. Attempts count from 1. */
  readonly mayPass: (error: unknown, attempt: number) => boolean;
  /** No retry follows a failure that comes later than this after the start. */
  readonly timeoutMilliseconds?: number;
  /** Ends the retrying, but not an attempt that is under way. */
  readonly signal?: AbortSignal;
  /** Called before each wait. */
  readonly onRetry?: (error: unknown, delayMilliseconds: number) => void;
}

/** How long to wait after `failures` failures in a row, for a loop that `retry` does not fit. */
export function backoff(failures: number, delays: Delays): number {
  const { firstMilliseconds, maxMilliseconds = firstMilliseconds } = delays;
  return Math.min(firstMilliseconds * 2 ** (failures - 1), maxMilliseconds);
}

/** Runs `work` until it succeeds, and at least once. On giving up, throws its last error. */
export async function retry<Result>(
  work: (attempt: number) => Promise<Result>,
  options: RetryOptions,
): Promise<Result> {
  const { mayPass, timeoutMilliseconds = Infinity, signal, onRetry } = options;
  const deadline = clock.now() + timeoutMilliseconds;
  for (let attempt = 1;; attempt++) {
    try {
      return await work(attempt);
    } catch (error) {
      const isOver = signal?.aborted || clock.now() > deadline;
      if (isOver || !mayPass(error, attempt)) throw error;
      const delay = backoff(attempt, options);
      onRetry?.(error, delay);
      await pause(delay, signal);
      if (signal?.aborted) throw error;
    }
  }
}
