// Records of the Heap and Heap2 resource managers (heapam_xlog.h).
//
// Most WAL is inserts, updates and deletes, so each of their readers fills one object again and again.
// Its result is valid until that reader's next call.
//
// A tuple is given by its start and end in the batch's data, and begins with `xl_heap_header`. Where the
// record has no such tuple, the two are equal.

import type { BlockReference, Locator, RecordReader } from "../record.ts";
import { Heap2Op, HeapOp, INIT_PAGE, Rmgr } from "../rmgr.ts";

/** The size of `xl_heap_header`: a tuple's `t_infomask2`, `t_infomask` and `t_hoff`. */
export const HEAP_HEADER_BYTES = 5;

/** The `XLH_INSERT_*` flags, of inserts and multi-inserts. */
export const InsertFlag = { lastInMulti: 2, isSpeculative: 4, containsNewTuple: 8 } as const;

/** The `XLH_DELETE_*` flags. */
export const DeleteFlag = { containsOld: 2 | 4, isSuper: 8 } as const;

/** The `XLH_UPDATE_*` flags. */
export const UpdateFlag = {
  containsOld: 4 | 8,
  containsNewTuple: 16,
  prefixFromOld: 32,
  suffixFromOld: 64,
} as const;

/** The `XLHP_*` flags, in the order of the lists that they announce. */
export const PruneFlag = {
  hasFreezePlans: 16,
  hasRedirections: 32,
  hasDeadItems: 64,
  hasNowUnusedItems: 128,
} as const;

/** The size of `xlhp_freeze_plan`. */
const FREEZE_PLAN_BYTES = 12;
/** A redirection is a pair: a line, and the one that it now leads to. */
const REDIRECTION_BYTES = 4;

const insert = { offnum: 0, flags: 0, newTupleStart: 0, newTupleEnd: 0 };
const multiInsert = { flags: 0, ntuples: 0 };
const deletion = { offnum: 0, flags: 0, oldTupleStart: 0, oldTupleEnd: 0 };
const update = {
  oldOffnum: 0,
  flags: 0,
  newOffnum: 0,
  /** How many bytes at the start and at the end of the new data are left out, as the old has them. */
  prefixlen: 0,
  suffixlen: 0,
  newTupleStart: 0,
  newTupleEnd: 0,
  oldTupleStart: 0,
  oldTupleEnd: 0,
};

/** Whether a record inserts, updates or deletes tuples on behalf of its transaction. */
export function writesTuples({ rmid, op }: RecordReader): boolean {
  if (rmid === Rmgr.heap2) return op === Heap2Op.multiInsert;
  return rmid === Rmgr.heap &&
    (op === HeapOp.insert || op === HeapOp.delete || op === HeapOp.update ||
      op === HeapOp.hotUpdate);
}

/** Reads `xl_heap_insert`. Below `wal_level=logical`, a page image can stand in for the tuple. */
export function readHeapInsert(record: RecordReader): Readonly<typeof insert> {
  const block = heapBlock(record);
  insert.offnum = record.mainU16(0);
  insert.flags = record.mainU8(2);
  insert.newTupleStart = block.dataStart;
  insert.newTupleEnd = block.dataEnd;
  requireNewTuple(record, block, block.dataStart, insert.flags & InsertFlag.containsNewTuple);
  return insert;
}

/** Reads `xl_heap_delete`. Its old tuple is the replica identity's columns, or the whole row. */
export function readHeapDelete(record: RecordReader): Readonly<typeof deletion> {
  deletion.offnum = record.mainU16(4);
  deletion.flags = record.mainU8(7);
  const hasOld = deletion.flags & DeleteFlag.containsOld;
  deletion.oldTupleStart = hasOld ? record.mainAt(8, HEAP_HEADER_BYTES) : 0;
  deletion.oldTupleEnd = hasOld ? record.mainStart + record.mainBytes : 0;
  return deletion;
}

/** Reads `xl_heap_update`, from UPDATE or HOT_UPDATE. The tuples are as for an insert and a delete. */
export function readHeapUpdate(record: RecordReader): Readonly<typeof update> {
  const block = heapBlock(record);
  const flags = record.mainU8(7);
  update.oldOffnum = record.mainU16(4);
  update.flags = flags;
  update.newOffnum = record.mainU16(12);
  const hasOld = flags & UpdateFlag.containsOld;
  update.oldTupleStart = hasOld ? record.mainAt(14, HEAP_HEADER_BYTES) : 0;
  update.oldTupleEnd = hasOld ? record.mainStart + record.mainBytes : 0;

  const hasPrefix = block.dataBytes > 0 && flags & UpdateFlag.prefixFromOld;
  const hasSuffix = block.dataBytes > 0 && flags & UpdateFlag.suffixFromOld;
  const start = block.dataStart + (hasPrefix ? 2 : 0) + (hasSuffix ? 2 : 0);
  requireNewTuple(record, block, start, flags & UpdateFlag.containsNewTuple);
  update.prefixlen = hasPrefix ? record.view.getUint16(block.dataStart, true) : 0;
  update.suffixlen = hasSuffix ? record.view.getUint16(start - 2, true) : 0;
  update.newTupleStart = start;
  update.newTupleEnd = block.dataEnd;
  return update;
}

/** Reads `xl_heap_multi_insert`. {@link forEachInsertedTuple} gives its tuples. */
export function readHeapMultiInsert(record: RecordReader): Readonly<typeof multiInsert> {
  multiInsert.flags = record.mainU8(0);
  multiInsert.ntuples = record.mainU16(2);
  return multiInsert;
}

/** Reads each `xl_multi_insert_tuple` of a multi-insert, with its line number. */
export function forEachInsertedTuple(
  record: RecordReader,
  { dataStart, dataEnd }: BlockReference,
  visit: (start: number, end: number, offnum: number) => void,
): void {
  const { ntuples } = readHeapMultiInsert(record);
  for (let index = 0, at = dataStart; index < ntuples; index++) {
    // Each tuple follows its length, `datalen`, which is aligned to two bytes.
    const start = at + ((at - dataStart) & 1) + 2;
    if (start > dataEnd) throw record.malformed("fewer tuples than it counts");
    at = start + HEAP_HEADER_BYTES + record.view.getUint16(start - 2, true);
    if (at > dataEnd) throw record.malformed("a tuple that overruns its block data");
    visit(start, at, insertedOffnum(record, index));
  }
}

/** The line number of a multi-insert's tuple. The record lists none if it starts a new page. */
export function insertedOffnum(record: RecordReader, index: number): number {
  return record.info & INIT_PAGE ? index + 1 : record.mainU16(4 + index * 2);
}

/** Reads `xl_heap_inplace`. The data replaces all of a tuple but its header and null bitmap. */
export function readHeapInplace(record: RecordReader): { offnum: number; data: Uint8Array } {
  const { dataStart, dataEnd } = heapBlock(record);
  return { offnum: record.mainU16(0), data: record.data.subarray(dataStart, dataEnd) };
}

/** Reads `xl_heap_truncate`. */
export function readHeapTruncate(record: RecordReader): { dbId: number; relids: number[] } {
  return { dbId: record.mainU32(0), relids: record.mainU32s(12, record.mainU32(4)) };
}

/** Reads `xl_heap_new_cid`, which announces a write to a catalog. */
export function readHeapNewCid(record: RecordReader): { targetLocator: Locator } {
  return { targetLocator: record.mainLocator(16) };
}

/** Reads `xl_heap_prune` of the PRUNE_* types, which PostgreSQL has had since 17. */
export function readHeapPrune(record: RecordReader): { flags: number } {
  // In 19 the flags took over the unused byte before them, to say what is set in the visibility map.
  return { flags: record.batch.cluster.major >= 19 ? record.mainU16(0) : record.mainU8(1) };
}

/** Whether a record can remove dead tuples from a page. */
export function isPrune({ rmid, op, batch }: RecordReader): boolean {
  const last = batch.cluster.major >= 17 ? Heap2Op.lastPrune : Heap2Op.prune;
  return rmid === Rmgr.heap2 && op >= Heap2Op.prune && op <= last;
}

/** Reads the lines whose tuples a prune record with no image removes: the redirected, dead and unused. */
export function forEachPrunedLine(record: RecordReader, visit: (offnum: number) => void): void {
  const { dataStart, dataEnd } = heapBlock(record);
  let at = dataStart;
  if (record.batch.cluster.major < 17) {
    at = visitLines(record, at, record.mainU16(4), REDIRECTION_BYTES, visit);
    visitLines(record, at, dataEnd - at >> 1, 2, visit);
    return;
  }
  const { flags } = readHeapPrune(record);
  if (flags & PruneFlag.hasFreezePlans) at += 4 + blockU16(record, at) * FREEZE_PLAN_BYTES;
  for (
    let flag: number = PruneFlag.hasRedirections;
    flag <= PruneFlag.hasNowUnusedItems;
    flag <<= 1
  ) {
    const itemBytes = flag === PruneFlag.hasRedirections ? REDIRECTION_BYTES : 2;
    if (flags & flag) at = visitLines(record, at + 2, blockU16(record, at), itemBytes, visit);
  }
}

/** Visits the line that each item of a list starts with, and returns where the list ends. */
function visitLines(
  record: RecordReader,
  at: number,
  count: number,
  itemBytes: number,
  visit: (offnum: number) => void,
): number {
  for (; count > 0; count--, at += itemBytes) visit(blockU16(record, at));
  return at;
}

function blockU16(record: RecordReader, at: number): number {
  if (at + 2 > heapBlock(record).dataEnd) {
    throw record.malformed("a list that overruns its block data");
  }
  return record.view.getUint16(at, true);
}

/** The page that gets the new tuple, or loses the deleted one. */
export function heapBlock(record: RecordReader): BlockReference {
  const block = record.blockWithId(0);
  if (!block) throw record.malformed("a heap record with no heap block");
  return block;
}

/** Only a page image can stand in for the new tuple, and not if the flags promise that tuple. */
function requireNewTuple(
  record: RecordReader,
  block: BlockReference,
  start: number,
  isPromised: number,
): void {
  if (block.dataEnd - start >= HEAP_HEADER_BYTES) return;
  if (block.dataBytes === 0 && block.imageBytes > 0 && !isPromised) return;
  throw record.malformed("a heap record with no tuple");
}
