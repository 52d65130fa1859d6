// The record of the LogicalMessage resource manager (replication/message.h).

import type { RecordReader } from "../record.ts";

/** Starts and ends are positions in the batch's data. */
export interface LogicalMessage {
  readonly dbId: number;
  readonly transactional: boolean;
  readonly prefixStart: number;
  /** Where the prefix's closing NUL is. */
  readonly prefixEnd: number;
  readonly messageStart: number;
  readonly messageEnd: number;
}

/** Reads `xl_logical_message`. */
export function readLogicalMessage(record: RecordReader): LogicalMessage {
  const prefixSize = Number(record.mainU64(8));
  const messageSize = Number(record.mainU64(16));
  const prefixStart = record.mainAt(24, prefixSize + messageSize);
  return {
    dbId: record.mainU32(0),
    transactional: record.mainU8(4) !== 0,
    prefixStart,
    prefixEnd: prefixStart + Math.max(0, prefixSize - 1),
    messageStart: prefixStart + prefixSize,
    messageEnd: prefixStart + prefixSize + messageSize,
  };
}
