// The LZ4 frame format, and the legacy format of `lz4 -l`.

import { decodeLz4Block } from "../../wal/lz4.ts";
import type { ByteSource } from "../byte_source.ts";
import {
  BadData,
  checkStated,
  CutShort,
  littleEndian,
  peek,
  skipSkippableFrames,
  take,
  takeNumber,
  unsupported,
} from "./codec.ts";
import { OutputWindow } from "./output_window.ts";
import { xxhash } from "./xxhash.ts";

const FRAME_MAGIC = 0x184d2204;
const LEGACY_MAGIC = 0x184c2102;
const LEGACY_BLOCK_BYTES = 8 * 1024 * 1024;
/** `LZ4_compressBound` of a legacy block. All magic numbers are larger. */
const MAX_LEGACY_BODY_BYTES = LEGACY_BLOCK_BYTES + Math.floor(LEGACY_BLOCK_BYTES / 255) + 16;
const HISTORY_BYTES = 64 * 1024;

const INDEPENDENT_BLOCKS = 0x20;
const BLOCK_CHECKSUMS = 0x10;
const CONTENT_SIZE = 0x08;
const CONTENT_CHECKSUM = 0x04;
const DICTIONARY = 0x01;
/** The top bit of a block's header says that the block is not compressed. */
const STORED = 0x80000000;
const END_MARK = 0;

interface FrameDescriptor {
  readonly flags: number;
  /** The most that a block holds. */
  readonly blockBytes: number;
  readonly contentBytes: number | undefined;
}

/** Decodes LZ4 frames of either format. */
export async function* decode(source: ByteSource): AsyncGenerator<Uint8Array> {
  while (await skipSkippableFrames(source)) {
    const magic = await takeNumber(source, 4);
    if (magic !== LEGACY_MAGIC) checkStated("magic number", FRAME_MAGIC, magic);
    const frame = magic === LEGACY_MAGIC ? undefined : await readDescriptor(source);
    const window = new OutputWindow(HISTORY_BYTES, frame?.blockBytes ?? LEGACY_BLOCK_BYTES);
    try {
      yield* frame ? decodeFrame(source, window, frame) : decodeLegacyFrame(source, window);
    } finally {
      window.close();
    }
  }
}

async function* decodeFrame(
  source: ByteSource,
  window: OutputWindow,
  { flags, blockBytes, contentBytes }: FrameDescriptor,
): AsyncGenerator<Uint8Array> {
  const hash = flags & CONTENT_CHECKSUM ? xxhash.create32() : undefined;
  const checksumBytes = flags & BLOCK_CHECKSUMS ? 4 : 0;
  let size = 0;
  while (true) {
    const header = await takeNumber(source, 4);
    if (header === END_MARK) break;
    const bodyBytes = header & ~STORED;
    if (bodyBytes > blockBytes) {
      throw new BadData(`expected a block of at most ${blockBytes} bytes, found ${bodyBytes}`);
    }
    if (flags & INDEPENDENT_BLOCKS) window.end = 0;
    if (await source.fill(bodyBytes + checksumBytes) && checksumBytes > 0) {
      const found = xxhash.h32Raw(source.available.subarray(0, bodyBytes));
      checkStated("block checksum", littleEndian(source.available, bodyBytes, 4), found);
    }
    for (const chunk of decodeBlock(source, window, bodyBytes, header >= STORED)) {
      yield chunk;
      // Hashing after the yield spares it for a reader that wants only the segment's header.
      hash?.update(chunk);
      size += chunk.length;
    }
    await take(source, checksumBytes);
  }
  checkStated("size", contentBytes, size);
  if (hash) checkStated("checksum", await takeNumber(source, 4), hash.digest());
}

async function readDescriptor(source: ByteSource): Promise<FrameDescriptor> {
  const [flags, sizeCode] = await peek(source, 2);
  const bytes = await take(
    source,
    3 + (flags & CONTENT_SIZE ? 8 : 0) + (flags & DICTIONARY ? 4 : 0),
  );
  const checksum = xxhash.h32Raw(bytes.subarray(0, -1)) >> 8 & 0xff;
  checkStated("header checksum", bytes.at(-1), checksum);
  if ((flags & 0xc2) !== 0x40 || (sizeCode & 0xcf) !== 0x40) {
    throw new BadData("expected a frame header of version 1, found reserved values");
  }
  if (flags & DICTIONARY) throw unsupported("the frame needs a dictionary");
  return {
    flags,
    blockBytes: 1 << 8 + 2 * (sizeCode >> 4),
    contentBytes: flags & CONTENT_SIZE ? littleEndian(bytes, 2, 8) : undefined,
  };
}

/** A legacy frame has no end mark: it runs to the end of the file or to the next magic number. */
async function* decodeLegacyFrame(
  source: ByteSource,
  window: OutputWindow,
): AsyncGenerator<Uint8Array> {
  while (await source.fill()) {
    const bodyBytes = littleEndian(await peek(source, 4), 0, 4);
    if (bodyBytes > MAX_LEGACY_BODY_BYTES) return;
    source.consume(4);
    await source.fill(bodyBytes);
    window.end = 0;
    yield* decodeBlock(source, window, bodyBytes, false);
  }
}

/** Decodes a block that has been read ahead. Of a cut block it yields what there is, then throws. */
function* decodeBlock(
  source: ByteSource,
  window: OutputWindow,
  bodyBytes: number,
  isStored: boolean,
): Generator<Uint8Array> {
  const body = source.consume(bodyBytes);
  const target = window.nextBlock();
  if (isStored) target.set(body, window.end);
  const end = isStored ? window.end + body.length : decodeLz4Block(body, target, window.end);
  yield window.advance(end < 0 ? ~end : end);
  if (body.length < bodyBytes) throw new CutShort();
  if (end < 0) throw new BadData("expected a sound block, found a damaged one");
}
