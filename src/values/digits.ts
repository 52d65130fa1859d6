// Decimal digits without strings. The `put` functions write at a position that the caller has
// reserved, may overwrite up to three bytes past their text, and return where the text ends.

import type { ByteWriter } from "../base/byte_writer.ts";

export const MINUS = 0x2d;
export const POINT = 0x2e;
export const ZERO = 0x30;

// The tables here are not exported, because V8 compiles only a private constant into its users.
const FOUR_DIGITS = new Int32Array(10000).map((_, value) =>
  0x30303030 | value / 1000 | value / 100 % 10 << 8 | value / 10 % 10 << 16 | value % 10 << 24
);

/** The four ASCII digits of 0 to 9999, as a little-endian word. */
export function fourDigits(value: number): number {
  return FOUR_DIGITS[value];
}

/** The two ASCII digits of 0 to 99, as a little-endian half word. */
export function twoDigits(value: number): number {
  return FOUR_DIGITS[value] >> 16;
}

/** Writes 0 to 9999 without leading zeros. */
export function putGroup(target: DataView, at: number, value: number): number {
  const count = value < 100 ? (value < 10 ? 1 : 2) : value < 1000 ? 3 : 4;
  target.setInt32(at, FOUR_DIGITS[value] >> (32 - 8 * count), true);
  return at + count;
}

function putBelow1e8(target: DataView, at: number, value: number): number {
  if (value < 10000) return putGroup(target, at, value);
  const upper = value / 10000 | 0;
  at = putGroup(target, at, upper);
  target.setInt32(at, FOUR_DIGITS[value - upper * 10000], true);
  return at + 4;
}

/** Writes a whole number from 0 to 2^52. */
export function putUnsigned(target: DataView, at: number, value: number): number {
  if (value < 1e8) return putBelow1e8(target, at, value | 0);
  const upper = value / 1e8 | 0;
  const lower = value - upper * 1e8 | 0;
  const middle = lower / 10000 | 0;
  at = putBelow1e8(target, at, upper);
  target.setInt32(at, FOUR_DIGITS[middle], true);
  target.setInt32(at + 4, FOUR_DIGITS[lower - middle * 10000], true);
  return at + 8;
}

/** Writes 0 to 999,999 as six digits. */
export function putSixDigits(target: DataView, at: number, value: number): number {
  const upper = value / 10000 | 0;
  target.setInt16(at, twoDigits(upper), true);
  target.setInt32(at + 2, FOUR_DIGITS[value - upper * 10000], true);
  return at + 6;
}

/** Appends a whole number whose magnitude is at most 2^52. */
export function writeInteger(value: number, out: ByteWriter): void {
  out.reserve(20);
  let at = out.length;
  if (value < 0) out.bytes[at++] = MINUS;
  out.length = putUnsigned(out.view, at, Math.abs(value));
}

/** The results of {@link divideByMillion}. A typed array holds them without allocating. */
const MILLIONS = new Float64Array(2);

/** The quotient of the last division by a million. */
export function quotient(): number {
  return MILLIONS[0];
}

/** The remainder of the last division by a million. */
export function remainder(): number {
  return MILLIONS[1] | 0;
}

/**
 * Divides the int64 at `at` by a million, rounding down, for {@link quotient} and {@link remainder}.
 * This is long division by 32-bit halves: no step passes 2^53, so all are exact.
 */
export function divideByMillion(view: DataView, at: number): void {
  const high = view.getInt32(at + 4, true);
  const highQuotient = Math.floor(high / 1e6);
  const rest = (high - highQuotient * 1e6) * 2 ** 32 + view.getUint32(at, true);
  const lowQuotient = Math.floor(rest / 1e6);
  MILLIONS[0] = highQuotient * 2 ** 32 + lowQuotient;
  MILLIONS[1] = rest - lowQuotient * 1e6;
}

/** Like {@link divideByMillion}, for the magnitude. Returns whether the number is negative. */
export function divideMagnitudeByMillion(view: DataView, at: number): boolean {
  divideByMillion(view, at);
  if (MILLIONS[0] >= 0) return false;
  const borrow = MILLIONS[1] > 0 ? 1 : 0;
  MILLIONS[0] = -MILLIONS[0] - borrow;
  MILLIONS[1] = borrow * 1e6 - MILLIONS[1];
  return true;
}
