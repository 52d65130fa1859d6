import type { ByteWriter } from "../base/byte_writer.ts";
import type { Print } from "../values/payload.ts";
import { rewriteTail } from "./format.ts";

const NAMED: Readonly<Record<number, string>> = { 0x09: "\\t", 0x0a: "\\n", 0x5c: "\\\\" };

/** Text is escaped a slice at a time, so that room for the worst case stays small. */
const SLICE_BYTES = 4096;

/** Whether any of a word's four bytes is below 0x20, a backslash or 0x7F. */
function hasControl(word: number): boolean {
  const borrows = word - 0x20202020 | (word ^ 0x5c5c5c5c) - 0x01010101 |
    (word ^ 0x7f7f7f7f) - 0x01010101;
  return (borrows & ~word & 0x80808080) !== 0;
}

/**
 * The escape of each byte, or "": tab, newline and backslash by letter, other control characters in
 * octal, and with `highBytes` all that is not ASCII too.
 */
export function escapesFor(controls: boolean, highBytes: boolean): string[] {
  return Array.from({ length: 256 }, (_, byte) => {
    const isEscaped = byte >= 0x80
      ? highBytes
      : controls && (byte < 0x20 || byte === 0x7f || byte in NAMED);
    return isEscaped ? NAMED[byte] ?? `\\${byte.toString(8).padStart(3, "0")}` : "";
  });
}

/** Makes the function that escapes what has been written from a position on. */
export function escaperFor(escapes: readonly string[]): (out: ByteWriter, start: number) => void {
  if (!escapes.some(Boolean)) return () => {};
  const isEscaped = Uint8Array.from(escapes, (escape) => escape.length);
  // What each byte becomes, as a little-endian word.
  const words = Int32Array.from(
    escapes,
    (escape, byte) =>
      escape
        ? [...escape].reduceRight((word, character) => word << 8 | character.charCodeAt(0), 0)
        : byte,
  );
  const highMask = escapes[0x80] ? 0x80808080 | 0 : 0;
  const convert: Print = (bytes, view, from, end, out) => {
    while (from < end) {
      const limit = Math.min(end, from + SLICE_BYTES);
      out.reserve(4 * (limit - from));
      const target = out.view;
      let to = out.length;
      while (from < limit) {
        const word = from + 4 <= limit ? view.getInt32(from, true) : 0;
        if (!hasControl(word) && (word & highMask) === 0) {
          target.setInt32(to, word, true);
          from += 4;
          to += 4;
          continue;
        }
        for (const stop = Math.min(limit, from + 4); from < stop; from++) {
          target.setInt32(to, words[bytes[from]], true);
          to += isEscaped[bytes[from]] || 1;
        }
      }
      out.length = to;
    }
  };
  return (out, start) => {
    const { bytes, view, length } = out;
    let at = start;
    for (; at + 4 <= length; at += 4) {
      const word = view.getInt32(at, true);
      if (hasControl(word) || word & highMask) break;
    }
    while (at < length && isEscaped[bytes[at]] === 0) at++;
    if (at < length) rewriteTail(out, at, convert);
  };
}
