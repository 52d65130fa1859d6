// The record that stands in for a dropped one: an XLOG_NOOP of the same length, with the same link
// to the record before, and main data of zeros.
//
// A CRC is linear, so a NOOP's is that of the same NOOP with a link of 0, which depends only on its
// length, combined with what each byte of the link adds.

import { align8, viewOf } from "../base/bytes.ts";
import type { WalBatch } from "../wal/batch.ts";
import { advanceCrc, advanceCrcOverZeros, crcOfWord } from "../wal/crc32c.ts";
import type { Kernel } from "../wal/kernel/kernel.ts";
import {
  Fragment,
  headerWord,
  RECORD_HEADER_BYTES,
  RecordHeader,
  totalBytesOf,
} from "../wal/record_header.ts";
import { Rmgr, XlogOp } from "../wal/rmgr.ts";

/** The longest record whose main data takes a one-byte length. */
const LONGEST_SHORT = RECORD_HEADER_BYTES + 2 + 255;

/** `xl_info`, `xl_rmid` and their padding. */
export const NOOP_TYPE = XlogOp.noop | Rmgr.xlog << 8;

/** The NOOP's first words: length, xid, link (two), type, checksum, and the main data's header (two). */
const head = new Int32Array(8);

/** Tells a kernel, once, what each byte of a link adds to the CRC. */
export function loadLinkTable({ byLinkByte, byLinkInPage }: Kernel): void {
  if (byLinkByte[1] !== 0) return;
  for (let i = 0; i < byLinkByte.length; i++) {
    byLinkByte[i] = crcOfWord((i & 0xff) << (i >> 8 & 3) * 8, i < 1024 ? 8 : 4);
  }
  for (let i = 0; i < byLinkInPage.length; i++) byLinkInPage[i] = crcOfWord(i * 8, 8);
}

/**
 * The start of the NOOP for a record. The rest of it is zeros. The bytes
 * are valid until the next call.
 *
 * @param byLength A kernel's table of what depends on the length alone. This length is added to it.
 */
export function noopHead(batch: WalBatch, index: number, byLength?: Int32Array): Uint8Array {
  const totalBytes = totalBytesOf(batch, index);
  const isShort = totalBytes <= LONGEST_SHORT;
  const mainBytes = totalBytes - RECORD_HEADER_BYTES - (isShort ? 2 : 5);
  head[0] = totalBytes;
  head[2] = headerWord(batch, index, RecordHeader.previous);
  head[3] = headerWord(batch, index, RecordHeader.previous + 4);
  head[4] = NOOP_TYPE;
  head[6] = mainBytes < 0 ? 0 : (isShort ? Fragment.mainShort : Fragment.mainLong) | mainBytes << 8;
  head[7] = mainBytes < 0 ? 0 : mainBytes >>> 24;
  const entry = byLength?.subarray(totalBytes * 2, totalBytes * 2 + 2);
  const unlinked = entry?.[0] ? entry[1] : unlinkedCrc();
  if (entry?.[0] === 0) entry.set([head[6], unlinked]);
  head[5] = unlinked ^ crcOfWord(head[2], 8) ^ crcOfWord(head[3], 4);
  return new Uint8Array(head.buffer, 0, Math.min(head.byteLength, align8(totalBytes)));
}

/** The CRC of the NOOP in `head`, were its link 0. */
function unlinkedCrc(): number {
  const totalBytes = head[0];
  const headBytes = Math.min(totalBytes, head.byteLength);
  const afterHead = advanceCrc(-1, viewOf(head), RECORD_HEADER_BYTES, headBytes);
  const register = advanceCrcOverZeros(afterHead, totalBytes - headBytes);
  // The length, then zeros for the xid and the link, then the type.
  return ~crcOfWord(crcOfWord(register ^ totalBytes, 12) ^ head[4], 0);
}
