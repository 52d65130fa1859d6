// Lets the change stages of several databases write to one destination, in the order of their commits.
//
// Each stage decodes the same batch of WAL, and only one runs at a time. A stage whose next commit is
// later than another's waits in `write`, where its event stays valid.

import { StoredBatch } from "../decode/change_batch.ts";
import type { ChangeEvent } from "../decode/events.ts";
import type { Lsn } from "../wal/lsn.ts";
import type { Destination } from "./destination.ts";
import { Halted } from "./stage.ts";

/** A stage that is waiting to begin the batch, or to write the events of the commit at `lsn`. */
interface Turn {
  readonly lsn: Lsn;
  resume(): void;
  abort?(reason: Halted): void;
}

export class SharedDestination {
  /** Earliest first. */
  #turns: Turn[] = [];
  /** Settles when the running stage waits, finishes or fails. Undefined between two batches. */
  #step: PromiseWithResolvers<void> | undefined;
  #behindBytes = 0;

  constructor(readonly destination: Destination) {}

  /** One stage's side of it. The caller prepares, counts and closes the destination itself. */
  sideFor(databaseName: string): Destination {
    return {
      delivered: { transactions: 0, bytes: 0 },
      startLsn: this.destination.startLsn,
      write: (event) => this.#write(underName(event, databaseName)),
      pace: (behindBytes) => {
        this.#behindBytes = behindBytes;
        return this.#step ? undefined : this.destination.pace?.(behindBytes);
      },
      prepare: () => Promise.resolve({}),
      hasDelivered: () => Promise.resolve(false),
      close: () => Promise.resolve(),
    };
  }

  /** Has each stage take a batch. After a fault in one, no other writes a later commit. */
  async interleave(writes: readonly (() => Promise<void>)[]): Promise<void> {
    const finish = (): void => this.#step?.resolve();
    const fail = (error: unknown): void => this.#step?.reject(error);
    this.#turns = writes.map((write) => ({ lsn: 0n, resume: () => write().then(finish, fail) }));
    try {
      for (let turn = this.#turns.shift(); turn; turn = this.#turns.shift()) {
        this.#step = Promise.withResolvers();
        turn.resume();
        await this.#step.promise;
      }
    } finally {
      this.#step = undefined;
      for (const turn of this.#turns.splice(0)) turn.abort?.(new Halted());
    }
    await this.destination.pace?.(this.#behindBytes);
  }

  #write(event: ChangeEvent): Promise<void> | undefined {
    const turns = this.#turns;
    const lsn = "transaction" in event ? event.transaction.commitLsn : event.lsn;
    if (turns.length === 0 || lsn <= turns[0].lsn) return this.destination.write(event);
    const { promise, resolve: resume, reject: abort } = Promise.withResolvers<void>();
    turns.splice(turns.findLastIndex((turn) => turn.lsn <= lsn) + 1, 0, { lsn, resume, abort });
    this.#step!.resolve();
    return promise.then(() => this.destination.write(event));
  }
}

/** A reader keeps each database's rows by its name, so a rename must not show. */
function underName(event: ChangeEvent, name: string): ChangeEvent {
  if (event.database.name === name) return event;
  const database = { ...event.database, name };
  if (!(event instanceof StoredBatch)) return { ...event, database };
  return new StoredBatch({ ...event, database }, event.isFirst, event.isLast, event.block);
}
