// The heap records that write tuples (heapam_xlog.h). Their layout is the same in every major.

import type { BlockReference, RecordReader } from "../record.ts";
import { Heap2Op, HeapOp, OP_MASK, Rmgr } from "../rmgr.ts";

/** The size of `xl_heap_header`: what WAL keeps of a tuple's header. */
export const CUT_HEADER_BYTES = 5;

/** Offsets in the main data, and flag bits, of `xl_heap_insert`. */
export const Insert = { line: 0, flags: 2, isSpeculative: 4, hasTuple: 8 } as const;

/** `xl_heap_multi_insert`. Its flag bits are those of an insert, and one more. */
export const MultiInsert = { flags: 0, count: 2, lines: 4, isLast: 2 } as const;

/** `xl_heap_delete`. The old key or row follows it. */
export const Delete = { line: 4, flags: 7, bytes: 8, hasOld: 2 | 4, isSuper: 8 } as const;

/** `xl_heap_update`. The old key or row follows it. */
export const Update = {
  oldLine: 4,
  flags: 7,
  newLine: 12,
  bytes: 14,
  hasOld: 4 | 8,
  hasTuple: 16,
  prefixFromOld: 32,
  suffixFromOld: 64,
} as const;

/** Whether a record inserts, updates or deletes tuples on behalf of its transaction. */
export function writesTuples({ rmid, info }: RecordReader): boolean {
  const op = info & OP_MASK;
  if (rmid === Rmgr.heap2) return op === Heap2Op.multiInsert;
  return rmid === Rmgr.heap &&
    (op === HeapOp.insert || op === HeapOp.delete || op === HeapOp.update ||
      op === HeapOp.hotUpdate);
}

/** Calls `visit` with the start and end, in the batch's data, of each tuple of a multi-insert. */
export function forEachInsertedTuple(
  record: RecordReader,
  block: BlockReference,
  visit: (start: number, end: number, index: number) => void,
): void {
  const first = block.start + block.imageBytes;
  const limit = first + block.dataBytes;
  const count = record.mainU16(MultiInsert.count);
  for (let index = 0, at = first; index < count; index++) {
    const start = at + ((at - first) & 1) + 2;
    if (start > limit) throw record.malformed("fewer tuples than it counts");
    at = start + CUT_HEADER_BYTES + record.view.getUint16(start - 2, true);
    if (at > limit) throw record.malformed("a tuple that overruns its block data");
    visit(start, at, index);
  }
}
