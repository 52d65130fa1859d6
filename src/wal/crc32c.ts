// CRC-32C, the checksum of WAL records. The table-driven code serves short inputs, where a native
// call costs more than it saves, and hosts where the addon cannot load.

import { viewOf } from "../base/bytes.ts";
import { loadCrcAddon, type NativeCrc } from "./crc_addon.ts";

const POLYNOMIAL = 0x82f63b78;

/** Below this size JavaScript is quicker than a call into the addon. */
const NATIVE_CRC_MIN_BYTES = 1024;

/** Below this size, fetching all 16 tables into the cache takes longer than using four. */
const WIDE_MIN_BYTES = 256;

/** Table `n` advances a byte that is followed by `n` more. */
const TABLES = new Int32Array(16 * 256);
for (let byte = 0; byte < 256; byte++) {
  let crc = byte;
  for (let bit = 0; bit < 8; bit++) crc = timesX(crc);
  TABLES[byte] = crc;
}
for (let i = 256; i < TABLES.length; i++) {
  TABLES[i] = (TABLES[i - 256] >>> 8) ^ TABLES[TABLES[i - 256] & 0xff];
}

let native: NativeCrc | undefined;

/** Loads the processor's CRC instruction where permissions allow. Results are the same without. */
export async function useNativeCrc(): Promise<void> {
  native ??= await loadCrcAddon();
}

/** The hardware checksum, once {@link useNativeCrc} has found it. */
export function nativeCrc(): NativeCrc | undefined {
  return native;
}

/** What a little-endian word adds to the register when `following` bytes come after it. */
export function crcOfWord(word: number, following: number): number {
  const base = following << 8;
  return TABLES[base + 768 + (word & 0xff)] ^ TABLES[base + 512 + ((word >>> 8) & 0xff)] ^
    TABLES[base + 256 + ((word >>> 16) & 0xff)] ^ TABLES[base + (word >>> 24)];
}

/** Advances the raw register, which starts at -1 and is inverted at the end, over a byte range. */
export function advanceCrc(register: number, view: DataView, start: number, end: number): number {
  if (native && end - start >= NATIVE_CRC_MIN_BYTES) {
    const bytes = new Uint8Array(view.buffer, view.byteOffset + start, end - start);
    return ~native(bytes, ~register >>> 0);
  }
  let at = start;
  for (const wideEnd = end - start < WIDE_MIN_BYTES ? 0 : end; at + 16 <= wideEnd; at += 16) {
    register = crcOfWord(register ^ view.getInt32(at, true), 12) ^
      crcOfWord(view.getInt32(at + 4, true), 8) ^
      crcOfWord(view.getInt32(at + 8, true), 4) ^
      crcOfWord(view.getInt32(at + 12, true), 0);
  }
  for (; at + 4 <= end; at += 4) register = crcOfWord(register ^ view.getInt32(at, true), 0);
  for (; at < end; at++) {
    register = (register >>> 8) ^ TABLES[(register ^ view.getUint8(at)) & 0xff];
  }
  return register;
}

/** Advances the raw register over `count` zeros, in a time that grows only with the logarithm of that. */
export function advanceCrcOverZeros(register: number, count: number): number {
  // Each zero multiplies the register by x^8. The highest bit stands for x^0.
  for (let power = 1 << 31 - 8; count > 0; count >>>= 1, power = multiply(power, power)) {
    if (count & 1) register = multiply(register, power);
  }
  return register;
}

/** The product of two registers, as polynomials modulo that of the CRC. */
function multiply(left: number, right: number): number {
  let product = 0;
  for (; left !== 0; left <<= 1, right = timesX(right)) product ^= right & left >> 31;
  return product;
}

function timesX(register: number): number {
  return register >>> 1 ^ POLYNOMIAL & -(register & 1);
}

/** The checksum of some bytes, or of earlier bytes and these, as an unsigned number. */
export function crc32c(bytes: Uint8Array, previous = 0): number {
  return ~advanceCrc(~previous, viewOf(bytes), 0, bytes.length) >>> 0;
}
