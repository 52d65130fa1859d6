// The events between the pipeline and the user's loop, and which of them have been acknowledged.
//
// The pipeline posts events until the mailbox is full, and the loop takes all that are there as one
// batch. So batches are small while the loop keeps up, and grow while it does not.

import { clock } from "../../base/clock.ts";
import { type Log, usageError } from "../../base/errors.ts";
import { Reminder } from "../../base/waiting.ts";
import type { ChangeEvent } from "../../decode/events.ts";
import { Halted } from "../../run/stage.ts";
import type { Lsn } from "../../wal/lsn.ts";
import { type LiveBatch, liveBatch } from "./batch.ts";

const MAX_BYTES = 1024 * 1024;
/** What an event is taken to weigh, beside its changes. */
const EVENT_BYTES = 256;
const EMPTY_BATCH_MILLISECONDS = 1000;

/** A place in the series of all events that have been posted. */
interface Position {
  readonly count: number;
  /** The last commit that had been posted whole by then. */
  readonly commitLsn: Lsn | undefined;
  /** Whether it lies within a transaction or a load. */
  readonly isPartial: boolean;
}

export class Mailbox {
  /** Makes an acknowledgement durable. */
  save: (commitLsn: Lsn) => Promise<void> = () => Promise.resolve();
  #posted: Position = { count: 0, commitLsn: undefined, isPartial: false };
  /** The last position between two transactions, and outside any load. */
  #boundary = this.#posted;
  #taken = this.#posted;
  #acknowledged = this.#posted;
  #waiting: { readonly event: ChangeEvent; readonly bytes: number }[] = [];
  #waitingBytes = 0;
  #saving: Promise<void> = Promise.resolve();
  /** Whether the loop is waiting for a batch, and so has dealt with the last. */
  #isAsking = false;
  /** Whether the loop should be given an empty batch. */
  #isAckWanted = false;
  #isClosed = false;
  #changed = Promise.withResolvers<void>();

  constructor(readonly log: Log) {}

  get posted(): Position {
    return this.#posted;
  }

  /** Whether the loop has taken events that it has not acknowledged. */
  get lacksAck(): boolean {
    return this.#acknowledged.count < this.#taken.count;
  }

  /**
   * @param end Set if the event ends a transaction or a load.
   * @returns A promise if there is no room for more until that settles.
   */
  post(event: ChangeEvent, bytes: number, end?: { commitLsn?: Lsn }): Promise<void> | undefined {
    if (this.#isClosed) throw new Halted();
    const commitLsn = end?.commitLsn ?? this.#posted.commitLsn;
    this.#posted = { count: this.#posted.count + 1, commitLsn, isPartial: !end };
    if (end) this.#boundary = this.#posted;
    this.#waiting.push({ event, bytes: bytes + EVENT_BYTES });
    this.#waitingBytes += bytes + EVENT_BYTES;
    if (this.#isAsking) this.#notify();
    return this.#isFull ? this.#until(() => !this.#isFull) : undefined;
  }

  /** Says that no transaction is under way, although the last event did not end one. */
  markBoundary(): void {
    if (this.#boundary === this.#posted) return;
    this.#boundary = this.#posted = { ...this.#posted, isPartial: false };
    this.#notify();
  }

  /**
   * Resolves when the first `count` events are acknowledged. Meanwhile an idle loop gets empty batches.
   * Throws {@link Halted} if they never will be.
   *
   * @param isEnding Whether the run has no more to give, so that the loop is asked only once.
   */
  async acknowledged(count: number, isEnding: () => boolean): Promise<void> {
    const isDone = (): boolean => this.#acknowledged.count >= count;
    const isIdle = (): boolean => this.#isAsking && !this.#hasBatch;
    const reminder = new Reminder();
    for (let wasAsked = false;; wasAsked = true) {
      await this.#until(() => isDone() || isIdle());
      // The loop need not have waited for its last acknowledgement.
      await this.#saving;
      if (isDone()) return;
      if (wasAsked && isEnding()) throw new Halted();
      if (wasAsked) await this.#pauseUntil(isDone);
      if (isDone()) return;
      if (reminder.take()) this.#warnOfMissingAck();
      this.#isAckWanted = true;
      this.#notify();
    }
  }

  /** Resolves when the loop has dealt with every batch, or has ended. */
  async drained(): Promise<void> {
    const isIdle = (): boolean => this.#isClosed || (this.#isAsking && !this.#hasBatch);
    await this.#until(isIdle);
    // This may be the loop's last chance to acknowledge.
    this.#isAckWanted = true;
    this.#notify();
    await this.#until(isIdle);
    await this.#saving.catch(() => {});
  }

  /** Drops the part of a transaction or load that has not been taken, and that will now begin again. */
  dropUnfinished(): void {
    const end = this.#boundary.count > this.#taken.count ? this.#boundary : this.#taken;
    this.#waiting.length = end.count - this.#taken.count;
    this.#waitingBytes = this.#waiting.reduce((sum, { bytes }) => sum + bytes, 0);
    this.#posted = end;
  }

  /** Undefined once the mailbox is closed, or `signal` has aborted. */
  async take(signal: AbortSignal | undefined): Promise<LiveBatch | undefined> {
    const isOver = (): boolean => this.#isClosed || signal?.aborted === true;
    const notify = (): void => this.#notify();
    signal?.addEventListener("abort", notify);
    this.#isAsking = true;
    notify();
    await this.#until(() => isOver() || this.#hasBatch);
    signal?.removeEventListener("abort", notify);
    this.#isAsking = false;
    this.#isAckWanted = false;
    if (isOver()) return undefined;
    const end = this.#endOfNextBatch();
    const taken = this.#waiting.splice(0, end.count - this.#taken.count);
    for (const { bytes } of taken) this.#waitingBytes -= bytes;
    this.#taken = end;
    this.#notify();
    return this.#batchOf(taken.map(({ event }) => event));
  }

  /** Lets the loop acknowledge what it has taken, before it ends. */
  emptyBatch(): LiveBatch {
    return this.#batchOf([]);
  }

  /** The loop has ended. Resolves when its acknowledgements are durable. */
  async close(): Promise<void> {
    await this.#saving.catch(() => {});
    this.#isClosed = true;
    this.#notify();
  }

  #batchOf(events: readonly ChangeEvent[]): LiveBatch {
    const end = this.#taken;
    return liveBatch(events, end.isPartial, () => this.#acknowledge(end));
  }

  /** A transaction is split only if it fills the mailbox by itself. */
  #endOfNextBatch(): Position {
    if (this.#boundary.count > this.#taken.count) return this.#boundary;
    return this.#isFull ? this.#posted : this.#taken;
  }

  get #isFull(): boolean {
    return this.#waitingBytes >= MAX_BYTES;
  }

  get #hasBatch(): boolean {
    return this.#boundary.count > this.#taken.count || this.#isFull ||
      (this.#isAckWanted && this.lacksAck);
  }

  /** After a failure, every later acknowledgement fails too, and so does the next checkpoint. */
  #acknowledge(end: Position): Promise<void> {
    if (end.count <= this.#acknowledged.count) return Promise.resolve();
    if (this.#isClosed) {
      const message = "This batch cannot be acknowledged, because its loop has ended";
      return Promise.reject(
        usageError(message, "Call ack() inside the loop. The batch comes again"),
      );
    }
    return this.#saving = this.#saving.then(async () => {
      const { count, commitLsn } = this.#acknowledged;
      if (end.count <= count) return;
      if (end.commitLsn !== commitLsn) await this.save(end.commitLsn!);
      this.#acknowledged = end;
      this.#notify();
    });
  }

  #warnOfMissingAck(): void {
    this.log.warn({
      code: "OUTPUT_UNREAD",
      message:
        "A batch has not been acknowledged. Until ack() is called the source keeps its WAL, " +
        "and no change follows a load",
    });
  }

  /** Throws {@link Halted} if the mailbox is closed first. */
  async #until(isMet: () => boolean): Promise<void> {
    while (!isMet()) {
      if (this.#isClosed) throw new Halted();
      await this.#changed.promise;
    }
  }

  async #pauseUntil(isMet: () => boolean): Promise<void> {
    let isOver = false;
    const cancel = clock.after(EMPTY_BATCH_MILLISECONDS, () => {
      isOver = true;
      this.#notify();
    });
    await this.#until(() => isOver || isMet()).finally(cancel);
  }

  #notify(): void {
    this.#changed.resolve();
    this.#changed = Promise.withResolvers();
  }
}
