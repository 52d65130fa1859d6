// Checks thousands of records with one hardware CRC call.
//
// A message followed by its own CRC register is a codeword: from a zero register it leaves a zero
// register. Codewords therefore concatenate, and zero bytes between them change nothing. A record
// becomes one when its first four checksummed bytes are inverted (which stands in for the initial
// register of -1) and its header, with xl_crc inverted, moves behind its body. There it covers the
// padding and the next record's header, which has moved on in the same way.

import { align8, viewOf, wordsOf } from "./bytes.ts";
import { NATIVE_CRC_MIN_BYTES, nativeCrc } from "./crc32c.ts";
import { hasValidCrc, RECORD_HEADER_BYTES } from "./record_header.ts";

/** A batch is larger only when it holds a huge record, which gains nothing from being copied. */
const SCRATCH_BYTES = 1 << 20;

const scratch = new Uint8Array(SCRATCH_BYTES + RECORD_HEADER_BYTES);
const scratchView = viewOf(scratch);
const scratchWords = wordsOf(scratch);

/** Returns the index of the first record whose checksum is wrong, or -1. */
export function findBadCrc(data: Uint8Array, offsets: Int32Array): number {
  const crc = nativeCrc();
  const worthCopying = data.length >= NATIVE_CRC_MIN_BYTES && data.length <= SCRATCH_BYTES;
  if (crc && worthCopying && offsets.length > 0) {
    scratch.set(data);
    const end = makeCodewords(wordsOf(data), offsets);
    // The addon inverts the register on the way in and out.
    const codewords = scratch.subarray(offsets[0] + RECORD_HEADER_BYTES, end);
    if (crc(codewords, 0xffffffff) === 0xffffffff) return -1;
  }
  const view = viewOf(data);
  return offsets.findIndex((offset) => !hasValidCrc(view, offset));
}

/** Turns the copy in the scratch buffer into codewords, and returns where they end. */
function makeCodewords(words: Int32Array, offsets: Int32Array): number {
  const view = scratchView;
  const target = scratchWords;
  let limit = 0;
  for (let i = 0; i < offsets.length; i++) {
    const header = offsets[i] >> 2;
    const end = offsets[i] + words[header];
    limit = align8(end) + RECORD_HEADER_BYTES;
    target[(limit >> 2) - 2] = 0;
    target[(limit >> 2) - 1] = 0;
    view.setInt32(end, words[header], true);
    view.setInt32(end + 4, words[header + 1], true);
    view.setInt32(end + 8, words[header + 2], true);
    view.setInt32(end + 12, words[header + 3], true);
    view.setInt32(end + 16, words[header + 4], true);
    view.setInt32(end + 20, ~words[header + 5], true);
    // Last, because a body under four bytes leaves header bytes to be inverted.
    target[header + 6] ^= -1;
  }
  return limit;
}
