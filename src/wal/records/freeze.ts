// The freezing of tuples (heapam_xlog.h). It has a record of its own until PostgreSQL 16, and is a part
// of the prune record from 17 on.

import type { RecordReader } from "../record.ts";
import { Rmgr } from "../rmgr.ts";
import { heapBlock, isPrune, PruneFlag, readHeapPrune } from "./heap.ts";

const FREEZE_PAGE = 0x30;
/** The size of `xl_heap_freeze_tuple` in 15, of `xl_heap_freeze_plan` in 16, and of `xlhp_freeze_plan`. */
const ITEM_BYTES = 12;

/** Takes the `t_xmax` and `t_infomask` that freezing gives the tuple on a line. */
export type FreezeVisitor = (offnum: number, xmax: number, infomask: number) => void;

export function freezesTuples(record: RecordReader): boolean {
  if (record.batch.cluster.major < 17) return record.is(Rmgr.heap2, FREEZE_PAGE);
  return isPrune(record) && (readHeapPrune(record).flags & PruneFlag.hasFreezePlans) !== 0;
}

/** For a record that freezes tuples and has no image. */
export function forEachFrozenTuple(record: RecordReader, visit: FreezeVisitor): void {
  const { major } = record.batch.cluster;
  const { dataStart, dataBytes } = heapBlock(record);
  const data = new DataView(record.data.buffer, record.data.byteOffset + dataStart, dataBytes);
  const require = (bytes: number): void => {
    if (bytes > dataBytes) throw record.malformed("a list that overruns its block data");
  };
  require(ITEM_BYTES);
  const [first, count] = major < 17 ? [0, record.mainU16(4)] : [4, data.getUint16(0, true)];
  require(first + count * ITEM_BYTES);
  const items = Array.from({ length: count }, (_, index) => first + index * ITEM_BYTES);
  if (major === 15) {
    for (const at of items) {
      visit(data.getUint16(at + 4, true), data.getUint32(at, true), data.getUint16(at + 8, true));
    }
    return;
  }
  // Each plan serves several tuples. Their line numbers end the block data, in the order of the plans.
  const tupleCounts = items.map((at) => data.getUint16(at + 10, true));
  const listBytes = 2 * tupleCounts.reduce((sum, each) => sum + each, 0);
  require(first + count * ITEM_BYTES + listBytes);
  let next = dataBytes - listBytes;
  for (const [plan, at] of items.entries()) {
    for (let left = tupleCounts[plan]; left > 0; left--, next += 2) {
      visit(data.getUint16(next, true), data.getUint32(at, true), data.getUint16(at + 6, true));
    }
  }
}
