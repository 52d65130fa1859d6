// Redoes heap records on a store of pages. Tuples keep the block and line number that they have on the
// source, so vacuuming and locking need no redo. Pruning only frees room, and freezing matters only to
// a store that keeps old xids.
//
// Every tuple here starts at its `t_infomask2`, as in a WAL record.

import { ByteWriter } from "../base/byte_writer.ts";
import { concat } from "../base/bytes.ts";
import { restoreImage } from "../wal/image.ts";
import {
  type BlockReference,
  Fork,
  ImageFlag,
  type Locator,
  type RecordReader,
} from "../wal/record.ts";
import {
  forEachInsertedTuple,
  heapBlock,
  isPrune,
  readHeapDelete,
  readHeapInplace,
  readHeapInsert,
  readHeapUpdate,
  writesTuples,
} from "../wal/records/heap.ts";
import { HeapOp, INIT_PAGE, Rmgr } from "../wal/rmgr.ts";
import {
  bytesOf,
  dataOffsetOf,
  emptySpan,
  INFOMASK2_OFFSET,
  spanOf,
  T_HOFF,
  type TupleSpan,
} from "./tuple.ts";

/** Where an update's new tuple is put together. */
const joined = new ByteWriter();
/** The tuple that is being given to a store. One object is filled in again and again. */
const given = emptySpan();

/** The pages of one relation's main fork, in any form. It must copy the tuples that it keeps. */
export interface PageStore {
  /** Replaces a block with a whole page. */
  restorePage(block: number, page: Uint8Array): void;
  initPage(block: number): void;
  /** The tuple is valid until the next call. */
  tupleAt(block: number, line: number): TupleSpan | undefined;
  insert(block: number, line: number, tuple: TupleSpan, xmin: number): void;
  /** Replaces a tuple that is there, and keeps who made it and who deleted it. */
  overwrite(block: number, line: number, tuple: TupleSpan): void;
  markDeleted(block: number, line: number, xmax: number): void;
  /** Takes a prune record with no image. A store that drops dead tuples by itself can do without. */
  prune?(block: number, record: RecordReader): void;
  /** The error for a record that cannot have been written on these pages. */
  inconsistent(problem: string): Error;
}

/** The record's references to the main fork of a file. */
export function blocksIn(file: Locator, record: RecordReader): BlockReference[] {
  return record.blocks.slice(0, record.blockCount).filter((block) => isIn(file, block));
}

function isIn(file: Locator, { fork, relNumber }: BlockReference): boolean {
  return fork === Fork.main && relNumber === file.relNumber;
}

/**
 * Applies any record that refers to `file` to the store of that file's pages. Returns false for an update
 * that copies from a tuple which the store lacks.
 */
export function redoRecord(store: PageStore, file: Locator, record: RecordReader): boolean {
  for (let index = 0; index < record.blockCount; index++) {
    const block = record.blocks[index];
    if (!isImaged(block) || !isIn(file, block)) continue;
    store.restorePage(block.block, restoreImage(record, block));
  }
  if (isPrune(record) && !isImaged(heapBlock(record))) {
    store.prune?.(heapBlock(record).block, record);
  }
  const isInplace = record.is(Rmgr.heap, HeapOp.inplace);
  if (!writesTuples(record) && !isInplace) return true;
  const target = heapBlock(record);
  if (target.fork !== Fork.main) throw record.malformed("a heap record with no heap block");
  if (record.info & INIT_PAGE && !isImaged(target)) store.initPage(target.block);
  if (record.rmid === Rmgr.heap2) redoMultiInsert(store, record, target);
  else if (isInplace) redoInplace(store, record, target);
  else if (record.op === HeapOp.insert) redoInsert(store, record, target);
  else if (record.op !== HeapOp.delete) return redoUpdate(store, record, target);
  else markDeleted(store, record, target, readHeapDelete(record).offnum);
  return true;
}

/** An image already includes its record's change. */
export function isImaged(block: BlockReference): boolean {
  return (block.imageFlags & ImageFlag.apply) !== 0;
}

/** The deleter is the record's xid: the one in its main data may be a multixact. */
function markDeleted(
  store: PageStore,
  record: RecordReader,
  block: BlockReference,
  line: number,
): void {
  if (!isImaged(block)) store.markDeleted(block.block, line, record.xid);
}

function redoInsert(store: PageStore, record: RecordReader, target: BlockReference): void {
  const { offnum, newTupleStart, newTupleEnd } = readHeapInsert(record);
  if (isImaged(target)) return;
  const tuple = spanIn(record.data, record.view, newTupleStart, newTupleEnd);
  store.insert(target.block, offnum, tuple, record.xid);
}

function redoMultiInsert(store: PageStore, record: RecordReader, target: BlockReference): void {
  if (isImaged(target)) return;
  forEachInsertedTuple(record, target, (start, end, offnum) => {
    store.insert(target.block, offnum, spanIn(record.data, record.view, start, end), record.xid);
  });
}

/** An in-place update is not transactional: it takes effect at once, whatever its xid does. */
function redoInplace(store: PageStore, record: RecordReader, target: BlockReference): void {
  const { offnum, data } = readHeapInplace(record);
  const found = isImaged(target) ? undefined : store.tupleAt(target.block, offnum);
  if (!found) return;
  const old = bytesOf(found);
  store.overwrite(target.block, offnum, spanOf(concat([old.subarray(0, dataOffsetOf(old)), data])));
}

function redoUpdate(store: PageStore, record: RecordReader, target: BlockReference): boolean {
  const update = readHeapUpdate(record);
  const { oldOffnum, newOffnum, prefixlen, suffixlen, newTupleStart, newTupleEnd } = update;
  const { data, view, xid } = record;
  const source = record.blockWithId(1) ?? target;
  markDeleted(store, record, source, oldOffnum);
  if (isImaged(target)) return true;
  if (prefixlen + suffixlen === 0) {
    store.insert(target.block, newOffnum, spanIn(data, view, newTupleStart, newTupleEnd), xid);
    return true;
  }
  // The bytes that both versions start and end with are left out of the record.
  const old = store.tupleAt(source.block, oldOffnum);
  if (!old) return false;
  const oldStart = old.start + old.bytes[old.start + T_HOFF] - INFOMASK2_OFFSET;
  const dataStart = newTupleStart + data[newTupleStart + T_HOFF] - INFOMASK2_OFFSET;
  if (oldStart < old.start || Math.max(prefixlen, suffixlen) > old.end - oldStart) {
    throw store.inconsistent("an update copies more than its old row holds");
  }
  if (dataStart < newTupleStart || dataStart > newTupleEnd) {
    throw record.malformed("a tuple whose data starts outside it");
  }
  joined.length = 0;
  joined.copy(data, view, newTupleStart, dataStart);
  joined.copy(old.bytes, old.view, oldStart, oldStart + prefixlen);
  joined.copy(data, view, dataStart, newTupleEnd);
  joined.copy(old.bytes, old.view, old.end - suffixlen, old.end);
  store.insert(target.block, newOffnum, spanIn(joined.bytes, joined.view, 0, joined.length), xid);
  return true;
}

function spanIn(bytes: Uint8Array, view: DataView, start: number, end: number): TupleSpan {
  given.bytes = bytes;
  given.view = view;
  given.start = start;
  given.end = end;
  return given;
}
