// The messages that a standby sends to its walsender, each wrapped in CopyData.

import { viewOf } from "../base/bytes.ts";
import type { Lsn } from "../wal/lsn.ts";
import { timeOfUnix } from "../wal/time.ts";

/** Each position is the LSN after the last byte dealt with. Zero means "not reported". */
export interface StatusUpdate {
  readonly written: Lsn;
  /** The slot moves here, and a sender that has this can be a synchronous standby. */
  readonly flushed?: Lsn;
  readonly applied?: Lsn;
  readonly wantsReply?: boolean;
}

/** "Standby status update". */
export function statusUpdate(update: StatusUpdate): Uint8Array {
  const { message, body } = copyData("r", 33);
  body.setBigUint64(0, update.written);
  body.setBigUint64(8, update.flushed ?? 0n);
  body.setBigUint64(16, update.applied ?? 0n);
  body.setBigInt64(24, timeOfUnix(Date.now()));
  body.setUint8(32, update.wantsReply ? 1 : 0);
  return message;
}

/** "Hot standby feedback" with no `xmin` and no `catalog_xmin`, which clears those of the slot. */
export function emptyFeedback(): Uint8Array {
  const { message, body } = copyData("h", 24);
  body.setBigInt64(0, timeOfUnix(Date.now()));
  return message;
}

/** CopyData's letter and length, then the letter of its kind and a body of zeros. */
function copyData(kind: string, bodyBytes: number): { message: Uint8Array; body: DataView } {
  const message = new Uint8Array(6 + bodyBytes);
  message[0] = "d".charCodeAt(0);
  viewOf(message).setUint32(1, message.length - 1);
  message[5] = kind.charCodeAt(0);
  return { message, body: viewOf(message.subarray(6)) };
}
