// Where everything lies in memory, and the copies that LZ77 decoders are made of. A page that is
// never touched takes no memory.

const KB: usize = 1024;

/** For each distance under 16: the indexes that repeat so many bytes, and a multiple of it. */
const PATTERNS: usize = KB;
const STRIDES: usize = PATTERNS + 256;
export const RECENT_OFFSETS: usize = 2 * KB;
export const STREAMS: usize = RECENT_OFFSETS + 16;
export const LENGTH_CODES: usize = 3 * KB;
export const HUFFMAN: usize = 4 * KB;
export const STATES: usize = 8 * KB;
export const WIDE_STATES: usize = 16 * KB;
export const CRC_TABLES: usize = 32 * KB;
/** With twelve bits of context for literals, LZMA's take just over 6 MB. */
export const PROBABILITIES: usize = 96 * KB;
/** Has room for the largest block of lz4, and to read a little past both ends. */
export const INPUT: usize = 7 * KB * KB;
/** The output and its history, up to the end of the memory. */
export const WINDOW: usize = 16 * KB * KB;

for (let distance: usize = 1; distance < 16; distance++) {
  for (let at: usize = 0; at < 16; at++) store<u8>(distance * 16 + at, at % distance, PATTERNS);
  store<u8>(distance, 16 - 16 % distance, STRIDES);
}

/** Copies in whole vectors, so up to 32 bytes too many. The source must be 16 or more bytes away. */
@inline
export function copy(to: usize, from: usize, length: usize): void {
  v128.store(to, v128.load(from));
  if (length <= 16) return;
  let at: usize = 16;
  do {
    v128.store(to + at, v128.load(from + at));
    v128.store(to + at, v128.load(from + at, 16), 16);
    at += 32;
  } while (at < length);
}

/** Repeats, at `to`, the `length` bytes that begin `distance` before it. The two may overlap. */
@inline
export function copyMatch(to: usize, distance: usize, length: usize): void {
  if (distance >= 16) {
    copy(to, to - distance, length);
    return;
  }
  const pattern = i8x16.swizzle(v128.load(to - distance), v128.load(distance << 4, PATTERNS));
  const stride = <usize> load<u8>(distance, STRIDES);
  let at: usize = 0;
  do {
    v128.store(to + at, pattern);
    at += stride;
  } while (at < length);
}
