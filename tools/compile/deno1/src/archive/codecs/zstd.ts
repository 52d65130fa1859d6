// Deno 1 has no Zstandard, so files go through libzstd in WebAssembly.

import type { ByteSource } from "../../../../../../src/archive/byte_source.ts";
import { BadData, take } from "../../../../../../src/archive/codecs/codec.ts";
import { blocksOf, decode as decodeFrames } from "../../../../../../src/archive/codecs/zstd.ts";
import { libzstd } from "../../../libzstd.ts";

/** More than a block holds, before or after decompression, so one call decodes all of a block. */
const BUFFER_BYTES = 256 * 1024;
/** The size of `ZSTD_inBuffer` and of `ZSTD_outBuffer`: an address, a size and a position. */
const STRUCT_BYTES = 12;

const zstd = libzstd();
const structsAt = zstd.malloc(2 * STRUCT_BYTES);
const inputAt = zstd.malloc(BUFFER_BYTES);
const outputAt = zstd.malloc(BUFFER_BYTES);

export function decode(source: ByteSource): AsyncGenerator<Uint8Array> {
  return decodeFrames(source, decodeFrame);
}

async function* decodeFrame(
  source: ByteSource,
  { hasChecksum }: { hasChecksum: boolean },
  header: Uint8Array,
): AsyncGenerator<Uint8Array> {
  const context = zstd.ZSTD_createDCtx();
  // Output is copied out, since another frame may use or grow the memory while a chunk is in use.
  const chunk = new Uint8Array(BUFFER_BYTES);
  try {
    feed(context, header);
    for await (const block of blocksOf(source)) {
      const output = feed(context, block);
      chunk.set(output);
      yield chunk.subarray(0, output.length);
    }
    if (hasChecksum) feed(context, await take(source, 4));
  } finally {
    zstd.ZSTD_freeDCtx(context);
  }
}

/** Decodes one part of a frame. The result is valid until the library is next called. */
function feed(context: number, input: Uint8Array): Uint8Array {
  const structs = (): Uint32Array => new Uint32Array(zstd.memory.buffer, structsAt, 6);
  new Uint8Array(zstd.memory.buffer).set(input, inputAt);
  structs().set([inputAt, input.length, 0, outputAt, BUFFER_BYTES, 0]);
  const result = zstd.ZSTD_decompressStream(context, structsAt + STRUCT_BYTES, structsAt);
  if (result < 0) throw new BadData(`expected sound data, but libzstd reports error ${-result}`);
  return new Uint8Array(zstd.memory.buffer, outputAt, structs()[5]);
}
