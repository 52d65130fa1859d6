// Deno 1's zlib inflates all that it is given at once, and does not count the input that it uses.

import { ZlibStream as Original } from "../../../../../../src/archive/codecs/zlib_stream.ts";

export * from "../../../../../../src/archive/codecs/zlib_stream.ts";

/** Deflate expands at most 1,032 times, so this bounds the memory. */
const FEED_BYTES = 32 * 1024;

export class ZlibStream extends Original {
  override async *feed(input?: Uint8Array): AsyncGenerator<Uint8Array, number> {
    const part = input?.subarray(0, FEED_BYTES);
    yield* super.feed(part);
    return part?.length ?? 0;
  }
}
