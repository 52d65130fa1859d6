// Text as a JSON string, and the text of `json` and `jsonb` as JSON's own, always in valid UTF-8.

import type { ByteWriter } from "../../base/byte_writer.ts";
import { BACKSLASH, printJsonEscaped, QUOTE } from "../../values/quoting.ts";
import { type Spell, spellWhole, ValueText } from "./value_text.ts";

const [LINE_FEED, RETURN, SPACE, LETTER_U] = [0x0a, 0x0d, 0x20, 0x75];
const NULL_WORD = 0x6e756c6c;
/** The length of `\uXXXX`. */
const ESCAPE_BYTES = 6;
const Surrogate = { none: 0, high: 1, low: 2 } as const;

export const spellString: Spell = (text, out) => {
  if (text.at === text.start) out.byte(QUOTE);
  const { bytes, view, at, partEnd } = text;
  text.at = utf8End(text, partEnd);
  printJsonEscaped(bytes, view, at, text.at, out);
  if (text.at < partEnd) spellInvalidByte(text, out);
  if (text.at === text.end) out.byte(QUOTE);
};

/** `json` is stored as it was typed, and may have what a line cannot, or what readers of JSON refuse. */
export const spellDocument: Spell = (text, out) => {
  const { bytes, view, partEnd } = text;
  if (text.at === text.start && !survivesParsing(text)) text.isExact = false;
  const validEnd = utf8End(text, partEnd);
  while (text.at < validEnd) {
    const from = text.at;
    text.at = soundEnd(text, validEnd);
    out.copy(bytes, view, from, text.at);
    if (text.at >= validEnd) break;
    // A line break can only be white space. A lone surrogate becomes the text of its escape.
    out.ascii(bytes[text.at++] === BACKSLASH ? "\\\\" : " ");
    text.isExact = false;
  }
  if (text.at < partEnd) spellInvalidByte(text, out);
};

const name = new ValueText();

/** Appends a name, which is in UTF-8 unless the database's encoding leaves that open. */
export function writeName(bytes: Uint8Array, out: ByteWriter): void {
  spellWhole(spellString, name.of(bytes), out);
}

export function isUtf8(text: ValueText): boolean {
  return utf8End(text, text.end) === text.end;
}

/** Writes it as the four characters `\xNN`. */
function spellInvalidByte(text: ValueText, out: ByteWriter): void {
  out.ascii(`\\\\x${text.bytes[text.at++].toString(16)}`);
  text.isExact = false;
}

/** A reader takes JSON's null for SQL's, and drops the white space round a value. */
function survivesParsing({ bytes, view, start, end }: ValueText): boolean {
  const isNull = end - start === 4 && view.getUint32(start) === NULL_WORD;
  return !isNull && bytes[start] > SPACE && bytes[end - 1] > SPACE;
}

/** Finds the next line break or lone surrogate. Without one it stops at `limit`, or after the escape there. */
function soundEnd({ bytes, at, end }: ValueText, limit: number): number {
  while (at < limit) {
    const byte = bytes[at];
    if (byte === LINE_FEED || byte === RETURN) break;
    if (byte !== BACKSLASH) {
      at++;
      continue;
    }
    const surrogate = surrogateAt(bytes, at, end);
    if (surrogate === Surrogate.none) at += 2;
    else if (surrogate === Surrogate.low) break;
    else if (surrogateAt(bytes, at + ESCAPE_BYTES, end) !== Surrogate.low) break;
    else at += 2 * ESCAPE_BYTES;
  }
  return Math.min(at, end);
}

function surrogateAt(bytes: Uint8Array, at: number, end: number): number {
  if (at + ESCAPE_BYTES > end || bytes[at] !== BACKSLASH || bytes[at + 1] !== LETTER_U) {
    return Surrogate.none;
  }
  const upperByte = parseInt(String.fromCharCode(bytes[at + 2], bytes[at + 3]), 16);
  if (upperByte >= 0xd8 && upperByte <= 0xdb) return Surrogate.high;
  return upperByte >= 0xdc && upperByte <= 0xdf ? Surrogate.low : Surrogate.none;
}

/** Finds the next byte that is not UTF-8. Without one it stops at `limit`, or after the character there. */
function utf8End({ bytes, view, at, end }: ValueText, limit: number): number {
  while (at < limit) {
    if (at + 4 <= limit && (view.getInt32(at, true) & 0x80808080) === 0) at += 4;
    else if (bytes[at] < 0x80) at++;
    else {
      const length = characterBytes(bytes, at, end);
      if (length === 0) break;
      at += length;
    }
  }
  return at;
}

/** The length of a character outside ASCII, or 0 if it is malformed. See RFC 3629, section 4. */
function characterBytes(bytes: Uint8Array, at: number, end: number): number {
  const first = bytes[at];
  const length = first < 0xe0 ? 2 : first < 0xf0 ? 3 : 4;
  if (first < 0xc2 || first > 0xf4 || at + length > end) return 0;
  const least = first === 0xe0 ? 0xa0 : first === 0xf0 ? 0x90 : 0x80;
  const most = first === 0xed ? 0x9f : first === 0xf4 ? 0x8f : 0xbf;
  if (bytes[at + 1] < least || bytes[at + 1] > most) return 0;
  for (let next = at + 2; next < at + length; next++) if ((bytes[next] & 0xc0) !== 0x80) return 0;
  return length;
}
