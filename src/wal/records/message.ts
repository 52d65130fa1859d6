// The record of the LogicalMessage resource manager (replication/message.h).

import { viewOf } from "../../base/bytes.ts";
import type { RecordReader } from "../record.ts";
import { Fragment, RECORD_HEADER_BYTES, RecordHeader } from "../record_header.ts";
import { Rmgr } from "../rmgr.ts";

/** Offsets in `xl_logical_message`. */
const Field = { dbId: 0, transactional: 4, prefixSize: 8, messageSize: 16, prefix: 24 } as const;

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
  const prefixSize = Number(record.mainU64(Field.prefixSize));
  const messageSize = Number(record.mainU64(Field.messageSize));
  const prefixStart = record.mainAt(Field.prefix, prefixSize + messageSize);
  return {
    dbId: record.mainU32(Field.dbId),
    transactional: record.mainU8(Field.transactional) !== 0,
    prefixStart,
    prefixEnd: prefixStart + Math.max(0, prefixSize - 1),
    messageStart: prefixStart + prefixSize,
    messageEnd: prefixStart + prefixSize + messageSize,
  };
}

/**
 * Reads the start of a long record, of which at least a page has come. No checksum has been verified yet,
 * so it gives undefined unless this is a message whose three lengths agree and whose prefix is all there.
 */
export function peekLogicalMessage(
  head: Uint8Array,
): { dbId: number; prefix: Uint8Array } | undefined {
  if (head[RecordHeader.rmid] !== Rmgr.logicalMessage) return undefined;
  const view = viewOf(head);
  let at = RECORD_HEADER_BYTES;
  if (head[at] === Fragment.origin) at += 3;
  if (head[at] === Fragment.topXid) at += 5;
  if (head[at] !== Fragment.mainLong) return undefined;
  const main = at + 5;
  const totalBytes = view.getUint32(RecordHeader.totalBytes, true);
  const prefixStart = main + Field.prefix;
  const messageStart = prefixStart + Number(view.getBigUint64(main + Field.prefixSize, true));
  const messageEnd = messageStart + Number(view.getBigUint64(main + Field.messageSize, true));
  const isSound = main + view.getUint32(at + 1, true) === totalBytes && messageEnd === totalBytes;
  if (!isSound || messageStart > head.length) return undefined;
  return {
    dbId: view.getUint32(main + Field.dbId, true),
    prefix: head.subarray(prefixStart, messageStart - 1),
  };
}
