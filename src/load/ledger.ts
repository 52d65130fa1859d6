// Which tables the destination has whole, and which streamed changes it must therefore not get.
//
// A table is whole if it was loaded, or was made while it was chosen. The changes of any other are
// held back, because the load that is due will have them.

import type { Mirror } from "../catalog/mirror.ts";
import type { TableShape } from "../catalog/shape.ts";
import { loggedTable, loggedTables } from "../catalog/tables.ts";
import { StoredBatch, type Transaction } from "../changes/change_batch.ts";
import { Action, EntryCursor } from "../changes/entry.ts";
import type { Boundary } from "../filter/boundaries.ts";
import { ByteWriter } from "../values/byte_writer.ts";
import { type Lsn, maxLsn } from "../wal/lsn.ts";
import { type Cut, sees } from "./cut.ts";

/** What the cursor keeps. */
export interface LedgerState {
  /** The OID and the place of each whole table. */
  readonly whole: readonly (readonly [number, string])[];
  readonly cuts: readonly Cut[];
  /** The loads so far hold commits up to here. */
  readonly loadedLsn: Lsn;
}

/** Where a table's rows go, or undefined if it is not chosen. */
export type PlaceOf = (table: TableShape) => string | undefined;

export class Ledger {
  /** The tables that need a load. */
  readonly due = new Set<number>();
  loadedLsn: Lsn;
  readonly #mirror: Mirror;
  readonly #placeOf: PlaceOf;
  readonly #whole: Map<number, string>;
  #cuts: (Cut & { readonly oids: ReadonlySet<number> })[] = [];
  /** For tables that are not whole, the places that their rows had. */
  readonly #seen = new Map<number, Set<string | undefined>>();
  /** The tables that this batch creates. */
  readonly #born = new Set<number>();
  /** Up to here, the ledger already has what the WAL says. */
  readonly #knownLsn: Lsn;
  #endLsn: Lsn = 0n;
  #isSurveyed = false;
  readonly #cursor = new EntryCursor();
  readonly #out = new ByteWriter();

  constructor(mirror: Mirror, placeOf: PlaceOf, doneLsn: Lsn, saved: LedgerState | undefined) {
    this.#mirror = mirror;
    this.#placeOf = placeOf;
    this.#knownLsn = doneLsn;
    this.#whole = new Map(saved?.whole);
    this.loadedLsn = saved?.loadedLsn ?? 0n;
    for (const cut of saved?.cuts ?? []) this.#cuts.push({ ...cut, oids: new Set(cut.tables) });
  }

  /** For a cursor that says `doneLsn`. */
  state(doneLsn: Lsn): LedgerState {
    this.#cuts = this.#cuts.filter(({ untilLsn }) => untilLsn > doneLsn);
    const cuts = this.#cuts.map(({ oids: _, ...cut }) => cut);
    return { whole: [...this.#whole], cuts, loadedLsn: this.loadedLsn };
  }

  /** Whether every chosen table is known to be whole. */
  get isSettled(): boolean {
    return this.#isSurveyed && this.due.size === 0;
  }

  isChosen(table: TableShape): boolean {
    return this.#placeOf(table) !== undefined;
  }

  /** Before a batch is decoded. */
  begin(boundaries: readonly Boundary[], endLsn: Lsn): void {
    this.#endLsn = endLsn;
    for (const { kind, affected, lsn } of boundaries) {
      if (kind !== "commit" || lsn < this.#knownLsn) continue;
      for (const { oid, change } of affected) {
        if (change === "created" || change === "transient") this.#born.add(oid);
      }
    }
  }

  /** A row has been written in this shape. Returns whether it is chosen. */
  note(table: TableShape): boolean {
    const { oid } = table;
    const place = this.#placeOf(table);
    if (!this.#whole.has(oid)) this.#seen.set(oid, (this.#seen.get(oid) ?? new Set()).add(place));
    // It has left the selection, if only within this batch or a transaction that is still open.
    else if (place === undefined && this.#isCurrent(oid) && this.#whole.delete(oid)) {
      this.due.add(oid);
    }
    return place !== undefined;
  }

  /** After a batch is decoded. With `isLive`, commits are being delivered. */
  end(boundaries: readonly Boundary[], isLive: boolean): void {
    const mirror = this.#mirror;
    const database = mirror.database!;
    for (const oid of isLive ? this.#born : []) {
      this.#review(oid, loggedTable(mirror, database, oid));
    }
    this.#born.clear();
    for (const { kind, affected, captureAll } of boundaries) {
      for (const { oid, change } of kind === "command" ? [] : affected) {
        if (kind === "commit" && isLive) this.#review(oid, loggedTable(mirror, database, oid));
        if (kind === "commit" || change === "created") this.#seen.delete(oid);
        // A partition is chosen and placed by its ancestors' names.
        const isParent = change === "altered" && mirror.view(database).relation(oid)?.kind === "p";
        if (isParent) this.#isSurveyed = false;
      }
      if (captureAll) this.#isSurveyed = false;
    }
  }

  /** Looks at every table, if that is due. The mirror must be as of `lsn`. */
  survey(lsn: Lsn): void {
    if (this.#isSurveyed || lsn < this.#knownLsn) return;
    this.#isSurveyed = true;
    this.#endLsn = lsn + 1n;
    const gone = new Set(this.#whole.keys());
    for (const table of loggedTables(this.#mirror, this.#mirror.database!)) {
      gone.delete(table.oid);
      this.#review(table.oid, table);
    }
    for (const oid of gone) this.#review(oid, undefined);
  }

  /** A load has been delivered. Tables that it could not have are no longer due either. */
  loaded(tables: readonly TableShape[], cut: Cut): void {
    this.due.clear();
    for (const table of tables) this.#whole.set(table.oid, this.#placeOf(table)!);
    this.#cuts.push({ ...cut, oids: new Set(cut.tables) });
    this.loadedLsn = maxLsn(this.loadedLsn, cut.untilLsn);
  }

  /** The batches without the row changes that a load has or will have. Each lasts until the next. */
  *sift(batches: Iterable<StoredBatch>): Generator<StoredBatch> {
    let isHeld: boolean[] | undefined;
    for (const batch of batches) {
      if (batch.isFirst) isHeld = this.#heldOf(batch);
      yield isHeld ? this.#without(batch, isHeld) : batch;
    }
  }

  isWhole(oid: number): boolean {
    return this.#whole.has(oid);
  }

  /** Whether a load has, or will have, what a transaction of this batch did to a table. */
  holds(oid: number, { xid, commitLsn }: Pick<Transaction, "xid" | "commitLsn">): boolean {
    return (!this.#whole.has(oid) && !this.#born.has(oid)) ||
      this.#cuts.some((cut) => commitLsn < cut.untilLsn && cut.oids.has(oid) && sees(cut, xid));
  }

  #heldOf({ tables, transaction }: StoredBatch): boolean[] | undefined {
    const isHeld = ({ shape }: { shape: TableShape }): boolean =>
      this.holds(shape.oid, transaction);
    return tables.some(isHeld) ? tables.map(isHeld) : undefined;
  }

  #without(batch: StoredBatch, isHeld: readonly boolean[]): StoredBatch {
    const out = this.#out;
    const cursor = batch.entries(this.#cursor);
    out.length = 0;
    for (let start = 0; cursor.next(); start = cursor.nextStart) {
      if (cursor.action <= Action.rewrite && isHeld[cursor.table]) continue;
      out.copy(cursor.bytes, cursor.view, start, cursor.nextStart);
    }
    const { transaction, isFirst, isLast, tables, texts } = batch;
    return new StoredBatch(transaction, isFirst, isLast, out, tables, texts);
  }

  #review(oid: number, table: TableShape | undefined): void {
    if (!this.#isCurrent(oid)) return;
    const place = table && this.#placeOf(table);
    const isNew = this.#born.delete(oid) &&
      [...this.#seen.get(oid) ?? []].every((seen) => seen === place);
    if (place !== undefined && (isNew || this.#whole.get(oid) === place)) {
      return void this.#whole.set(oid, place);
    }
    this.#whole.delete(oid);
    if (place === undefined) this.due.delete(oid);
    else this.due.add(oid);
  }

  /** Whether the mirror knows more of a table than the ledger does. */
  #isCurrent(oid: number): boolean {
    return this.#endLsn > this.#knownLsn &&
      !this.#cuts.some(({ oids, untilLsn }) => this.#endLsn <= untilLsn && oids.has(oid));
  }
}
