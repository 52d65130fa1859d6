// Zstandard files (RFC 8878). We walk the frames and blocks ourselves: the runtime's decoder does
// not notice a cut.

import zlib from "node:zlib";
import {
  BLOCK_HEADER_BYTES,
  blockBodyBytes,
  frameHeaderBytes,
  isLastBlock,
  littleEndian,
  parseFrameHeader,
  ZSTD_MAGIC,
  type ZstdFrameHeader,
} from "../../wal/zstd.ts";
import { MAX_BLOCK_BYTES } from "../../wal/zstd_entropy.ts";
import type { ByteSource } from "../byte_source.ts";
import {
  BadData,
  checkStated,
  checkWindow,
  peek,
  skipSkippableFrames,
  take,
  unsupported,
} from "./codec.ts";
import { ZLIB_OPTIONS, ZlibStream } from "./zlib_stream.ts";

/** Decodes the rest of a frame whose header has been consumed. */
type FrameDecoder = (
  source: ByteSource,
  frame: ZstdFrameHeader,
  header: Uint8Array,
) => AsyncGenerator<Uint8Array>;

/** Decodes Zstandard frames. */
export async function* decode(
  source: ByteSource,
  decodeFrame: FrameDecoder = decodeWithZlib,
): AsyncGenerator<Uint8Array> {
  while (await skipSkippableFrames(source)) {
    checkStated("magic number", ZSTD_MAGIC, littleEndian(await peek(source, 4), 0, 4));
    const header = await take(source, frameHeaderBytes((await peek(source, 5))[4]));
    const frame = parseFrameHeader(header);
    if (!frame) throw new BadData("expected a frame header, found a reserved bit set");
    if (frame.needsDictionary) throw unsupported("the frame needs a dictionary");
    checkWindow(frame.windowBytes);
    yield* decodeFrame(source, frame, header);
  }
}

/** Yields a frame's blocks, each with its header. */
export async function* blocksOf(source: ByteSource): AsyncGenerator<Uint8Array> {
  for (let header = 0; !isLastBlock(header);) {
    header = littleEndian(await peek(source, BLOCK_HEADER_BYTES), 0, BLOCK_HEADER_BYTES);
    const size = blockBodyBytes(header);
    if (size > MAX_BLOCK_BYTES) {
      throw new BadData(`expected a block of at most ${MAX_BLOCK_BYTES} bytes, found ${size}`);
    }
    yield await take(source, BLOCK_HEADER_BYTES + size);
  }
}

async function* decodeWithZlib(
  source: ByteSource,
  frame: ZstdFrameHeader,
  header: Uint8Array,
): AsyncGenerator<Uint8Array> {
  const stream = new ZlibStream(zlib.createZstdDecompress(ZLIB_OPTIONS));
  try {
    yield* stream.feed(header);
    for await (const block of blocksOf(source)) yield* stream.feed(block);
    if (frame.hasChecksum) yield* stream.feed(await take(source, 4));
    yield* stream.feed();
  } finally {
    stream.close();
  }
}
