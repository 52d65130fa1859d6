// Turns text that PostgreSQL printed under `lc_monetary=C` into the text that our printers give.
//
// The initial load gets its values as text. Under C, 1000 yen print as `$10.00`. That has every digit
// of the stored integer, so each amount can be printed again, wherever it lies in a value.

import { USUAL_DIGITS } from "../catalog/monetary.ts";
import type { DataType } from "../catalog/shape.ts";
import type { ByteWriter } from "../base/byte_writer.ts";
import { formatMoney, fractionDigitsOf } from "./money.ts";
import {
  arrayQuoting,
  BACKSLASH,
  COMPOSITE_QUOTING,
  QUOTE,
  quoteWritten,
  type Quoting,
  RANGE_QUOTING,
} from "./quoting.ts";

/** Appends the corrected form of one value's text. */
export type Rewrite = (text: Uint8Array, out: ByteWriter) => void;

const COMMA = 0x2c;
const OPEN_BRACE = 0x7b;
const decoder = new TextDecoder();

/** Returns undefined if the text of this type needs no correction. */
export function moneyRewriter(type: DataType): Rewrite | undefined {
  switch (type.kind) {
    case "base": {
      if (type.outputFunction !== "cash_out") return undefined;
      const digits = fractionDigitsOf(type);
      if (digits === USUAL_DIGITS) return undefined;
      return (text, out) => {
        const units = BigInt(decoder.decode(text).replace(/[$,.]/g, ""));
        out.ascii(formatMoney(units, digits));
      };
    }
    case "enum":
      return undefined;
    case "domain":
      return moneyRewriter(type.base);
    case "array": {
      const element = moneyRewriter(type.element);
      const quoting = arrayQuoting(type.element.delimiter);
      return element && ((text, out) => {
        // The bounds, such as `[0:1]=`, come before the first brace.
        const start = text.indexOf(OPEN_BRACE);
        out.append(text.subarray(0, start));
        rewriteParts(text.subarray(start), quoting, () => element, out);
      });
    }
    case "composite": {
      const fields = type.columns.filter((column) => column.type)
        .map((column) => moneyRewriter(column.type!));
      if (fields.every((field) => !field)) return undefined;
      return (text, out) => rewriteParts(text, COMPOSITE_QUOTING, (index) => fields[index], out);
    }
    case "range": {
      const bound = moneyRewriter(type.subtype);
      return bound && ((text, out) => {
        if (spells(text, "empty")) out.append(text);
        else rewriteParts(text, RANGE_QUOTING, () => bound, out);
      });
    }
    case "multirange": {
      const ranges = moneyRewriter(type.range);
      return ranges && ((text, out) => {
        out.ascii("{");
        ranges(text.subarray(1, -1), out);
        out.ascii("}");
      });
    }
  }
}

/**
 * Copies a container's punctuation, and rewrites and quotes the parts between.
 *
 * @param rewriteOf Takes the number of commas before a part.
 */
function rewriteParts(
  text: Uint8Array,
  quoting: Quoting,
  rewriteOf: (index: number) => Rewrite | undefined,
  out: ByteWriter,
): void {
  let index = 0;
  for (let at = 0; at < text.length;) {
    const end = partEnd(text, at, quoting);
    if (end === at) {
      if (text[at] === COMMA) index++;
      out.byte(text[at++]);
      continue;
    }
    const part = text.subarray(at, end);
    const rewrite = quoting.array && spells(part, "NULL") ? undefined : rewriteOf(index);
    const start = out.length;
    if (rewrite) {
      rewrite(unquoted(part), out);
      quoteWritten(out, start, quoting);
    } else out.append(part);
    at = end;
  }
}

/** Where the part that starts at `start` ends. That is `start` itself at punctuation. */
function partEnd(text: Uint8Array, start: number, { classes }: Quoting): number {
  let isQuoted = false;
  let at = start;
  for (; at < text.length; at++) {
    if (text[at] === QUOTE) isQuoted = !isQuoted;
    else if (text[at] === BACKSLASH) at++;
    else if (!isQuoted && classes[text[at]] !== 0) break;
  }
  return at;
}

/** Inside quotes, a backslash or a quote only says that the next byte is literal. */
function unquoted(part: Uint8Array): Uint8Array {
  if (part[0] !== QUOTE) return part;
  const bytes = new Uint8Array(part.length);
  let length = 0;
  for (let at = 1; at < part.length - 1; at++) {
    if (part[at] === QUOTE || part[at] === BACKSLASH) at++;
    bytes[length++] = part[at];
  }
  return bytes.subarray(0, length);
}

function spells(text: Uint8Array, word: string): boolean {
  return text.length === word.length && decoder.decode(text) === word;
}
