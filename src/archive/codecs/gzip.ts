import { createGunzip } from "node:zlib";
import type { ByteSource } from "../byte_source.ts";
import { BadData, skipZeros } from "./codec.ts";
import { ZLIB_OPTIONS, ZlibStream } from "./zlib_stream.ts";

/** zlib inflates all that it is given, to at most 1,032 times its size. This bounds the memory. */
const FEED_BYTES = 32 * 1024;

/** Decodes gzip members. Like gzip itself, it allows zeros after the last. */
export async function* decode(source: ByteSource): AsyncGenerator<Uint8Array> {
  const gunzip = createGunzip(ZLIB_OPTIONS);
  const stream = new ZlibStream(gunzip);
  try {
    while (!stream.ended) {
      const input = await source.fill() ? source.available.subarray(0, FEED_BYTES) : undefined;
      yield* stream.feed(input);
      // zlib stops without a word at a zero where a member could begin. Deno 1 keeps no count.
      const { bytesWritten = source.offset + FEED_BYTES } = gunzip;
      source.consume(bytesWritten - source.offset);
    }
    // A fault that came after the last output is still waiting.
    yield* stream.feed();
    if (await skipZeros(source)) throw new BadData("expected only zeros after the last member");
  } finally {
    stream.close();
  }
}
