// The destination of `undo`. It keeps the chosen transactions' rows as they are stored, since how they
// must be written depends on all the DDL up to the end of the WAL.

import type { TableShape } from "../../catalog/shape.ts";
import type { StoredBatch } from "../../decode/change_batch.ts";
import { ChangeLog, type LogStore } from "../../decode/change_log.ts";
import { Action, Entry, EntryCursor } from "../../decode/entry.ts";
import type { ChangeEvent } from "../../decode/events.ts";
import type { Destination, Receipt } from "../../run/destination.ts";
import { xidPrecedes } from "../../wal/xid.ts";
import type { Commit } from "./commit_choice.ts";
import type { SchemaHistory } from "./schema_history.ts";

/** One shape of a table, as the chosen transactions used it. */
export interface Use {
  readonly shape: TableShape;
  /** Its place among all the uses. */
  readonly index: number;
  /** The first commit that used it. */
  readonly commit: Commit;
  /** The oldest transaction that used it. */
  firstXid: number;
  /** Whether any of its rows was updated or deleted. */
  hasOldRows: boolean;
  /** Whether any was inserted or updated. */
  hasNewRows: boolean;
}

/** A summary names no more commits than this. */
const MAX_LISTED_COMMITS = 10;

export class Collector implements Destination {
  /** Counts the transactions that changed rows. */
  readonly delivered = { transactions: 0, bytes: 0 };
  readonly uses: Use[] = [];
  /** The first few commits that changed rows, and the last. */
  readonly commits: Commit[] = [];
  lastCommit: Commit | undefined;
  readonly #history: SchemaHistory;
  /** Entries in commit order, each with the index of its use in place of its table's. */
  readonly #log: ChangeLog;
  readonly #useOfShape = new Map<TableShape, Use>();
  readonly #cursor = new EntryCursor();

  constructor(store: LogStore, history: SchemaHistory) {
    this.#log = new ChangeLog(store);
    this.#history = history;
  }

  write(event: ChangeEvent): undefined {
    if (event.kind !== "rows") return;
    const { xid } = event.transaction;
    const cursor = event.entries(this.#cursor);
    let use: Use | undefined;
    for (let start = 0; cursor.next(); start = cursor.nextStart) {
      if (cursor.action === Action.message) continue;
      const { shape } = event.tables[cursor.table];
      if (cursor.action === Action.truncate) this.#history.noteTruncate(xid, shape);
      else if (cursor.action === Action.rewrite) this.#history.noteRewrite(xid, shape);
      else {
        if (use?.shape !== shape) use = this.#use(shape, event);
        if (cursor.action !== Action.insert) use.hasOldRows = true;
        if (cursor.action !== Action.delete) use.hasNewRows = true;
        const size = cursor.nextStart - start;
        const { bytes, view, length } = this.#log.append(size);
        bytes.set(cursor.bytes.subarray(start, cursor.nextStart), length - size);
        view.setInt32(length - size + Entry.table, use.index, true);
      }
    }
  }

  /** Shows every change in commit order, and then forgets them. */
  drain(visit: (cursor: EntryCursor, use: Use) => void): void {
    const cursor = this.#cursor;
    for (const { bytes, view, length } of this.#log.blocks()) {
      for (cursor.open(bytes, view, length); cursor.next();) visit(cursor, this.uses[cursor.table]);
    }
    this.discard();
  }

  discard(): void {
    this.#log.close();
  }

  prepare(): Promise<Receipt> {
    return Promise.resolve({});
  }

  hasDelivered(): Promise<boolean> {
    return Promise.resolve(false);
  }

  close(): Promise<void> {
    return Promise.resolve();
  }

  #use(shape: TableShape, { transaction }: StoredBatch): Use {
    const { xid, commitLsn: lsn, time } = transaction;
    if (this.lastCommit?.lsn !== lsn) {
      this.lastCommit = { xid, lsn, time };
      if (this.delivered.transactions++ < MAX_LISTED_COMMITS) this.commits.push(this.lastCommit);
    }
    let use = this.#useOfShape.get(shape);
    if (!use) {
      const [index, commit] = [this.uses.length, this.lastCommit];
      use = { shape, index, commit, firstXid: xid, hasOldRows: false, hasNewRows: false };
      this.uses.push(use);
      this.#useOfShape.set(shape, use);
    }
    if (xidPrecedes(xid, use.firstXid)) use.firstXid = xid;
    return use;
  }
}
