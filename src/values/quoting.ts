// The ways in which one text is quoted inside another.
//
// All of them work on bytes. That is safe because in every encoding that a database can have, the
// bytes of a character outside ASCII are outside ASCII too.

import type { ByteWriter } from "../base/byte_writer.ts";
import type { Print } from "./payload.ts";

export const QUOTE = 0x22;
export const BACKSLASH = 0x5c;
const NEEDS_QUOTES = 1;
const NEEDS_ESCAPE = 2;

/** When and how a container quotes the text of its parts. */
export interface Quoting {
  /** For each byte, whether it needs quotes, and whether it needs an escape as well. */
  readonly classes: Uint8Array;
  /** Arrays escape with a backslash and quote the word NULL. The others double the character. */
  readonly array: boolean;
}

/** The quoting of a container that gives a meaning to these characters. */
function quotingFor(punctuation: string, array: boolean): Quoting {
  const classes = new Uint8Array(256);
  for (const character of `${punctuation} \t\n\v\f\r`) {
    classes[character.charCodeAt(0)] = NEEDS_QUOTES;
  }
  classes[QUOTE] = classes[BACKSLASH] = NEEDS_QUOTES | NEEDS_ESCAPE;
  return { classes, array };
}

export const COMPOSITE_QUOTING: Quoting = quotingFor("(),", false);
export const RANGE_QUOTING: Quoting = quotingFor("()[],", false);

export function arrayQuoting(delimiter: number): Quoting {
  return quotingFor(`{}${String.fromCharCode(delimiter)}`, true);
}

/** Quotes, in place and only if need be, what was written from `start` on. */
export function quoteWritten(out: ByteWriter, start: number, { classes, array }: Quoting): void {
  const end = out.length;
  let bytes = out.bytes;
  let found = 0;
  let escapes = 0;
  for (let at = start; at < end; at++) {
    const kind = classes[bytes[at]];
    found |= kind;
    escapes += kind >> 1;
  }
  if (found === 0 && end > start && !(array && end - start === 4 && spellsNull(out, start))) return;
  out.reserve(escapes + 2);
  bytes = out.bytes;
  let to = end + escapes + 1;
  out.length = to + 1;
  bytes[to] = QUOTE;
  for (let from = end; from > start;) {
    const byte = bytes[--from];
    bytes[--to] = byte;
    if (byte === QUOTE || byte === BACKSLASH) bytes[--to] = array ? BACKSLASH : byte;
  }
  bytes[start] = QUOTE;
}

function spellsNull(out: ByteWriter, start: number): boolean {
  return (out.view.getInt32(start) | 0x20202020) === 0x6e756c6c;
}

/** Appends text between two `quote`s, with `escape` before each one inside and each backslash. */
export function writeQuoted(
  text: Uint8Array,
  quote: string,
  escape: string,
  out: ByteWriter,
): void {
  const quoteByte = quote.charCodeAt(0);
  out.byte(quoteByte);
  for (const byte of text) {
    if (byte === quoteByte) out.ascii(escape);
    else if (byte === BACKSLASH) out.byte(BACKSLASH);
    out.byte(byte);
  }
  out.byte(quoteByte);
}

/** JSON.stringify picks the same escapes as PostgreSQL's `escape_json`. */
export const JSON_ESCAPES: readonly string[] = Array.from(
  { length: BACKSLASH + 1 },
  (_, byte) => JSON.stringify(String.fromCharCode(byte)).slice(1, -1),
);

/** Whether any of a word's four bytes is a control character, a quote or a backslash. */
export function needsJsonEscape(word: number): boolean {
  // Subtracting borrows from the top bit of a byte that was below the amount. Flipping one bit
  // moves the quote to just above the control characters, so that one subtraction finds both.
  const below = (word ^ 0x02020202) - 0x21212121 | (word ^ 0x5c5c5c5c) - 0x01010101;
  return (below & ~word & 0x80808080) !== 0;
}

/** Appends text as a JSON string. */
export const printJsonString: Print = (bytes, view, start, end, out) => {
  out.byte(QUOTE);
  printJsonEscaped(bytes, view, start, end, out);
  out.byte(QUOTE);
};

/** Appends text as it stands between the quotes of a JSON string. */
export const printJsonEscaped: Print = (bytes, view, start, end, out) => {
  out.reserve(end - start);
  let target = out.view;
  let at = out.length;
  let from = start;
  while (from < end) {
    for (; from + 4 <= end; from += 4, at += 4) {
      const word = view.getInt32(from, true);
      if (needsJsonEscape(word)) break;
      target.setInt32(at, word, true);
    }
    for (const stop = Math.min(from + 4, end); from < stop; from++) {
      const byte = bytes[from];
      if (byte >= 0x20 && byte !== QUOTE && byte !== BACKSLASH) {
        target.setUint8(at++, byte);
        continue;
      }
      out.length = at;
      out.ascii(JSON_ESCAPES[byte]);
      out.reserve(end - from);
      target = out.view;
      at = out.length;
    }
  }
  out.length = at;
};
