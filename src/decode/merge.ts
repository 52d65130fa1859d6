// Puts the changes of subtransactions that were stored apart into one log, in the order of the WAL.
//
// Only one member of a transaction runs at a time. If a member that began earlier writes again, it is a
// parent, and those that began after it have ended. So a stack of members is all that merging takes.

import type { TableShape } from "../catalog/shape.ts";
import { viewOf } from "../base/bytes.ts";
import { freeIfLarge } from "../base/large.ts";
import type { Lsn } from "../wal/lsn.ts";
import type { Block, ChangeLog } from "./change_log.ts";
import { Action, Entry } from "./entry.ts";
import type { OpenTransaction } from "./open_transaction.ts";

const NO_LIMIT: Lsn = 2n ** 64n;

/** What one xid has stored. */
export interface Member {
  readonly xid: number;
  readonly own: OpenTransaction;
}

/**
 * Appends the members' changes to `target`, which notes where each subtransaction's begin.
 *
 * @param keeps Whether to keep the changes of a table.
 */
export function merge(
  target: OpenTransaction,
  top: number,
  members: readonly Member[],
  keeps: (table: TableShape) => boolean = () => true,
): void {
  const stack: Mover[] = [];
  const moveUpTo = (limit: Lsn): void => {
    while (stack.at(-1)?.moveUpTo(limit)) stack.pop();
  };
  const byStart = (a: Member, b: Member): number =>
    Number(a.own.firstLsn - b.own.firstLsn) || a.xid - b.xid | 0;
  for (const { xid, own } of members.toSorted(byStart)) {
    moveUpTo(own.firstLsn);
    if (xid !== top) target.mark(xid);
    target.fault ??= own.fault;
    target.pendingDelete ??= own.pendingDelete;
    target.hasUnreadRows ||= own.hasUnreadRows;
    target.hasPointers ||= own.hasPointers;
    for (const oid of own.skipped ?? []) target.skip(oid);
    for (const [oid, error] of own.failed ?? []) (target.failed ??= new Map()).set(oid, error);
    stack.push(new Mover(own, target, keeps));
  }
  moveUpTo(NO_LIMIT);
}

/** Copies what one member has stored, a part at a time. */
class Mover {
  readonly #from: OpenTransaction;
  readonly #to: OpenTransaction;
  readonly #keeps: (table: TableShape) => boolean;
  readonly #changes: LogReader;
  readonly #chunkEvents: LogReader | undefined;
  /** For each of its tables that has come up, the index in the target, or -1. */
  readonly #tables: number[] = [];
  #valueIndex = 0;

  constructor(from: OpenTransaction, to: OpenTransaction, keeps: (table: TableShape) => boolean) {
    this.#from = from;
    this.#to = to;
    this.#keeps = keeps;
    this.#changes = new LogReader(from.log);
    this.#chunkEvents = from.chunkEvents && new LogReader(from.chunkEvents);
  }

  /** Copies all up to and at `limit`: a message has the LSN of its end. Returns whether nothing is left. */
  moveUpTo(limit: Lsn): boolean {
    const to = this.#to;
    const changes = this.#changes;
    while (changes.next(limit)) {
      const table = changes.isMessage ? 0 : this.#tables[changes.table] ??= this.#addTable();
      if (table < 0) continue;
      const { view, length } = changes.copyTo(to.log);
      view.setInt32(length - changes.size + Entry.table, table, true);
    }
    while (this.#chunkEvents?.next(limit)) this.#chunkEvents.copyTo(to.keepChunkEvents());
    const { values } = this.#from;
    while (values && this.#valueIndex < values.count && values.lsnAt(this.#valueIndex) <= limit) {
      to.keepValues().copy(values, this.#valueIndex++);
    }
    return changes.isDone && (this.#chunkEvents?.isDone ?? true) &&
      this.#valueIndex === (values?.count ?? 0);
  }

  #addTable(): number {
    const use = this.#from.tables[this.#changes.table];
    if (!this.#keeps(use.shape)) {
      this.#to.skip(use.shape.oid);
      return -1;
    }
    return use.hasRows ? this.#to.tableOfRow(use.shape) : this.#to.tables.push(use) - 1;
  }
}

/** Steps through a log whose items have their size and LSN where an {@link Entry} has them. */
class LogReader {
  /** The size of the current item. */
  size = 0;
  readonly #log: ChangeLog;
  /** A copy of one block, since adding to another log can make this one spill. */
  #bytes: Uint8Array = new Uint8Array();
  #view = viewOf(this.#bytes);
  #blockBytes = 0;
  #blockEnd = 0;
  #at = 0;

  constructor(log: ChangeLog) {
    this.#log = log;
  }

  get isDone(): boolean {
    return this.#at + this.size === this.#blockBytes && this.#blockEnd === this.#log.size;
  }

  get isMessage(): boolean {
    return this.#bytes[this.#at + Entry.action] === Action.message;
  }

  get table(): number {
    return this.#view.getInt32(this.#at + Entry.table, true);
  }

  /** Moves to the next item, unless that comes after `limit`. */
  next(limit: Lsn): boolean {
    if (this.isDone) return false;
    this.#at += this.size;
    this.size = 0;
    if (this.#at === this.#blockBytes) {
      this.#bytes = this.#log.readBlockAt(this.#blockEnd);
      this.#view = viewOf(this.#bytes);
      this.#blockBytes = this.#bytes.length;
      this.#blockEnd += this.#blockBytes;
      this.#at = 0;
    }
    if (this.#view.getBigUint64(this.#at + Entry.lsn, true) > limit) return false;
    this.size = this.#view.getInt32(this.#at + Entry.size, true);
    return true;
  }

  copyTo(log: ChangeLog): Block {
    const block = log.append(this.size);
    block.bytes.set(this.#bytes.subarray(this.#at, this.#at + this.size), block.length - this.size);
    if (this.#at + this.size === this.#blockBytes) freeIfLarge(this.#bytes);
    return block;
  }
}
