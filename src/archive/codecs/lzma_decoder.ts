// LZMA, the range coder and its model, as the LZMA SDK's specification describes them.

import { viewOf } from "../../wal/bytes.ts";
import { copyMatch } from "../../wal/copy.ts";
import type { ByteSource } from "../byte_source.ts";
import { BadData, CutShort, take } from "./codec.ts";
import type { OutputWindow } from "./output_window.ts";

/** The most that one step writes. */
export const LZMA_STEP_BYTES = 128 * 1024;
const MAX_MATCH_BYTES = 273;
/** No symbol consumes more input than this. */
const MAX_SYMBOL_BYTES = 20;
/** States from this one on follow a match, and those before it a literal. */
const AFTER_MATCH = 7;
/** The distance, less one and as a signed number, that marks the end of the data. */
const END_MARKER = -1;

// Where each group of probabilities begins.
const IS_MATCH = 0;
const IS_REPEAT = IS_MATCH + 12 * 16;
const IS_OLDER = IS_REPEAT + 12;
const IS_THIRD_OR_FOURTH = IS_OLDER + 12;
const IS_FOURTH = IS_THIRD_OR_FOURTH + 12;
const IS_LONG_REPEAT = IS_FOURTH + 12;
const DISTANCE_SLOT = IS_LONG_REPEAT + 12 * 16;
const NEAR_DISTANCE = DISTANCE_SLOT + 4 * 64;
const FAR_DISTANCE = NEAR_DISTANCE + 128;
const MATCH_LENGTH = FAR_DISTANCE + 16;
const REPEAT_LENGTH = MATCH_LENGTH + 2 + 3 * 256;
const LITERAL = REPEAT_LENGTH + 2 + 3 * 256;

/** Decodes runs of range-coded symbols. The model carries over from one run to the next. */
export class LzmaDecoder {
  readonly #probabilities: Uint16Array;
  readonly #contextBits: number;
  readonly #literalPositionMask: number;
  readonly #positionMask: number;
  /** The four latest distances, each less one. */
  readonly #recent = new Int32Array(4);
  #state = 0;
  // Unsigned numbers, held in signed ones so that they stay unboxed.
  #range = 0;
  #code = 0;
  #input: Uint8Array = new Uint8Array(0);
  #from = 0;

  /** @param properties The numbers of context bits, packed into one byte. */
  constructor(readonly properties: number) {
    const literalPositionBits = Math.floor(properties / 9) % 5;
    this.#contextBits = properties % 9;
    this.#literalPositionMask = (1 << literalPositionBits) - 1;
    this.#positionMask = (1 << Math.floor(properties / 45)) - 1;
    const literals = 0x300 << this.#contextBits + literalPositionBits;
    this.#probabilities = new Uint16Array(LITERAL + literals).fill(1024);
  }

  /** Whether the last run ended with a marker. */
  get sawEndMarker(): boolean {
    return this.#recent[0] === END_MARKER;
  }

  /** Decodes one run: `size` bytes, or up to the end marker if `size` is Infinity. */
  async *run(source: ByteSource, window: OutputWindow, size: number): AsyncGenerator<Uint8Array> {
    const first = await take(source, 5);
    if (first[0] !== 0) throw damaged();
    this.#range = -1;
    this.#code = viewOf(first).getInt32(1);
    // An encoder leaves the code at zero. If it is not, an end marker must follow the last byte.
    while (!this.sawEndMarker && (size > 0 || this.#code !== 0)) {
      await source.fill(MAX_SYMBOL_BYTES);
      this.#input = source.available;
      this.#from = 0;
      const lastStart = this.#input.length - (source.ended ? 0 : MAX_SYMBOL_BYTES);
      const wanted = Math.max(1, Math.min(size, LZMA_STEP_BYTES - MAX_MATCH_BYTES));
      const end = this.#decodeSymbols(
        window.nextStep(),
        window.end,
        window.end + wanted,
        lastStart,
      );
      source.consume(this.#from);
      size -= end - window.end;
      if (size < 0) throw damaged();
      yield window.advance(end);
      if (this.#from > this.#input.length) throw new CutShort();
    }
    if (this.#code !== 0 || (size > 0 && size !== Infinity)) throw damaged();
  }

  /** Returns where the output ends. A symbol that runs past the input is left out. */
  #decodeSymbols(target: Uint8Array, to: number, toEnd: number, lastStart: number): number {
    const view = viewOf(target);
    const inputEnd = this.#input.length;
    while (to < toEnd && this.#from <= lastStart) {
      const position = to & this.#positionMask;
      if (this.#bit(IS_MATCH + (this.#state << 4) + position) === 0) {
        target[to] = this.#literal(target, to);
        if (this.#from <= inputEnd) to++;
        continue;
      }
      const length = this.#match(position);
      const distance = this.#recent[0];
      if (this.#from > inputEnd || distance === END_MARKER) break;
      if (distance >>> 0 >= to) throw damaged();
      copyMatch(target, view, to, distance + 1, length);
      to += length;
    }
    return to;
  }

  #literal(target: Uint8Array, to: number): number {
    const previous = to > 0 ? target[to - 1] : 0;
    const context = (to & this.#literalPositionMask) << this.#contextBits |
      previous >> 8 - this.#contextBits;
    const base = LITERAL + 0x300 * context;
    const state = this.#state;
    this.#state = state < 4 ? 0 : state < 10 ? state - 3 : state - 6;
    if (state < AFTER_MATCH) return this.#tree(base, 1, 0x100);
    // The byte that would have continued the match is context for as long as the bits agree.
    const expected = target[to - this.#recent[0] - 1];
    let node = 1;
    for (let shift = 7; shift >= 0; shift--) {
      const expectedBit = expected >> shift & 1;
      const bit = this.#bit(base + (1 + expectedBit << 8) + node);
      node = node << 1 | bit;
      if (bit !== expectedBit) break;
    }
    return this.#tree(base, node, 0x100);
  }

  /** Returns the length of a match, and leaves its distance first among the recent ones. */
  #match(position: number): number {
    const recent = this.#recent;
    const state = this.#state;
    if (this.#bit(IS_REPEAT + state) === 0) {
      this.#state = state < AFTER_MATCH ? 7 : 10;
      const length = this.#length(MATCH_LENGTH, position);
      recent[3] = recent[2];
      recent[2] = recent[1];
      recent[1] = recent[0];
      recent[0] = this.#distance(length);
      return length;
    }
    if (this.#bit(IS_OLDER + state) === 1) {
      let index = this.#bit(IS_THIRD_OR_FOURTH + state) === 0
        ? 1
        : 2 + this.#bit(IS_FOURTH + state);
      const distance = recent[index];
      for (; index > 0; index--) recent[index] = recent[index - 1];
      recent[0] = distance;
    } else if (this.#bit(IS_LONG_REPEAT + (state << 4) + position) === 0) {
      this.#state = state < AFTER_MATCH ? 9 : 11;
      return 1;
    }
    this.#state = state < AFTER_MATCH ? 8 : 11;
    return this.#length(REPEAT_LENGTH, position);
  }

  #length(base: number, position: number): number {
    const tier = this.#bit(base) === 0 ? 0 : 1 + this.#bit(base + 1);
    const tree = base + 2 + 256 * tier + (tier === 2 ? 0 : 8 * position);
    return 2 + 8 * tier + this.#tree(tree, 1, tier === 2 ? 256 : 8);
  }

  #distance(length: number): number {
    const slot = this.#tree(DISTANCE_SLOT + 64 * Math.min(length - 2, 3), 1, 64);
    if (slot < 4) return slot;
    let bits = (slot >> 1) - 1;
    let distance = (2 | slot & 1) << bits;
    let base = NEAR_DISTANCE + distance - slot;
    if (slot >= 14) {
      distance |= this.#evenBits(bits - 4) << 4;
      base = FAR_DISTANCE;
      bits = 4;
    }
    // The low bits come lowest first.
    for (let shift = 0, node = 1; shift < bits; shift++) {
      const bit = this.#bit(base + node);
      node = node << 1 | bit;
      distance |= bit << shift;
    }
    return distance;
  }

  /** Reads bits that are as likely to be 0 as 1. */
  #evenBits(count: number): number {
    let value = 0;
    while (count-- > 0) {
      const range = this.#range >>> 1;
      const ifZero = this.#code - range >> 31;
      this.#code = this.#code - (range & ~ifZero) | 0;
      this.#setRange(range);
      value = (value << 1) + 1 + ifZero;
    }
    return value;
  }

  #bit(index: number): number {
    const probability = this.#probabilities[index];
    const bound = Math.imul(this.#range >>> 11, probability);
    if (this.#code >>> 0 < bound >>> 0) {
      this.#probabilities[index] = probability + (2048 - probability >> 5);
      this.#setRange(bound);
      return 0;
    }
    this.#probabilities[index] = probability - (probability >> 5);
    this.#code = this.#code - bound | 0;
    this.#setRange(this.#range - bound | 0);
    return 1;
  }

  #setRange(range: number): void {
    if (range >>> 24 === 0) {
      range <<= 8;
      this.#code = this.#code << 8 | this.#input[this.#from++];
    }
    this.#range = range;
  }

  /**
   * Walks a tree of bits from `node` down to one of its `leaves`. This is {@link #bit} in a loop,
   * with masks for branches, because these bits are the ones that the processor cannot predict.
   */
  #tree(base: number, node: number, leaves: number): number {
    const probabilities = this.#probabilities;
    let range = this.#range;
    let code = this.#code;
    while (node < leaves) {
      const probability = probabilities[base + node];
      const bound = Math.imul(range >>> 11, probability);
      const ifZero = 0 - Number(code >>> 0 < bound >>> 0) | 0;
      probabilities[base + node] = probability + ((ifZero & 2017) + 31 - probability >> 5);
      range = bound & ifZero | range - bound & ~ifZero;
      code = code - (bound & ~ifZero) | 0;
      node = (node << 1) + 1 + ifZero;
      if (range >>> 24 === 0) {
        range <<= 8;
        code = code << 8 | this.#input[this.#from++];
      }
    }
    this.#range = range;
    this.#code = code;
    return node - leaves;
  }
}

function damaged(): BadData {
  return new BadData("expected sound LZMA data, found it damaged");
}
