// The LZ4 frame format, and the legacy format of `lz4 -l`.

import loadXxhash from "npm:xxhash-wasm@1.1.0";
import { decodeLz4Block } from "../../wal/lz4.ts";
import { borrowBuffer, returnBuffer } from "../buffer_pool.ts";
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

const xxhash = await loadXxhash();

const FRAME_MAGIC = 0x184d2204;
const LEGACY_MAGIC = 0x184c2102;
const LEGACY_BLOCK_BYTES = 8 * 1024 * 1024;
/** `LZ4_compressBound` of a legacy block. All magic numbers are larger. */
const MAX_LEGACY_BODY_BYTES = LEGACY_BLOCK_BYTES + Math.floor(LEGACY_BLOCK_BYTES / 255) + 16;
/** How far back a match may reach, into earlier blocks too unless they are independent. */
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
    const buffer = borrowBuffer(frame ? HISTORY_BYTES + frame.blockBytes : LEGACY_BLOCK_BYTES);
    try {
      yield* frame ? decodeFrame(source, buffer, frame) : decodeLegacyFrame(source, buffer);
    } finally {
      returnBuffer(buffer);
    }
  }
}

async function* decodeFrame(
  source: ByteSource,
  buffer: Uint8Array,
  { flags, blockBytes, contentBytes }: FrameDescriptor,
): AsyncGenerator<Uint8Array> {
  const hash = flags & CONTENT_CHECKSUM ? xxhash.create32() : undefined;
  const checksumBytes = flags & BLOCK_CHECKSUMS ? 4 : 0;
  let size = 0;
  // Each block is decoded after the history, which lies at the start of the buffer.
  let historyBytes = 0;
  while (true) {
    const header = await takeNumber(source, 4);
    if (header === END_MARK) break;
    const bodyBytes = header & ~STORED;
    if (bodyBytes > blockBytes) {
      throw new BadData(`expected a block of at most ${blockBytes} bytes, found ${bodyBytes}`);
    }
    if (await source.fill(bodyBytes + checksumBytes) && checksumBytes > 0) {
      const found = xxhash.h32Raw(source.available.subarray(0, bodyBytes));
      checkStated("block checksum", littleEndian(source.available, bodyBytes, 4), found);
    }
    const target = buffer.subarray(0, historyBytes + blockBytes);
    const end = yield* decodeBlock(source, bodyBytes, header >= STORED, target, historyBytes);
    // Hashing after the yield spares it for a reader that wants only the segment's header.
    hash?.update(buffer.subarray(historyBytes, end));
    size += end - historyBytes;
    historyBytes = flags & INDEPENDENT_BLOCKS ? 0 : Math.min(end, HISTORY_BYTES);
    buffer.copyWithin(0, end - historyBytes, end);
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
  buffer: Uint8Array,
): AsyncGenerator<Uint8Array> {
  while (await source.fill()) {
    const bodyBytes = littleEndian(await peek(source, 4), 0, 4);
    if (bodyBytes > MAX_LEGACY_BODY_BYTES) return;
    source.consume(4);
    await source.fill(bodyBytes);
    yield* decodeBlock(source, bodyBytes, false, buffer, 0);
  }
}

/**
 * Decodes a block that has been read ahead into `target` from `start` on, and returns where its output
 * ends. Of a cut block it yields what there is, then throws.
 */
function* decodeBlock(
  source: ByteSource,
  bodyBytes: number,
  isStored: boolean,
  target: Uint8Array,
  start: number,
): Generator<Uint8Array, number> {
  const body = source.consume(bodyBytes);
  if (isStored) target.set(body, start);
  const end = isStored ? start + body.length : decodeLz4Block(body, target, start);
  yield target.subarray(start, end < 0 ? ~end : end);
  if (body.length < bodyBytes) throw new CutShort();
  if (end < 0) throw new BadData("expected a sound block, found a damaged one");
  return end;
}
