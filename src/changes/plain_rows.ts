// The short way to store a run of one transaction's inserts and updates of one table. It reads the
// records where they lie, and stops at the first that needs more than its new tuple copied.

import type { TableShape } from "../catalog/shape.ts";
import { type ClassifiedBatch, Note, RecordClass, Route } from "../filter/verdicts.ts";
import { CUT_HEADER_BYTES, Insert, Update } from "../wal/heap_records.ts";
import { Fragment, RecordHeader } from "../wal/record_header.ts";
import { HeapOp, OP_MASK, Rmgr } from "../wal/rmgr.ts";
import { HAS_EXTERNAL } from "../wal/tuple.ts";
import { Action, Entry } from "./entry.ts";
import { copyWords, LOOP_COPY_BYTES, type OpenTransaction } from "./open_transaction.ts";

/** Where the header of block 0 starts and ends, if it has no image. */
const BLOCK = { start: 24, dataBytes: 26, end: 44 } as const;
/** Its id and flags: the main fork, with data. Whether it initializes the page is masked out. */
const FIRST_BLOCK = { mask: 0xbfff, bits: 0x2000 } as const;
/** An update's old page: block 1 of the same file, with nothing else. */
const OLD_BLOCK = { word: 0x8001, bytes: 8 } as const;

/** A batch, and the two halves of its first LSN. */
export interface Source {
  readonly batch: ClassifiedBatch;
  readonly view: DataView;
  readonly startLow: number;
  readonly startHigh: number;
}

/**
 * Returns the index of the first record that it leaves. The classifier must have found the records
 * well formed, and the table must be one whose rows are stored as they are.
 */
export function storePlainRows(
  { batch, view, startLow, startHigh }: Source,
  from: number,
  xid: number,
  transaction: OpenTransaction,
  shape: TableShape,
): number {
  const { data, offsets, positions, routes, classes, notes, shapes } = batch;
  let table = -1;
  let index = from;
  for (; index < offsets.length; index++) {
    if (!(routes[index] & Route.decoder)) {
      if (classes[index] !== RecordClass.user || notes[index] & Note.linksSubtransaction) break;
      continue;
    }
    const record = offsets[index];
    if (shapes[index] !== shape || view.getUint32(record + RecordHeader.xid, true) !== xid) break;
    if ((view.getUint16(record + BLOCK.start, true) & FIRST_BLOCK.mask) !== FIRST_BLOCK.bits) break;
    const tupleBytes = view.getUint16(record + BLOCK.dataBytes, true);
    if (tupleBytes < CUT_HEADER_BYTES) break;
    let main = record + BLOCK.end;
    if (view.getInt32(main, true) === OLD_BLOCK.word) main += OLD_BLOCK.bytes;
    if (data[main] !== Fragment.mainShort) break;
    const start = main + 2;
    const end = start + tupleBytes;
    const action = actionOf(data, record, end, data[main + 1]);
    if (action < 0 || data[start + 2] & HAS_EXTERNAL) break;

    if (table < 0) table = transaction.tableOfRow(shape);
    const size = Entry.bytes + tupleBytes + 3 & ~3;
    const block = transaction.log.append(size);
    const { words } = block;
    const at = block.length - size;
    const low = startLow + positions[index];
    words[at + Entry.size >> 2] = size;
    words[at + Entry.action >> 2] = action;
    words[at + Entry.table >> 2] = table;
    words[at + Entry.newBytes >> 2] = tupleBytes;
    words[at + Entry.oldBytes >> 2] = 0;
    words[at + Entry.lsn >> 2] = low;
    words[at + Entry.lsn + 4 >> 2] = low > 0xffffffff ? startHigh + 1 : startHigh;
    // The main data has the three bytes that may be copied too.
    if (tupleBytes <= LOOP_COPY_BYTES) copyWords(view, start, end, words, at + Entry.bytes >> 2);
    else block.bytes.set(data.subarray(start, end), at + Entry.bytes);
  }
  return index;
}

/** -1 unless it is a finished insert, or an update with no old key or row. */
function actionOf(data: Uint8Array, record: number, main: number, mainBytes: number): number {
  if (data[record + RecordHeader.rmid] !== Rmgr.heap) return -1;
  const op = data[record + RecordHeader.info] & OP_MASK;
  if (op === HeapOp.insert && mainBytes > Insert.flags) {
    const flags = data[main + Insert.flags] & (Insert.hasTuple | Insert.isSpeculative);
    return flags === Insert.hasTuple ? Action.insert : -1;
  }
  if ((op === HeapOp.update || op === HeapOp.hotUpdate) && mainBytes > Update.flags) {
    const flags = data[main + Update.flags] & (Update.hasTuple | Update.hasOld);
    return flags === Update.hasTuple ? Action.update : -1;
  }
  return -1;
}
