// The two loops of a Zstandard block. src/wal/zstd_block.ts and zstd_entropy.ts have them in
// TypeScript, and say what the tables hold. Positions count from INPUT, and bits from its first.

import {
  copy,
  copyMatch,
  HUFFMAN,
  INPUT,
  LENGTH_CODES,
  RECENT_OFFSETS,
  STATES,
  STREAMS,
  WIDE_STATES,
  WINDOW,
} from "./memory";

/** The room of each FSE table, in entries: literal lengths, offsets, then match lengths. */
const TABLE_SIZE: u32 = 512;
const CODES_SIZE: u32 = 64;
const LITERALS: usize = WIDE_STATES;
const OFFSETS: usize = LITERALS + TABLE_SIZE * 8;
const MATCHES: usize = OFFSETS + TABLE_SIZE * 8;

/** At least 56 of the bits below `bit`, at the top of a word. Damage can make it negative. */
@inline
function bitsBelow(bit: i32): u64 {
  return load<u64>(INPUT - 7 + (bit >> 3)) << 8 - (bit & 7);
}

/** `width` bits of a word, after `skipped` from its top. */
@inline
function field(word: u64, skipped: u32, width: u32): u32 {
  return <u32> (word << skipped >> 1 >> 63 - width);
}

/**
 * Decodes one stream of literals or four, and returns whether each held exactly its share. STREAMS
 * has the bit at which each begins, and then those at which they must end.
 */
export function decodeHuffman(log: u32, streams: u32, share: usize, to: usize, toEnd: usize): bool {
  const shift = <u64> 64 - log;
  const done = streams == 4 ? decodeSideBySide(shift, share, to, toEnd - 3 * share) : 0;
  for (let stream: u32 = 0; stream < streams; stream++, to += share) {
    let bit = load<i32>(stream << 2, STREAMS);
    for (let at = to + done; at < min(to + share, toEnd); at++) {
      bit -= <i32> ctz(decodeLiteral(bitsBelow(bit) | 1, shift, at));
    }
    if (bit != load<i32>(stream << 2, STREAMS + 16)) return false;
  }
  return true;
}

/**
 * Each code waits for the one before it, so four streams take no longer than one. A word holds five
 * codes, and a bit below them that marks how far it has moved. Returns the literals a stream gave.
 */
function decodeSideBySide(shift: u64, share: usize, start: usize, end: usize): usize {
  let to = start;
  while (to + 5 <= end) {
    let first = bitsBelow(load<i32>(STREAMS)) | 1;
    let second = bitsBelow(load<i32>(STREAMS + 4)) | 1;
    let third = bitsBelow(load<i32>(STREAMS + 8)) | 1;
    let fourth = bitsBelow(load<i32>(STREAMS + 12)) | 1;
    const stop = to + 5;
    do {
      first = decodeLiteral(first, shift, to);
      second = decodeLiteral(second, shift, to + share);
      third = decodeLiteral(third, shift, to + 2 * share);
      fourth = decodeLiteral(fourth, shift, to + 3 * share);
    } while (++to < stop);
    moveOn(STREAMS, first);
    moveOn(STREAMS + 4, second);
    moveOn(STREAMS + 8, third);
    moveOn(STREAMS + 12, fourth);
  }
  return to - start;
}

@inline
function decodeLiteral(word: u64, shift: u64, to: usize): u64 {
  const entry = <u32> load<u16>(<usize> (word >> shift) << 1, HUFFMAN);
  store<u8>(to, entry, INPUT);
  return word << (entry >> 8);
}

@inline
function moveOn(stream: usize, word: u64): void {
  store<i32>(stream, load<i32>(stream) - <i32> ctz(word));
}

/** Puts each state's code in place of its symbol: the width in that byte, and the base above. */
function widen(table: u32, log: u32): void {
  for (let state = table * TABLE_SIZE; state < table * TABLE_SIZE + (1 << log); state++) {
    const entry = load<u32>(state << 2, STATES);
    const symbol = entry & 0xff;
    const code = load<u32>((table >> 1) * CODES_SIZE + symbol << 2, LENGTH_CODES);
    store<u32>(state << 3, table == 1 ? entry : entry & ~0xff | code & 0xff, WIDE_STATES);
    store<u32>(state << 3, table == 1 ? 1 << symbol : code >> 8, WIDE_STATES + 4);
  }
}

/**
 * Runs `count` sequences into the window from `start` on, and returns where they end, or -1. Where
 * the unused literals begin is left in the word after the three recent offsets.
 */
export function runSequences(
  count: u32,
  bit: i32,
  bottom: i32,
  literalLog: u32,
  offsetLog: u32,
  matchLog: u32,
  literalsAt: usize,
  literalsEnd: usize,
  start: usize,
  limit: usize,
): i32 {
  widen(0, literalLog);
  widen(1, offsetLog);
  widen(2, matchLog);
  let to = WINDOW + start;
  const toEnd = WINDOW + limit;
  let word = bitsBelow(bit);
  let literalState = field(word, 0, literalLog) << 3;
  let offsetState = field(word, literalLog, offsetLog) << 3;
  let matchState = field(word, literalLog + offsetLog, matchLog) << 3;
  bit -= literalLog + offsetLog + matchLog;
  while (bit >= bottom) {
    const offsetBits = <u32> load<u8>(offsetState, OFFSETS);
    const matchBits = <u32> load<u8>(matchState, MATCHES);
    const literalBits = <u32> load<u8>(literalState, LITERALS);
    word = bitsBelow(bit);
    const code = load<u32>(offsetState, OFFSETS + 4) + field(word, 0, offsetBits);
    const length = load<u32>(matchState, MATCHES + 4) + field(word, offsetBits, matchBits);
    bit -= offsetBits + matchBits;
    word = bitsBelow(bit);
    const literals = load<u32>(literalState, LITERALS + 4) + field(word, 0, literalBits);
    bit -= literalBits;
    const distance = resolveOffset(code, literals);

    if (literals > literalsEnd - literalsAt || literals + length > toEnd - to) break;
    copy(to, INPUT + literalsAt, literals);
    literalsAt += literals;
    to += literals;
    if (distance - 1 >= to - WINDOW) break;
    copyMatch(to, distance, length);
    to += length;

    if (--count == 0) {
      store<u32>(RECENT_OFFSETS + 12, literalsAt);
      return bit == bottom ? (to - WINDOW) as i32 : -1;
    }
    const literalWidth = <u32> load<u8>(literalState, LITERALS + 1);
    const matchWidth = <u32> load<u8>(matchState, MATCHES + 1);
    const offsetWidth = <u32> load<u8>(offsetState, OFFSETS + 1);
    word <<= literalBits;
    literalState = field(word, 0, literalWidth) + load<u16>(literalState, LITERALS + 2) << 3;
    word <<= literalWidth;
    matchState = field(word, 0, matchWidth) + load<u16>(matchState, MATCHES + 2) << 3;
    offsetState = field(word, matchWidth, offsetWidth) + load<u16>(offsetState, OFFSETS + 2) << 3;
    bit -= literalWidth + matchWidth + offsetWidth;
  }
  return -1;
}

@inline
function resolveOffset(code: u32, literals: u32): u32 {
  const latest = load<u32>(RECENT_OFFSETS);
  const index = code - <u32> (literals != 0);
  if (index == 0) return latest;
  const offset = code > 3 ? code - 3 : index == 3 ? latest - 1 : load<u32>(index << 2, RECENT_OFFSETS);
  if (index != 1) store<u32>(RECENT_OFFSETS + 8, load<u32>(RECENT_OFFSETS + 4));
  store<u32>(RECENT_OFFSETS + 4, latest);
  store<u32>(RECENT_OFFSETS, offset);
  return offset;
}
