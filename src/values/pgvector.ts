// The types of the pgvector extension. All three print their elements as float4s.

import { writeInteger } from "./digits.ts";
import { writeFloat4Bits } from "./floats.ts";
import { checked, expectSize, type Print } from "./payload.ts";

const COMMA = 0x2c;

/** The bits of the float4 that equals a 16-bit float. */
function widenHalf(half: number): number {
  const sign = half >> 15 << 31;
  const field = half >> 10 & 0x1f;
  const fraction = half & 0x3ff;
  if (field !== 0) return sign | (field === 0x1f ? 0xff : field + 112) << 23 | fraction << 13;
  if (fraction === 0) return sign;
  // A subnormal half is a normal float4, whose leading one is implied.
  const shift = Math.clz32(fraction) - 8;
  return sign | (126 - shift) << 23 | fraction << shift & 0x7fffff;
}

/** `vector` and `halfvec`: the number of dimensions, two unused bytes, then the elements. */
export function denseVectorPrinter(width: 2 | 4): Print {
  return checked((value, out) => {
    expectSize(4, value.size, width * value.uint16(0));
    const { view, start, size } = value;
    out.ascii("[");
    for (let at = start + 4; at < start + size; at += width) {
      if (at > start + 4) out.byte(COMMA);
      const bits = width === 4 ? view.getInt32(at, true) : widenHalf(view.getUint16(at, true));
      writeFloat4Bits(bits, out);
    }
    out.ascii("]");
  });
}

/** The numbers of dimensions and of elements, four unused bytes, the indexes, then the elements. */
export const printSparseVector: Print = checked((value, out) => {
  const count = value.uint32(4);
  expectSize(12, value.size, 8 * count);
  out.ascii("{");
  for (let index = 0; index < count; index++) {
    if (index > 0) out.byte(COMMA);
    writeInteger(value.int32(12 + 4 * index) + 1, out);
    out.ascii(":");
    writeFloat4Bits(value.int32(12 + 4 * (count + index)), out);
  }
  out.ascii(`}/${value.int32(0)}`);
});
