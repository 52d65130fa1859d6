// Zstandard frames (RFC 8878, section 3.1.1). The decoder is our own because a page image needs
// one that is synchronous, costs nothing to load, and refuses unsound input.

import { ZstdBlockDecoder } from "./zstd_block.ts";

/** The first four bytes of a frame, as a little-endian number. */
export const ZSTD_MAGIC = 0xfd2fb528;
/** The size of a block's header. */
export const BLOCK_HEADER_BYTES = 3;

const RAW_BLOCK = 0;
const REPEATED_BYTE_BLOCK = 1;
const COMPRESSED_BLOCK = 2;

/** What a frame says of itself. */
export interface ZstdFrameHeader {
  /** How far back a match may reach. */
  readonly windowBytes: number;
  /** The size after decompression, if the frame gives it. */
  readonly contentBytes: number | undefined;
  readonly hasChecksum: boolean;
  readonly needsDictionary: boolean;
}

/** Reads an unsigned little-endian number. It is exact below 2 ** 53. */
export function littleEndian(bytes: Uint8Array, at: number, size: number): number {
  let value = 0;
  while (size-- > 0) value = value * 256 + bytes[at + size];
  return value;
}

function contentSizeBytes(descriptor: number): number {
  return descriptor >= 0x40 ? 1 << (descriptor >> 6) : descriptor >> 5 & 1;
}

function dictionaryIdBytes(descriptor: number): number {
  return 1 << (descriptor & 3) >> 1;
}

/** The size of a frame's header, magic included, given the byte that follows the magic. */
export function frameHeaderBytes(descriptor: number): number {
  return (descriptor & 0x20 ? 5 : 6) + dictionaryIdBytes(descriptor) + contentSizeBytes(descriptor);
}

/** Parses a whole frame header. Returns undefined if it is none. */
export function parseFrameHeader(bytes: Uint8Array): ZstdFrameHeader | undefined {
  const descriptor = bytes[4];
  if (littleEndian(bytes, 0, 4) !== ZSTD_MAGIC || descriptor & 0x08) return undefined;
  const sizeBytes = contentSizeBytes(descriptor);
  const sizeAt = frameHeaderBytes(descriptor) - sizeBytes;
  const idBytes = dictionaryIdBytes(descriptor);
  const size = littleEndian(bytes, sizeAt, sizeBytes) + (sizeBytes === 2 ? 256 : 0);
  return {
    windowBytes: descriptor & 0x20 ? size : 2 ** (7 + (bytes[5] >> 3)) * (8 + (bytes[5] & 7)),
    contentBytes: sizeBytes === 0 ? undefined : size,
    hasChecksum: (descriptor & 0x04) !== 0,
    needsDictionary: littleEndian(bytes, sizeAt - idBytes, idBytes) !== 0,
  };
}

/** Whether the block with this header ends its frame. */
export function isLastBlock(header: number): boolean {
  return (header & 1) !== 0;
}

/** The number of bytes that follow a block's header. */
export function blockBodyBytes(header: number): number {
  return (header >> 1 & 3) === REPEATED_BYTE_BLOCK ? 1 : header >> 3;
}

/**
 * Decodes a block of any type into `target` from `start` on.
 *
 * @returns Where the output ends, or -1 if the block is unsound or does not fit.
 */
export function decodeZstdBlock(
  decoder: ZstdBlockDecoder,
  header: number,
  body: Uint8Array,
  target: Uint8Array,
  start: number,
): number {
  const type = header >> 1 & 3;
  if (type === COMPRESSED_BLOCK) return decoder.decode(body, target, start);
  const end = start + (header >> 3);
  if (end > target.length) return -1;
  if (type === RAW_BLOCK) target.set(body, start);
  else if (type === REPEATED_BYTE_BLOCK) target.fill(body[0], start, end);
  else return -1;
  return end;
}

let imageDecoder: ZstdBlockDecoder | undefined;

/**
 * Decompresses one frame as PostgreSQL writes it for a page image: with no dictionary and no
 * checksum. A frame that has either is refused.
 *
 * @returns Whether `source` is sound, was wholly consumed and filled `target` exactly.
 */
export function decompressZstd(source: Uint8Array, target: Uint8Array): boolean {
  let from = frameHeaderBytes(source[4] ?? 0);
  const frame = from <= source.length && parseFrameHeader(source);
  if (!frame || frame.needsDictionary || frame.hasChecksum) return false;
  if ((frame.contentBytes ?? target.length) !== target.length) return false;
  (imageDecoder ??= new ZstdBlockDecoder()).reset();
  for (let to = 0; to >= 0 && from + BLOCK_HEADER_BYTES <= source.length;) {
    const header = littleEndian(source, from, BLOCK_HEADER_BYTES);
    const bodyAt = from + BLOCK_HEADER_BYTES;
    from = bodyAt + blockBodyBytes(header);
    if (from > source.length) return false;
    to = decodeZstdBlock(imageDecoder, header, source.subarray(bodyAt, from), target, to);
    if (isLastBlock(header)) return from === source.length && to === target.length;
  }
  return false;
}
