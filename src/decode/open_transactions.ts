// The transactions that have records in the WAL so far and no end, and what a restart needs of them.
//
// At `wal_level=logical` a subtransaction names its top in its first record, and writes to its top's log.
// Below that it counts as a transaction of its own, until its top commits or an assignment record lists it.
// PostgreSQL writes one of those for every 64 subtransactions.

import type { TableShape } from "../catalog/shape.ts";
import { decide } from "../catalog/shape_choice.ts";
import type { RecordReader } from "../wal/record.ts";
import { readXactAssignment, type XactEnd } from "../wal/records/xact.ts";
import { topOfAborted, xidPrecedes } from "../wal/xid.ts";
import type { LogStore } from "./change_log.ts";
import { type Member, merge } from "./merge.ts";
import { OpenTransaction } from "./open_transaction.ts";
import { XidMap } from "./xid_map.ts";

/**
 * What a run must know of a transaction that is open at its restart point, and that had changed no
 * chosen table by then: its xid, and the OIDs of the other tables that it had changed. A run that follows several
 * databases adds the OID of the one that those tables are in.
 */
export type OpenState = readonly [xid: number, skipped: readonly number[], database?: number];

export class OpenTransactions {
  /** Whether the WAL is being written at `wal_level=logical`. */
  isLogical = true;
  /** The top of each open subtransaction, where the WAL has named it. */
  readonly tops: Map<number, number> = new Map();
  readonly #byXid = new XidMap<OpenTransaction>();
  readonly #store: LogStore;
  readonly #needsAllValues: boolean;

  /**
   * @param needsAllValues Whether the long values of every table count as chosen changes. A shadow's
   * reader must be told of each, since any table may be chosen later.
   */
  constructor(store: LogStore, needsAllValues: boolean) {
    this.#store = store;
    this.#needsAllValues = needsAllValues;
  }

  /** How many of them have stored changes. */
  get countWithChanges(): number {
    return this.#xidsWith(({ log }) => log.size > 0).length;
  }

  /** Whether a transaction or subtransaction has begun, and has not ended. */
  has(xid: number): boolean {
    return this.#byXid.has(xid) || this.tops.has(xid);
  }

  /** Where to store the changes of an xid, starting with this record. */
  of(xid: number, record?: RecordReader): OpenTransaction {
    const owner = this.isLogical ? this.tops.get(xid) ?? xid : xid;
    let transaction = this.#byXid.get(owner);
    if (!transaction) {
      this.#byXid.add(owner, transaction = new OpenTransaction(this.#store));
      if (record && !this.isLogical) transaction.firstLsn = record.lsn;
    }
    if (owner !== xid) transaction.mark(xid);
    return transaction;
  }

  /** Takes an assignment record. Merging now keeps a million subtransactions from taking a log each. */
  assign(record: RecordReader): void {
    if (this.isLogical) return;
    const { xtop, xsub } = readXactAssignment(record);
    for (const subxid of xsub) this.tops.set(subxid, xtop);
    const merged = this.of(xtop, record).merged ?? new OpenTransaction(this.#store);
    const xids = this.#byXid.keys().filter((xid) => xid === xtop || this.tops.get(xid) === xtop);
    const members = this.#membersAmong(xids);
    merge(merged, xtop, members);
    for (const { xid, own } of members) {
      const goesOn = own.isInStatement || own.rewriting !== 0;
      const { chunkOverflow } = own;
      own.merged = undefined;
      if (goesOn) own.chunkOverflow = undefined;
      this.#close(xid);
      if (goesOn) this.of(xid, record).takeOverStatement(own, chunkOverflow);
    }
    this.of(xtop, record).merged = merged;
  }

  /**
   * All that a committing transaction has stored, if anything. It lasts until {@link end}.
   *
   * @param selects Whether a table is chosen, for one whose name is known only now.
   */
  gather(
    { xid, subxacts }: XactEnd,
    selects: (table: TableShape) => boolean,
  ): OpenTransaction | undefined {
    let whole = this.#byXid.get(xid);
    if (subxacts.length > 0 || whole?.merged) {
      const members = this.#membersAmong([xid, ...subxacts]);
      whole = members.length > 1 || whole?.merged ? this.#join(xid, members) : members[0]?.own;
    }
    if (!whole?.tables.some(({ shape }) => shape.undecided)) return whole;
    const xids = new Set([xid, ...subxacts]);
    for (const [index, use] of whole.tables.entries()) {
      const shape = use.shape.undecided ? decide(use.shape.undecided, xids) : use.shape;
      if (shape) whole.tables[index] = { ...use, shape };
      else whole.hasUnreadRows = whole.hasUndecidedRows = true;
    }
    if (whole.hasUndecidedRows) return whole;
    const isAllChosen = whole.tables.every(({ shape }) => selects(shape));
    return isAllChosen ? whole : this.#join(xid, [{ xid, own: whole }], selects);
  }

  /** Takes a commit, after {@link gather}, or an abort. */
  end(record: RecordReader, end: XactEnd): void {
    const { xid, subxacts } = end;
    const top = end.isCommit ? undefined : topOfAborted(end, this.tops);
    const open = top === undefined ? undefined : this.#byXid.get(top);
    const marked = open?.merged ?? open;
    if (marked && !marked.rollBack([xid, ...subxacts])) {
      marked.fault = record.malformed("an abort that leaves out a later subtransaction");
    }
    this.#drop(xid);
    for (const subxid of subxacts) this.#drop(subxid);
  }

  /** Drops the transactions that have ended with no record. */
  forget(hasEnded: (xid: number) => boolean): void {
    for (const xid of [...this.#byXid.keys(), ...this.tops.keys()]) {
      if (hasEnded(xid)) this.#drop(xid);
    }
  }

  /** Returns a function that is true once every transaction that needs earlier WAL has ended. */
  watch(): () => boolean {
    const awaited = this.#xidsNeedingWal();
    return () => !awaited.some((xid) => this.has(xid));
  }

  /** What to save with a restart point here: the open transactions that need no earlier WAL. */
  states(): OpenState[] {
    const awaited = new Set(this.#xidsNeedingWal());
    return this.#byXid.keys().filter((xid) => !awaited.has(xid))
      .map((xid) => [xid, this.#partsOf(xid).flatMap(({ skipped = [] }) => [...skipped])]);
  }

  /** The xids of the transactions that have changed none of these tables so far. */
  unrelatedTo(tables: ReadonlySet<number>): number[] {
    const related = this.#xidsWith(({ tables: uses, skipped = [] }) =>
      [...uses.map(({ shape }) => shape.oid), ...skipped].some((oid) => tables.has(oid))
    );
    // Any older xid may prove to be the top of one that has.
    const mayBeTop = (xid: number): boolean =>
      !this.isLogical && related.some((other) => xidPrecedes(xid, other));
    return this.#byXid.keys().filter((xid) => !related.includes(xid) && !mayBeTop(xid));
  }

  /** Merges members into one, which takes the place of the top's own. */
  #join(
    top: number,
    members: readonly Member[],
    keeps?: (table: TableShape) => boolean,
  ): OpenTransaction {
    const own = this.#byXid.get(top);
    const whole = own?.merged ?? new OpenTransaction(this.#store);
    merge(whole, top, members, keeps);
    if (own) own.merged = undefined;
    this.#close(top);
    this.#byXid.add(top, whole);
    return whole;
  }

  #membersAmong(xids: readonly number[]): Member[] {
    const members = [];
    for (const xid of xids) {
      const own = this.#byXid.get(xid);
      if (own) members.push({ xid, own });
    }
    return members;
  }

  /** The xids whose changes a run would miss that started here. */
  #xidsNeedingWal(): number[] {
    return this.#xidsWith(({ hasChosenChanges, values }) =>
      hasChosenChanges || (this.#needsAllValues && !!values?.count)
    );
  }

  #xidsWith(test: (stored: OpenTransaction) => boolean): number[] {
    return this.#byXid.keys().filter((xid) => this.#partsOf(xid).some(test));
  }

  #partsOf(xid: number): OpenTransaction[] {
    const own = this.#byXid.get(xid)!;
    return own.merged ? [own.merged, own] : [own];
  }

  #drop(xid: number): void {
    this.#close(xid);
    if (this.tops.size > 0) this.tops.delete(xid);
  }

  #close(xid: number): void {
    this.#byXid.get(xid)?.close();
    this.#byXid.delete(xid);
  }
}
