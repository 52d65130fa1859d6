// One compressed Zstandard block: literals, then sequences (RFC 8878, section 3.1.1.3).
// Positions are in the scratch buffer, and -1 means unsound input.

import { viewOf } from "../base/bytes.ts";
import { copyLiterals, copyMatch } from "./copy.ts";
import {
  bitsAt,
  BLOCK_AT,
  FseTable,
  HuffmanTable,
  LITERALS_AT,
  MAX_BLOCK_BYTES,
  nextState,
  scratch,
  scratchView,
  streamTop,
} from "./zstd_entropy.ts";

const repeat = (value: number, count: number): number[] => new Array(count).fill(value);

/** For each length code: its smallest length << 8 | the number of extra bits. */
function lengthCodes(length: number, extraBits: number[]): Int32Array {
  return Int32Array.from(extraBits, (width) => {
    const code = length << 8 | width;
    length += 1 << width;
    return code;
  });
}

// deno-fmt-ignore
const LITERAL_LENGTHS = lengthCodes(0, [
  ...repeat(0, 16), 1, 1, 1, 1, 2, 2, 3, 3, 4, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16,
]);
// deno-fmt-ignore
const MATCH_LENGTHS = lengthCodes(3, [
  ...repeat(0, 32), 1, 1, 1, 1, 2, 2, 3, 3, 4, 4, 5, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16,
]);

/** The predefined distributions of literal lengths, offsets and match lengths. */
// deno-fmt-ignore
const PREDEFINED = [
  { log: 6, counts: [
    4, 3, ...repeat(2, 11), 1, 1, 1, ...repeat(2, 9), 3, 2, ...repeat(1, 5), ...repeat(-1, 4),
  ] },
  { log: 5, counts: [...repeat(1, 6), 2, 2, 2, ...repeat(1, 15), ...repeat(-1, 5)] },
  { log: 6, counts: [1, 4, 3, ...repeat(2, 6), ...repeat(1, 37), ...repeat(-1, 7)] },
];

const RAW_LITERALS = 0;
const REPEATED_LITERAL = 1;
const HUFFMAN_LITERALS = 2;

const PREDEFINED_TABLE = 0;
const ONE_SYMBOL_TABLE = 1;
const CODED_TABLE = 2;

/** Decodes the compressed blocks of a frame, which hand tables and recent offsets to each other. */
export class ZstdBlockDecoder {
  readonly #huffman = new HuffmanTable();
  /** Literal lengths, offsets and match lengths. */
  readonly #tables = [new FseTable(9, 35), new FseTable(8, 31), new FseTable(9, 52)];
  readonly #recentOffsets = Int32Array.of(1, 4, 8);
  #literalsAt = 0;
  #literalsEnd = 0;

  /** Forgets the previous frame. */
  reset(): void {
    this.#huffman.log = -1;
    for (const table of this.#tables) table.log = -1;
    this.#recentOffsets.set([1, 4, 8]);
  }

  /**
   * Decodes a block into `target` from `start` on. Matches may reach into the bytes before `start`.
   *
   * @returns Where the output ends, or -1 if the block is unsound or does not fit.
   */
  decode(block: Uint8Array, target: Uint8Array, start: number): number {
    if (block.length > MAX_BLOCK_BYTES) return -1;
    scratch.set(block, BLOCK_AT);
    const end = BLOCK_AT + block.length;
    let at = this.#readLiterals(end);
    if (at < 0 || at >= end) return -1;

    let sequences = scratch[at++];
    if (sequences === 255) sequences = 0x7f00 + scratch[at++] + (scratch[at++] << 8);
    else if (sequences >= 128) sequences = (sequences - 128 << 8) + scratch[at++];
    let to = start;
    if (sequences > 0) {
      at = this.#readTables(at, end);
      to = at < 0 ? -1 : this.#runSequences(sequences, at, end, target, start);
    } else if (at !== end) return -1;

    const rest = scratch.subarray(this.#literalsAt, this.#literalsEnd);
    if (to < 0 || rest.length > target.length - to) return -1;
    target.set(rest, to);
    return to + rest.length;
  }

  #readLiterals(end: number): number {
    const type = scratch[BLOCK_AT] & 3;
    const format = scratch[BLOCK_AT] >> 2 & 3;
    if (type === RAW_LITERALS || type === REPEATED_LITERAL) {
      const short = (format & 1) === 0;
      const size = short ? scratch[BLOCK_AT] >> 3 : bitsAt(8 * BLOCK_AT + 4, 8 + 4 * format);
      const at = BLOCK_AT + (short ? 1 : 2 + (format >> 1));
      if (size > MAX_BLOCK_BYTES) return -1;
      this.#literalsAt = type === RAW_LITERALS ? at : LITERALS_AT;
      this.#literalsEnd = this.#literalsAt + size;
      if (type === RAW_LITERALS) return at + size;
      scratch.fill(scratch[at], LITERALS_AT, this.#literalsEnd);
      return at + 1;
    }
    const width = Math.max(10, 6 + 4 * format);
    const size = bitsAt(8 * BLOCK_AT + 4, width);
    let at = BLOCK_AT + (4 + 2 * width >> 3);
    const next = at + bitsAt(8 * BLOCK_AT + 4 + width, width);
    if (size > MAX_BLOCK_BYTES || next > end) return -1;
    if (type === HUFFMAN_LITERALS) at = this.#huffman.read(at, next);
    if (at < 0 || this.#huffman.log < 0) return -1;
    this.#literalsAt = LITERALS_AT;
    this.#literalsEnd = LITERALS_AT + size;
    return this.#decodeStreams(format === 0 ? 1 : 4, at, next, size) ? next : -1;
  }

  /** The lengths of all streams but the last come first. Each of those holds an equal share. */
  #decodeStreams(streams: number, at: number, end: number, size: number): boolean {
    const share = Math.ceil(size / streams);
    if (share * (streams - 1) > size) return false;
    let start = at + 2 * (streams - 1);
    for (let stream = 0, to = LITERALS_AT; stream < streams; stream++, to += share) {
      const isLast = stream === streams - 1;
      const next = isLast ? end : start + scratchView.getUint16(at + 2 * stream, true);
      const toEnd = Math.min(to + share, this.#literalsEnd);
      if (next > end || !this.#huffman.decode(start, next, to, toEnd)) return false;
      start = next;
    }
    return true;
  }

  #readTables(at: number, end: number): number {
    const modes = scratch[at++];
    if ((modes & 3) !== 0) return -1;
    for (let index = 0; index < 3; index++) {
      const table = this.#tables[index];
      const mode = modes >> 6 - 2 * index & 3;
      if (mode === PREDEFINED_TABLE) {
        table.define(PREDEFINED[index].counts, PREDEFINED[index].log);
      } else if (mode === ONE_SYMBOL_TABLE) {
        table.entries[0] = scratch[at++];
        table.log = table.entries[0] > table.maxSymbol ? -1 : 0;
      } else if (mode === CODED_TABLE) at = table.read(at, end);
      if (at < 0 || table.log < 0) return -1;
    }
    return at;
  }

  #runSequences(
    count: number,
    start: number,
    end: number,
    target: Uint8Array,
    to: number,
  ): number {
    const view = viewOf(target);
    const [literalTable, offsetTable, matchTable] = this.#tables;
    const literalEntries = literalTable.entries;
    const offsetEntries = offsetTable.entries;
    const matchEntries = matchTable.entries;
    const recent = this.#recentOffsets;
    const literalsEnd = this.#literalsEnd;
    let literalsAt = this.#literalsAt;
    let bit = streamTop(start, end);
    if (bit < 0) return -1;
    let literalEntry = literalEntries[bitsAt(bit -= literalTable.log, literalTable.log)];
    let offsetEntry = offsetEntries[bitsAt(bit -= offsetTable.log, offsetTable.log)];
    let matchEntry = matchEntries[bitsAt(bit -= matchTable.log, matchTable.log)];
    while (bit >= 8 * start) {
      const offsetBits = offsetEntry & 0xff;
      // An offset of 1 GB or more is never in reach, and would overflow.
      if (offsetBits >= 30) return -1;
      const matchCode = MATCH_LENGTHS[matchEntry & 0xff];
      const literalCode = LITERAL_LENGTHS[literalEntry & 0xff];
      const offsetCode = (1 << offsetBits) + wideBitsAt(bit -= offsetBits, offsetBits);
      const length = (matchCode >> 8) + bitsAt(bit -= matchCode & 0xff, matchCode & 0xff);
      const literals = (literalCode >> 8) + bitsAt(bit -= literalCode & 0xff, literalCode & 0xff);
      const distance = resolveOffset(recent, offsetCode, literals);

      if (literals > literalsEnd - literalsAt || literals + length > target.length - to) return -1;
      copyLiterals(scratch, scratchView, literalsAt, target, view, to, literals);
      literalsAt += literals;
      to += literals;
      if (distance === 0 || distance > to) return -1;
      copyMatch(target, view, to, distance, length);
      to += length;

      if (--count === 0) {
        this.#literalsAt = literalsAt;
        return bit === 8 * start ? to : -1;
      }
      literalEntry = literalEntries[nextState(literalEntry, bit -= literalEntry >> 8 & 0xff)];
      matchEntry = matchEntries[nextState(matchEntry, bit -= matchEntry >> 8 & 0xff)];
      offsetEntry = offsetEntries[nextState(offsetEntry, bit -= offsetEntry >> 8 & 0xff)];
    }
    return -1;
  }
}

function wideBitsAt(bit: number, width: number): number {
  return width <= 25 ? bitsAt(bit, width) : bitsAt(bit + 16, width - 16) << 16 | bitsAt(bit, 16);
}

/** Codes 1 to 3 name one of the three latest offsets. The offset in use moves to the front. */
function resolveOffset(recent: Int32Array, code: number, literals: number): number {
  // With no literals the latest offset would only have lengthened the last match, so codes shift.
  const index = literals === 0 ? code : code - 1;
  if (index === 0) return recent[0];
  const offset = code > 3 ? code - 3 : index === 3 ? recent[0] - 1 : recent[index];
  if (index !== 1) recent[2] = recent[1];
  recent[1] = recent[0];
  return recent[0] = offset;
}
