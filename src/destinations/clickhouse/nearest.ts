// The value of a ClickHouse type that is nearest to one that PostgreSQL has printed. This is the slow
// way, for values that do not fit and for types that a rule has chosen. nearest_sql.ts must agree.

import type { ByteWriter } from "../../base/byte_writer.ts";
import { viewOf } from "../../base/bytes.ts";
import { arrayReader } from "../../values/typed/array_text.ts";
import { textReader } from "../../values/typed/reader.ts";
import { RowBinaryWriter, writeLength } from "./row_binary.ts";
import {
  type ColumnType,
  elementOf,
  isLimited,
  type Range,
  rangeOf,
  scalarNameOf,
  SECONDS_PER_DAY,
} from "./types.ts";

/** How a value has been written. Text that PostgreSQL would never print is invalid. */
export type Fit = "exact" | "near" | "invalid";

export type IntegerRange = Extract<Range, { min: bigint }>;

/** Writes one value in RowBinary. */
export type NearestWriter = (text: Uint8Array, out: ByteWriter) => Fit;

/** A float, or the integer that any other type stores. */
interface Nearest {
  readonly value: bigint | number;
  readonly isExact: boolean;
}

const NUMBER = /^(-?\d+)(?:\.(\d+))?(?:e([+-]\d{1,3}))?$/;
const SPECIAL_NUMBER = /^(NaN|-?Infinity)$/;
const MAX_FLOAT32 = 2 ** 128 - 2 ** 104;
const MAX_FLOAT32_DIGITS = 9;

const decoder = new TextDecoder();
const float = new DataView(new ArrayBuffer(8));

/** An array of several dimensions becomes the list of its elements, in PostgreSQL's order. */
export function nearestWriter(type: ColumnType): NearestWriter {
  const writeScalar = scalarWriter(elementOf(type));
  if (!type.isArray) return writeScalar;
  return (text, out) => {
    let count = 0;
    const fits = new Set([forEachElement(text, () => void count++)]);
    writeLength(count, out);
    forEachElement(text, (element) => {
      out.byte(element ? 0 : 1);
      if (element) fits.add(writeScalar(element, out));
    });
    return fits.has("invalid") ? "invalid" : fits.has("near") ? "near" : "exact";
  };
}

/** Visits each element's text, or undefined for NULL. Returns how well a plain list fits the array. */
export function forEachElement(text: Uint8Array, visit: (element?: Uint8Array) => void): Fit {
  let fit: Fit = "exact";
  const read = arrayReader({
    beginArray(_length, lowerBound, depth) {
      if (lowerBound !== 1 || depth > 0) fit = "near";
    },
    beginElement(isNull) {
      if (isNull) visit();
    },
    endArray() {},
  }, (bytes, _view, start, end) => {
    visit(bytes.subarray(start, end));
    return true;
  });
  return read(text, viewOf(text), 0, text.length) ? fit : "invalid";
}

function scalarWriter(type: ColumnType): NearestWriter {
  const writer = new RowBinaryWriter();
  if (!isLimited(type)) {
    const read = textReader(type, writer);
    return (text, out) => {
      const own = writer.out;
      writer.out = out;
      const isRead = read(text, viewOf(text), 0, text.length);
      // A writer that kept `out` would keep a whole batch in memory.
      writer.out = own;
      return isRead ? "exact" : "invalid";
    };
  }
  const range = rangeOf(scalarNameOf(type))!;
  const find = nearestFinder(type, range);
  return (text, out) => {
    const nearest = find(text);
    if (!nearest) return "invalid";
    const { value } = nearest;
    if (typeof value === "bigint") writeInteger(value, range.bytes, out);
    else writeFloat(value, range.bytes, out);
    return nearest.isExact ? "exact" : "near";
  };
}

/** The result gives undefined for invalid text. */
export function nearestFinder(
  { kind }: ColumnType,
  range: Range,
): (text: Uint8Array) => Nearest | undefined {
  if (range.family === "float") return (text) => nearestFloat(decoder.decode(text), range.bytes);
  if (range.family === "number") return (text) => nearestNumber(decoder.decode(text), range);
  const time = new TimeCatcher();
  const read = textReader({ kind }, time);
  return (text) => read(text, viewOf(text), 0, text.length) ? nearestTime(time, range) : undefined;
}

/** Rounds half away from zero, as PostgreSQL does. NaN is near to nothing, and becomes 0. */
function nearestNumber(text: string, range: IntegerRange): Nearest | undefined {
  if (SPECIAL_NUMBER.test(text)) {
    return { value: text === "NaN" ? 0n : text[0] === "-" ? range.min : range.max, isExact: false };
  }
  const number = readNumber(text);
  if (!number) return undefined;
  const { digits, scale } = number;
  const power = 10n ** BigInt(Math.abs(range.scale - scale));
  if (scale <= range.scale) return clamped(digits * power, true, range);
  const half = digits < 0n ? -power / 2n : power / 2n;
  return clamped((digits + half) / power, digits % power === 0n, range);
}

/** A float holds a number exactly if its shortest text is that number. */
function nearestFloat(text: string, bytes: number): Nearest | undefined {
  if (SPECIAL_NUMBER.test(text)) return { value: Number(text), isExact: true };
  const number = readNumber(text);
  if (!number) return undefined;
  const max = bytes === 4 ? MAX_FLOAT32 : Number.MAX_VALUE;
  const double = Math.max(-max, Math.min(max, Number(text)));
  const value = bytes === 4 ? Math.fround(double) : double;
  const held = readNumber(bytes === 4 ? shortestFloat32(value) : `${value}`)!;
  const scale = Math.max(number.scale, held.scale);
  const [ours, theirs] = [held, number].map((each) =>
    each.digits * 10n ** BigInt(scale - each.scale)
  );
  return { value, isExact: ours === theirs };
}

function shortestFloat32(value: number): string {
  let digits = 1;
  while (digits < MAX_FLOAT32_DIGITS && Math.fround(Number(value.toPrecision(digits))) !== value) {
    digits++;
  }
  return value.toPrecision(digits);
}

/** The number is `digits` divided by ten to the `scale`. */
function readNumber(text: string): { digits: bigint; scale: number } | undefined {
  const [, whole, fraction = "", exponent = "0"] = NUMBER.exec(text) ?? [];
  if (whole === undefined) return undefined;
  return { digits: BigInt(whole + fraction), scale: fraction.length - Number(exponent) };
}

/** Rounds down, so that a time stays in its day. */
function nearestTime({ seconds, microseconds }: TimeCatcher, range: IntegerRange): Nearest {
  if (!Number.isFinite(seconds)) {
    return { value: seconds < 0 ? range.min : range.max, isExact: false };
  }
  const nanoseconds = (BigInt(seconds) * 1_000_000n + BigInt(microseconds)) * 1000n;
  const unit = nanosecondsPerUnit(range);
  const rest = (nanoseconds % unit + unit) % unit;
  return clamped((nanoseconds - rest) / unit, rest === 0n, range);
}

export function nanosecondsPerUnit({ isDate, scale }: IntegerRange): bigint {
  return BigInt(isDate ? SECONDS_PER_DAY : 1) * 10n ** BigInt(9 - scale);
}

function clamped(value: bigint, isExact: boolean, { min, max }: IntegerRange): Nearest {
  if (value >= min && value <= max) return { value, isExact };
  return { value: value < min ? min : max, isExact: false };
}

function writeInteger(value: bigint, bytes: number, out: ByteWriter): void {
  out.reserve(bytes + 8);
  for (let at = 0; at < bytes; at += 8, value >>= 64n) {
    out.view.setBigInt64(out.length + at, value, true);
  }
  out.length += bytes;
}

function writeFloat(value: number, bytes: number, out: ByteWriter): void {
  if (bytes === 4) float.setFloat32(0, value, true);
  else float.setFloat64(0, value, true);
  new RowBinaryWriter(out).float(float, 0, { kind: bytes === 4 ? "float32" : "float64" });
}

/** Keeps the date or timestamp that it is given, as the time since 1970. */
class TimeCatcher extends RowBinaryWriter {
  seconds = 0;
  microseconds = 0;

  override date(days: number): void {
    this.timestamp(days * SECONDS_PER_DAY, 0);
  }

  override timestamp(seconds: number, microseconds: number): void {
    this.seconds = seconds;
    this.microseconds = microseconds;
  }
}
