// Takes apart the text of an array, as `array_out` prints it: `[0:1][1:2]={{a,NULL},{"b c",d}}`.

import { ByteWriter } from "../../base/byte_writer.ts";
import { BACKSLASH, QUOTE } from "../quoting.ts";
import { scratchFor } from "./from_text.ts";
import type { ArrayWriter } from "./writer.ts";

/** Reads a value from the bytes between `start` and `end`, and returns whether it could. */
export type Read = (bytes: Uint8Array, view: DataView, start: number, end: number) => boolean;

const [COMMA, OPEN, CLOSE] = new TextEncoder().encode(",{}");
const NULL_WORD = 0x4e554c4c;
const MAX_DIMENSIONS = 6;
const unquoted = new ByteWriter();

/** If the result returns false, the writer may have been given part of the array. */
export function arrayReader(writer: ArrayWriter, readElement: Read): Read {
  let lowerBounds: string[] | null = null;

  const readItem: Read = (bytes, view, start, end) => {
    const isNull = end - start === 4 && view.getUint32(start) === NULL_WORD;
    writer.beginElement(isNull);
    if (isNull) return true;
    if (bytes[start] !== QUOTE) return readElement(bytes, view, start, end);
    const out = scratchFor(end - start, unquoted);
    for (let at = start + 1; at < end - 1; at++) {
      if (bytes[at] === BACKSLASH) at++;
      out.byte(bytes[at]);
    }
    return readElement(out.bytes, out.view, 0, out.length);
  };

  function readList(
    bytes: Uint8Array,
    view: DataView,
    start: number,
    end: number,
    depth: number,
  ): boolean {
    const close = end - 1;
    if (close <= start || bytes[close] !== CLOSE || depth === MAX_DIMENSIONS) return false;
    let length = 0;
    for (let at = start + 1; at < close; at = itemEnd(bytes, at, close) + 1) length++;
    writer.beginArray(length, Number(lowerBounds?.[depth] ?? 1), depth);
    for (let at = start + 1; at < close;) {
      const stop = itemEnd(bytes, at, close);
      const isRead = bytes[at] === OPEN
        ? readList(bytes, view, at, stop, depth + 1)
        : readItem(bytes, view, at, stop);
      if (!isRead) return false;
      at = stop + 1;
    }
    writer.endArray();
    return true;
  }

  return (bytes, view, start, end) => {
    let open = start;
    while (open < end && bytes[open] !== OPEN) open++;
    lowerBounds = open === start
      ? null
      : new TextDecoder().decode(bytes.subarray(start, open)).match(/-?\d+(?=:)/g);
    return (open === start || lowerBounds !== null) && readList(bytes, view, open, end, 0);
  };
}

/** Finds the comma after the element or inner list at `start`, or else returns `end`. */
function itemEnd(bytes: Uint8Array, start: number, end: number): number {
  let isQuoted = false;
  for (let at = start, depth = 0; at < end; at++) {
    const byte = bytes[at];
    if (byte === QUOTE) isQuoted = !isQuoted;
    else if (isQuoted) at += byte === BACKSLASH ? 1 : 0;
    else if (byte === COMMA && depth === 0) return at;
    else if (byte === OPEN) depth++;
    else if (byte === CLOSE) depth--;
  }
  return end;
}
