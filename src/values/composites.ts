// Composites, which are heap tuples whose first four bytes are a varlena header.

import type { Column } from "../catalog/shape.ts";
import { viewOf } from "../base/bytes.ts";
import {
  ABSENT,
  AttributeLocator,
  COMPRESSED,
  EXTERNAL,
  INFOMASK2_OFFSET,
  PLAIN,
} from "../heap/tuple.ts";
import { type Codec, nestedPointer, printCompressed, printStored } from "./codec.ts";
import { type Print, VARLENA_HEADER_BYTES } from "./payload.ts";
import { COMPOSITE_QUOTING, quoteWritten } from "./quoting.ts";

/** `codecs` has one entry for each column, which is undefined for a dropped one. */
export function compositePrinter(
  columns: readonly Column[],
  codecs: readonly (Codec | undefined)[],
): Print {
  // No type can contain itself, so printing a field never overwrites this locator's results.
  const locator = new AttributeLocator(columns);
  const { starts, ends, states } = locator;
  const fields = codecs.flatMap((codec, index) => codec ? [{ codec, index }] : []);
  return (bytes, view, start, end, out) => {
    locator.locate(bytes, start - VARLENA_HEADER_BYTES + INFOMASK2_OFFSET, end);
    out.ascii("(");
    for (const field of fields) {
      if (field !== fields[0]) out.ascii(",");
      const { codec, index } = field;
      const state = states[index];
      const missing = state === ABSENT ? columns[index].missingValue : undefined;
      const textStart = out.length;
      if (state === PLAIN) {
        codec.print(bytes, view, starts[index], ends[index], out);
      } else if (state === COMPRESSED) {
        printCompressed(codec.print, bytes, starts[index], ends[index], out);
      } else if (state === EXTERNAL) {
        throw nestedPointer();
      } else if (missing) {
        // A trigger can store a table's row as it was before a column with a default was added.
        printStored(codec, missing, viewOf(missing), 0, missing.length, out);
      } else {
        continue;
      }
      if (codec.alphabet !== "word") quoteWritten(out, textStart, COMPOSITE_QUOTING);
    }
    out.ascii(")");
  };
}
