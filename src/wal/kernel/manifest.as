// Spells the entries of a manifest, one for each record. src/sieve/manifest.ts gives it all the text
// but the offsets and the lengths.

import {
  DATA,
  lengthOf,
  MANIFEST,
  offsetOf,
  PHRASES,
  positionOf,
  ROUTES,
} from "./memory";

/** A phrase is some text, with its length in the last of these bytes. */
const PHRASE_BYTES: usize = 32;
const BEFORE_OFFSET = PHRASES;
const BEFORE_LENGTH = BEFORE_OFFSET + PHRASE_BYTES;
const BY_RMID = BEFORE_LENGTH + PHRASE_BYTES;
/** For each `xl_info` of a dropped record, and then of a kept one. */
const BY_INFO = BY_RMID + 256 * PHRASE_BYTES;

const EIGHT_DIGITS: u32 = 100_000_000;
const ASCII_ZEROS: u64 = 0x30303030_30303030;

/**
 * Writes the entries of the records from `from` up to `to` to MANIFEST, which must have room for them.
 * Returns their size.
 *
 * @param base What to add to a record's position for its offset in the segment.
 */
export function writeEntries(from: i32, to: i32, base: i32): usize {
  const beforeOffset = v128.load(BEFORE_OFFSET);
  const beforeOffsetBytes = load<u8>(BEFORE_OFFSET + PHRASE_BYTES - 1);
  const beforeLength = load<u64>(BEFORE_LENGTH);
  const beforeLengthBytes = load<u8>(BEFORE_LENGTH + PHRASE_BYTES - 1);
  // Each store may run on past its text, into the place of the next.
  let at: usize = 0;
  for (let index = from; index < to; index++) {
    v128.store(at, beforeOffset, MANIFEST, 1);
    at = writeNumber(at + beforeOffsetBytes, base + positionOf(index));
    store<u64>(at, beforeLength, MANIFEST, 1);
    at = writeNumber(at + beforeLengthBytes, lengthOf(index));
    const type = <u32> load<u16>(offsetOf(index), DATA + 16);
    const rmid = (type >> 8) * PHRASE_BYTES;
    v128.store(at, v128.load(rmid, BY_RMID), MANIFEST, 1);
    at += load<u8>(rmid, BY_RMID + PHRASE_BYTES - 1);
    const info = ((<u32> load<u8>(index, ROUTES) & 1) << 8 | type & 0xff) * PHRASE_BYTES;
    const ending = v128.load(info, BY_INFO + 16);
    v128.store(at, v128.load(info, BY_INFO), MANIFEST, 1);
    v128.store(at, ending, MANIFEST + 16, 1);
    at += i8x16.extract_lane_u(ending, 15);
  }
  return at;
}

/** Writes a number that is not 0, and returns where it ends. */
@inline
function writeNumber(at: usize, value: u32): usize {
  if (value < EIGHT_DIGITS) return writeSignificant(at, digitsOf(value));
  at = writeSignificant(at, digitsOf(value / EIGHT_DIGITS));
  store<u64>(at, digitsOf(value % EIGHT_DIGITS) | ASCII_ZEROS, MANIFEST, 1);
  return at + 8;
}

@inline
function writeSignificant(at: usize, digits: u64): usize {
  const leadingZeros = ctz(digits) >> 3;
  store<u64>(at, (digits | ASCII_ZEROS) >> (leadingZeros << 3), MANIFEST, 1);
  return at + 8 - <usize> leadingZeros;
}

/**
 * The eight decimal digits of a number, one in each byte and the first in the lowest. It splits the number
 * in two, then both halves at once, and then all four quarters. Multiplying and shifting divides.
 */
@inline
function digitsOf(value: u32): u64 {
  const high = value / 10_000;
  const fours = <u64> (value - high * 10_000) << 32 | high;
  const hundreds = fours * 10_486 >> 20 & 0x0000007f_0000007f;
  const twos = fours - hundreds * 100 << 16 | hundreds;
  const tens = twos * 103 >> 10 & 0x000f000f_000f000f;
  return twos - tens * 10 << 8 | tens;
}
