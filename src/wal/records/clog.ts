// Records of the CLOG resource manager (clog.h).

import type { RecordReader } from "../record.ts";

export const CLOG_ZEROPAGE = 0x00;

/** Reads the number of the page that ZEROPAGE starts. From 17 on, four bytes of zeros follow it. */
export function readClogZeroPage(record: RecordReader): { pageno: number } {
  return { pageno: record.mainU32(0) };
}
