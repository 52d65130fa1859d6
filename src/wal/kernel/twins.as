// Finds records that are just like an earlier one, so that the classifier need not read them.

import { DATA, HEADER, LENGTHS, offsetOf, RECENT, RECENT_BYTES, TWINS } from "./memory";

/** As in kernel.ts. */
const NO_TWIN = -1;
const PLAIN_COMMIT = -2;

/** The Transaction resource manager above a commit's `xl_info`, and the bit that announces `xinfo`. */
const COMMIT: u32 = 0x0100;
const HAS_XINFO: u32 = 0x80;

/** Notes the length and the twin of each record. */
export function describeRecords(count: i32): void {
  forgetRecent();
  for (let index = 0; index < count; index++) {
    const record = offsetOf(index);
    const type = load<u64>(record, DATA + 16);
    describe(index << 2, record, load<u32>(record, DATA), type, load<u64>(record, DATA + HEADER));
  }
}

/** The first record from `from` on that has no twin, or else `to`. */
export function nextWithoutTwin(from: i32, to: i32): i32 {
  for (; from < to; from += 4) {
    const bits = i32x4.bitmask(v128.load(from << 2, TWINS, 4));
    if (bits) return min(from + ctz(bits), to);
  }
  return to;
}

@inline
export function forgetRecent(): void {
  memory.fill(RECENT, 0xff, RECENT_BYTES);
}

/**
 * A plain record's twin is an earlier plain record of the same type and file. The first of each kind,
 * and all other records, get a negative number. `slot` is four times the record's index.
 */
@inline
export function describe(slot: usize, record: usize, totalBytes: u32, type: u64, body: u64): void {
  store<u32>(slot, totalBytes, LENGTHS);
  store<i32>(slot, twinOf(slot, record, totalBytes, type, body), TWINS);
}

/**
 * A plain record is well formed and of the usual kind: one block of a main fork with no image, perhaps
 * the old block of an update, and short main data.
 */
@inline
function twinOf(slot: usize, record: usize, totalBytes: u32, type: u64, body: u64): i32 {
  // Block 0, with WILL_INIT or not, and with HAS_DATA just if it has some.
  const dataBytes = <u32> body >> 16;
  if ((<u32> body & 0xbfff) != (dataBytes + 0xffff >> 3 & 0x2000)) {
    return isPlainCommit(totalBytes, <u32> type & 0xffff, <u32> body, record) ? PLAIN_COMMIT : NO_TWIN;
  }
  // The header that the main data must have. None matches if the record is too short or too long.
  const main = (totalBytes - dataBytes - 46 << 8) + 255;
  if (load<u16>(record, DATA + 44) != main) {
    // Block 1, with SAME_REL and nothing else, takes eight bytes.
    if (load<u32>(record, DATA + 44) != 0x8001) return NO_TWIN;
    if (load<u16>(record, DATA + 52) != main - (8 << 8)) return NO_TWIN;
  }
  // The record's tablespace and type, with room for an index, and its database and file number.
  const kind = body >> 32 << 32 | <u32> type << 16;
  const file = load<u64>(record, DATA + 32);
  const entry = (<u32> (file >> 32) + <u32> kind) * 0x9e3779b1 >> 24 << 4;
  const recent = v128.load(entry, RECENT);
  const twin = <u64> i64x2.extract_lane(recent, 1) ^ kind;
  if (i64x2.extract_lane(recent, 0) == file) if (twin < 0xffff) return <i32> twin;
  store<u64>(entry, file, RECENT);
  store<u64>(entry, kind | slot >> 2, RECENT + 8);
  return NO_TWIN;
}

/** A plain commit has only short main data: its time, and perhaps an `xinfo` of 1 and its database. */
@inline
function isPlainCommit(totalBytes: u32, type: u32, body: u32, record: usize): bool {
  if ((body & 0xffff) != (totalBytes - 26 << 8) + 255) return false;
  if (type == COMMIT) return totalBytes == 34;
  return type == (COMMIT | HAS_XINFO) && totalBytes == 46 && load<u32>(record, DATA + 34) == 1;
}
