// Applies WAL records and whole pages to a mirrored catalog, which keeps only the rows that are live
// or may yet be.

import { Infomask, type PageTuple, readHeapPage } from "../heap/page.ts";
import { blocksIn, isImaged, type PageStore, redoRecord } from "../heap/redo.ts";
import { bytesOf, spanOf } from "../heap/tuple.ts";
import type { Locator, RecordReader } from "../wal/record.ts";
import { heapBlock, readHeapInsert, readHeapUpdate, writesTuples } from "../wal/records/heap.ts";
import { HeapOp, Rmgr } from "../wal/rmgr.ts";
import { inconsistent, type MirrorHeap, type NewRow } from "./heap.ts";
import type { Transactions } from "./transactions.ts";

/** Xids below this are special: invalid, bootstrap and frozen. */
const FIRST_NORMAL_XID = 3;

/** What a record did to a catalog. */
export interface RedoResult {
  /** The blocks that were replaced from an image. */
  readonly imaged: number[];
  /** The tuple that an insert or update wrote. */
  readonly written?: { block: number; line: number };
  /** For an update that copies from a tuple that the heap lacks: how many leading bytes it copies. */
  readonly unknownPrefixBytes?: number;
}

/** Redoes a record on the file whose rows `heap` holds. */
export function redo(
  file: Locator,
  heap: MirrorHeap,
  record: RecordReader,
  transactions: Transactions,
): RedoResult {
  const blocks = blocksIn(file, record);
  if (writesTuples(record)) {
    for (const { block } of blocks) transactions.noteWrite(record.xid, heap, block);
  }
  const store: PageStore = {
    restorePage: (block, page) => loadPage(heap, block, page, transactions),
    initPage: (block) => heap.replaceRows(block, []),
    tupleAt(block, line) {
      const row = heap.rowAt(block, line);
      return row && spanOf(row.tuple);
    },
    insert: (block, line, span, xmin) =>
      heap.put(block, { line, xmin, xmax: 0, tuple: bytesOf(span) }),
    overwrite: (block, line, span) =>
      heap.put(block, { ...heap.rowAt(block, line)!, line, tuple: bytesOf(span) }),
    markDeleted: (block, line, xmax) => heap.markDeleted(block, line, xmax),
    inconsistent,
  };
  const imaged = blocks.filter(isImaged).map(({ block }) => block);
  if (!redoRecord(store, file, record)) {
    return { imaged, unknownPrefixBytes: readHeapUpdate(record).prefixlen };
  }
  if (!writesTuples(record) || record.rmid !== Rmgr.heap || record.op === HeapOp.delete) {
    return { imaged };
  }
  const line = record.op === HeapOp.insert
    ? readHeapInsert(record).offnum
    : readHeapUpdate(record).newOffnum;
  return { imaged, written: { block: heapBlock(record).block, line } };
}

/** Replaces a block with the rows of a page that are live or may yet be. */
export function loadPage(
  heap: MirrorHeap,
  block: number,
  page: Uint8Array,
  transactions: Transactions,
): void {
  const tuples = readHeapPage(page);
  if (!tuples) throw inconsistent(`block ${block} of catalog ${heap.catalog.oid} is no heap page`);
  const rows: NewRow[] = [];
  for (const tuple of tuples) {
    const xmin = openCreator(tuple, transactions);
    const xmax = openDeleter(tuple, transactions);
    if (xmin === undefined || xmax === undefined) continue;
    transactions.noteWrite(xmin, heap, block);
    transactions.noteWrite(xmax, heap, block);
    rows.push({ ...tuple, xmin, xmax });
  }
  heap.replaceRows(block, rows);
}

/** The creator if it is open, 0 if it committed, undefined if it aborted. */
function openCreator(
  { xmin, infomask }: PageTuple,
  transactions: Transactions,
): number | undefined {
  if (infomask & Infomask.xminCommitted) return 0;
  if (xmin < FIRST_NORMAL_XID) return xmin === 0 ? undefined : 0;
  // A hint can be lost, and a later image would then show the row without it.
  if (infomask & Infomask.xminInvalid) transactions.aborted.add(xmin);
  const outcome = infomask & Infomask.xminInvalid ? "aborted" : transactions.outcomeOf(xmin);
  return outcome === "open" ? xmin : outcome === "committed" ? 0 : undefined;
}

/** The deleter if it is open, 0 if there is none or it aborted, undefined if it committed. */
function openDeleter(
  { xmax, infomask }: PageTuple,
  transactions: Transactions,
): number | undefined {
  const isMulti = infomask & Infomask.xmaxIsMulti;
  if (xmax === 0) return 0;
  if (infomask & Infomask.xmaxInvalid) {
    if (!isMulti && transactions.history?.outcomeOf(xmax) === "aborted") {
      transactions.aborted.add(xmax);
    }
    return 0;
  }
  if (infomask & Infomask.xmaxCommitted) return undefined;
  const xid = isMulti ? transactions.updaterOf(xmax) : xmax;
  if (!xid) return xid;
  if (isMulti) transactions.noteUpdater(xmax, xid);
  const outcome = transactions.outcomeOf(xid);
  return outcome === "open" ? xid : outcome === "aborted" ? 0 : undefined;
}
