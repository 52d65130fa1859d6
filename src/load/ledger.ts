// Tracks which tables of one database the destination has whole, and holds back the streamed changes
// that it must not get.
//
// A table is whole if it was loaded, or was created while it was chosen. Any other chosen table is due
// for a load, and its changes are held back, because that load will have them.

import type { Mirror } from "../catalog/mirror.ts";
import type { TableShape } from "../catalog/shape.ts";
import { loggedTables } from "../catalog/tables.ts";
import type { StoredBatch, Transaction } from "../decode/change_batch.ts";
import { bareKey, keyOf, type NameParts } from "../decode/ddl_effects.ts";
import { Action, EntryCursor, TruncateFlag } from "../decode/entry.ts";
import type { DecodedEvent } from "../decode/events.ts";
import type { TableUse } from "../decode/open_transaction.ts";
import { ByteWriter } from "../base/byte_writer.ts";
import type { Lsn } from "../wal/lsn.ts";
import { type Cut, sees } from "./cut.ts";

/** What the cursor keeps. */
export interface LedgerState {
  /** The OID of the database that all the other OIDs belong to. Older states lack it. */
  readonly database?: number;
  /** The OID of each whole table, and a text that is not used. */
  readonly whole: readonly (readonly [number, string])[];
  readonly cuts: readonly Cut[];
  /** Where the last load's snapshot was taken, and how many loads there have been. */
  readonly loaded?: { readonly lsn: Lsn; readonly timeline: number; readonly count?: number };
}

/** A load that the stream has yet to pass. */
interface PendingCut {
  readonly cut: Cut;
  readonly oids: ReadonlySet<number>;
  /** The OID of the table that was loaded under each name. */
  readonly owners: ReadonlyMap<string, number>;
}

/** Which of a transaction's entries are left out. Both lists go by table index. */
interface Held {
  readonly changes: readonly boolean[];
  readonly ddlTruncates: readonly boolean[];
}

export class Ledger {
  /** The tables that need a load. */
  readonly due = new Set<number>();
  loaded: LedgerState["loaded"];
  /** Set for a destination that follows DDL. Its reader keeps rows by table name, and not by OID. */
  byName: NameParts | undefined;
  /** The destination passes over the commits before this. */
  skippedBeforeLsn: Lsn = 0n;
  readonly #whole: Set<number>;
  #cuts: PendingCut[];
  #isSurveyed = false;
  readonly #cursor = new EntryCursor();
  readonly #out = new ByteWriter();

  constructor(
    readonly database: number,
    readonly isChosen: (table: TableShape) => boolean,
    saved: LedgerState | undefined,
  ) {
    this.#whole = new Set(saved?.whole.map(([oid]) => oid));
    this.loaded = saved?.loaded;
    this.#cuts = saved?.cuts.map(pendingCut) ?? [];
  }

  /** Whether every chosen table is known to be whole. */
  get hasAllTables(): boolean {
    return this.#isSurveyed && this.due.size === 0;
  }

  /** What to save in a cursor at `doneLsn`. It forgets the loads that the stream has passed by then. */
  state(doneLsn: Lsn): LedgerState {
    this.#cuts = this.#cuts.filter(({ cut }) => cut.untilLsn > doneLsn);
    const cuts = this.#cuts.map(({ cut }) => cut);
    const { database, loaded } = this;
    return { database, whole: Array.from(this.#whole, (oid) => [oid, ""]), cuts, loaded };
  }

  /** Finds the due tables, once in a run, since the options may have changed. The mirror is as of `lsn`. */
  survey(mirror: Mirror, lsn: Lsn): void {
    if (this.#isSurveyed) return;
    this.#isSurveyed = true;
    const tables = [...loggedTables(mirror, this.database)];
    const chosen = new Set(tables.filter(this.isChosen).map(({ oid }) => oid));
    for (const oid of new Set([...this.#whole, ...chosen])) {
      if (!this.#isInLoad(oid, lsn)) this.#record(oid, chosen.has(oid), this.#whole.has(oid));
    }
  }

  /** A load has been delivered. Those of the group that it did not find, as they were dropped, are due no more. */
  noteLoad(
    group: readonly number[],
    tables: readonly TableShape[],
    cut: Cut,
    timeline: number,
  ): void {
    for (const oid of group) this.due.delete(oid);
    for (const table of tables) this.#whole.add(table.oid);
    const parts = { namesRoots: this.byName?.namesRoots };
    const names = this.byName && tables.map((table) => keyOf(table, parts));
    this.#cuts.push(pendingCut({ ...cut, tables: tables.map(({ oid }) => oid), names }));
    this.loaded = { lsn: cut.untilLsn, timeline, count: (this.loaded?.count ?? 0) + 1 };
  }

  /**
   * Makes a whole table due again, for a destination that could not express one of its changes. Returns
   * false if that has to wait, because the stream is at `lsn` and has yet to pass the table's last load.
   */
  reload(oid: number, lsn: Lsn): boolean {
    if (this.#isInLoad(oid, lsn)) return false;
    if (this.#whole.has(oid)) this.#record(oid, true, false);
    return true;
  }

  /** Whether the destination gets what the transaction in hand does to a table that stays chosen. */
  passes(table: TableShape, transaction: Transaction): boolean {
    return this.#whole.has(table.oid) && !this.#isOvertaken(table, transaction);
  }

  /** The events without the row changes that a load has or will have. Each lasts until the next. */
  *filter(events: Iterable<DecodedEvent>): Generator<DecodedEvent> {
    let held: Held | undefined;
    for (const event of events) {
      if (event.kind === "rows" && event.isFirst) held = this.#commit(event);
      yield event.kind === "rows" && held ? this.#without(event, held) : event;
    }
  }

  /** Returns which of a transaction's tables are held back, if any is. */
  #commit({ tables, transaction, commit }: StoredBatch): Held | undefined {
    const { commitLsn } = transaction;
    const { definitions, skipped, incomplete } = commit!;
    // The rows that a table gets just before it is dropped or leaves the selection are still delivered.
    const leaving = new Set<number>();
    const leave = (oid: number, isNew = false): void => {
      if (this.#isInLoad(oid, commitLsn)) return;
      if (isNew || this.#whole.has(oid)) leaving.add(oid);
      this.#record(oid, false, false);
    };
    const transient = definitions && this.#isSurveyed ? new Set(definitions.transient) : undefined;
    for (const oid of definitions?.dropped ?? []) leave(oid, transient?.has(oid));
    for (const oid of definitions?.unlogged ?? []) leave(oid);
    for (const [oid, { shape, isNew }] of definitions?.tables ?? []) {
      if (!this.isChosen(shape)) leave(oid, isNew);
      else if (!this.#isInLoad(oid, commitLsn)) {
        // The earlier run that delivered this commit may not have chosen the new table.
        const isPassedOver = isNew && commitLsn < this.skippedBeforeLsn;
        const hasUnsentRows = isPassedOver || skipped?.has(oid) || incomplete?.has(oid) ||
          tables.some((use) => use.shape.oid === oid && !this.isChosen(use.shape));
        this.#record(oid, true, !hasUnsentRows && (isNew || this.#whole.has(oid)));
      }
    }
    // Renaming a parent can take a partition out of the selection and back, with no definition of it.
    for (const oid of skipped ?? []) {
      if (this.#isInLoad(oid, commitLsn) || !this.#whole.delete(oid)) continue;
      this.#isSurveyed = false;
    }
    const isHeld = ({ shape }: TableUse): boolean =>
      (!this.#whole.has(shape.oid) && !leaving.has(shape.oid)) ||
      this.#isOvertaken(shape, transaction);
    const isLoadedName = ({ shape }: TableUse): boolean =>
      this.#loadedAs(shape, commitLsn) !== undefined;
    if (!tables.some((use) => isHeld(use) || isLoadedName(use))) return undefined;
    return { changes: tables.map(isHeld), ddlTruncates: tables.map(isLoadedName) };
  }

  /** Whether a load has put a later state in the place of what a transaction does to a table. */
  #isOvertaken(table: TableShape, transaction: Transaction): boolean {
    // A load is ahead of the stream, and its table may have taken another table's name in between.
    // That other table's changes and its truncate would then fall on the loaded rows.
    return this.#isSeen(table.oid, transaction) ||
      (this.#loadedAs(table, transaction.commitLsn) ?? table.oid) !== table.oid;
  }

  /** The table that a load from after `lsn` has put under this table's name, if there is one. */
  #loadedAs(table: TableShape, lsn: Lsn): number | undefined {
    const { byName } = this;
    if (!byName || this.#cuts.length === 0) return undefined;
    const key = keyOf(table, byName);
    return this.#cuts.findLast(({ cut, owners }) => lsn < cut.untilLsn && owners.has(key))
      ?.owners.get(key);
  }

  #without(batch: StoredBatch, held: Held): StoredBatch {
    const out = this.#out;
    const cursor = batch.entries(this.#cursor);
    out.clear();
    for (let start = 0; cursor.next(); start = cursor.nextStart) {
      const isByDdl = cursor.action === Action.truncate && cursor.flags & TruncateFlag.isByDdl;
      const isHeld = isByDdl ? held.ddlTruncates : held.changes;
      if (cursor.action !== Action.message && isHeld[cursor.table]) continue;
      out.copy(cursor.bytes, cursor.view, start, cursor.nextStart);
    }
    return batch.with(out);
  }

  /** Records a table as whole, as due or as not chosen. */
  #record(oid: number, isChosen: boolean, hasAllRows: boolean): void {
    if (isChosen && hasAllRows) this.#whole.add(oid);
    else this.#whole.delete(oid);
    if (isChosen && !hasAllRows) this.due.add(oid);
    else this.due.delete(oid);
  }

  /** Whether the snapshot that a table was loaded from sees a transaction. */
  #isSeen(oid: number, { xid, commitLsn }: Pick<Transaction, "xid" | "commitLsn">): boolean {
    return this.#cuts.some(({ cut, oids }) =>
      commitLsn < cut.untilLsn && oids.has(oid) && sees(cut, xid)
    );
  }

  /** Whether a table was loaded from a snapshot that is ahead of `lsn`. */
  #isInLoad(oid: number, lsn: Lsn): boolean {
    return this.#cuts.some(({ cut, oids }) => lsn < cut.untilLsn && oids.has(oid));
  }
}

function pendingCut(cut: Cut): PendingCut {
  // Each name goes in with its schema and without, since the format's options may change.
  const owners = cut.names?.flatMap((key, index) =>
    [key, bareKey(key)].map((name) => [name, cut.tables[index]] as const)
  );
  return { cut, oids: new Set(cut.tables), owners: new Map(owners) };
}
