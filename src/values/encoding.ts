// Converts text from a database's encoding to UTF-8, exactly as PostgreSQL's `convert()` does.

import { WalsieveError } from "../base/errors.ts";
import type { ByteWriter } from "../base/byte_writer.ts";
import { type Charset, CHARSETS, SQL_ASCII, UTF8 } from "./charsets.ts";

/**
 * Appends the UTF-8 form of `bytes` from `start` to `end`, which must not be the writer's own.
 * Throws VALUE_ENCODING for a character that has none.
 */
export type Transcoder = (bytes: Uint8Array, start: number, end: number, out: ByteWriter) => void;

/** In EUC_JP, these bytes start a half-width katakana and a three-byte character. */
const SINGLE_SHIFT_2 = 0x8e;
const SINGLE_SHIFT_3 = 0x8f;

/** Room is reserved a step at a time, since three times a long text is usually far too much. */
const STEP_BYTES = 4096;

function encodingError(message: string): WalsieveError {
  return new WalsieveError(
    "VALUE_ENCODING",
    message,
    "Have the database's text printed in its own encoding, without conversion",
  );
}

/** TextDecoder's multibyte encodings also take bytes that EUC does not. */
function isWellFormed({ multibyte, name }: Charset, [first, ...rest]: Uint8Array): boolean {
  if (!multibyte) return true;
  const isGraphic = (byte: number): boolean => byte >= 0xa1 && byte <= 0xfe;
  const shifted = name === "EUC_JP" && (first === SINGLE_SHIFT_2 || first === SINGLE_SHIFT_3);
  return (shifted || isGraphic(first)) && rest.length > 0 && rest.every(isGraphic);
}

/** The code point of one whole character outside ASCII. All of them lie below U+10000. */
function decodeCharacter(charset: Charset, character: Uint8Array): number {
  const code = character.reduce((sum, byte) => sum << 8 | byte, 0);
  const text = new TextDecoder(charset.label).decode(character);
  const decoded = text.length === 1 && text !== "\ufffd" ? text.charCodeAt(0) : 0;
  const point = isWellFormed(charset, character) ? charset.correct?.(code, decoded) ?? decoded : 0;
  if (point !== 0) return point;
  throw encodingError(
    `Cannot convert text to UTF-8: expected a character of ${charset.name} that Unicode has, ` +
      `found 0x${code.toString(16)}`,
  );
}

function makeTranscoder(charset: Charset): Transcoder {
  const multibyte = charset.multibyte ?? false;
  /** The code points of the characters seen so far, by their code. */
  const known = new Uint16Array(multibyte ? 0x20000 : 0x100);
  return (bytes, start, end, out) => {
    for (let from = start; from < end;) {
      const stop = Math.min(end, from + STEP_BYTES);
      out.reserve(3 * (stop - from));
      const target = out.bytes;
      let at = out.length;
      while (from < stop) {
        const first = bytes[from];
        if (first < 0x80) {
          target[at++] = first;
          from++;
          continue;
        }
        const next = from + (!multibyte ? 1 : first === SINGLE_SHIFT_3 ? 3 : 2);
        let key = first;
        if (multibyte) key = (next - from - 2) << 16 | bytes[next - 2] << 8 | bytes[next - 1];
        let point = next <= end ? known[key] : 0;
        if (point === 0) {
          point = known[key] = decodeCharacter(charset, bytes.subarray(from, Math.min(next, end)));
        }
        if (point >= 0x800) target[at++] = 0xe0 | point >> 12;
        target[at++] = point >= 0x800 ? 0x80 | point >> 6 & 0x3f : 0xc0 | point >> 6;
        target[at++] = 0x80 | point & 0x3f;
        from = next;
      }
      out.length = at;
    }
  };
}

/**
 * The converter for a `pg_database.encoding`, or undefined for UTF8 and SQL_ASCII, whose bytes
 * PostgreSQL does not convert either. Throws VALUE_ENCODING for EUC_TW, EUC_JIS_2004 and
 * MULE_INTERNAL, for which the runtime has no tables.
 */
export function transcoderFor(encoding: number): Transcoder | undefined {
  if (encoding === UTF8 || encoding === SQL_ASCII) return undefined;
  const charset: Charset | undefined = CHARSETS[encoding];
  if (charset?.label) return makeTranscoder(charset);
  throw encodingError(
    "Cannot convert text to UTF-8: expected an encoding that walsieve has tables for, " +
      `found ${charset?.name ?? `encoding ${encoding}`}`,
  );
}

/** A name as a string for an error message. Unlike data, it may come out approximately. */
export function nameForMessage(name: Uint8Array, encoding: number): string {
  return new TextDecoder(CHARSETS[encoding]?.label).decode(name);
}
