// Gives the text of a large value a piece at a time, so that it need not be in memory beside the value.

import { ByteWriter } from "../base/byte_writer.ts";
import { viewOf } from "../base/bytes.ts";
import { freeIfLarge, slicesOf } from "../base/large.ts";
import { printBytea } from "../values/strings.ts";

/** Each piece is valid until the next. They can be read once. */
export type Pieces = Iterable<Uint8Array>;

/** The length of the `\x` that the text of a `bytea` starts with. */
export const HEX_PREFIX_BYTES = 2;

export function* byteaPieces(value: Uint8Array): Pieces {
  const out = new ByteWriter();
  let skipped = 0;
  for (const slice of slicesOf(value)) {
    out.length = 0;
    printBytea(slice, viewOf(slice), 0, slice.length, out);
    yield out.written().subarray(skipped);
    skipped = HEX_PREFIX_BYTES;
  }
}

/** Passes pieces on, and then frees the buffer that they were made from. */
export function* thenFree(pieces: Pieces, buffer: Uint8Array): Pieces {
  yield* pieces;
  freeIfLarge(buffer);
}
