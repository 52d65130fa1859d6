// Counts the rows that each open xid has changed, from the types and flags of its records alone.
//
// Counts stay with the xid that made them, and are added up only at the commit, which lists the
// subtransactions that were not rolled back. So no earlier record need link those to their top.

import type { NamedTable } from "../../catalog/shape.ts";
import type { RecordReader } from "../../wal/record.ts";
import {
  DeleteFlag,
  InsertFlag,
  readHeapDelete,
  readHeapInsert,
  readHeapMultiInsert,
} from "../../wal/records/heap.ts";
import { Heap2Op, HeapOp, Rmgr } from "../../wal/rmgr.ts";

export interface Counts {
  inserts: number;
  updates: number;
  deletes: number;
  truncates: number;
}

export interface TableCounts extends Counts {
  readonly table: NamedTable;
}

export function noCounts(): Counts {
  return { inserts: 0, updates: 0, deletes: 0, truncates: 0 };
}

export function addCounts(sum: Counts, counts: Counts): void {
  sum.inserts += counts.inserts;
  sum.updates += counts.updates;
  sum.deletes += counts.deletes;
  sum.truncates += counts.truncates;
}

export class RowCounter {
  /** A transaction can have millions of subtransactions. Most change one table, and are spared a map. */
  readonly #byXid = new Map<number, TableCounts | Map<NamedTable, TableCounts>>();

  /** Takes any record about a table's pages. */
  count(record: RecordReader, table: NamedTable): void {
    const { rmid, op, xid } = record;
    if (rmid === Rmgr.heap2 && op === Heap2Op.multiInsert) {
      this.of(xid, table).inserts += readHeapMultiInsert(record).ntuples;
    }
    if (rmid !== Rmgr.heap) return;
    switch (op) {
      // An upsert's row counts once it is confirmed. If it loses a race, a super-delete takes it back.
      case HeapOp.insert:
        if (!(readHeapInsert(record).flags & InsertFlag.isSpeculative)) {
          this.of(xid, table).inserts++;
        }
        break;
      case HeapOp.confirm:
        this.of(xid, table).inserts++;
        break;
      case HeapOp.delete:
        if (!(readHeapDelete(record).flags & DeleteFlag.isSuper)) this.of(xid, table).deletes++;
        break;
      case HeapOp.update:
      case HeapOp.hotUpdate:
        this.of(xid, table).updates++;
    }
  }

  of(xid: number, table: NamedTable): Counts {
    const known = this.#byXid.get(xid);
    const found = known instanceof Map ? known.get(table) : known;
    if (found?.table === table) return found;
    const counts = { table, inserts: 0, updates: 0, deletes: 0, truncates: 0 };
    if (known instanceof Map) known.set(table, counts);
    else this.#byXid.set(xid, known ? new Map([[known.table, known], [table, counts]]) : counts);
    return counts;
  }

  /** Forgets xids that have ended, and returns the sum of their counts for each table. */
  take(xids: readonly number[]): Iterable<TableCounts> {
    const sums = new Map<NamedTable, TableCounts>();
    for (const xid of xids) {
      const known = this.#byXid.get(xid);
      if (!known) continue;
      this.#byXid.delete(xid);
      for (const counts of known instanceof Map ? known.values() : [known]) {
        const sum = sums.get(counts.table);
        if (sum) addCounts(sum, counts);
        else sums.set(counts.table, counts);
      }
    }
    return sums.values();
  }

  forget(isLost: (xid: number) => boolean): void {
    for (const xid of this.#byXid.keys()) if (isLost(xid)) this.#byXid.delete(xid);
  }
}
