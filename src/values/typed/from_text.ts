// Reads typed values from PostgreSQL's text, under the settings in docs/reference/types.md. Loaded rows come
// as text, and so do the stored values that from_stored.ts leaves.

import { ByteWriter } from "../../base/byte_writer.ts";
import { viewOf } from "../../base/bytes.ts";
import { LARGE_BYTES } from "../../base/large.ts";
import { writeFloat4Bits } from "../floats.ts";
import type { Kind, ValueType } from "./types.ts";
import { WideInteger } from "./wide_integer.ts";
import type { ValueWriter } from "./writer.ts";

/** Gives the writer one scalar. Returns false, with nothing written, if the type cannot hold it. */
type Parse = (
  bytes: Uint8Array,
  view: DataView,
  start: number,
  end: number,
  type: ValueType,
  writer: ValueWriter,
) => boolean;

const [SPACE, DOLLAR, PLUS, COMMA, MINUS, POINT, ZERO, BACKSLASH, LETTER_T] = new TextEncoder()
  .encode(" $+,-.0\\t");
const UUID_GROUPS = [[0, 8], [9, 13], [14, 18], [19, 23], [24, 36]];
/** What the last digit of a fraction of a second is worth, by the number of its places. */
const MICROSECONDS = [1e6, 1e5, 1e4, 1000, 100, 10, 1];
const POWERS = [1, 10, 100, 1000, 1e4, 1e5, 1e6];
const KEPT_SCRATCH_BYTES = 1024 * 1024;

const decoder = new TextDecoder();
const number = new WideInteger();
const float = new DataView(new ArrayBuffer(8));
const scratch = new ByteWriter(64);

const parseBool: Parse = (bytes, _view, start, end, _type, writer) => {
  if (end > start) writer.bool(bytes[start] === LETTER_T);
  return end > start;
};

/** Sets `number` to the value times ten to the `scale`, unless it has too many digits. */
function readNumber(
  bytes: Uint8Array,
  start: number,
  end: number,
  precision: number,
  scale: number,
): boolean {
  const isNegative = start < end && bytes[start] === MINUS;
  let decimals = -1;
  let digits = 0;
  let group = 0;
  let factor = 1;
  number.clear();
  for (let at = isNegative ? start + 1 : start; at < end; at++) {
    const digit = bytes[at] - ZERO;
    if (bytes[at] === POINT && decimals < 0) {
      decimals = 0;
      continue;
    }
    if (digit < 0 || digit > 9) return false;
    if (decimals >= 0) decimals++;
    else if (digits > 0 || digit > 0) digits++;
    group = group * 10 + digit;
    factor *= 10;
    if (factor < 1e6) continue;
    number.push(factor, group);
    group = 0;
    factor = 1;
  }
  if (decimals > scale || digits > precision - scale) return false;
  number.push(factor, group);
  for (let left = scale - Math.max(decimals, 0); left > 0; left -= 6) {
    number.push(POWERS[Math.min(left, 6)], 0);
  }
  if (isNegative) number.negate();
  return true;
}

const parseInteger: Parse = (bytes, _view, start, end, type, writer) => {
  if (!readNumber(bytes, start, end, type.kind === "int16" ? 5 : 10, 0)) return false;
  writer.integer(number.small, type);
  return true;
};

const parseInt64: Parse = (bytes, _view, start, end, type, writer) => {
  if (!readNumber(bytes, start, end, 20, 0)) return false;
  writer.int64(number.word(1), number.word(0), type);
  return true;
};

const parseDecimal: Parse = (bytes, _view, start, end, type, writer) => {
  if (!readNumber(bytes, start, end, type.precision!, type.scale!)) return false;
  writer.decimal!(number, type);
  return true;
};

const parseFloat: Parse = (bytes, _view, start, end, type, writer) => {
  const value = Number(decoder.decode(bytes.subarray(start, end)));
  if (type.kind === "float32") setFloat32(value);
  else float.setFloat64(0, value, true);
  writer.float(float, 0, type);
  return true;
};

/** Sets `float` to the float4 whose text reads as this double. */
function setFloat32(value: number): void {
  float.setFloat64(0, value, true);
  const isHalfway = (float.getUint32(0, true) & 0x1fffffff) === 0x10000000;
  float.setFloat32(0, value, true);
  if (!isHalfway) return;
  // A double that lies halfway between two floats no longer says which of them the text was nearer.
  scratch.length = 0;
  writeFloat4Bits(float.getInt32(0, true), scratch);
  if (Number(decoder.decode(scratch.written())) === value) return;
  float.setFloat32(0, 2 * value - float.getFloat32(0, true), true);
}

/** The number that the digits spell, or NaN if one is no digit. */
function digitsAt(bytes: Uint8Array, start: number, end: number): number {
  let value = 0;
  for (let at = start; at < end; at++) {
    const digit = bytes[at] - ZERO;
    value = digit >= 0 && digit <= 9 ? value * 10 + digit : NaN;
  }
  return value;
}

/** The value of `infinity` or `-infinity`, and 0 for any other text. */
function infinityOf(bytes: Uint8Array, start: number, end: number): number {
  const text = end - start < 10 ? decoder.decode(bytes.subarray(start, end)) : "";
  return text === "infinity" ? Infinity : text === "-infinity" ? -Infinity : 0;
}

function endsInBc(bytes: Uint8Array, start: number, end: number): boolean {
  return end - start > 3 && bytes[end - 3] === SPACE;
}

/** The days from 1970 to `YYYY-MM-DD`, whose year may be longer. NaN for other text. */
function daysOf(bytes: Uint8Array, start: number, end: number, isBc: boolean): number {
  if (end - start < 10 || bytes[end - 6] !== MINUS) return NaN;
  const year = digitsAt(bytes, start, end - 6);
  const month = digitsAt(bytes, end - 5, end - 3);
  // Years are counted from March here, so that leap days come last. 1970 starts on day 719,468.
  const years = (isBc ? 1 - year : year) - (month <= 2 ? 1 : 0);
  const leapDays = Math.floor(years / 4) - Math.floor(years / 100) + Math.floor(years / 400);
  const daysBeforeMonth = Math.floor((153 * ((month + 9) % 12) + 2) / 5);
  return 365 * years + leapDays + daysBeforeMonth + digitsAt(bytes, end - 2, end) - 1 - 719_468;
}

/** The microseconds from midnight to `HH:MM:SS`, which may have a fraction. NaN for other text. */
function microsecondsOf(bytes: Uint8Array, start: number, end: number): number {
  const places = Math.max(0, end - start - 9);
  if (end - start !== 8 && (places === 0 || bytes[start + 8] !== POINT)) return NaN;
  const minutes = digitsAt(bytes, start, start + 2) * 60 + digitsAt(bytes, start + 3, start + 5);
  const seconds = minutes * 60 + digitsAt(bytes, start + 6, start + 8);
  return seconds * 1e6 + digitsAt(bytes, start + 9, end) * MICROSECONDS[places];
}

const parseDate: Parse = (bytes, _view, start, end, _type, writer) => {
  const isBc = endsInBc(bytes, start, end);
  const days = infinityOf(bytes, start, end) || daysOf(bytes, start, isBc ? end - 3 : end, isBc);
  if (Number.isNaN(days)) return false;
  writer.date!(days);
  return true;
};

const parseTime: Parse = (bytes, _view, start, end, _type, writer) => {
  const microseconds = microsecondsOf(bytes, start, end);
  if (Number.isNaN(microseconds)) return false;
  writer.time!(microseconds);
  return true;
};

const parseTimestamp: Parse = (bytes, _view, start, end, type, writer) => {
  const infinity = infinityOf(bytes, start, end);
  if (infinity !== 0) {
    writer.timestamp(infinity, 0, type);
    return true;
  }
  const isBc = endsInBc(bytes, start, end);
  if (isBc) end -= 3;
  if (bytes[end - 3] === PLUS && digitsAt(bytes, end - 2, end) === 0) end -= 3;
  let space = start + 10;
  while (space < end && bytes[space] !== SPACE) space++;
  const withinDay = microsecondsOf(bytes, space + 1, end);
  const secondsWithinDay = Math.floor(withinDay / 1e6);
  const seconds = daysOf(bytes, start, space, isBc) * 86_400 + secondsWithinDay;
  if (Number.isNaN(seconds)) return false;
  writer.timestamp(seconds, withinDay - secondsWithinDay * 1e6, type);
  return true;
};

const nibble = (code: number): number => (code & 15) + (code >> 6) * 9;

function hexByteAt(bytes: Uint8Array, at: number): number {
  return nibble(bytes[at]) << 4 | nibble(bytes[at + 1]);
}

function writeHex(bytes: Uint8Array, start: number, end: number, out: ByteWriter): void {
  for (let at = start; at < end; at += 2) out.byte(hexByteAt(bytes, at));
}

/** Returns `kept` emptied, or a new writer if `size` bytes would be too many to keep. */
export function scratchFor(size: number, kept: ByteWriter): ByteWriter {
  kept.length = 0;
  return size > KEPT_SCRATCH_BYTES ? new ByteWriter(size) : kept;
}

const parseUuid: Parse = (bytes, _view, start, end, _type, writer) => {
  if (end - start !== 36) return false;
  scratch.length = 0;
  for (const [from, to] of UUID_GROUPS) writeHex(bytes, start + from, start + to, scratch);
  writer.uuid!(scratch.view, 0);
  return true;
};

const parseBytes: Parse = (bytes, _view, start, end, _type, writer) => {
  if (end - start < 2 || bytes[start] !== BACKSLASH || (end - start & 1) !== 0) return false;
  const size = (end - start >> 1) - 1;
  if (size >= LARGE_BYTES && writer.lend) {
    const value = writer.lend(size);
    for (let at = 0; at < size; at++) value[at] = hexByteAt(bytes, start + 2 + 2 * at);
    writer.bytes(value, viewOf(value), 0, size);
    return true;
  }
  const out = scratchFor(size, scratch);
  writeHex(bytes, start + 2, end, out);
  writer.bytes(out.bytes, out.view, 0, out.length);
  return true;
};

const parseMoney: Parse = (bytes, _view, start, end, type, writer) => {
  scratch.length = 0;
  for (let at = start; at < end; at++) {
    if (bytes[at] !== DOLLAR && bytes[at] !== COMMA) scratch.byte(bytes[at]);
  }
  writer.text(scratch.bytes, scratch.view, 0, scratch.length, type);
  return true;
};

const parseText: Parse = (bytes, view, start, end, type, writer) => {
  writer.text(bytes, view, start, end, type);
  return true;
};

export const PARSERS: Readonly<Record<Kind, Parse>> = {
  bool: parseBool,
  int16: parseInteger,
  int32: parseInteger,
  uint32: parseInteger,
  int64: parseInt64,
  uint64: parseInt64,
  float32: parseFloat,
  float64: parseFloat,
  decimal: parseDecimal,
  numeric: parseText,
  money: parseMoney,
  date: parseDate,
  time: parseTime,
  timestamp: parseTimestamp,
  timestamptz: parseTimestamp,
  uuid: parseUuid,
  bytes: parseBytes,
  json: parseText,
  enum: parseText,
  text: parseText,
};
