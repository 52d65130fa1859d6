// Zstandard files (RFC 8878). We walk the frames and blocks ourselves: the runtime's decoder does
// not notice a cut, and one block at a time bounds what a bomb can put out.

import zlib from "node:zlib";
import {
  BLOCK_HEADER_BYTES,
  blockBodyBytes,
  decodeZstdBlock,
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
  takeNumber,
  unsupported,
} from "./codec.ts";
import type { OutputWindow } from "./output_window.ts";
import { ZLIB_OPTIONS, ZlibStream } from "./zlib_stream.ts";
import { KernelBlockDecoder } from "./zstd_loops.ts";

/**
 * The runtime's decoder is a little faster than ours, but Deno 1 lacks it. Tests turn it off to
 * reach the other.
 */
export const zstdDecoder = { native: "createZstdDecompress" in zlib };

/** Decodes Zstandard frames. */
export async function* decode(
  source: ByteSource,
  window: OutputWindow,
): AsyncGenerator<Uint8Array> {
  while (await skipSkippableFrames(source)) {
    checkStated("magic number", ZSTD_MAGIC, littleEndian(await peek(source, 4), 0, 4));
    const header = await take(source, frameHeaderBytes((await peek(source, 5))[4]));
    const frame = parseFrameHeader(header);
    if (!frame) throw new BadData("expected a frame header, found a reserved bit set");
    if (frame.needsDictionary) throw unsupported("the frame needs a dictionary");
    checkWindow(frame.windowBytes);
    yield* zstdDecoder.native
      ? decodeNatively(source, frame, header)
      : decodeInKernel(source, frame, window);
  }
}

/** Yields a frame's blocks, each with its header. */
async function* blocksOf(source: ByteSource): AsyncGenerator<Uint8Array> {
  for (let header = 0; !isLastBlock(header);) {
    header = littleEndian(await peek(source, BLOCK_HEADER_BYTES), 0, BLOCK_HEADER_BYTES);
    const size = blockBodyBytes(header);
    if (size > MAX_BLOCK_BYTES) {
      throw new BadData(`expected a block of at most ${MAX_BLOCK_BYTES} bytes, found ${size}`);
    }
    yield await take(source, BLOCK_HEADER_BYTES + size);
  }
}

async function* decodeNatively(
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

async function* decodeInKernel(
  source: ByteSource,
  frame: ZstdFrameHeader,
  window: OutputWindow,
): AsyncGenerator<Uint8Array> {
  const decoder = new KernelBlockDecoder(window.kernel);
  const hash = frame.hasChecksum && (await import("./xxhash.ts")).xxhash.create64();
  window.reset(frame.windowBytes, MAX_BLOCK_BYTES);
  let size = 0;
  for await (const block of blocksOf(source)) {
    const header = littleEndian(block, 0, BLOCK_HEADER_BYTES);
    const body = block.subarray(BLOCK_HEADER_BYTES);
    const end = decodeZstdBlock(decoder, header, body, window.nextStep(), window.end);
    if (end < 0) throw new BadData("expected a sound block, found a damaged one");
    const chunk = window.advance(end);
    if (hash) hash.update(chunk);
    size += chunk.length;
    yield chunk;
  }
  checkStated("size", frame.contentBytes, size);
  if (hash) {
    checkStated("checksum", await takeNumber(source, 4), Number(hash.digest() & 0xffffffffn));
  }
}
