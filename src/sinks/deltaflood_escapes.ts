import type { ByteWriter } from "../values/byte_writer.ts";
import { rewriteTail } from "./format.ts";

const NAMED: Readonly<Record<number, string>> = { 0x09: "\\t", 0x0a: "\\n", 0x5c: "\\\\" };

/** Whether any of a word's four bytes is below 0x20, a backslash or 0x7F. */
function hasControl(word: number): boolean {
  const borrows = word - 0x20202020 | (word ^ 0x5c5c5c5c) - 0x01010101 |
    (word ^ 0x7f7f7f7f) - 0x01010101;
  return (borrows & ~word & 0x80808080) !== 0;
}

/**
 * Makes the function that escapes what has been written from a position on: tab, newline and backslash
 * by letter, other control characters in octal, and with `highBytes` all that is not ASCII too.
 */
export function escaperFor(
  controls: boolean,
  highBytes: boolean,
): (out: ByteWriter, start: number) => void {
  if (!controls && !highBytes) return () => {};
  const escapes = Array.from({ length: 256 }, (_, byte) => {
    const isEscaped = byte >= 0x80
      ? highBytes
      : controls && (byte < 0x20 || byte === 0x7f || byte in NAMED);
    return isEscaped ? NAMED[byte] ?? `\\${byte.toString(8).padStart(3, "0")}` : "";
  });
  const isEscaped = Uint8Array.from(escapes, (escape) => escape.length);
  const highMask = highBytes ? 0x80808080 | 0 : 0;
  const convert = (
    bytes: Uint8Array,
    view: DataView,
    from: number,
    end: number,
    out: ByteWriter,
  ): void => {
    for (let at = from; at < end; at++) {
      if (isEscaped[bytes[at]] === 0) continue;
      out.copy(bytes, view, from, at);
      out.ascii(escapes[bytes[at]]);
      from = at + 1;
    }
    out.copy(bytes, view, from, end);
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
