// Deno 1 has no Zstandard, so files go through the decoder that page images use.

import type { ByteSource } from "../../../../../../src/archive/byte_source.ts";
import { BadData, checkStated, takeNumber } from "../../../../../../src/archive/codecs/codec.ts";
import { OutputWindow } from "../../../../../../src/archive/codecs/output_window.ts";
import { xxhash } from "../../../../../../src/archive/codecs/xxhash.ts";
import { blocksOf, decode as decodeFrames } from "../../../../../../src/archive/codecs/zstd.ts";
import {
  BLOCK_HEADER_BYTES,
  decodeZstdBlock,
  littleEndian,
  type ZstdFrameHeader,
} from "../../../../../../src/wal/zstd.ts";
import { ZstdBlockDecoder } from "../../../../../../src/wal/zstd_block.ts";
import { MAX_BLOCK_BYTES } from "../../../../../../src/wal/zstd_entropy.ts";

export function decode(source: ByteSource): AsyncGenerator<Uint8Array> {
  return decodeFrames(source, decodeFrame);
}

async function* decodeFrame(
  source: ByteSource,
  frame: ZstdFrameHeader,
): AsyncGenerator<Uint8Array> {
  const decoder = new ZstdBlockDecoder();
  const hash = frame.hasChecksum ? xxhash.create64() : undefined;
  const window = new OutputWindow(frame.windowBytes, MAX_BLOCK_BYTES);
  let size = 0;
  try {
    for await (const block of blocksOf(source)) {
      const header = littleEndian(block, 0, BLOCK_HEADER_BYTES);
      const body = block.subarray(BLOCK_HEADER_BYTES);
      const end = decodeZstdBlock(decoder, header, body, window.nextBlock(), window.end);
      if (end < 0) throw new BadData("expected a sound block, found a damaged one");
      const chunk = window.advance(end);
      hash?.update(chunk);
      size += chunk.length;
      yield chunk;
    }
  } finally {
    window.close();
  }
  checkStated("size", frame.contentBytes, size);
  if (hash) {
    checkStated("checksum", await takeNumber(source, 4), Number(hash.digest() & 0xffffffffn));
  }
}
