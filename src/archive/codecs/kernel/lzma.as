// LZMA, the range coder and its model, as the LZMA SDK's specification describes them.

import { copyMatch, INPUT, PROBABILITIES, WINDOW } from "./memory";

/** States from this one on follow a match, and those before it a literal. */
const AFTER_MATCH: u32 = 7;
const END_MARKER: u32 = 0xffffffff;

// Where each group of probabilities begins.
const IS_MATCH: u32 = 0;
const IS_REPEAT: u32 = IS_MATCH + 12 * 16;
const IS_OLDER: u32 = IS_REPEAT + 12;
const IS_THIRD_OR_FOURTH: u32 = IS_OLDER + 12;
const IS_FOURTH: u32 = IS_THIRD_OR_FOURTH + 12;
const IS_LONG_REPEAT: u32 = IS_FOURTH + 12;
const DISTANCE_SLOT: u32 = IS_LONG_REPEAT + 12 * 16;
const NEAR_DISTANCE: u32 = DISTANCE_SLOT + 4 * 64;
const FAR_DISTANCE: u32 = NEAR_DISTANCE + 128;
const MATCH_LENGTH: u32 = FAR_DISTANCE + 16;
const REPEAT_LENGTH: u32 = MATCH_LENGTH + 2 + 3 * 256;
const LITERAL: u32 = REPEAT_LENGTH + 2 + 3 * 256;

let contextBits: u32 = 0;
let literalPositionMask: u32 = 0;
let positionMask: u32 = 0;
let state: u32 = 0;
// The four latest distances, each less one.
let latest: u32 = 0;
let second: u32 = 0;
let third: u32 = 0;
let fourth: u32 = 0;
let range: u32 = 0;
let code: u32 = 0;
let from: usize = 0;

export function lzmaCode(): u32 {
  return code;
}

export function lzmaDistance(): u32 {
  return latest;
}

export function lzmaUsedBytes(): usize {
  return from;
}

/** @param properties The numbers of context bits, packed into one byte. */
export function startModel(properties: u32): void {
  const literalPositionBits = properties / 9 % 5;
  contextBits = properties % 9;
  literalPositionMask = (1 << literalPositionBits) - 1;
  positionMask = (1 << properties / 45) - 1;
  state = latest = second = third = fourth = 0;
  const count = LITERAL + (0x300 << contextBits + literalPositionBits);
  for (let index: u32 = 0; index < count; index++) store<u16>(index << 1, 1024, PROBABILITIES);
}

export function startRun(firstCode: u32): void {
  range = 0xffffffff;
  code = firstCode;
}

/**
 * Decodes from INPUT into the window, from `to` until it reaches `toEnd` or a symbol would begin past
 * `lastStart`. Returns where the output ends, or -1. A symbol that runs past the input is left out.
 */
export function decodeSymbols(inputBytes: usize, lastStart: usize, to: u32, toEnd: u32): i32 {
  from = 0;
  while (to < toEnd && from <= lastStart) {
    const position = to & positionMask;
    if (!bit(IS_MATCH + (state << 4) + position)) {
      store<u8>(to, literal(to), WINDOW);
      if (from <= inputBytes) to++;
      continue;
    }
    const length = match(position);
    if (from > inputBytes || latest == END_MARKER) break;
    if (latest >= to) return -1;
    copyMatch(WINDOW + to, latest + 1, length);
    to += length;
  }
  return to;
}

@inline
function literal(to: u32): u32 {
  // The byte before the window is zero.
  const previous = <u32> load<u8>(to, WINDOW - 1);
  const context = (to & literalPositionMask) << contextBits | previous >> 8 - contextBits;
  const base = LITERAL + 0x300 * context;
  const before = state;
  state = before < 4 ? 0 : before < 10 ? before - 3 : before - 6;
  if (before < AFTER_MATCH) return tree(base, 0x100);
  return matchedTree(base, latest < to ? load<u8>(to - latest, WINDOW - 1) : 0);
}

/** Returns the length of a match, and makes its distance the latest. */
@inline
function match(position: u32): u32 {
  const isAfterLiteral = state < AFTER_MATCH;
  const isRepeat = bit(IS_REPEAT + state);
  if (isRepeat) {
    if (bit(IS_OLDER + state)) recallOlder();
    else if (!bit(IS_LONG_REPEAT + (state << 4) + position)) {
      state = isAfterLiteral ? 9 : 11;
      return 1;
    }
  }
  state = (isAfterLiteral ? 7 : 10) + <u32> isRepeat;
  const length = matchLength(isRepeat ? REPEAT_LENGTH : MATCH_LENGTH, position);
  if (isRepeat) return length;
  fourth = third;
  third = second;
  second = latest;
  latest = matchDistance(length);
  return length;
}

@inline
function recallOlder(): void {
  let distance = second;
  if (bit(IS_THIRD_OR_FOURTH + state)) {
    distance = third;
    if (bit(IS_FOURTH + state)) {
      distance = fourth;
      fourth = third;
    }
    third = second;
  }
  second = latest;
  latest = distance;
}

@inline
function matchLength(base: u32, position: u32): u32 {
  if (!bit(base)) return 2 + tree(base + 2 + 8 * position, 8);
  if (!bit(base + 1)) return 10 + tree(base + 2 + 256 + 8 * position, 8);
  return 18 + tree(base + 2 + 512, 256);
}

@inline
function matchDistance(length: u32): u32 {
  const slot = tree(DISTANCE_SLOT + 64 * min<u32>(length - 2, 3), 64);
  if (slot < 4) return slot;
  let bits = (slot >> 1) - 1;
  let distance = (2 | slot & 1) << bits;
  let base = NEAR_DISTANCE + distance - slot;
  if (slot >= 14) {
    distance |= evenBits(bits - 4) << 4;
    base = FAR_DISTANCE;
    bits = 4;
  }
  // The low bits, five at most, come lowest first.
  const path = tree(base, 1 << bits) << 5 - bits;
  return distance | path >> 4 | path >> 2 & 2 | path & 4 | path << 2 & 8 | path << 4 & 16;
}

/** Reads bits that are as likely to be 0 as 1. */
@inline
function evenBits(count: u32): u32 {
  let value: u32 = 0;
  do {
    range >>= 1;
    const ifZero = <u32> (<i32> (code - range) >> 31);
    code -= range & ~ifZero;
    value = (value << 1) + 1 + ifZero;
    normalize();
  } while (--count);
  return value;
}

@inline
function normalize(): void {
  if (range >> 24) return;
  range <<= 8;
  code = code << 8 | load<u8>(from++, INPUT);
}

@inline
function bit(index: u32): bool {
  const probability = <u32> load<u16>(index << 1, PROBABILITIES);
  const bound = (range >> 11) * probability;
  if (code < bound) {
    store<u16>(index << 1, probability + (2048 - probability >> 5), PROBABILITIES);
    range = bound;
    normalize();
    return false;
  }
  store<u16>(index << 1, probability - (probability >> 5), PROBABILITIES);
  code -= bound;
  range -= bound;
  normalize();
  return true;
}

/** The same with no branch, for the bits that the processor cannot predict. All ones mean a 0. */
@inline
function maskOfBit(index: u32, probability: u32): u32 {
  const bound = (range >> 11) * probability;
  const ifZero = <u32> (<u64> code - bound >> 32);
  const change = <i32> ((ifZero & 2017) + 31 - probability) >> 5;
  store<u16>(index << 1, probability + change, PROBABILITIES);
  range = bound + (range - 2 * bound & ~ifZero);
  code -= bound & ~ifZero;
  normalize();
  return ifZero;
}

/** Walks a tree of bits down to one of its `leaves`. Both children are fetched before they are needed. */
@inline
function tree(base: u32, leaves: u32): u32 {
  let node: u32 = 1;
  let probability = <u32> load<u16>(base + 1 << 1, PROBABILITIES);
  do {
    const children = load<u32>(base + 2 * node << 1, PROBABILITIES);
    const ifZero = maskOfBit(base + node, probability);
    probability = children << (ifZero & 16) >> 16;
    node = (node << 1) + 1 + ifZero;
  } while (node < leaves);
  return node - leaves;
}

/** The byte that would have continued the match is context for as long as the bits agree. */
@inline
function matchedTree(base: u32, expected: u32): u32 {
  let node: u32 = 1;
  let agrees: u32 = 0x100;
  do {
    const expectedBit = (expected <<= 1) & agrees;
    const index = base + agrees + expectedBit + node;
    const ifZero = maskOfBit(index, load<u16>(index << 1, PROBABILITIES));
    node = (node << 1) + 1 + ifZero;
    agrees &= expectedBit ^ ifZero;
  } while (node < 0x100);
  return node - 0x100;
}
