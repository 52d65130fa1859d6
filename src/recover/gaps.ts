// Where a range lies among spans of WAL. The copy of a server's WAL has a gap wherever the server
// removed WAL between two calls, and one run cannot cross a gap.

import { WalsieveError, type Warning } from "../base/errors.ts";
import { formatLsn, type Lsn, maxLsn } from "../wal/lsn.ts";
import { formatTime } from "../wal/time.ts";
import { xidPrecedes } from "../wal/xid.ts";
import type { Wanted } from "./rewind/redo_point.ts";
import { firstTimeFrom, timeIn, type WalSpan } from "./wal_span.ts";

/** How far a span goes. */
export interface SpanEnd {
  /** The start of its last record. */
  readonly lsn: Lsn;
  readonly time?: bigint;
  readonly newestXid?: number;
}

/** Reads a span's files from the last backwards, until they have shown a time and an xid. */
export async function endOfSpan(span: WalSpan, limit: Lsn): Promise<SpanEnd> {
  let lsn = 0n;
  let time: bigint | undefined;
  let newestXid: number | undefined;
  let to = limit;
  for (const file of span.files.filter((file) => file.lsn < limit).reverse()) {
    await span.read(file.lsn, to, (record) => {
      const { xid } = record;
      lsn = maxLsn(lsn, record.lsn);
      const shown = timeIn(record);
      if (shown !== undefined && shown > (time ?? shown - 1n)) time = shown;
      if (xid !== 0 && (newestXid === undefined || xidPrecedes(newestXid, xid))) newestXid = xid;
    });
    if (time !== undefined && newestXid !== undefined) break;
    to = file.lsn;
  }
  return { lsn, time, newestXid };
}

/** Whether every commit in question comes after a span. */
export function startsAfter({ startLsn, startTime, xids }: Wanted, end: SpanEnd): boolean {
  if (startLsn !== undefined && startLsn > end.lsn) return true;
  if (startTime !== undefined && startTime > (end.time ?? startTime - 1n)) return true;
  return Boolean(xids?.length && !xids.some((xid) => hasBegun(xid, end)));
}

/** Whether none does. */
export function endsWithin({ endLsn, endTime, xids }: Wanted, end: SpanEnd): boolean {
  if (endLsn !== undefined && endLsn <= end.lsn) return true;
  if (endTime !== undefined && end.time !== undefined && endTime <= end.time) return true;
  return Boolean(xids?.length && xids.every((xid) => hasBegun(xid, end)));
}

function hasBegun(xid: number, { newestXid }: SpanEnd): boolean {
  return newestXid !== undefined && !xidPrecedes(newestXid, xid);
}

/** The error for a range that reaches into the gap between two spans. */
export async function rangeInGap(end: SpanEnd, next: WalSpan): Promise<WalsieveError> {
  return new WalsieveError(
    "WAL_GAP",
    `${await describeGap(end, next)}, and may have had commits that were asked for`,
    `Give an archive that has it. Or keep to one side of it, with --endpos ${formatLsn(end.lsn)} ` +
      "or a later start",
    { lsn: end.lsn },
  );
}

export async function gapWarning(end: SpanEnd, next: WalSpan): Promise<Warning> {
  return { code: "WAL_GAP", message: `${await describeGap(end, next)}; its commits are left out` };
}

async function describeGap(end: SpanEnd, next: WalSpan): Promise<string> {
  const point = (lsn: Lsn, time: bigint | undefined): string =>
    formatLsn(lsn) + (time === undefined ? "" : ` (${formatTime(time)})`);
  const resumes = point(next.startLsn, await firstTimeFrom(next, next.startLsn));
  return `The WAL between ${point(end.lsn, end.time)} and ${resumes} is missing`;
}
