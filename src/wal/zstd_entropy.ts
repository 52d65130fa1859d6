// Zstandard's two entropy codes, FSE and Huffman (RFC 8878, section 4). They read the block from
// one padded scratch buffer, so that any field is one unaligned load, even at the block's ends.
// Functions take and return positions in that buffer, and return -1 for unsound input.

import { viewOf } from "../base/bytes.ts";

/** The most that a block holds, before and after decompression. */
export const MAX_BLOCK_BYTES = 128 * 1024;
/** More than one sequence can read past either end of a bit stream before it is checked. */
const PADDING = 32;
/** Where in {@link scratch} the compressed block begins. */
export const BLOCK_AT = PADDING;
/** Where in {@link scratch} the block's decoded literals begin. */
export const LITERALS_AT = BLOCK_AT + MAX_BLOCK_BYTES + PADDING;

/** Shared by all decoders: each block is decoded in one synchronous call. */
export const scratch: Uint8Array = new Uint8Array(LITERALS_AT + MAX_BLOCK_BYTES + PADDING);
/** A view of {@link scratch}. */
export const scratchView: DataView = viewOf(scratch);

const MAX_HUFFMAN_BITS = 11;
const counts = new Int16Array(64);
const weights = new Uint8Array(256);
const slotOfWeight = new Int32Array(MAX_HUFFMAN_BITS + 1);

/** The `width` bits, at most 25, that begin at bit position `bit`. */
export function bitsAt(bit: number, width: number): number {
  return scratchView.getInt32(bit >> 3, true) >> (bit & 7) & (1 << width) - 1;
}

/** Bit streams are read backwards, from below the highest set bit of their last byte. */
export function streamTop(start: number, end: number): number {
  if (end <= start || scratch[end - 1] === 0) return -1;
  return 8 * (end - 1) + 31 - Math.clz32(scratch[end - 1]);
}

/** The state that follows the one whose entry is given, when its bits begin at `bit`. */
export function nextState(entry: number, bit: number): number {
  return (entry >> 16) + bitsAt(bit, entry >> 8 & 0xff);
}

/** A finite state entropy decoding table. */
export class FseTable {
  /** For each state: the next state's base << 16 | the number of bits to add << 8 | the symbol. */
  readonly entries: Int32Array;
  /** The width of a state, or -1 while the table is undefined. */
  log = -1;

  constructor(readonly maxLog: number, readonly maxSymbol: number) {
    this.entries = new Int32Array(1 << maxLog);
  }

  /** Reads a distribution and builds the table for it. */
  read(at: number, end: number): number {
    const log = (scratch[at] & 15) + 5;
    if (log > this.maxLog) return -1;
    let bit = 8 * at + 4;
    let symbols = 0;
    for (let remaining = 1 << log; remaining > 0;) {
      if (symbols > this.maxSymbol || bit >= 8 * end) return -1;
      // The smallest values are one bit shorter, as far as the range leaves room.
      const width = 31 - Math.clz32(remaining + 1);
      const shortValues = (2 << width) - remaining - 2;
      let value = bitsAt(bit, width);
      bit += width;
      if (value >= shortValues && bitsAt(bit++, 1) === 1) value += (1 << width) - shortValues;
      counts[symbols++] = value - 1;
      remaining -= Math.abs(value - 1);
      for (let zeros = value === 1 ? 3 : 0; zeros === 3; bit += 2) {
        zeros = bitsAt(bit, 2);
        if (symbols + zeros > this.maxSymbol) return -1;
        for (let index = 0; index < zeros; index++) counts[symbols++] = 0;
      }
    }
    if (bit > 8 * end) return -1;
    this.#build(symbols, log);
    return bit + 7 >> 3;
  }

  /** Builds the table for a distribution that adds up to `1 << log`. */
  define(distribution: readonly number[], log: number): this {
    counts.set(distribution);
    this.#build(distribution.length, log);
    return this;
  }

  #build(symbols: number, log: number): void {
    const { entries } = this;
    const size = 1 << log;
    const step = (size >> 1) + (size >> 3) + 3;
    // A count of -1 means "less than one". Such symbols take the last states.
    let shared = size;
    for (let symbol = 0; symbol < symbols; symbol++) {
      if (counts[symbol] === -1) entries[--shared] = symbol;
    }
    for (let symbol = 0, state = 0; symbol < symbols; symbol++) {
      for (let left = counts[symbol]; left > 0; left--) {
        entries[state] = symbol;
        do state = state + step & size - 1; while (state >= shared);
      }
      counts[symbol] = Math.abs(counts[symbol]);
    }
    for (let state = 0; state < size; state++) {
      const rank = counts[entries[state]]++;
      const width = log - 31 + Math.clz32(rank);
      entries[state] |= (rank << width) - size << 16 | width << 8;
    }
    this.log = log;
  }
}

const weightTable = new FseTable(6, MAX_HUFFMAN_BITS);

/** Decodes FSE-coded Huffman weights into {@link weights}, and returns their number. */
function readCodedWeights(at: number, end: number): number {
  const start = weightTable.read(at, end);
  if (start < 0) return -1;
  const { entries, log } = weightTable;
  let bit = streamTop(start, end) - 2 * log;
  if (bit < 8 * start) return -1;
  // Two states alternate until one of them runs out of bits.
  let entry = entries[bitsAt(bit + log, log)];
  let other = entries[bitsAt(bit, log)];
  for (let count = 0; count < 254;) {
    weights[count++] = entry;
    bit -= entry >> 8 & 0xff;
    if (bit < 8 * start) {
      weights[count++] = other;
      return count;
    }
    const next = entries[nextState(entry, bit)];
    entry = other;
    other = next;
  }
  return -1;
}

/** A Huffman decoding table for literals. */
export class HuffmanTable {
  /** For each value of the next `log` bits: the length of the code << 8 | the symbol. */
  readonly entries: Uint16Array = new Uint16Array(1 << MAX_HUFFMAN_BITS);
  /** The length of the longest code, or -1 while the table is undefined. */
  log = -1;

  /** Reads a tree description and builds the table for it. */
  read(at: number, end: number): number {
    const header = scratch[at++];
    const next = at + (header < 128 ? header : header - 126 >> 1);
    if (next > end) return -1;
    if (header < 128) return this.#build(readCodedWeights(at, next)) ? next : -1;
    for (let index = 0; index < header - 127; index++) {
      weights[index] = scratch[at + (index >> 1)] >> (index & 1 ? 0 : 4) & 15;
    }
    return this.#build(header - 127) ? next : -1;
  }

  #build(count: number): boolean {
    let total = 0;
    for (let symbol = 0; symbol < count; symbol++) total += 1 << weights[symbol] >> 1;
    const log = 32 - Math.clz32(total);
    // The last weight is left out: it is the one that completes a power of two.
    const rest = (1 << log) - total;
    if (total === 0 || log > MAX_HUFFMAN_BITS || (rest & rest - 1) !== 0) return false;
    weights[count++] = 32 - Math.clz32(rest);

    slotOfWeight.fill(0);
    for (let symbol = 0; symbol < count; symbol++) slotOfWeight[weights[symbol]]++;
    if (slotOfWeight[1] === 0) return false;
    for (let weight = 1, slot = 0; weight <= log; weight++) {
      const slots = slotOfWeight[weight] << weight - 1;
      slotOfWeight[weight] = slot;
      slot += slots;
    }
    const { entries } = this;
    for (let symbol = 0; symbol < count; symbol++) {
      const weight = weights[symbol];
      const entry = log + 1 - weight << 8 | symbol;
      let slot = slotOfWeight[weight];
      for (const end = slotOfWeight[weight] += 1 << weight >> 1; slot < end;) {
        entries[slot++] = entry;
      }
    }
    this.log = log;
    return true;
  }

  /** Decodes one stream, and tells whether it held exactly the symbols from `to` to `toEnd`. */
  decode(start: number, end: number, to: number, toEnd: number): boolean {
    const { entries, log } = this;
    const mask = (1 << log) - 1;
    const bottom = 8 * start;
    let bit = streamTop(start, end);
    // One load holds two codes.
    for (; to + 1 < toEnd && bit >= bottom; to += 2) {
      const pair = bitsAt(bit - 2 * log, 2 * log);
      const first = entries[pair >> log];
      const second = entries[pair >> log - (first >> 8) & mask];
      scratch[to] = first;
      scratch[to + 1] = second;
      bit -= (first >> 8) + (second >> 8);
    }
    if (to < toEnd && bit >= bottom) {
      const last = entries[bitsAt(bit - log, log)];
      scratch[to] = last;
      bit -= last >> 8;
    }
    return bit === bottom;
  }
}
