// Heap pages (bufpage.h) and who made and removed their tuples (htup_details.h).

import { viewOf } from "../base/bytes.ts";
import { PAGE_BYTES } from "../wal/page.ts";
import { INFOMASK2_OFFSET } from "./tuple.ts";

export const PAGE_HEADER_BYTES = 24;
/** The offsets of `pd_lower`, `pd_upper` and `pd_special`. */
export const PageField = { lower: 12, upper: 14, special: 16 } as const;
export const TUPLE_HEADER_BYTES = 23;
/** `LP_NORMAL`: the line pointer leads to a tuple. */
export const LINE_IS_NORMAL = 1;

/** The offsets of `t_xmin`, `t_xmax` and `t_infomask` in a whole tuple. */
export const TupleField = { xmin: 0, xmax: 4, infomask: 20 } as const;

/** Bits of `t_infomask`. */
export const Infomask = {
  keyShareLock: 0x0010,
  exclusiveLock: 0x0040,
  lockOnly: 0x0080,
  xminCommitted: 0x0100,
  xminInvalid: 0x0200,
  xmaxCommitted: 0x0400,
  xmaxInvalid: 0x0800,
  xmaxIsMulti: 0x1000,
} as const;

/** The bits that tell a lock taken before PostgreSQL 9.3, which pg_upgrade carries over. */
const OLD_LOCK_MASK = 0x1050;

/** Whether a tuple's `xmax` has only locked it. */
export function isOnlyLocked(infomask: number): boolean {
  return (infomask & Infomask.lockOnly) !== 0 ||
    (infomask & OLD_LOCK_MASK) === Infomask.exclusiveLock;
}

/** Whether a page is all zeros, as it is from a file's extension until its first use. */
export function isBlankPage(page: Uint8Array): boolean {
  const view = viewOf(page);
  for (let at = 0; at < PAGE_BYTES; at += 4) if (view.getInt32(at, true) !== 0) return false;
  return true;
}

export interface PageTuple {
  readonly line: number;
  readonly xmin: number;
  /** 0 if the tuple was only locked. */
  readonly xmax: number;
  readonly infomask: number;
  /** From `t_infomask2` on, as WAL records have it. */
  readonly tuple: Uint8Array;
}

/** Lists a page's tuples, or returns undefined if it is no sound heap page. A blank page has none. */
export function readHeapPage(page: Uint8Array): PageTuple[] | undefined {
  const view = viewOf(page);
  const lower = view.getUint16(PageField.lower, true);
  const upper = view.getUint16(PageField.upper, true);
  if (upper === 0) return isBlankPage(page) ? [] : undefined;
  if (lower < PAGE_HEADER_BYTES || lower > upper || upper > PAGE_BYTES) return undefined;
  const tuples = [];
  for (let at = PAGE_HEADER_BYTES, line = 1; at + 4 <= lower; at += 4, line++) {
    const pointer = view.getUint32(at, true);
    if ((pointer >>> 15 & 3) !== LINE_IS_NORMAL) continue;
    const start = pointer & 0x7fff;
    const end = start + (pointer >>> 17);
    if (start < upper || end > PAGE_BYTES || end - start < TUPLE_HEADER_BYTES) return undefined;
    const infomask = view.getUint16(start + TupleField.infomask, true);
    tuples.push({
      line,
      xmin: view.getUint32(start + TupleField.xmin, true),
      xmax: isOnlyLocked(infomask) ? 0 : view.getUint32(start + TupleField.xmax, true),
      infomask,
      tuple: page.subarray(start + INFOMASK2_OFFSET, end),
    });
  }
  return tuples;
}
