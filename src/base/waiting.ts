// Ways of waiting.

import { clock } from "./clock.ts";

const REMINDER_MILLISECONDS = 10_000;

/** Waits, but no longer than until `signal` aborts. It never rejects. */
export function pause(milliseconds: number, signal?: AbortSignal): Promise<void> {
  return new Promise((resolve) => {
    if (signal?.aborted) return resolve();
    const end = (): void => {
      cancel();
      signal?.removeEventListener("abort", end);
      resolve();
    };
    const cancel = clock.after(milliseconds, end);
    signal?.addEventListener("abort", end);
  });
}

/** The work's result, or undefined as soon as `signal` aborts. The work itself goes on. */
export function unlessAborted<Result>(
  work: Promise<Result>,
  signal: AbortSignal,
): Promise<Result | undefined> {
  return new Promise((resolve, reject) => {
    const abort = (): void => resolve(undefined);
    if (signal.aborted) abort();
    signal.addEventListener("abort", abort);
    work.then(resolve, reject).finally(() => signal.removeEventListener("abort", abort));
  });
}

/** The work's result, or undefined if it takes longer. The work itself goes on. */
export async function within<Result>(
  milliseconds: number,
  work: Promise<Result>,
): Promise<Result | undefined> {
  const limit = new AbortController();
  const cancel = clock.after(milliseconds, () => limit.abort());
  try {
    return await unlessAborted(work, limit.signal);
  } finally {
    cancel();
  }
}

/** How work in the background reports a fault. The promise never resolves, and may go unwatched. */
export function pendingFailure(): { promise: Promise<never>; reject: (error: unknown) => void } {
  const { promise, reject } = Promise.withResolvers<never>();
  promise.catch(() => {});
  return { promise, reject };
}

/** Spaces out the messages that say that a long wait is still going on. */
export class Reminder {
  #dueAt: number;

  constructor(firstMilliseconds = REMINDER_MILLISECONDS) {
    this.#dueAt = clock.now() + firstMilliseconds;
  }

  /** Whether a message is due. If so, the next is not due for a while. */
  take(): boolean {
    if (clock.now() < this.#dueAt) return false;
    this.postpone();
    return true;
  }

  postpone(): void {
    this.#dueAt = clock.now() + REMINDER_MILLISECONDS;
  }
}
