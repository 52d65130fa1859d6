// The transactions that have records in the WAL so far and no end, and what a restart needs of them.

import type { OpenTransaction } from "./open_transaction.ts";
import { XidMap } from "./xid_map.ts";

/**
 * What a run must know of a transaction that is open at its restart point, and that had changed no
 * chosen table by then: its xid, and the OIDs of the other tables that it had changed.
 */
export type OpenState = readonly [xid: number, skipped: readonly number[]];

/** Open transactions, by their top-level xid. */
export class OpenTransactions extends XidMap<OpenTransaction> {
  readonly #needsAllValues: boolean;

  /**
   * @param needsAllValues Whether the long values of every table count as chosen changes. A shadow's
   * reader must be told of each, since any table may be chosen later.
   */
  constructor(needsAllValues: boolean) {
    super();
    this.#needsAllValues = needsAllValues;
  }

  /** How many of them have stored changes. */
  get countWithChanges(): number {
    return this.keys().filter((xid) => this.get(xid)!.log.size > 0).length;
  }

  /** Returns a function that is true once every transaction that needs earlier WAL has ended. */
  watch(): () => boolean {
    const awaited = this.keys().filter((xid) => this.#needsItsWal(xid));
    return () => !awaited.some((xid) => this.has(xid));
  }

  /** What to save with a restart point here: the open transactions that need no earlier WAL. */
  states(): OpenState[] {
    return this.keys().filter((xid) => !this.#needsItsWal(xid))
      .map((xid) => [xid, [...this.get(xid)!.skipped ?? []]]);
  }

  /** The xids of the transactions that have changed none of these tables so far. */
  unrelatedTo(tables: ReadonlySet<number>): number[] {
    return this.keys().filter((xid) => {
      const { tables: uses, skipped = [] } = this.get(xid)!;
      return ![...uses.map(({ shape }) => shape.oid), ...skipped].some((oid) => tables.has(oid));
    });
  }

  /** Whether a run that started here, in the middle of this transaction, would miss something. */
  #needsItsWal(xid: number): boolean {
    const { hasChosenChanges, values } = this.get(xid)!;
    return hasChosenChanges || (this.#needsAllValues && !!values?.count);
  }
}
