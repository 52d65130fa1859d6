// Zstandard files (RFC 8878). We walk the frames and blocks ourselves: the runtime's decoder does
// not notice a cut.

import zlib from "node:zlib";
import type { ByteSource } from "../byte_source.ts";
import {
  BadData,
  checkStated,
  checkWindow,
  littleEndian,
  peek,
  skipSkippableFrames,
  take,
  unsupported,
} from "./codec.ts";
import { ZLIB_OPTIONS, ZlibStream } from "./zlib_stream.ts";

const MAGIC = 0xfd2fb528;
/** Bits of the byte that follows the magic number. */
const Descriptor = { checksum: 0x04, reserved: 0x08, singleSegment: 0x20 } as const;
const BLOCK_HEADER_BYTES = 3;
const MAX_BLOCK_BYTES = 128 * 1024;
const REPEATED_BYTE_BLOCK = 1;

/** Decodes the rest of a frame whose header has been consumed. */
type FrameDecoder = (
  source: ByteSource,
  frame: { hasChecksum: boolean },
  header: Uint8Array,
) => AsyncGenerator<Uint8Array>;

/** Decodes Zstandard frames. */
export async function* decode(
  source: ByteSource,
  decodeFrame: FrameDecoder = decodeWithZlib,
): AsyncGenerator<Uint8Array> {
  while (await skipSkippableFrames(source)) {
    const header = await takeFrameHeader(source);
    yield* decodeFrame(source, { hasChecksum: (header[4] & Descriptor.checksum) !== 0 }, header);
  }
}

/** Consumes a frame's header, and refuses a frame that needs a dictionary or too large a window. */
async function takeFrameHeader(source: ByteSource): Promise<Uint8Array> {
  checkStated("magic number", MAGIC, littleEndian(await peek(source, 4), 0, 4));
  const descriptor = (await peek(source, 5))[4];
  // A frame of a single segment has no byte for its window, which is as large as its content.
  const isSingle = (descriptor & Descriptor.singleSegment) !== 0;
  const dictionaryAt = isSingle ? 5 : 6;
  const dictionaryBytes = [0, 1, 2, 4][descriptor & 3];
  const sizeAt = dictionaryAt + dictionaryBytes;
  const sizeBytes = [isSingle ? 1 : 0, 2, 4, 8][descriptor >> 6];
  const header = await take(source, sizeAt + sizeBytes);
  if (descriptor & Descriptor.reserved) {
    throw new BadData("expected a frame header, found a reserved bit set");
  }
  if (littleEndian(header, dictionaryAt, dictionaryBytes) !== 0) {
    throw unsupported("the frame needs a dictionary");
  }
  if (isSingle) checkWindow(littleEndian(header, sizeAt, sizeBytes));
  else checkWindow(2 ** (7 + (header[5] >> 3)) * (8 + (header[5] & 7)));
  return header;
}

/** Yields a frame's blocks, each with its header: a bit for the last block, a type and a size. */
export async function* blocksOf(source: ByteSource): AsyncGenerator<Uint8Array> {
  for (let isLast = false; !isLast;) {
    const header = littleEndian(await peek(source, BLOCK_HEADER_BYTES), 0, BLOCK_HEADER_BYTES);
    const size = (header >> 1 & 3) === REPEATED_BYTE_BLOCK ? 1 : header >> 3;
    if (size > MAX_BLOCK_BYTES) {
      throw new BadData(`expected a block of at most ${MAX_BLOCK_BYTES} bytes, found ${size}`);
    }
    isLast = (header & 1) !== 0;
    yield await take(source, BLOCK_HEADER_BYTES + size);
  }
}

async function* decodeWithZlib(
  source: ByteSource,
  { hasChecksum }: { hasChecksum: boolean },
  header: Uint8Array,
): AsyncGenerator<Uint8Array> {
  const stream = new ZlibStream(zlib.createZstdDecompress(ZLIB_OPTIONS));
  try {
    yield* stream.feed(header);
    for await (const block of blocksOf(source)) yield* stream.feed(block);
    if (hasChecksum) yield* stream.feed(await take(source, 4));
    yield* stream.feed();
  } finally {
    stream.close();
  }
}
