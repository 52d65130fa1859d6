// Finds records that are just like an earlier one, so that the classifier need not read them.

import { CLASSES, DATA, HEADER, LENGTHS, offsetOf, RECENT, RECENT_BYTES, ROUTES, TWINS } from "./memory";

/** As in kernel.ts. */
const NO_TWIN = -1;
const PLAIN_COMMIT = -2;

/** As in src/classify/classified_batch.ts, where the special class and the route to nobody are 0. */
const USER_CLASS: i8 = 2;
const FOR_SHADOW: i8 = 1;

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

/** Fills CLASSES and ROUTES with the usual verdicts: plain commits are kept, and the rest is dropped. */
export function presumeRoutes(count: i32): void {
  for (let index = 0; index < count; index += 16) {
    const commits = i8x16.eq(twinsAsBytes(index), i8x16.splat(<i8> PLAIN_COMMIT));
    v128.store(index, v128.andnot(i8x16.splat(USER_CLASS), commits), CLASSES);
    v128.store(index, v128.and(i8x16.splat(FOR_SHADOW), commits), ROUTES);
  }
}

/** The first record from `from` on that has no twin, or else `to`. */
export function nextWithoutTwin(from: i32, to: i32, skipsPlainCommits: bool): i32 {
  const alsoWanted = i8x16.splat(<i8> (skipsPlainCommits ? NO_TWIN : PLAIN_COMMIT));
  for (; from < to; from += 16) {
    const twins = twinsAsBytes(from);
    const found = v128.or(i8x16.eq(twins, i8x16.splat(<i8> NO_TWIN)), i8x16.eq(twins, alsoWanted));
    if (v128.any_true(found)) return min(from + ctz(i8x16.bitmask(found)), to);
  }
  return to;
}

/** The twins of 16 records. An index above 127 becomes 127. */
@inline
function twinsAsBytes(index: i32): v128 {
  const slot = index << 2;
  return i8x16.narrow_i16x8_s(
    i16x8.narrow_i32x4_s(v128.load(slot, TWINS, 4), v128.load(slot, TWINS + 16, 4)),
    i16x8.narrow_i32x4_s(v128.load(slot, TWINS + 32, 4), v128.load(slot, TWINS + 48, 4)),
  );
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
    if (isPlainCommit(totalBytes, <u32> type & 0xffff, <u32> body, record)) return PLAIN_COMMIT;
    return NO_TWIN;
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
