// Types that are strings of characters, bytes or bits.

import { checked, expectSize, type Print } from "./payload.ts";

const hexDigit = (value: number): number => value + (value < 10 ? 0x30 : 0x57);

/** The two hexadecimal digits of each byte, as little-endian half words. */
const HEX = new Uint16Array(256).map((_, byte) => hexDigit(byte >> 4) | hexDigit(byte & 15) << 8);

export const printText: Print = (bytes, view, start, end, out) => out.copy(bytes, view, start, end);

/** A `name` is padded with zeros. */
export const printName: Print = checked((value, out) => out.append(value.cString(0)));

/** `"char"`: a byte outside ASCII is escaped, because alone it may not be a character. */
export const printChar: Print = checked((value, out) => {
  const byte = value.uint8(0);
  if (byte >= 0x80) out.ascii(`\\${byte.toString(8)}`);
  else if (byte !== 0) out.byte(byte);
});

export const printBytea: Print = (bytes, _view, start, end, out) => {
  out.ascii("\\x");
  out.reserve(2 * (end - start));
  const target = out.view;
  let at = out.length;
  let from = start;
  for (; from + 2 <= end; from += 2, at += 4) {
    target.setInt32(at, HEX[bytes[from]] | HEX[bytes[from + 1]] << 16, true);
  }
  if (from < end) target.setUint16(at, HEX[bytes[from]], true);
  out.length += 2 * (end - start);
};

export const printUuid: Print = (bytes, _view, start, end, out) => {
  expectSize(start, end, 16);
  out.reserve(36);
  const target = out.view;
  let at = out.length;
  for (let offset = 0; offset < 16; offset += 2, at += 4) {
    if (offset >= 4 && offset <= 10) target.setUint8(at++, 0x2d);
    target.setInt32(at, HEX[bytes[start + offset]] | HEX[bytes[start + offset + 1]] << 16, true);
  }
  out.length = at;
};

/** `bit` and `varbit`: a count, then the bits, highest first. */
export const printBits: Print = checked((value, out) => {
  const count = value.uint32(0);
  expectSize(4, value.size, Math.ceil(count / 8));
  const bits = value.slice(4, value.size - 4);
  out.reserve(count);
  for (let index = 0; index < count; index++) {
    out.bytes[out.length++] = 0x30 + (bits[index >> 3] >> (7 - (index & 7)) & 1);
  }
});
