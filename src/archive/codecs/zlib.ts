import { createInflate } from "node:zlib";
import type { ByteSource } from "../byte_source.ts";
import { ZLIB_OPTIONS, ZlibStream } from "./zlib_stream.ts";

/** Decodes zlib's own format, which pgBackRest uses in block incremental sets. */
export async function* decode(source: ByteSource): AsyncGenerator<Uint8Array> {
  const stream = new ZlibStream(createInflate(ZLIB_OPTIONS));
  try {
    while (!stream.ended && await source.fill()) {
      source.consume(yield* stream.feed(source.available));
    }
    yield* stream.feed();
  } finally {
    stream.close();
  }
}
