// The user's own code as a destination. A checkpoint waits until that code has acknowledged all that
// came before it, so the cursor never passes a change that it might still need.

import type { ChangeEvent } from "../../decode/events.ts";
import type { ValueRenderer } from "../../run/change_stage.ts";
import type { Delivered, Destination, Receipt } from "../../run/destination.ts";
import { SAVED_CHANGES } from "../../run/saved_changes.ts";
import { type Run, stateOf } from "../../run/stage.ts";
import { type Lsn, maxLsn } from "../../wal/lsn.ts";
import { readAcknowledged, writeAcknowledged } from "./acknowledged.ts";
import type { Mailbox } from "./mailbox.ts";

export class ConsumerDestination implements Destination {
  readonly delivered: { -readonly [Key in keyof Delivered]: Delivered[Key] };
  /** The commits before this are acknowledged, or were posted before the run started again. */
  readonly startLsn: Lsn;
  readonly #renderer: ValueRenderer | undefined;
  readonly #run: Run;
  readonly #mailbox: Mailbox;
  /** The last commit of which any event was posted. */
  #postedLsn: Lsn = 0n;

  /** @param mailbox It outlasts the run, which starts again after a fork or an outage. */
  constructor(run: Run, mailbox: Mailbox, renderer?: ValueRenderer) {
    const state = stateOf(run);
    this.#run = run;
    this.#mailbox = mailbox;
    this.#renderer = renderer;
    const skippedLsn = maxLsn(readAcknowledged(state) ?? 0n, mailbox.posted.commitLsn ?? 0n);
    this.startLsn = skippedLsn + 1n;
    const lastLsn = maxLsn(skippedLsn, SAVED_CHANGES.in(run.progress)?.lastCommitLsn ?? 0n);
    this.delivered = { transactions: 0, bytes: 0, lastLsn: lastLsn || undefined };
    mailbox.save = (commitLsn) => writeAcknowledged(state.path, commitLsn);
  }

  write(event: ChangeEvent): Promise<void> | undefined {
    const mailbox = this.#mailbox;
    if (!("transaction" in event)) {
      return mailbox.post(event, 0, event.kind === "loadEnd" ? {} : undefined);
    }
    if (event.kind === "loaded") {
      this.delivered.bytes += event.block.length;
      return mailbox.post(event.copy(), event.block.length);
    }
    const { commitLsn } = event.transaction;
    if (commitLsn < this.startLsn) return undefined;
    if (event.kind === "schema") {
      if (!event.isInRange || event.differences().length === 0) return undefined;
      this.#postedLsn = commitLsn;
      return mailbox.post(event, 0);
    }
    const isEmpty = event.block.length === 0 && commitLsn !== this.#postedLsn;
    if (isEmpty && event.isFirst && event.isLast) return undefined;
    this.#postedLsn = commitLsn;
    this.delivered.bytes += event.block.length;
    if (event.isLast) {
      this.delivered.transactions++;
      this.delivered.lastLsn = commitLsn;
    }
    const { copy, textBytes } = this.#renderer?.keep(event) ?? { copy: event.copy(), textBytes: 0 };
    return mailbox.post(
      copy,
      copy.block.length + textBytes,
      event.isLast ? { commitLsn } : undefined,
    );
  }

  prepare(): Promise<Receipt> {
    const run = this.#run;
    // No rows follow a schema change if they are all held back for a load.
    this.#mailbox.markBoundary();
    const { count } = this.#mailbox.posted;
    const isEnding = (): boolean => run.isAtEnd || run.halted.aborted;
    return Promise.resolve({ sync: () => this.#mailbox.acknowledged(count, isEnding) });
  }

  hasDelivered(lsn: Lsn): Promise<boolean> {
    return Promise.resolve(maxLsn(this.delivered.lastLsn ?? 0n, this.#postedLsn) >= lsn);
  }

  /** What came before a fault is still given, and can be acknowledged while the state is locked. */
  async close(): Promise<void> {
    this.#mailbox.dropUnfinished();
    await this.#mailbox.drained();
  }
}
