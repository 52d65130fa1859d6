// Arrays (array.h): the number of dimensions, the offset of the data (or 0 without NULLs), the
// element type, the length of each dimension, their lower bounds, a null bitmap, then the elements.

import { corruptValue } from "../heap/varlena.ts";
import type { ByteWriter } from "../base/byte_writer.ts";
import { type Codec, printStored } from "./codec.ts";
import { alignUp, expectRoom, type Print, VARLENA_HEADER_BYTES } from "./payload.ts";
import { arrayQuoting, quoteWritten } from "./quoting.ts";

const MAX_DIMENSIONS = 6;
const HEADER_BYTES = 12;
const OPEN = 0x7b;
const CLOSE = 0x7d;

/** Fills `strides` with the number of elements in one pair of braces at each depth. */
function measure(view: DataView, lengths: number, dimensions: number, strides: number[]): void {
  for (let depth = dimensions - 1, count = 1; depth >= 0; depth--) {
    const length = view.getInt32(lengths + 4 * depth, true);
    if (length < 0) throw corruptValue("the length of an array", length);
    strides[depth] = count *= length;
  }
}

/** Appends `[0:1][2:3]=`, unless every lower bound is 1. */
function writeBounds(view: DataView, lengths: number, dimensions: number, out: ByteWriter): void {
  const bounds = lengths + 4 * dimensions;
  let depth = 0;
  while (depth < dimensions && view.getInt32(bounds + 4 * depth, true) === 1) depth++;
  if (depth === dimensions) return;
  for (depth = 0; depth < dimensions; depth++) {
    const lower = view.getInt32(bounds + 4 * depth, true);
    out.ascii(`[${lower}:${lower + view.getInt32(lengths + 4 * depth, true) - 1}]`);
  }
  out.ascii("=");
}

function writeRepeated(byte: number, count: number, out: ByteWriter): void {
  for (; count > 0; count--) out.byte(byte);
}

/** `quoted` is false if no element can need quotes. */
export function arrayPrinter(element: Codec, delimiter: number, quoted: boolean): Print {
  const quoting = arrayQuoting(delimiter);
  const strides = new Array<number>(MAX_DIMENSIONS).fill(0);
  return (bytes, view, start, end, out) => {
    expectRoom(start, end, HEADER_BYTES);
    const dimensions = view.getInt32(start, true);
    if (dimensions < 0 || dimensions > MAX_DIMENSIONS) {
      throw corruptValue(`an array of at most ${MAX_DIMENSIONS} dimensions`, dimensions);
    }
    const lengths = start + HEADER_BYTES;
    expectRoom(lengths, end, 8 * dimensions);
    measure(view, lengths, dimensions, strides);
    const count = dimensions === 0 ? 0 : strides[0];
    if (count === 0) return out.ascii("{}");

    const bitmap = lengths + 8 * dimensions;
    const dataOffset = view.getInt32(start + 4, true);
    const hasNulls = dataOffset !== 0;
    const data = hasNulls ? start - VARLENA_HEADER_BYTES + dataOffset : bitmap;
    expectRoom(bitmap, data, hasNulls ? Math.ceil(count / 8) : 0);
    expectRoom(data, end, hasNulls ? 0 : count);

    writeBounds(view, lengths, dimensions, out);
    writeRepeated(OPEN, dimensions, out);
    for (let index = 0, at = data; index < count; index++) {
      if (index > 0) {
        let ended = 0;
        while (ended < dimensions - 1 && index % strides[dimensions - 1 - ended] === 0) ended++;
        writeRepeated(CLOSE, ended, out);
        out.byte(delimiter);
        writeRepeated(OPEN, ended, out);
      }
      if (hasNulls && (bytes[bitmap + (index >> 3)] >> (index & 7) & 1) === 0) {
        out.ascii("NULL");
        continue;
      }
      const textStart = out.length;
      at = data +
        alignUp(printStored(element, bytes, view, at, end, out) - data, element.alignment);
      if (quoted) quoteWritten(out, textStart, quoting);
    }
    writeRepeated(CLOSE, dimensions, out);
  };
}
