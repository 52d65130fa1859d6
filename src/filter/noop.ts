// The record that stands in for a dropped one: an XLOG_NOOP of the same length, with the same link
// to the record before, and main data of zeros.

import { viewOf } from "../wal/bytes.ts";
import { advanceCrc, crcOfWord } from "../wal/crc32c.ts";
import { Fragment, RECORD_HEADER_BYTES } from "../wal/record_header.ts";
import { Rmgr, XlogOp } from "../wal/rmgr.ts";

/** All but the first eight words of a NOOP are zero. */
export const NOOP_HEAD_WORDS = 8;

const TYPE_WORD = XlogOp.noop | Rmgr.xlog << 8;
const TYPE_WORD_CRC = crcOfWord(TYPE_WORD, 0);
/** The longest record whose main data takes a one-byte length. */
const LONGEST_SHORT = RECORD_HEADER_BYTES + 2 + 255;
const ZEROS = viewOf(new Uint8Array(16 * 1024));

/** By length, the checksum up to `xl_prev`, which is the same for every such NOOP. 0 if not known. */
const prefixCrcs = new Int32Array(64 * 1024);

/** The first four bytes of the body: the main data's marker, and its length or most of it. */
function firstBodyWord(totalBytes: number): number {
  if (totalBytes === RECORD_HEADER_BYTES) return 0;
  return totalBytes <= LONGEST_SHORT
    ? Fragment.mainShort | (totalBytes - RECORD_HEADER_BYTES - 2) << 8
    : Fragment.mainLong | (totalBytes - RECORD_HEADER_BYTES - 5) << 8;
}

function secondBodyWord(totalBytes: number): number {
  return totalBytes <= LONGEST_SHORT ? 0 : (totalBytes - RECORD_HEADER_BYTES - 5) >>> 24;
}

function prefixCrc(totalBytes: number): number {
  const bodyBytes = totalBytes - RECORD_HEADER_BYTES;
  const head = viewOf(Int32Array.of(firstBodyWord(totalBytes), secondBodyWord(totalBytes)));
  let register = advanceCrc(-1, head, 0, Math.min(bodyBytes, head.byteLength));
  for (let left = bodyBytes - head.byteLength; left > 0; left -= ZEROS.byteLength) {
    register = advanceCrc(register, ZEROS, 0, Math.min(left, ZEROS.byteLength));
  }
  // The length, then an xid of 0.
  register = crcOfWord(register ^ totalBytes, 4);
  if (totalBytes < prefixCrcs.length) prefixCrcs[totalBytes] = register;
  return register;
}

/** Writes the head of the NOOP for the record at word `from` of `source`, at word `to` of `target`. */
export function writeNoopHead(
  source: Int32Array,
  from: number,
  target: Int32Array,
  to: number,
): void {
  const totalBytes = source[from];
  const previousLow = source[from + 2];
  const previousHigh = source[from + 3];
  const register = (totalBytes < prefixCrcs.length && prefixCrcs[totalBytes]) ||
    prefixCrc(totalBytes);
  target[to] = totalBytes;
  target[to + 2] = previousLow;
  target[to + 3] = previousHigh;
  target[to + 4] = TYPE_WORD;
  target[to + 5] =
    ~(crcOfWord(register ^ previousLow, 8) ^ crcOfWord(previousHigh, 4) ^ TYPE_WORD_CRC);
  target[to + 6] = firstBodyWord(totalBytes);
  target[to + 7] = secondBodyWord(totalBytes);
}
