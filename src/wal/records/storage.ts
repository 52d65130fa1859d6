// Records of the Storage resource manager (storage_xlog.h).

import type { Locator, RecordReader } from "../record.ts";

/** The flag of a truncation that shortens the main fork. */
export const SMGR_TRUNCATE_HEAP = 1;

export interface SmgrCreate {
  readonly rlocator: Locator;
  readonly forkNum: number;
}

export interface SmgrTruncate {
  /** How many blocks remain. */
  readonly blkno: number;
  readonly rlocator: Locator;
  readonly flags: number;
}

/** Reads `xl_smgr_create`. */
export function readSmgrCreate(record: RecordReader): SmgrCreate {
  return { rlocator: record.mainLocator(0), forkNum: record.mainU32(12) };
}

/** Reads `xl_smgr_truncate`. */
export function readSmgrTruncate(record: RecordReader): SmgrTruncate {
  return { blkno: record.mainU32(0), rlocator: record.mainLocator(4), flags: record.mainU32(16) };
}
