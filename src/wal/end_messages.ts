// What the walker says of the two ends of its input.

import { WalsieveError, type Warning } from "../base/errors.ts";
import { formatLsn, type Lsn } from "./lsn.ts";
import { RESTORE_REMEDY } from "./page.ts";

export const CUT_REMEDY =
  "Copy the segment again. If it is meant to be unfinished, name it .partial or pass --partial";

export function leadingFragment(start: Lsn, bytes: number): Warning {
  return {
    code: "WAL_LEADING_FRAGMENT",
    message: `The input starts at ${formatLsn(start)} with the last ${bytes} bytes ` +
      "of a record from the segment before; they are left out",
  };
}

export function trailingFragment(lsn: Lsn): Warning {
  return {
    code: "WAL_TRAILING_FRAGMENT",
    message: `The record at ${formatLsn(lsn)} goes on past the end of the input; it is left out`,
  };
}

export function tornEnd(lsn: Lsn, fault: WalsieveError): Warning {
  return {
    code: "WAL_TORN_END",
    message: `The WAL ends at ${formatLsn(lsn)} in bytes that are no whole record, as after a ` +
      `crash or while it is being written; they are left out (${fault.message})`,
  };
}

export function overlongRecord(lsn: Lsn): WalsieveError {
  const message = "Invalid record: its length reaches past the records that follow it";
  return new WalsieveError("WAL_BAD_RECORD", message, RESTORE_REMEDY, { lsn });
}

export function cutShort(segmentBytes: number, foundBytes: number, lsn: Lsn): WalsieveError {
  const message = `The segment is cut short: expected ${segmentBytes} bytes, found ${foundBytes}`;
  return new WalsieveError("WAL_TRUNCATED", message, CUT_REMEDY, { lsn });
}
