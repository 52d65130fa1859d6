// Ranges and multiranges (rangetypes.c, multirangetypes.c).

import type { ByteWriter } from "../base/byte_writer.ts";
import { type Codec, printStored } from "./codec.ts";
import {
  alignUp,
  checked,
  expectSize,
  type Payload,
  type Print,
  VARLENA_HEADER_BYTES,
} from "./payload.ts";
import { quoteWritten, RANGE_QUOTING } from "./quoting.ts";

const EMPTY = 0x01;
const LOWER_INCLUSIVE = 0x02;
const UPPER_INCLUSIVE = 0x04;
const LOWER_INFINITE = 0x08;
const UPPER_INFINITE = 0x10;

function alignOffset(offset: number, { alignment }: Codec): number {
  return alignUp(offset + VARLENA_HEADER_BYTES, alignment) - VARLENA_HEADER_BYTES;
}

function writeBound(bound: Codec, value: Payload, offset: number, out: ByteWriter): number {
  // As in a tuple, a bound with a short varlena header is not aligned.
  if (bound.length !== -1 || value.uint8(offset) === 0) offset = alignOffset(offset, bound);
  const { bytes, view, start, size } = value;
  const textStart = out.length;
  const end = printStored(bound, bytes, view, start + offset, start + size, out);
  if (bound.alphabet !== "word") quoteWritten(out, textStart, RANGE_QUOTING);
  return end - start;
}

/** Prints the range whose bounds start at `offset`, and returns the offset after them. */
function writeRange(
  bound: Codec,
  value: Payload,
  offset: number,
  flags: number,
  out: ByteWriter,
): number {
  if (flags & EMPTY) {
    out.ascii("empty");
    return offset;
  }
  out.ascii(flags & LOWER_INCLUSIVE ? "[" : "(");
  if ((flags & LOWER_INFINITE) === 0) offset = writeBound(bound, value, offset, out);
  out.ascii(",");
  if ((flags & UPPER_INFINITE) === 0) offset = writeBound(bound, value, offset, out);
  out.ascii(flags & UPPER_INCLUSIVE ? "]" : ")");
  return offset;
}

/** The range's type, its finite bounds, then a byte of flags. */
export function rangePrinter(bound: Codec): Print {
  return checked((value, out) => {
    const end = writeRange(bound, value, 4, value.uint8(value.size - 1), out);
    expectSize(0, value.size, end + 1);
  });
}

/**
 * The multirange's type, a count, an offset for each range but the first, each range's flags, then
 * their bounds. Reading in order needs no offsets.
 */
export function multirangePrinter(bound: Codec): Print {
  return checked((value, out) => {
    const count = value.uint32(4);
    const flags = 4 + 4 * count;
    out.ascii("{");
    for (let index = 0, offset = flags + count; index < count; index++) {
      if (index > 0) out.ascii(",");
      offset = writeRange(
        bound,
        value,
        alignOffset(offset, bound),
        value.uint8(flags + index),
        out,
      );
    }
    out.ascii("}");
  });
}
