// `jsonb`, in AssemblyScript. src/values/jsonb.ts has the layout and the full codec.

import { DECLINED, ESCAPES, MAX_ESCAPE_BYTES, putEscape, putNumeric, putText } from "./values";

/** As ESCAPES, inside a JSON string: JSON's escape, with the format's applied to that. */
export const STRING_ESCAPES: usize = memory.data(256 * 8, 16);

const MAX_DEPTH = 100;
const SIZE_MASK: u32 = 0x0fffffff;
const QUOTE: usize = 0x22;

const OBJECT: u32 = 2;
const ARRAY: u32 = 4;
const SCALAR: u32 = 5;

const enum Type {
  string,
  numeric,
  no,
  yes,
  nothing,
  container,
}

/** Writes a container, with the format's escapes. Its text ends at most 512 bytes past `limit`. */
export function putJsonb(to: usize, limit: usize, start: usize, end: usize, depth: i32): usize {
  if (start + 4 > end || depth > MAX_DEPTH) return DECLINED;
  const kind = load<u32>(start) >> 28;
  const count: usize = load<u32>(start) & SIZE_MASK;
  if (kind != OBJECT && kind != ARRAY && (kind != SCALAR || count != 1 || depth > 0)) {
    return DECLINED;
  }
  const keys = start + 4;
  const keyBytes: usize = kind == OBJECT ? 4 * count : 0;
  if (keyBytes + 4 * count > end - keys) return DECLINED;
  const values = keys + keyBytes;
  const data = values + 4 * count;
  // The values start where the keys end: at the last stored offset, plus the lengths after it.
  let value = data;
  for (let at = values - 4, entry = 0; at >= keys && entry >= 0; at -= 4) {
    entry = load<i32>(at);
    if ((value += entry & SIZE_MASK) > end) return DECLINED;
  }
  if (kind != SCALAR) store<u8>(to++, kind == OBJECT ? 0x7b : 0x5b);
  for (let at: usize = 0, key = data; at < 4 * count; at += 4) {
    if (at > 0) to = putSeparator(to, 0x2c);
    if (kind == OBJECT) {
      const entry = load<i32>(keys + at);
      const keyEnd = endOf(entry, key, data);
      if (typeOf(entry) != Type.string || keyEnd < key || keyEnd > end) return DECLINED;
      if (to + MAX_ESCAPE_BYTES * (keyEnd - key) > limit) return DECLINED;
      to = putSeparator(putQuoted(to, key, keyEnd), 0x3a);
      key = keyEnd;
    }
    const entry = load<i32>(values + at);
    const valueEnd = endOf(entry, value, data);
    if (valueEnd < value || valueEnd > end || to > limit) return DECLINED;
    to = putChild(to, limit, typeOf(entry), value, value + (data - value & 3), valueEnd, depth);
    if (to == DECLINED) return DECLINED;
    value = valueEnd;
  }
  if (kind != SCALAR) store<u8>(to++, kind == OBJECT ? 0x7d : 0x5d);
  return to;
}

@inline
function putChild(
  to: usize,
  limit: usize,
  type: i32,
  start: usize,
  aligned: usize,
  end: usize,
  depth: i32,
): usize {
  switch (type) {
    case Type.string:
      return to + MAX_ESCAPE_BYTES * (end - start) > limit ? DECLINED : putQuoted(to, start, end);
    case Type.numeric: {
      const header = load<u32>(aligned);
      const size = header >> 2;
      if ((header & 3) != 0 || size < 4 || aligned + size > end) return DECLINED;
      return putNumeric(to, aligned + 4, aligned + size);
    }
    case Type.no:
      store<u64>(to, 0x65736c6166); // false
      return to + 5;
    case Type.yes:
      store<u32>(to, 0x65757274); // true
      return to + 4;
    case Type.nothing:
      store<u32>(to, 0x6c6c756e); // null
      return to + 4;
    case Type.container:
      return putJsonb(to, limit, aligned, end, depth + 1);
    default:
      return DECLINED;
  }
}

@inline
function typeOf(entry: i32): i32 {
  return entry >> 28 & 7;
}

@inline
function endOf(entry: i32, start: usize, data: usize): usize {
  return (entry < 0 ? data : start) + (entry & SIZE_MASK);
}

@inline
function putSeparator(to: usize, character: u32): usize {
  store<u16>(to, 0x2000 | character);
  return to + 2;
}

@inline
export function putQuoted(to: usize, start: usize, end: usize): usize {
  to = putText(putEscape(to, QUOTE, ESCAPES), start, end, STRING_ESCAPES);
  return putEscape(to, QUOTE, ESCAPES);
}
