// Applies WAL records and whole pages to a mirrored catalog.

import { concat } from "../base/bytes.ts";
import { Infomask, type PageTuple, readHeapPage } from "../heap/page.ts";
import {
  CUT_HEADER_BYTES,
  Delete,
  forEachInsertedTuple,
  Insert,
  MultiInsert,
  Update,
  writesTuples,
} from "../wal/records/heap.ts";
import { restoreImage } from "../wal/image.ts";
import {
  type BlockReference,
  Fork,
  ImageFlag,
  type Locator,
  type RecordReader,
} from "../wal/record.ts";
import { HeapOp, INIT_PAGE, OP_MASK, Rmgr } from "../wal/rmgr.ts";
import { inconsistent, type MirrorHeap, type NewRow } from "./heap.ts";
import { dataOffsetOf } from "./row_page.ts";
import type { Transactions } from "./transactions.ts";

/** Xids below this are special: invalid, bootstrap and frozen. */
const FIRST_NORMAL_XID = 3;

/** What a record did to a heap. */
export interface RedoResult {
  /** The blocks that were replaced from an image. */
  readonly imaged: number[];
  /** The row that an insert or update wrote. */
  written?: { block: number; line: number };
  /** For an update that copies from a row the mirror lacks: how many leading bytes it copies. */
  unknownPrefixBytes?: number;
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

/** Redoes a record on the file whose rows `heap` holds. */
export function redo(
  file: Locator,
  heap: MirrorHeap,
  record: RecordReader,
  transactions: Transactions,
): RedoResult {
  const result: RedoResult = { imaged: [] };
  const isWrite = writesTuples(record);
  for (const block of record.blocks.slice(0, record.blockCount)) {
    if (block.fork !== Fork.main || block.relNumber !== file.relNumber) continue;
    if (isWrite) transactions.noteWrite(record.xid, heap, block.block);
    // An image already includes the record's change.
    if (!isImaged(block)) continue;
    loadPage(heap, block.block, restoreImage(record, block), transactions);
    result.imaged.push(block.block);
  }
  const isInplace = record.rmid === Rmgr.heap && (record.info & OP_MASK) === HeapOp.inplace;
  if (!isWrite && !isInplace) return result;
  const target = record.blockWithId(0);
  if (target?.fork !== Fork.main) throw record.malformed("a heap record with no heap block");
  if (record.info & INIT_PAGE && !isImaged(target)) heap.replaceRows(target.block, []);
  if (record.rmid === Rmgr.heap2) redoMultiInsert(heap, record, target);
  else if (isInplace) redoInplace(heap, record, target);
  else if ((record.info & OP_MASK) === HeapOp.delete) {
    markDeleted(heap, record, target, record.mainU16(Delete.line));
  } else if ((record.info & OP_MASK) === HeapOp.insert) {
    const line = record.mainU16(Insert.line);
    if (!isImaged(target)) put(heap, record, target, line, blockData(record, target));
    result.written = { block: target.block, line };
  } else redoUpdate(heap, record, target, result);
  return result;
}

function isImaged(block: BlockReference): boolean {
  return (block.imageFlags & ImageFlag.apply) !== 0;
}

function blockData(record: RecordReader, block: BlockReference): Uint8Array {
  const start = block.start + block.imageBytes;
  return record.data.subarray(start, start + block.dataBytes);
}

function put(
  heap: MirrorHeap,
  record: RecordReader,
  { block }: BlockReference,
  line: number,
  tuple: Uint8Array,
): void {
  heap.put(block, { line, xmin: record.xid, xmax: 0, tuple });
}

/** The deleter is the record's xid: the one in its main data may be a multixact. */
function markDeleted(
  heap: MirrorHeap,
  record: RecordReader,
  block: BlockReference,
  line: number,
): void {
  if (!isImaged(block)) heap.markDeleted(block.block, line, record.xid);
}

function redoMultiInsert(heap: MirrorHeap, record: RecordReader, target: BlockReference): void {
  if (isImaged(target)) return;
  forEachInsertedTuple(record, target, (start, end, index) => {
    const line = record.info & INIT_PAGE
      ? index + 1
      : record.mainU16(MultiInsert.lines + index * 2);
    put(heap, record, target, line, record.data.subarray(start, end));
  });
}

/** An in-place update is not transactional: it takes effect at once, whatever its xid does. */
function redoInplace(heap: MirrorHeap, record: RecordReader, target: BlockReference): void {
  const line = record.mainU16(0);
  const old = isImaged(target) ? undefined : heap.rowAt(target.block, line);
  if (!old) return;
  const tuple = concat([old.tuple.subarray(0, dataOffsetOf(old.tuple)), blockData(record, target)]);
  heap.put(target.block, { ...old, line, tuple });
}

function redoUpdate(
  heap: MirrorHeap,
  record: RecordReader,
  target: BlockReference,
  result: RedoResult,
): void {
  const oldLine = record.mainU16(Update.oldLine);
  const line = record.mainU16(Update.newLine);
  const flags = record.mainU8(Update.flags);
  const source = record.blockWithId(1) ?? target;
  markDeleted(heap, record, source, oldLine);
  result.written = { block: target.block, line };
  if (isImaged(target)) return;
  let logged = blockData(record, target);
  const takeLength = (flag: number): number => {
    if (!(flags & flag)) return 0;
    const length = logged[0] | logged[1] << 8;
    logged = logged.subarray(2);
    return length;
  };
  const prefixBytes = takeLength(Update.prefixFromOld);
  const suffixBytes = takeLength(Update.suffixFromOld);
  if (logged.length < CUT_HEADER_BYTES) throw record.malformed("an update with no tuple");
  if (prefixBytes + suffixBytes === 0) return put(heap, record, target, line, logged);
  // The bytes that both versions start and end with are left out of the record.
  const old = heap.rowAt(source.block, oldLine)?.tuple;
  if (!old) {
    result.written = undefined;
    result.unknownPrefixBytes = prefixBytes;
    return;
  }
  const oldData = old.subarray(dataOffsetOf(old));
  if (Math.max(prefixBytes, suffixBytes) > oldData.length) {
    throw inconsistent("an update copies more than its old row holds");
  }
  const tuple = concat([
    logged.subarray(0, dataOffsetOf(logged)),
    oldData.subarray(0, prefixBytes),
    logged.subarray(dataOffsetOf(logged)),
    oldData.subarray(oldData.length - suffixBytes),
  ]);
  put(heap, record, target, line, tuple);
}
