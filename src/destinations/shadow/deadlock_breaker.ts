// Ends the one deadlock that a standby does not detect: replay waits for a reader's snapshot, while
// the reader waits for a lock that replay holds. Only `max_standby_streaming_delay` would end it,
// and the shadow has none.

import { pause } from "../../base/waiting.ts";
import type { Account } from "./ownership.ts";
import { cancelLockWaits } from "./processes.ts";

interface BreakerOptions {
  readonly account?: Account;
  readonly onCancel?: (pid: number) => void;
}

const POLL_MILLISECONDS = 500;

/**
 * While replay waits, no session may wait for a lock. That covers more than the sessions which
 * replay waits for, since one of those may belong to a client that is waiting on another.
 */
export class DeadlockBreaker {
  #watch: AbortController | undefined;

  constructor(readonly dataFolder: string, readonly options: BreakerOptions) {}

  /** Takes each message of the server's log. Replay says that it waits after `deadlock_timeout`. */
  noteMessage(message: string): void {
    if (message.startsWith("recovery finished waiting after ")) this.stop();
    if (message.startsWith("recovery still waiting after ") && !this.#watch) {
      this.#watch = new AbortController();
      this.#cancelUntil(this.#watch.signal);
    }
  }

  stop(): void {
    this.#watch?.abort();
    this.#watch = undefined;
  }

  async #cancelUntil(signal: AbortSignal): Promise<void> {
    const { account, onCancel } = this.options;
    while (!signal.aborted) {
      // A listing that fails is tried again in the next round.
      for (const pid of await cancelLockWaits(this.dataFolder, account).catch(() => [])) {
        onCancel?.(pid);
      }
      await pause(POLL_MILLISECONDS, signal);
    }
  }
}
