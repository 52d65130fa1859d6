// The header of a `.lzma` file: a byte of properties, the window's size, and the content's size.

import { viewOf } from "../../base/bytes.ts";

export const LZMA_HEADER_BYTES = 13;
export const LZMA_WINDOW_AT = 1;
const CONTENT_SIZE_AT = 5;
/** The byte of properties packs three numbers, which are below 9, 5 and 5. */
const PROPERTIES_LIMIT = 9 * 5 * 5;
const UNKNOWN_SIZE = -1n;

/**
 * The size of the window, or undefined if the bytes are no such header. The format has no magic
 * number, so this accepts only values that encoders are known to write.
 */
export function lzmaWindowBytes(bytes: Uint8Array): number | undefined {
  if (bytes.length < LZMA_HEADER_BYTES || bytes[0] >= PROPERTIES_LIMIT) return undefined;
  const windowBytes = viewOf(bytes).getUint32(LZMA_WINDOW_AT, true);
  const size = viewOf(bytes).getBigInt64(CONTENT_SIZE_AT, true);
  const isRound = windowBytes >= 4096 && windowBytes % 2048 === 0;
  return isRound && size >= UNKNOWN_SIZE && size < 2n ** 38n ? windowBytes : undefined;
}
