// Decides when bytes on standard output count as delivered.
//
// A consumer that dies takes with it what is still in the pipe, and what it had read and not yet
// acted on. So bytes count only once it has read them and has stayed alive for some seconds more.

import { clock } from "../base/clock.ts";
import { pause } from "../base/waiting.ts";
import { Halted, type Run } from "./stage.ts";
import type { Consumer, Pipe } from "../stdio/pipe.ts";

/** For how long the consumer must outlive a read. */
const GRACE_MILLISECONDS = 5000;
/**
 * The same at the end position. It can be short, because the last line is written only after all others
 * have been read, and a consumer that comes back for that line has finished with the others.
 */
const END_GRACE_MILLISECONDS = 100;
/** After a signal, a stop gives up on a consumer that has read nothing for this long. */
const STOP_IDLE_MILLISECONDS = 3000;
/** At the end position, such a consumer is reported after this long, and the wait goes on. */
const END_WARNING_MILLISECONDS = 10_000;
const MAX_POLL_MILLISECONDS = 50;

export class Delivery {
  readonly #run: Run;
  readonly #pipe: Pipe;
  /** What the consumer was seen to have read, and when. Oldest first, and only within the grace. */
  readonly #reads: { readonly bytes: number; readonly time: number }[] = [];
  #readBytes = 0;
  #deliveredBytes = 0;
  #hasWarned = false;

  constructor(run: Run, pipe: Pipe) {
    this.#run = run;
    this.#pipe = pipe;
  }

  get printedBytes(): number {
    return this.#pipe.consumer?.printedBytes ?? 0;
  }

  /** As of the last checkpoint or wait. */
  get deliveredBytes(): number {
    return this.#deliveredBytes;
  }

  /** Returns how many of the printed bytes are delivered. Throws if the consumer has gone. */
  #check(): number {
    const time = clock.now();
    const bytes = this.#pipe.consumer?.readBytes() ?? 0;
    if (bytes > this.#readBytes) {
      this.#readBytes = bytes;
      this.#reads.push({ bytes, time });
    }
    const { isAtEnd, stopped } = this.#run;
    const grace = isAtEnd && !stopped.aborted ? END_GRACE_MILLISECONDS : GRACE_MILLISECONDS;
    while (this.#reads.length > 0 && time - this.#reads[0].time >= grace) {
      this.#deliveredBytes = this.#reads.shift()!.bytes;
    }
    return this.#deliveredBytes;
  }

  /**
   * For a checkpoint. Returns a function that waits until all that has been printed by now is delivered.
   *
   * @param whileWaiting Called again and again during that wait.
   */
  checkpoint(whileWaiting?: () => Promise<void>): () => Promise<void> {
    const { consumer } = this.#pipe;
    if (!consumer) return async () => await this.#pipe.sync?.();
    const bytes = consumer.printedBytes;
    // A run that has nothing to print still notices that its consumer has gone.
    if (!this.#isEnding) this.#check();
    return () => this.#waitFor(consumer, bytes, whileWaiting);
  }

  get #isEnding(): boolean {
    return this.#run.halted.aborted || this.#run.isAtEnd;
  }

  async #waitFor(
    consumer: Consumer,
    bytes: number,
    whileWaiting?: () => Promise<void>,
  ): Promise<void> {
    let idleSince = clock.now();
    for (let polls = 1; this.#deliveredBytes < bytes; polls++) {
      const readBefore = this.#readBytes;
      if (this.#check() >= bytes) return;
      // A consumer that comes back for the last line has dealt with what it read before.
      if (this.#readBytes === consumer.printedBytes - consumer.heldBytes) {
        consumer.releaseLastLine();
      }
      const isReading = this.#readBytes > readBefore || this.#readBytes >= bytes;
      if (isReading || !this.#isEnding) idleSince = clock.now();
      this.#handleIdle(clock.now() - idleSince);
      await whileWaiting?.();
      await pause(Math.min(polls, MAX_POLL_MILLISECONDS));
    }
  }

  /** @param milliseconds For how long the consumer has read nothing while the run is ending. */
  #handleIdle(milliseconds: number): void {
    const { isAtEnd, stopped, log } = this.#run;
    const isStopping = !isAtEnd || stopped.aborted;
    const limit = isStopping ? STOP_IDLE_MILLISECONDS : END_WARNING_MILLISECONDS;
    if (milliseconds < limit) return;
    const warn = (outcome: string): void =>
      log.warn({
        code: "OUTPUT_UNREAD",
        message: `The program that reads standard output has read nothing for ${limit / 1000} s. ` +
          outcome,
      });
    if (isStopping) {
      warn("The next run sends the last output again");
      throw new Halted();
    }
    if (!this.#hasWarned) warn("walsieve exits once that program has read the rest");
    this.#hasWarned = true;
  }
}
