import { createGunzip } from "node:zlib";
import type { ByteSource } from "../byte_source.ts";
import { BadData, skipZeros } from "./codec.ts";
import { ZLIB_OPTIONS, ZlibStream } from "./zlib_stream.ts";

/** Decodes gzip members. Like gzip itself, it allows zeros after the last. */
export async function* decode(source: ByteSource): AsyncGenerator<Uint8Array> {
  const stream = new ZlibStream(createGunzip(ZLIB_OPTIONS));
  try {
    // zlib ends, with no error, at a zero byte where another member could begin.
    while (!stream.ended && await source.fill()) {
      source.consume(yield* stream.feed(source.available));
    }
    yield* stream.feed();
    if (await skipZeros(source)) throw new BadData("expected only zeros after the last member");
  } finally {
    stream.close();
  }
}
