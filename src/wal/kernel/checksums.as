// Checks the CRCs of a batch all at once, as ../batch_crc.ts explains.

import { DATA, HEADER, offsetOf, TAIL, TAIL_BYTES, WINDOW } from "./memory";
import { describe, forgetRecent } from "./twins";

/** CRC-32C's polynomial divides x^5275 + x^4508 + x^2751 + 1, and so does its eighth power. */
const LAG_1: usize = 5275 - 4508;
const LAG_2: usize = 5275 - 2751;
const LAG_3: usize = 5275;
const LOOK_BACK: usize = LAG_3 + 63 & ~63;
/** The window moves on when this much of it has been folded, and so stays in the cache. */
const SLIDE_BYTES: usize = 48 * 1024;

/** The offsets in DATA at which the window starts, and up to which it is filled and folded. */
export let windowStart: usize = 0;
let windowFilled: usize = 0;
let windowFolded: usize = 0;

/**
 * Reduces the checksums of all records to TAIL, whose CRC from a zero register is zero if theirs are
 * right. It describes the records too, while it has them in hand.
 *
 * @param sealed How many of them `addPages` has dealt with.
 */
export function foldChecksums(sealed: i32, count: i32): void {
  const last = offsetOf(count - 1);
  const end = last + load<u32>(last, DATA) + 7 & ~7;
  if (sealed == 0) openWindow(offsetOf(0));
  sealRecords(sealed, count, end);
  memory.fill(WINDOW + end + HEADER - windowStart, 0, TAIL_BYTES + 64);
  foldUpTo(end + HEADER + 63);
  const at = windowFolded - windowStart;
  for (let i: usize = 0; i < TAIL_BYTES; i += 16) v128.store(i, folded(at + i), TAIL);
}

/** Starts on a new batch, at its first record. */
export function openWindow(first: usize): void {
  memory.fill(WINDOW - LOOK_BACK, 0, LOOK_BACK + HEADER);
  windowStart = windowFilled = windowFolded = first;
  forgetRecent();
}

/** Copies data up to `end`. The record before `next` has its header where that of `next` would be. */
export function fillWindow(next: usize, end: usize): void {
  const from = max(windowFilled, next + HEADER);
  if (from >= end) return;
  memory.copy(WINDOW + from - windowStart, DATA + from, end - from);
  windowFilled = end;
}

export function slideWindow(next: usize): void {
  if (windowFolded - windowStart < SLIDE_BYTES) return;
  const keptBytes = LOOK_BACK + max(windowFilled, next + HEADER) - windowFolded;
  memory.copy(WINDOW - LOOK_BACK, WINDOW - LOOK_BACK + windowFolded - windowStart, keptBytes);
  windowStart = windowFolded;
}

/** Catches up with records that TypeScript framed, which end at `end` or before. */
export function sealRecords(from: i32, to: i32, end: usize): void {
  if (from < to) fillWindow(offsetOf(from), end);
  for (let index = from; index < to; index++) {
    const record = offsetOf(index);
    const totalBytes = load<u32>(record, DATA);
    const type = load<u64>(record, DATA + 16);
    const body = load<u64>(record, DATA + HEADER);
    describe(index << 2, record, totalBytes, type, body);
    seal(record - windowStart, totalBytes, v128.load(record, DATA), type, body);
  }
}

/**
 * Turns a record's copy, at `copy` in the window, into a codeword. The zeros after it run into the next
 * record's first word of body, so each record writes that word again.
 */
@inline
export function seal(copy: usize, totalBytes: u32, head: v128, type: u64, body: u64): void {
  const end = copy + totalBytes;
  store<u64>(copy, body ^ 0xffffffff, WINDOW + HEADER);
  v128.store(end, head, WINDOW, 1);
  v128.store(end, i64x2.replace_lane(i64x2.splat(0), 0, type ^ 0xffffffff_00000000), WINDOW + 16, 1);
  // A body under four bytes leaves header bytes to be inverted.
  if (totalBytes < 28) store<u32>(end, totalBytes ^ <u32> -1 >>> (totalBytes - 24) * 8, WINDOW, 1);
}

export function foldUpTo(limit: usize): void {
  let at = windowFolded - windowStart;
  for (const end = limit - windowStart; at + 64 <= end; at += 64) {
    v128.store(at, folded(at), WINDOW);
    v128.store(at + 16, folded(at + 16), WINDOW);
    v128.store(at + 32, folded(at + 32), WINDOW);
    v128.store(at + 48, folded(at + 48), WINDOW);
  }
  windowFolded = windowStart + at;
}

@inline
function folded(at: usize): v128 {
  return v128.xor(
    v128.xor(v128.load(at, WINDOW), v128.load(at, WINDOW - LAG_1, 1)),
    v128.xor(v128.load(at, WINDOW - LAG_2, 1), v128.load(at, WINDOW - LAG_3, 1)),
  );
}
