// A daemon's log. A write that waits for the reader of standard error would stop the thread that
// answers the source and handles signals, so entries wait in memory while that reader is behind.

import { type Libc, Poll, pollRequest } from "../src/base/libc.ts";
import { STDERR, writtenCount } from "../src/stdio/stdio.ts";

const MAX_QUEUED_BYTES = 1024 * 1024;
/** Linux's PIPE_BUF: a pipe that has any room takes this much without blocking. */
const WRITE_BYTES = 4096;
const RETRY_MILLISECONDS = 50;
/** How long an exit waits for a reader that takes nothing. */
const EXIT_MILLISECONDS = 3000;

export class LogQueue {
  readonly #libc: Libc;
  readonly #onLoss: (count: number) => void;
  readonly #entries: Uint8Array[] = [];
  #queuedBytes = 0;
  #lostCount = 0;
  #isRetryDue = false;

  /** @param onLoss Told how many entries did not fit, once there is room again. */
  constructor(libc: Libc, onLoss: (count: number) => void) {
    this.#libc = libc;
    this.#onLoss = onLoss;
    addEventListener("unload", () => this.#flush(EXIT_MILLISECONDS));
  }

  write(text: string): void {
    if (this.#queuedBytes > MAX_QUEUED_BYTES) {
      this.#lostCount++;
      return;
    }
    const bytes = new TextEncoder().encode(text);
    this.#entries.push(bytes);
    this.#queuedBytes += bytes.length;
    this.#flushOrRetry();
  }

  #flushOrRetry(): void {
    this.#flush(0);
    if (this.#entries.length === 0 || this.#isRetryDue) return;
    this.#isRetryDue = true;
    setTimeout(() => {
      this.#isRetryDue = false;
      this.#flushOrRetry();
    }, RETRY_MILLISECONDS);
  }

  /** Writes entries until there has been no room for `milliseconds`. */
  #flush(milliseconds: number): void {
    const entries = this.#entries;
    const request = pollRequest(STDERR, Poll.out);
    while (entries.length > 0 && this.#libc.poll(request, 1, milliseconds) > 0) {
      const count = this.#writeStart(entries[0]);
      if (count === 0) break;
      this.#queuedBytes -= count;
      entries[0] = entries[0].subarray(count);
      if (entries[0].length === 0) entries.shift();
      if (entries.length === 0 && this.#lostCount > 0) this.#reportLoss();
    }
  }

  #writeStart(bytes: Uint8Array): number {
    const libc = this.#libc;
    try {
      return writtenCount(libc, libc.write(STDERR, bytes, Math.min(bytes.length, WRITE_BYTES)));
    } catch {
      // There is nowhere left to report this, and the work itself can go on.
      return bytes.length;
    }
  }

  #reportLoss(): void {
    const count = this.#lostCount;
    this.#lostCount = 0;
    this.#onLoss(count);
  }
}
