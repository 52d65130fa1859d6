// The decimal that is nearest to a `numeric` which its column cannot hold.

import { viewOf } from "../../base/bytes.ts";
import { arrayReader, type Read } from "../../values/typed/array_text.ts";
import { textReader } from "../../values/typed/reader.ts";
import type { ValueType } from "../../values/typed/types.ts";
import { type RowWriter, Tag } from "./row_writer.ts";

const NUMBER = /^(-?)(?:(\d+)(?:\.(\d+))?|Infinity)$/;

/** Makes the function that takes PostgreSQL's text, once a `value` tag is written. NaN becomes NULL. */
export function nearestDecimalReader(type: Required<ValueType>, writer: RowWriter): Read {
  const readFitting = textReader({ ...type, isArray: false }, writer);
  const read: Read = (bytes, _view, start, end) => {
    const text = new TextDecoder().decode(bytes.subarray(start, end));
    if (text === "NaN") {
      writer.out.bytes[writer.out.length - 1] = Tag.null;
      writer.fits = false;
      return true;
    }
    const nearest = nearestDecimal(text, type);
    if (!nearest) return false;
    if (!nearest.isExact) writer.fits = false;
    const digits = new TextEncoder().encode(nearest.text);
    return readFitting(digits, viewOf(digits), 0, digits.length);
  };
  return type.isArray ? arrayReader(writer, read) : read;
}

/** Rounds half away from zero. A number beyond the type's range becomes its least or greatest. */
function nearestDecimal(
  text: string,
  { precision, scale }: Required<ValueType>,
): { text: string; isExact: boolean } | undefined {
  const match = NUMBER.exec(text);
  if (!match) return undefined;
  const [, sign, whole, fraction = ""] = match;
  const end = 10n ** BigInt(precision);
  const [kept, rest] = [fraction.slice(0, scale).padEnd(scale, "0"), fraction.slice(scale)];
  const rounded = whole === undefined ? end : BigInt(whole + kept) + (rest >= "5" ? 1n : 0n);
  const digits = `${rounded < end ? rounded : end - 1n}`.padStart(scale + 1, "0");
  const point = digits.length - scale;
  return {
    text: `${sign}${digits.slice(0, point)}.${digits.slice(point)}`,
    isExact: rounded < end && !/[1-9]/.test(rest),
  };
}
