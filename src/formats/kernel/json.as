// Values and positions as the json format spells them, in AssemblyScript. src/formats/json has the full
// spellings, and takes every value that would need the member `exact`.

import { putJsonb, putQuoted } from "./jsonb";
import { DECLINED, MAX_ESCAPE_BYTES, putTimestamp } from "./values";

const QUOTE: u32 = 0x22;
const DATE_BYTES: usize = 10;

@inline
export function putJsonString(to: usize, limit: usize, start: usize, end: usize): usize {
  const fits = to + MAX_ESCAPE_BYTES * (end - start) <= limit;
  return fits && isUtf8(start, end) ? putQuoted(to, start, end) : DECLINED;
}

export function putJsonValue(to: usize, limit: usize, start: usize, end: usize): usize {
  const next = putJsonb(to, limit, start, end, 0);
  // Of all documents, only null starts with an n.
  return next != DECLINED && load<u8>(to) != 0x6e && isUtf8(to, next) ? next : DECLINED;
}

export function putIsoTimestamp(to: usize, time: i64, isZoned: bool): usize {
  const next = putTimestamp(to + 1, time, isZoned);
  if (next == DECLINED) return DECLINED;
  store<u8>(to, QUOTE);
  store<u8>(to + 1 + DATE_BYTES, 0x54); // T
  store<u32>(next, isZoned ? 0x30303a | QUOTE << 24 : QUOTE); // :00
  return next + (isZoned ? 4 : 1);
}

/** The last two numbers of a position of src/decode/position.ts. */
@inline
export function putPosition(to: usize, record: u64, ordinal: u64): usize {
  v128.store(to, hexDigits(record));
  store<u8>(to, 0x2d, 16);
  v128.store(to, hexDigits(ordinal << 24), 17);
  return to + 27;
}

@inline
function hexDigits(value: u64): v128 {
  const bytes = i64x2.splat(value);
  const upper = i8x16.shr_u(bytes, 4);
  const lower = v128.and(bytes, i8x16.splat(15));
  const digits = i8x16.shuffle(upper, lower, 7, 23, 6, 22, 5, 21, 4, 20, 3, 19, 2, 18, 1, 17, 0, 16);
  // "01234567" and "89ABCDEF"
  return i8x16.swizzle(i64x2(0x3736353433323130, 0x4645444342413938), digits);
}

@inline
function isUtf8(at: usize, end: usize): bool {
  while (at < end) {
    const ascii = <usize>ctz(i8x16.bitmask(v128.load(at)) | 1 << 16);
    at += ascii;
    if (ascii == 16 || at >= end) continue;
    const length = characterBytes(at);
    if (length == 0 || (at += length) > end) return false;
  }
  return true;
}

/** As in src/formats/json/strings.ts. */
function characterBytes(at: usize): usize {
  const first = <u32>load<u8>(at);
  const second = <u32>load<u8>(at, 1);
  const length: usize = first < 0xe0 ? 2 : first < 0xf0 ? 3 : 4;
  const least: u32 = first == 0xe0 ? 0xa0 : first == 0xf0 ? 0x90 : 0x80;
  const most: u32 = first == 0xed ? 0x9f : first == 0xf4 ? 0x8f : 0xbf;
  if (first < 0xc2 || first > 0xf4 || second < least || second > most) return 0;
  for (let next = at + 2; next < at + length; next++) if ((load<u8>(next) & 0xc0) != 0x80) return 0;
  return length;
}
