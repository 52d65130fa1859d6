// Writes text that is in UTF-8 already as a JSON string.

import { ByteWriter } from "../base/byte_writer.ts";
import { viewOf } from "../base/bytes.ts";
import type { Pieces } from "../decode/large_text.ts";
import { printJsonString, QUOTE } from "../values/quoting.ts";
import type { Defer } from "./format.ts";

export function writeJsonString(bytes: Uint8Array, out: ByteWriter): void {
  printJsonString(bytes, viewOf(bytes), 0, bytes.length, out);
}

/** Writes the quotes of a large string, and defers what lies between them. */
export function deferJsonString(text: Pieces, out: ByteWriter, defer: Defer, skipped = 0): void {
  function* escaped(): Pieces {
    const quoted = new ByteWriter();
    for (const piece of text) {
      quoted.length = 0;
      writeJsonString(piece.subarray(skipped), quoted);
      skipped = 0;
      yield quoted.written().subarray(1, -1);
    }
  }
  out.byte(QUOTE);
  defer(escaped());
  out.byte(QUOTE);
}
