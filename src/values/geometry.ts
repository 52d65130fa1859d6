// Geometric types, which are all sequences of float8s.

import type { ByteWriter } from "../base/byte_writer.ts";
import { writeFloat8 } from "./floats.ts";
import { checked, expectSize, type Payload, type Print } from "./payload.ts";

/** A type of fixed size, whose text is `pattern` with a coordinate in place of each `#`. */
export function shapePrinter(pattern: string): Print {
  const [opening, ...separators] = pattern.split("#");
  return checked((value, out) => {
    out.ascii(opening);
    separators.forEach((separator, index) => {
      writeFloat8(value.float64(8 * index), out);
      out.ascii(separator);
    });
  });
}

/** Paths and polygons start with their number of points and end with the points. */
function writePoints(value: Payload, first: number, brackets: string, out: ByteWriter): void {
  expectSize(0, value.size, first + 16 * value.uint32(0));
  out.ascii(brackets[0]);
  for (let offset = first; offset < value.size; offset += 16) {
    out.ascii(offset === first ? "(" : ",(");
    writeFloat8(value.float64(offset), out);
    out.ascii(",");
    writeFloat8(value.float64(offset + 8), out);
    out.ascii(")");
  }
  out.ascii(brackets[1]);
}

/** Between the count and the points lie a flag for a closed path and four bytes of padding. */
export const printPath: Print = checked((value, out) => {
  writePoints(value, 12, value.int32(4) === 0 ? "[]" : "()", out);
});

/** Between the count and the points lies the bounding box. */
export const printPolygon: Print = checked((value, out) => writePoints(value, 36, "()", out));
