// The order of transaction ids, and how subtransactions belong to their top.

import type { Layout } from "./layouts.ts";
import type { RecordReader } from "./record.ts";
import { readXactEnd, type XactEnd } from "./records/xact.ts";

/** Whether `a` was assigned before `b`. Transaction ids wrap round. */
export function xidPrecedes(a: number, b: number): boolean {
  return ((a - b) | 0) < 0;
}

/**
 * The top transaction of a subtransaction that aborts, or undefined if it is a top itself or is not
 * linked. A subtransaction names its top in its first record, unless that record is its abort.
 */
export function topOfAborted(
  { xid, subxacts }: XactEnd,
  tops: ReadonlyMap<number, number>,
): number | undefined {
  const linked = [xid, ...subxacts].find((member) => tops.has(member));
  const top = tops.get(linked ?? xid);
  return top === xid ? undefined : top;
}

// Former names, until their last users are converted.
export {
  endsTransaction,
  readOriginTimestamp as originTime,
  readXactTime as transactionTime,
} from "./records/xact.ts";
export { isNowLogical, WAL_LEVEL_LOGICAL } from "./records/xlog.ts";
export interface TransactionEnd extends XactEnd {
  readonly subxids: XactEnd["subxacts"];
  readonly database: XactEnd["dbId"];
  readonly invalidations: XactEnd["msgs"];
}
export function readTransactionEnd(record: RecordReader, _layout: Layout): TransactionEnd {
  const end = readXactEnd(record);
  return { ...end, subxids: end.subxacts, database: end.dbId, invalidations: end.msgs };
}
export function readList<Item>(
  record: RecordReader,
  offset: number,
  itemBytes: number,
  readItem: (offset: number) => Item,
): Item[] {
  return record.mainList(offset, itemBytes, readItem);
}
