import { littleEndian } from "../../wal/zstd.ts";

/** The size of the header of a `.lzma` file. */
export const LZMA_HEADER_BYTES = 13;

/** What the header of a `.lzma` file says. */
export interface LzmaHeader {
  /** The numbers of context bits, packed into one byte. */
  readonly properties: number;
  readonly windowBytes: number;
  /** The size after decompression, or Infinity if an end marker takes its place. */
  readonly contentBytes: number;
}

/** The format has no magic number, so this takes only values that encoders are known to write. */
export function parseLzmaHeader(bytes: Uint8Array): LzmaHeader | undefined {
  if (bytes.length < LZMA_HEADER_BYTES) return undefined;
  const windowBytes = littleEndian(bytes, 1, 4);
  const size = littleEndian(bytes, 5, 8);
  const sizeIsOpen = bytes.subarray(5, LZMA_HEADER_BYTES).every((byte) => byte === 0xff);
  const isRound = windowBytes >= 4096 && windowBytes % 2048 === 0;
  if (bytes[0] >= 9 * 5 * 5 || !isRound || !(sizeIsOpen || size < 2 ** 38)) return undefined;
  return { properties: bytes[0], windowBytes, contentBytes: sizeIsOpen ? Infinity : size };
}
