// The runtime's own brotli decoders cannot be told how much to put out at a time, and a few
// hundred bytes of brotli can hold a gigabyte.

import {
  BrotliDecStream,
  BrotliStreamResultCode as Result,
  initSync,
} from "npm:brotli-dec-wasm@2.3.2/web";
import type { ByteSource } from "../byte_source.ts";
import { brotliWasm } from "./brotli_wasm.ts";
import { BadData, checkWindow, peek } from "./codec.ts";

/** Each call copies all its input, however little of it is used. */
const FEED_BYTES = 64 * 1024;
const STEP_BYTES = 256 * 1024;
/** The first byte of a stream with a window over 16 MB. The next holds the window's logarithm. */
const LARGE_WINDOW = 0x11;

initSync({ module: brotliWasm() });

/** Decodes brotli streams (RFC 7932). The format has no checksum. */
export async function* decode(source: ByteSource): AsyncGenerator<Uint8Array> {
  while (await source.fill()) {
    if (source.available[0] === LARGE_WINDOW) checkWindow(2 ** ((await peek(source, 2))[1] & 0x3f));
    const stream = new BrotliDecStream();
    try {
      for (let state = Result.NeedsMoreInput; state !== Result.ResultSuccess;) {
        const { code, chunk } = step(stream, source);
        yield chunk;
        const isFull = chunk.length === STEP_BYTES;
        // Left to the collector, chunks pile up and each new one takes fresh pages.
        (chunk.buffer as ArrayBuffer).transfer(0);
        state = code;
        // The decoder asks for input even while it holds output that did not fit.
        if (code === Result.NeedsMoreInput && !isFull) await peek(source, 1);
      }
    } finally {
      stream.free();
    }
  }
}

function step(stream: BrotliDecStream, source: ByteSource): { code: Result; chunk: Uint8Array } {
  try {
    const result = stream.dec(source.available.subarray(0, FEED_BYTES), STEP_BYTES);
    const { code, buf: chunk, input_offset: used } = result;
    result.free();
    source.consume(used);
    return { code, chunk };
  } catch (error) {
    throw new BadData(`expected sound data, but the decoder reports "${(error as Error).message}"`);
  }
}
