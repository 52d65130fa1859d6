// The order of transaction ids, and how subtransactions belong to their top.

import type { XactEnd } from "./records/xact.ts";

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
