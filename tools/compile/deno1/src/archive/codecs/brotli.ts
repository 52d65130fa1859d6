// Deno 1's streaming brotli decoder gives wrong bytes, so this one is WebAssembly.

import { Buffer } from "node:buffer";
import type { ByteSource } from "../../../../../../src/archive/byte_source.ts";
import { startsStream } from "../../../../../../src/archive/codecs/brotli.ts";
import { BadData, peek } from "../../../../../../src/archive/codecs/codec.ts";
import {
  BrotliDecStream,
  BrotliStreamResultCode as Result,
  initSync,
} from "../../../brotli_package.ts";
import base64 from "../../../brotli_wasm.js";

/** Each call copies all its input, however little of it is used. */
const FEED_BYTES = 64 * 1024;
const STEP_BYTES = 256 * 1024;

initSync({ module: Buffer.from(base64, "base64") });

/** Decodes brotli streams (RFC 7932). The format has no checksum. */
export async function* decode(source: ByteSource): AsyncGenerator<Uint8Array> {
  while (await startsStream(source)) {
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
