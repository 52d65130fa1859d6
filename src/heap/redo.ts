// Redoes heap records on a store of pages. Tuples keep the block and line number that they have on the
// source, so pruning, vacuuming, freezing and locking need no redo: none of them renumbers a tuple.
//
// Every tuple here starts at its `t_infomask2`, as in a WAL record.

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
  readHeapDelete,
  readHeapInplace,
  readHeapInsert,
  readHeapUpdate,
  writesTuples,
} from "../wal/records/heap.ts";
import { HeapOp, INIT_PAGE, Rmgr } from "../wal/rmgr.ts";
import { dataOffsetOf } from "./tuple.ts";

/** The pages of one relation's main fork, in any form. It must copy the tuples that it keeps. */
export interface PageStore {
  /** Replaces a block with a whole page. */
  restorePage(block: number, page: Uint8Array): void;
  initPage(block: number): void;
  tupleAt(block: number, line: number): Uint8Array | undefined;
  insert(block: number, line: number, tuple: Uint8Array, xmin: number): void;
  /** Replaces a tuple that is there, and keeps who made it and who deleted it. */
  overwrite(block: number, line: number, tuple: Uint8Array): void;
  markDeleted(block: number, line: number, xmax: number): void;
  /** The error for a record that cannot have been written on these pages. */
  inconsistent(problem: string): Error;
}

/** What a record did to a store. */
export interface RedoResult {
  /** The blocks that were replaced from an image. */
  readonly imaged: number[];
  /** The tuple that an insert or update wrote. */
  written?: { block: number; line: number };
  /** For an update that copies from a tuple that the store lacks: how many leading bytes it copies. */
  unknownPrefixBytes?: number;
}

/** The record's references to the main fork of a file. */
export function blocksIn(file: Locator, record: RecordReader): BlockReference[] {
  return record.blocks.slice(0, record.blockCount)
    .filter(({ fork, relNumber }) => fork === Fork.main && relNumber === file.relNumber);
}

/** Applies any record that refers to `file` to the store of that file's pages. */
export function redoRecord(store: PageStore, file: Locator, record: RecordReader): RedoResult {
  const result: RedoResult = { imaged: [] };
  for (const block of blocksIn(file, record).filter(isImaged)) {
    store.restorePage(block.block, restoreImage(record, block));
    result.imaged.push(block.block);
  }
  const isInplace = record.is(Rmgr.heap, HeapOp.inplace);
  if (!writesTuples(record) && !isInplace) return result;
  const target = heapBlock(record);
  if (target.fork !== Fork.main) throw record.malformed("a heap record with no heap block");
  if (record.info & INIT_PAGE && !isImaged(target)) store.initPage(target.block);
  if (record.rmid === Rmgr.heap2) redoMultiInsert(store, record, target);
  else if (isInplace) redoInplace(store, record, target);
  else if (record.op === HeapOp.insert) redoInsert(store, record, target, result);
  else if (record.op !== HeapOp.delete) redoUpdate(store, record, target, result);
  else markDeleted(store, record, target, readHeapDelete(record).offnum);
  return result;
}

/** An image already includes its record's change. */
function isImaged(block: BlockReference): boolean {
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

function redoInsert(
  store: PageStore,
  record: RecordReader,
  target: BlockReference,
  result: RedoResult,
): void {
  const { offnum, newTupleStart, newTupleEnd } = readHeapInsert(record);
  result.written = { block: target.block, line: offnum };
  if (isImaged(target)) return;
  store.insert(target.block, offnum, record.data.subarray(newTupleStart, newTupleEnd), record.xid);
}

function redoMultiInsert(store: PageStore, record: RecordReader, target: BlockReference): void {
  if (isImaged(target)) return;
  forEachInsertedTuple(record, target, (start, end, offnum) => {
    store.insert(target.block, offnum, record.data.subarray(start, end), record.xid);
  });
}

/** An in-place update is not transactional: it takes effect at once, whatever its xid does. */
function redoInplace(store: PageStore, record: RecordReader, target: BlockReference): void {
  const { offnum, data } = readHeapInplace(record);
  const old = isImaged(target) ? undefined : store.tupleAt(target.block, offnum);
  if (!old) return;
  store.overwrite(target.block, offnum, concat([old.subarray(0, dataOffsetOf(old)), data]));
}

function redoUpdate(
  store: PageStore,
  record: RecordReader,
  target: BlockReference,
  result: RedoResult,
): void {
  const { oldOffnum, newOffnum, prefixlen, suffixlen, newTupleStart, newTupleEnd } = readHeapUpdate(
    record,
  );
  const source = record.blockWithId(1) ?? target;
  markDeleted(store, record, source, oldOffnum);
  result.written = { block: target.block, line: newOffnum };
  if (isImaged(target)) return;
  const logged = record.data.subarray(newTupleStart, newTupleEnd);
  if (prefixlen + suffixlen === 0) return store.insert(target.block, newOffnum, logged, record.xid);
  // The bytes that both versions start and end with are left out of the record.
  const old = store.tupleAt(source.block, oldOffnum);
  if (!old) {
    result.written = undefined;
    result.unknownPrefixBytes = prefixlen;
    return;
  }
  const oldData = old.subarray(dataOffsetOf(old));
  if (Math.max(prefixlen, suffixlen) > oldData.length) {
    throw store.inconsistent("an update copies more than its old row holds");
  }
  const tuple = concat([
    logged.subarray(0, dataOffsetOf(logged)),
    oldData.subarray(0, prefixlen),
    logged.subarray(dataOffsetOf(logged)),
    oldData.subarray(oldData.length - suffixlen),
  ]);
  store.insert(target.block, newOffnum, tuple, record.xid);
}
