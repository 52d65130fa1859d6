// Writes RowBinary from PostgreSQL's text. Loaded rows come as text, and so do the stored values
// that are too rare to be worth a path of their own.

import { ByteWriter } from "../../base/byte_writer.ts";
import { printFloat4 } from "../../values/floats.ts";
import { viewOf } from "../../base/bytes.ts";
import { END_DAY, FIRST_DAY, wide, writeLength, writeUuid, writeWord } from "./binary.ts";
import { elementOf, type ValueType, widthOf } from "./types.ts";

/** Returns false for a value that does not fit, and may then have written part of it. */
export type Parse = (
  bytes: Uint8Array,
  view: DataView,
  start: number,
  end: number,
  out: ByteWriter,
) => boolean;

const [QUOTE, COMMA, MINUS, POINT, ZERO, BACKSLASH, OPEN] = Array.from('",-.0\\{', codeOf);
const TRUE = codeOf("t");
const decoder = new TextDecoder();
const scratch = new ByteWriter(64);

function codeOf(character: string): number {
  return character.charCodeAt(0);
}

export function parserFor(type: ValueType): Parse {
  if (type.isArray) return arrayParser(parserFor(elementOf(type)));
  switch (type.kind) {
    case "bool":
      return (
        bytes,
        _view,
        start,
        end,
        out,
      ) => (out.byte(bytes[start] === TRUE ? 1 : 0), end > start);
    case "int16": {
      const parse = numberParser(5, 0, 4);
      return (bytes, view, start, end, out) =>
        parse(bytes, view, start, end, out) && (out.length -= 2, true);
    }
    case "int32":
    case "uint32":
      return numberParser(10, 0, 4);
    case "int64":
    case "uint64":
      return numberParser(20, 0, 8);
    case "decimal":
      return numberParser(type.precision!, type.scale!, widthOf(type));
    case "float32":
      return parseFloat32;
    case "float64":
      return parseFloat64;
    case "date":
      return parseDate;
    case "timestamp":
    case "timestamptz":
      return parseTimestamp;
    case "uuid":
      return parseUuid;
    case "bytes":
      return parseBytes;
    case "text":
      return parseText;
  }
}

/** Calls `take` with each element, or with nothing for NULL. The array must be a plain list. */
export function forEachElement(
  bytes: Uint8Array,
  start: number,
  end: number,
  take: (element?: ByteWriter) => boolean,
): boolean {
  // Other bounds are written before the brace, and another dimension right after it.
  if (end - start < 2 || bytes[start] !== OPEN || bytes[start + 1] === OPEN) return false;
  for (let at = start + 1; at < end - 1; at++) {
    const isQuoted = bytes[at] === QUOTE;
    element.length = 0;
    if (isQuoted) {
      for (at++; at < end && bytes[at] !== QUOTE; at++) {
        element.byte(bytes[bytes[at] === BACKSLASH ? ++at : at]);
      }
      if (++at >= end) return false;
    } else for (; at < end - 1 && bytes[at] !== COMMA; at++) element.byte(bytes[at]);
    const isNull = !isQuoted && element.length === 4 && element.view.getUint32(0) === NULL_WORD;
    if (!take(isNull ? undefined : element)) return false;
  }
  return true;
}

const element = new ByteWriter();
const NULL_WORD = 0x4e554c4c;

function arrayParser(parse: Parse): Parse {
  return (bytes, _view, start, end, out) => {
    let count = 0;
    if (!forEachElement(bytes, start, end, () => ++count > 0)) return false;
    writeLength(count, out);
    return forEachElement(bytes, start, end, (text) => {
      out.byte(text ? 0 : 1);
      return !text || parse(text.bytes, text.view, 0, text.length, out);
    });
  };
}

function numberParser(precision: number, scale: number, byteLength: number): Parse {
  return (bytes, _view, start, end, out) => {
    const isNegative = bytes[start] === MINUS;
    let decimals = -1;
    let digits = 0;
    let group = 0;
    let factor = 1;
    wide.begin(byteLength);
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
      if ((factor *= 10) < 1e6) continue;
      wide.push(factor, group);
      group = 0;
      factor = 1;
    }
    if (decimals > scale || digits > precision - scale) return false;
    wide.push(factor, group);
    for (let place = Math.max(decimals, 0); place < scale; place++) wide.push(10, 0);
    wide.write(isNegative, out);
    return true;
  };
}

const parseFloat64: Parse = (bytes, _view, start, end, out) => {
  out.reserve(8);
  out.view.setFloat64(out.length, Number(decoder.decode(bytes.subarray(start, end))), true);
  out.length += 8;
  return true;
};

const float = new Uint8Array(8);
const floatView = viewOf(float);

const parseFloat32: Parse = (bytes, _view, start, end, out) => {
  const text = decoder.decode(bytes.subarray(start, end));
  const value = Number(text);
  floatView.setFloat64(0, value, true);
  const isHalfway = (floatView.getUint32(0, true) & 0x1fffffff) === 0x10000000;
  floatView.setFloat32(0, value, true);
  // A double that lies halfway between two floats no longer says which of them the text was nearer.
  if (isHalfway) {
    scratch.length = 0;
    printFloat4(float, floatView, 0, 4, scratch);
    const nearest = floatView.getFloat32(0, true);
    if (Number(decoder.decode(scratch.written())) !== value) {
      floatView.setFloat32(0, 2 * value - nearest, true);
    }
  }
  writeWord(floatView.getInt32(0, true), out);
  return true;
};

/** NaN unless all are digits. */
function digitsAt(bytes: Uint8Array, start: number, count: number): number {
  let value = 0;
  for (let at = start; at < start + count; at++) {
    const digit = bytes[at] - ZERO;
    value = digit >= 0 && digit <= 9 ? value * 10 + digit : NaN;
  }
  return value;
}

/** Days since 1970, or NaN if the text does not start with a date that ClickHouse holds. */
function dayOf(bytes: Uint8Array, start: number, end: number): number {
  const year = digitsAt(bytes, start, 4);
  if (end - start < 10 || bytes[start + 4] !== MINUS || year < 100) return NaN;
  const month = digitsAt(bytes, start + 5, 2);
  const day = Date.UTC(year, month - 1, digitsAt(bytes, start + 8, 2)) / 86_400_000;
  return day >= FIRST_DAY && day < END_DAY ? day : NaN;
}

const parseDate: Parse = (bytes, _view, start, end, out) => {
  const day = dayOf(bytes, start, end);
  writeWord(day, out);
  return end - start === 10 && !Number.isNaN(day);
};

/** What the last digit of a fraction is worth, by the number of its places. */
const MICROSECONDS = [1e6, 1e5, 1e4, 1000, 100, 10, 1];

const parseTimestamp: Parse = (bytes, _view, start, end, out) => {
  const seconds = dayOf(bytes, start, end) * 86_400 + digitsAt(bytes, start + 11, 2) * 3600 +
    digitsAt(bytes, start + 14, 2) * 60 + digitsAt(bytes, start + 17, 2);
  if (end - start >= 22 && bytes[end - 3] === PLUS && digitsAt(bytes, end - 2, 2) === 0) end -= 3;
  const places = Math.max(0, end - start - 20);
  const fraction = digitsAt(bytes, start + 20, places) * MICROSECONDS[places];
  const isWhole = end - start === 19 || (places > 0 && places <= 6 && bytes[start + 19] === POINT);
  if (!isWhole || Number.isNaN(seconds + fraction)) return false;
  // The microseconds can be beyond 2^53, so the two words are worked out apart.
  const high = Math.floor(seconds / 2 ** 32);
  const low = (seconds - high * 2 ** 32) * 1e6 + fraction;
  writeWord(low | 0, out);
  writeWord(high * 1e6 + Math.floor(low / 2 ** 32), out);
  return true;
};

const PLUS = codeOf("+");

function writeHex(bytes: Uint8Array, start: number, end: number, out: ByteWriter): void {
  const nibble = (code: number): number => (code & 15) + (code >> 6) * 9;
  for (let at = start; at < end; at += 2) {
    out.byte(nibble(bytes[at]) << 4 | nibble(bytes[at + 1]));
  }
}

const UUID_GROUPS = [[0, 8], [9, 13], [14, 18], [19, 23], [24, 36]];

const parseUuid: Parse = (bytes, _view, start, end, out) => {
  if (end - start !== 36) return false;
  scratch.length = 0;
  for (const [from, to] of UUID_GROUPS) writeHex(bytes, start + from, start + to, scratch);
  writeUuid(scratch.view, 0, out);
  return true;
};

const parseBytes: Parse = (bytes, _view, start, end, out) => {
  if (end - start < 2 || bytes[start] !== BACKSLASH || (end - start & 1) !== 0) return false;
  writeLength(end - start - 2 >> 1, out);
  writeHex(bytes, start + 2, end, out);
  return true;
};

const parseText: Parse = (bytes, view, start, end, out) => {
  writeLength(end - start, out);
  out.copy(bytes, view, start, end);
  return true;
};
