// `numeric` (numeric.c): a header of two or four bytes, then digits in base 10,000. The weight is
// the power of 10,000 of the first digit, and the scale is the number of decimals to show.

import { corruptValue, varlenaEnd, varlenaHeaderBytes } from "../heap/varlena.ts";
import type { ByteWriter } from "../base/byte_writer.ts";
import { fourDigits, MINUS, POINT, putGroup, ZERO } from "./digits.ts";
import { expectRoom, type Print } from "./payload.ts";

const SHORT_FORM = 0x8000;
const SPECIAL_FORM = 0xc000;
const SPECIALS = new Map([[0xc000, "NaN"], [0xd000, "Infinity"], [0xf000, "-Infinity"]]);

/** Zeros at either end are not stored. */
function digitAt(view: DataView, at: number, first: number, end: number): number {
  if (at < first || at >= end) return 0;
  const digit = view.getUint16(at, true);
  if (digit > 9999) throw corruptValue("a numeric digit below 10000", digit);
  return digit;
}

function writeSpecial(header: number, out: ByteWriter): void {
  const text = SPECIALS.get(header);
  if (!text) throw corruptValue("a numeric header", `0x${header.toString(16)}`);
  out.ascii(text);
}

export const printNumeric: Print = (_bytes, view, start, end, out) => {
  if (end - start < 2 || (end - start & 1) !== 0) {
    throw corruptValue("a numeric of whole 16-bit words", `${end - start} bytes`);
  }
  const header = view.getUint16(start, true);
  if (header >= SPECIAL_FORM) return writeSpecial(header, out);
  let first = start + 2;
  let negative = header & 0x2000;
  let scale = header >> 7 & 0x3f;
  let weight = header << 25 >> 25;
  if (header < SHORT_FORM) {
    expectRoom(start, end, 4);
    negative = header & 0x4000;
    scale = header & 0x3fff;
    weight = view.getInt16(first, true);
    first += 2;
  }

  out.reserve(4 * Math.max(weight, 0) + scale + 12);
  const target = out.view;
  const fraction = first + 2 * (weight + 1);
  let at = out.length;
  if (negative !== 0) target.setUint8(at++, MINUS);
  if (weight < 0) {
    target.setUint8(at++, ZERO);
  } else {
    at = putGroup(target, at, digitAt(view, first, first, end));
    for (let from = first + 2; from < fraction; from += 2, at += 4) {
      target.setInt32(at, fourDigits(digitAt(view, from, first, end)), true);
    }
  }
  if (scale > 0) {
    target.setUint8(at++, POINT);
    for (let from = fraction, done = 0; done < scale; from += 2, done += 4) {
      target.setInt32(at + done, fourDigits(digitAt(view, from, first, end)), true);
    }
  }
  out.length = at + scale;
};

/** Prints a numeric inside a jsonb or a jsonpath, which has its header and ends by `limit`. */
export const printEmbeddedNumeric: Print = (bytes, view, at, limit, out) => {
  printNumeric(bytes, view, at + varlenaHeaderBytes(bytes[at]), varlenaEnd(bytes, at, limit), out);
};
