// Reads typed values from their stored bytes, for the types that are common enough to deserve a
// shorter way than through their text.

import { extreme32, extreme64 } from "../datetime.ts";
import { divideByMillion, quotient, remainder } from "../digits.ts";
import type { Kind, ValueType } from "./types.ts";
import { WideInteger } from "./wide_integer.ts";
import type { ValueWriter } from "./writer.ts";

/** The `typlen` of each kind that {@link readStored} reads. */
export const STORED_LENGTHS: Readonly<Partial<Record<Kind, number>>> = {
  bool: 1,
  int16: 2,
  int32: 4,
  uint32: 4,
  int64: 8,
  uint64: 8,
  float32: 4,
  float64: 8,
  decimal: -1,
  date: 4,
  timestamp: 8,
  timestamptz: 8,
  uuid: 16,
  bytes: -1,
};

/** From 1970 to 2000, which is PostgreSQL's epoch. */
const EPOCH_DAYS = 10_957;
const EPOCH_SECONDS = EPOCH_DAYS * 86_400;
const POWERS = [1, 10, 100, 1000, 10_000];
const unscaled = new WideInteger();

/**
 * Gives the writer a scalar of the type's stored length, or a string of any kind that is stored as
 * its text. Returns false, with nothing written, if the value has to be read from its text.
 */
export function readStored(
  bytes: Uint8Array,
  view: DataView,
  start: number,
  end: number,
  type: ValueType,
  writer: ValueWriter,
): boolean {
  switch (type.kind) {
    case "int32":
      writer.integer(view.getInt32(start, true), type);
      break;
    case "text":
    case "json":
      writer.text(bytes, view, start, end, type);
      break;
    case "int64":
    case "uint64":
      writer.int64(view.getInt32(start + 4, true), view.getInt32(start, true), type);
      break;
    case "timestamptz":
    case "timestamp":
      readTimestamp(view, start, type, writer);
      break;
    case "decimal":
      if (!storedDecimal(view, start, end, type.precision!, type.scale!)) return false;
      writer.decimal!(unscaled, type);
      break;
    case "bool":
      writer.bool(bytes[start] !== 0);
      break;
    case "float64":
    case "float32":
      writer.float(view, start, type);
      break;
    case "uuid":
      writer.uuid!(view, start);
      break;
    case "date": {
      const sign = extreme32(view, start);
      writer.date!(sign === 0 ? view.getInt32(start, true) + EPOCH_DAYS : sign * Infinity);
      break;
    }
    case "int16":
      writer.integer(view.getInt16(start, true), type);
      break;
    case "uint32":
      writer.integer(view.getUint32(start, true), type);
      break;
    case "bytes":
      writer.bytes(bytes, view, start, end);
      break;
    default:
      return false;
  }
  return true;
}

function readTimestamp(view: DataView, at: number, type: ValueType, writer: ValueWriter): void {
  const sign = extreme64(view, at);
  if (sign !== 0) return writer.timestamp(sign * Infinity, 0, type);
  divideByMillion(view, at);
  writer.timestamp(quotient() + EPOCH_SECONDS, remainder(), type);
}

/**
 * A stored `numeric` without its point, or undefined if it has to be read from its text. The result lasts
 * until the next call. See ../numeric.ts for the layout.
 */
export function storedDecimal(
  view: DataView,
  start: number,
  end: number,
  precision: number,
  scale: number,
): WideInteger | undefined {
  if (end - start < 2 || (end - start & 1) !== 0) return undefined;
  const header = view.getUint16(start, true);
  // NaN, infinities and the long form, which needs a scale over 63, are left to their text.
  if (header >> 14 !== 2 || (header >> 7 & 0x3f) !== scale) return undefined;
  const weight = header << 25 >> 25;
  const places = 4 * (weight + 1) + scale;
  // The places beyond the precision must all be leading zeros of the first group of four digits.
  if (places > precision && end > start + 2) {
    const room = Math.max(0, precision + 4 - places);
    if (room === 0 || view.getUint16(start + 2, true) >= POWERS[room]) return undefined;
  }
  unscaled.clear();
  for (let at = start + 2, left = places; left > 0; at += 2, left -= 4) {
    const group = at < end ? view.getUint16(at, true) : 0;
    if (group > 9999) return undefined;
    if (left >= 4) unscaled.push(10_000, group);
    else unscaled.push(POWERS[left], group / POWERS[4 - left] | 0);
  }
  if ((header & 0x2000) !== 0) unscaled.negate();
  return unscaled;
}
