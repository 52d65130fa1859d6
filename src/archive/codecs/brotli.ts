import { constants, createBrotliDecompress } from "node:zlib";
import type { ByteSource } from "../byte_source.ts";
import { BadData, checkWindow, CutShort, peek } from "./codec.ts";
import { ZLIB_OPTIONS, ZlibStream } from "./zlib_stream.ts";

const OPTIONS = { ...ZLIB_OPTIONS, params: { [constants.BROTLI_DECODER_PARAM_LARGE_WINDOW]: 1 } };
/** The first byte of a stream with a window over 16 MB. The next holds the window's logarithm. */
const LARGE_WINDOW = 0x11;

/** Decodes brotli streams (RFC 7932). The format has no checksum. */
export async function* decode(source: ByteSource): AsyncGenerator<Uint8Array> {
  while (await startsStream(source)) {
    const stream = new ZlibStream(createBrotliDecompress(OPTIONS));
    try {
      // The decoder leaves input unused only when its stream has ended.
      do source.consume(yield* stream.feed(source.available)); while (
        source.available.length === 0 && await source.fill()
      );
      if (source.available.length === 0 && await wantsMore(stream)) throw new CutShort();
    } finally {
      stream.close();
    }
  }
}

/** Tells whether another stream follows, and refuses one whose window is too large. */
export async function startsStream(source: ByteSource): Promise<boolean> {
  if (!await source.fill()) return false;
  if (source.available[0] === LARGE_WINDOW) checkWindow(2 ** ((await peek(source, 2))[1] & 0x3f));
  return true;
}

/** The runtime's decoder does not report a cut. Only an unfinished stream reacts to one more byte. */
async function wantsMore(stream: ZlibStream): Promise<boolean> {
  try {
    const { done, value: usedBytes } = await stream.feed(Uint8Array.of(0)).next();
    return !done || usedBytes > 0;
  } catch (error) {
    if (error instanceof BadData) return true;
    throw error;
  }
}
