// How `COPY` spells a value, in its text format and in CSV. The database's encoding needs no care: no
// byte of a wider character is ASCII in any encoding that a server can have.

import { ByteWriter } from "../base/byte_writer.ts";

export interface Dialect {
  readonly delimiter: number;
  readonly null: string;
  /**
   * Makes a field of the text that `out` has from `start` on.
   *
   * @param isPlain Whether it is printable ASCII with no quote or backslash.
   */
  escape(out: ByteWriter, start: number, isPlain: boolean): void;
  /** Appends a part of a value's text. In CSV, the caller puts quotes round the whole. */
  appendPiece(piece: Uint8Array, out: ByteWriter): void;
}

const [TAB, QUOTE, COMMA, BACKSLASH] = [0x09, 0x22, 0x2c, 0x5c];

/** By byte, the letter that the text format puts after a backslash, or 0. */
const ESCAPES = new Uint8Array(256);
for (const [byte, letter] of ["\bb", "\tt", "\nn", "\vv", "\ff", "\rr", "\\\\"]) {
  ESCAPES[byte.charCodeAt(0)] = letter.charCodeAt(0);
}

/** By letter, the byte that it stands for. */
const UNESCAPES = new Uint8Array(256).map((_, letter) => Math.max(0, ESCAPES.indexOf(letter)));

/** By byte, whether a CSV field that has it needs quotes. A backslash could start COPY's end marker. */
const NEEDS_QUOTES = new Uint8Array(256).map((_, byte) =>
  Number('",\r\n\\'.includes(String.fromCharCode(byte)))
);

const scratch = new ByteWriter();

export const COPY_TEXT: Dialect = {
  delimiter: TAB,
  null: "\\N",
  escape(out, start, isPlain) {
    const at = isPlain ? out.length : firstOf(ESCAPES, out, start);
    if (at < out.length) this.appendPiece(takeFrom(out, at), out);
  },
  appendPiece(piece, out) {
    out.reserve(2 * piece.length);
    const { bytes } = out;
    let to = out.length;
    for (let at = 0; at < piece.length; at++) {
      const letter = ESCAPES[piece[at]];
      if (letter !== 0) bytes[to++] = BACKSLASH;
      bytes[to++] = letter || piece[at];
    }
    out.length = to;
  },
};

export const COPY_CSV: Dialect = {
  delimiter: COMMA,
  null: "",
  escape(out, start) {
    if (start < out.length && firstOf(NEEDS_QUOTES, out, start) === out.length) return;
    const text = takeFrom(out, start);
    out.byte(QUOTE);
    this.appendPiece(text, out);
    out.byte(QUOTE);
  },
  appendPiece(piece, out) {
    out.reserve(2 * piece.length);
    const { bytes } = out;
    let to = out.length;
    for (let at = 0; at < piece.length; at++) {
      if ((bytes[to++] = piece[at]) === QUOTE) bytes[to++] = QUOTE;
    }
    out.length = to;
  },
};

export function appendField(dialect: Dialect, text: Uint8Array, out: ByteWriter): void {
  const start = out.length;
  out.append(text);
  dialect.escape(out, start, false);
}

/** The value of a field of the text format that is not NULL. */
export function unescapeField(field: Uint8Array): Uint8Array {
  if (!field.includes(BACKSLASH)) return field;
  const text = new Uint8Array(field.length);
  let length = 0;
  for (let at = 0; at < field.length; at++) {
    text[length++] = field[at] === BACKSLASH ? UNESCAPES[field[++at]] : field[at];
  }
  return text.subarray(0, length);
}

/** Where the first byte that a table marks is, or else the end. */
function firstOf(table: Uint8Array, { bytes, length }: ByteWriter, at: number): number {
  while (at < length && table[bytes[at]] === 0) at++;
  return at;
}

/** Removes the end of `out`, and returns a copy that is valid until the next call. */
function takeFrom(out: ByteWriter, start: number): Uint8Array {
  scratch.clear();
  scratch.copy(out.bytes, out.view, start, out.length);
  out.length = start;
  return scratch.written();
}
