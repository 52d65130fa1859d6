// Where a change's tuples lie in their table's file. A destination can tell equal rows apart by that,
// and can read a row from the source again.

import type { RecordReader } from "../wal/record.ts";
import { heapBlock } from "../wal/records/heap.ts";
import type { EntryCursor, ToastValue } from "./entry.ts";

/** An entry keeps its TIDs like an out-of-line value, under a column that no table has. */
const TIDS_COLUMN = 0xffff;

/** The offsets of the fields. A line of 0 means that there is no such tuple. */
const Field = { file: 0, newBlock: 4, oldBlock: 8, newLine: 12, oldLine: 14, bytes: 16 } as const;

/** A TID as one number, which is below 2^48. */
export function tidOf(block: number, line: number): number {
  return block * 65_536 + line;
}

/** A TID as PostgreSQL writes it. */
export function formatTid(tid: number): string {
  return `(${Math.floor(tid / 65_536)},${tid % 65_536})`;
}

/** What to add to the values of the current heap record's entry. */
export function storedTids(record: RecordReader, newLine: number, oldLine: number): ToastValue {
  const block = heapBlock(record);
  // Block 1 of an update is the old tuple's page, if that is another. That of a delete is the visibility map's.
  const isUpdate = newLine !== 0 && oldLine !== 0;
  const oldBlock = (isUpdate && record.blockWithId(1)) || block;
  const words = [block.relNumber, block.block, oldBlock.block, newLine | oldLine << 16];
  const bytes = new Uint8Array(Field.bytes);
  for (let at = 0; at < Field.bytes; at++) bytes[at] = words[at >> 2] >>> 8 * (at & 3);
  return { column: TIDS_COLUMN, isCompressed: false, parts: [bytes], byteLength: Field.bytes };
}

/** Reads the TIDs of one entry after another. */
export class Tids {
  /** The `relNumber` of the table's file. */
  file = 0;
  next = 0;
  old = 0;

  /** Returns false if the entry has none. */
  read(cursor: EntryCursor): boolean {
    const at = cursor.toastValue(TIDS_COLUMN)?.start;
    if (at === undefined) return false;
    const { view } = cursor;
    const tidAt = (block: number, line: number): number =>
      tidOf(view.getUint32(at + block, true), view.getUint16(at + line, true));
    this.file = view.getUint32(at + Field.file, true);
    this.next = tidAt(Field.newBlock, Field.newLine);
    this.old = tidAt(Field.oldBlock, Field.oldLine);
    return true;
  }
}
