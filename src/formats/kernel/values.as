// The usual values of the commonest types, in AssemblyScript. src/values has the full codecs.
//
// Each function writes at `to`, may scribble on 16 bytes past its text, and returns where the text
// ends, or DECLINED for a value that is rare or malformed.

export const DECLINED: usize = 0;

const MINUS: u32 = 0x2d;
const POINT: u32 = 0x2e;
const ZERO: u32 = 0x30;
const COLON: u64 = 0x3a;
const MICROS_PER_DAY: u64 = 86_400_000_000;
/** 0001-01-01 and 9999-12-31, in days from 2000-01-01. */
const FIRST_DAY: i32 = -730119;
const LAST_DAY: i32 = 2921939;

/** The four digits of each number below 10,000. */
const DIGITS: usize = memory.data(40_000, 16);
/** For each byte: what it is written as, with the length of that in the eighth byte. */
export const ESCAPES: usize = memory.data(256 * 8, 16);
export const MAX_ESCAPE_BYTES: usize = 7;

for (let value: u32 = 0; value < 10000; value++) {
  const digits = value / 1000 | value / 100 % 10 << 8 | value / 10 % 10 << 16 | value % 10 << 24;
  store<u32>(DIGITS + 4 * value, 0x30303030 | digits);
}

@inline
function fourDigits(value: u32): u32 {
  return load<u32>(value << 2, DIGITS);
}

@inline
function twoDigits(value: u32): u32 {
  return load<u16>(value << 2, DIGITS + 2);
}

/** Writes 0 to 9999 without leading zeros. */
@inline
function putGroup(to: usize, value: u32): usize {
  const digits = fourDigits(value);
  const zeroBits = ctz(digits & 0x0f0f0f0f | 1 << 24) & 24;
  store<u32>(to, digits >> zeroBits);
  return to + 4 - (zeroBits >> 3);
}

@inline
function putBelow1e8(to: usize, value: u32): usize {
  if (value < 10000) return putGroup(to, value);
  const upper = value / 10000;
  to = putGroup(to, upper);
  store<u32>(to, fourDigits(value - upper * 10000));
  return to + 4;
}

function putLarge(to: usize, value: u64): usize {
  const upper = value / 100_000_000;
  const lower = <u32>(value - upper * 100_000_000);
  to = upper < 100_000_000 ? putBelow1e8(to, <u32>upper) : putLarge(to, upper);
  store<u32>(to, fourDigits(lower / 10000));
  store<u32>(to, fourDigits(lower % 10000), 4);
  return to + 8;
}

@inline
export function putInteger(to: usize, value: i64): usize {
  if (value < 0) {
    store<u8>(to++, MINUS);
    value = -value;
  }
  return <u64>value < 100_000_000 ? putBelow1e8(to, <u32>value) : putLarge(to, <u64>value);
}

/** Takes the short form only, whose text has at most 321 bytes. */
@inline
export function putNumeric(to: usize, start: usize, end: usize): usize {
  const header = <u32>load<u16>(start);
  if (start == end || (end - start & 1) != 0 || header >> 14 != 2) return DECLINED;
  const first = start + 2;
  for (let from = first; from < end; from += 2) if (load<u16>(from) > 9999) return DECLINED;
  const scale = header >> 7 & 0x3f;
  const fraction = first + 2 * ((<i32>header << 25 >> 25) + 1);
  if (header & 0x2000) store<u8>(to++, MINUS);
  if (fraction <= first) store<u8>(to++, ZERO);
  else {
    to = putGroup(to, digitAt(first, first, end));
    for (let from = first + 2; from < fraction; from += 2, to += 4) {
      store<u32>(to, fourDigits(digitAt(from, first, end)));
    }
  }
  if (scale == 0) return to;
  store<u8>(to++, POINT);
  for (let done: u32 = 0; done < scale; done += 4) {
    store<u32>(to + done, fourDigits(digitAt(fraction + (done >> 1), first, end)));
  }
  return to + scale;
}

/** Zeros at either end are not stored. */
@inline
function digitAt(at: usize, first: usize, end: usize): u32 {
  return at - first < end - first ? <u32>load<u16>(at) : 0;
}

/** Takes the years 1 to 9999. */
@inline
export function putDate(to: usize, days: i32): usize {
  if (days < FIRST_DAY || days > LAST_DAY) return DECLINED;
  // Years are counted from 0000-03-01, so that leap days come last.
  const quarterDays = 4 * <u32>(days - FIRST_DAY + 306) + 3;
  const century = quarterDays / 146097;
  const ofCentury = quarterDays - century * 146097 | 3;
  const yearOfCentury = ofCentury / 1461;
  const dayOfYear = ofCentury - yearOfCentury * 1461 >> 2;
  const monthFromMarch = (5 * dayOfYear + 2) / 153;
  const day = dayOfYear - (153 * monthFromMarch + 2) / 5 + 1;
  const isNextYear = <u32>(monthFromMarch >= 10);
  store<u32>(to, fourDigits(100 * century + yearOfCentury + isNextYear));
  store<u32>(to, MINUS | twoDigits(monthFromMarch + 3 - 12 * isNextYear) << 8 | MINUS << 24, 4);
  store<u16>(to, twoDigits(day), 8);
  return to + 10;
}

/** The start of the day that was printed last, and its text. Neighbours mostly share their day. */
let lastMidnight: i64 = 0;
const LAST_DATE: usize = memory.data(16, 16);
putDate(LAST_DATE, 0);

function turnToDayOf(time: i64): bool {
  const sinceFirst = <u64>(time - <i64>FIRST_DAY * <i64>MICROS_PER_DAY);
  const days = <i32>(sinceFirst / MICROS_PER_DAY) + FIRST_DAY;
  if (putDate(LAST_DATE, days) == DECLINED) return false;
  lastMidnight = <i64>days * <i64>MICROS_PER_DAY;
  return true;
}

@inline
export function putTimestamp(to: usize, time: i64, isZoned: bool): usize {
  if (<u64>(time - lastMidnight) >= MICROS_PER_DAY && !turnToDayOf(time)) return DECLINED;
  const ofDay = <u64>(time - lastMidnight);
  // A million is 64 times 15,625, and V8 turns only 32-bit division into multiplication.
  const seconds = <u32>(ofDay >> 6) / 15625;
  const micros = <u32>ofDay - seconds * 1_000_000;
  const minutes = seconds / 60;
  const hours = seconds / 3600;
  v128.store(to, v128.load(LAST_DATE));
  store<u8>(to, 0x20, 10);
  const clock = <u64>twoDigits(hours) | <u64>twoDigits(minutes - hours * 60) << 24 |
    <u64>twoDigits(seconds - minutes * 60) << 48;
  store<u64>(to, clock | COLON << 16 | COLON << 40, 11);
  to += 19;
  if (micros != 0) {
    const upper = micros / 10000;
    const digits = <u64>twoDigits(upper) | <u64>fourDigits(micros - upper * 10000) << 16;
    store<u64>(to, <u64>POINT | digits << 8);
    to += 9 - <usize>(clz(digits & 0x0f0f0f0f0f0f) >> 3);
  }
  store<u32>(to, 0x2b | ZERO << 8 | ZERO << 16);
  return isZoned ? to + 3 : to;
}

export function putUuid(to: usize, start: usize): usize {
  for (let offset: usize = 0; offset < 16; offset++, to += 2) {
    if (0x550 >> <i32>offset & 1) store<u8>(to++, MINUS);
    const byte = <u32>load<u8>(start + offset);
    const halves = byte >> 4 | (byte & 15) << 8;
    store<u16>(to, halves + 0x3030 + (halves + 0x0606 >> 4 & 0x0101) * 39);
  }
  return to;
}

@inline
export function putEscape(to: usize, byte: usize, escapes: usize): usize {
  const escape = load<u64>(escapes + (byte << 3));
  store<u64>(to, escape);
  return to + <usize>(escape >> 56);
}

/**
 * Writes text through a table like ESCAPES. Only control characters, the quote, the backslash and
 * bytes from 0x7F on may have an escape.
 */
@inline
export function putText(to: usize, from: usize, end: usize, escapes: usize): usize {
  while (from < end) {
    const bytes = v128.load(from);
    const count = min<usize>(end - from, 16);
    v128.store(to, bytes);
    if (<usize>ctz(i8x16.bitmask(unusual(bytes))) >= count) {
      from += count;
      to += count;
      continue;
    }
    for (const stop = from + count; from < stop; from++) {
      to = putEscape(to, load<u8>(from), escapes);
    }
  }
  return to;
}

/** Copies long text for as far as whole blocks of it need no escape. Returns how much that was. */
export function copyPlainBlocks(to: usize, from: usize, end: usize): usize {
  let done: usize = 0;
  for (; from + done + 64 <= end; done += 64) {
    const a = v128.load(from + done), b = v128.load(from + done, 16);
    const c = v128.load(from + done, 32), d = v128.load(from + done, 48);
    const marks = v128.or(v128.or(unusual(a), unusual(b)), v128.or(unusual(c), unusual(d)));
    if (v128.any_true(marks)) break;
    v128.store(to + done, a);
    v128.store(to + done, b, 16);
    v128.store(to + done, c, 32);
    v128.store(to + done, d, 48);
  }
  return done;
}

/** Marks the bytes that may have an escape. */
@inline
function unusual(bytes: v128): v128 {
  // Adding one makes all from 0x7F to 0xFE negative, and 0xFF zero.
  const outside = i8x16.lt_s(i8x16.add(bytes, i8x16.splat(1)), i8x16.splat(0x21));
  const marks = v128.or(i8x16.eq(bytes, i8x16.splat(0x22)), i8x16.eq(bytes, i8x16.splat(0x5c)));
  return v128.or(outside, marks);
}
