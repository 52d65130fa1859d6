// `float4` and `float8` in PostgreSQL's shortest form: the fewest digits that lie strictly between
// the midpoints to the neighbouring floats, and of those the closest, with ties going to even.
//
// JavaScript also accepts digits that lie exactly on a midpoint, and so prints 1e+23 where
// PostgreSQL prints 9.999999999999999e+22.

import type { ByteWriter } from "../base/byte_writer.ts";
import { MINUS, POINT, putUnsigned, twoDigits, ZERO } from "./digits.ts";
import { expectSize, type Print } from "./payload.ts";

/** The decimal exponents from which each type is printed in scientific form. */
const FLOAT4_FIXED_LIMIT = 6;
const FLOAT8_FIXED_LIMIT = 15;

const LOG10_2 = Math.log10(2);
const scratch = new DataView(new ArrayBuffer(8));

/**
 * For each exponent field of a float4, the power of ten that scales one unit of its mantissa to
 * between 10 and 100, and that scaled unit.
 */
const SCALES = new Int32Array(255).map((_, field) => scaleFor(Math.max(field, 1) - 150));
const UNITS = new Float64Array(255).map((_, field) =>
  2 ** (Math.max(field, 1) - 150) * Number(`1e${SCALES[field]}`)
);

/** Scaled float4s are below 2^31 and off by less than 2^-20, so this margin is ample. */
const MARGIN = 2 ** -16;

function scaleFor(binaryExponent: number): number {
  return Math.ceil(-binaryExponent * LOG10_2) + 1;
}

/**
 * Turns the digits from `start` to the writer's end, times ten to the `power`, into their final
 * form. The caller has reserved 32 bytes from `start`.
 */
function placePoint(out: ByteWriter, start: number, power: number, fixedLimit: number): void {
  const bytes = out.bytes;
  let end = out.length;
  const exponent = power + end - start - 1;
  const scientific = exponent < -4 || exponent >= fixedLimit;
  if (!scientific && power >= 0) {
    for (let count = 0; count < power; count++) bytes[end++] = ZERO;
  } else if (!scientific && exponent < 0) {
    const shift = 1 - exponent;
    for (let at = end - 1; at >= start; at--) bytes[at + shift] = bytes[at];
    for (let at = start; at < start + shift; at++) bytes[at] = ZERO;
    bytes[start + 1] = POINT;
    end += shift;
  } else if (end - start > 1) {
    const point = start + 1 + (scientific ? 0 : exponent);
    for (let at = end++; at > point; at--) bytes[at] = bytes[at - 1];
    bytes[point] = POINT;
  }
  if (scientific) {
    const magnitude = Math.abs(exponent);
    bytes[end++] = 0x65;
    bytes[end++] = exponent < 0 ? MINUS : 0x2b;
    if (magnitude >= 100) bytes[end++] = ZERO + magnitude / 100;
    out.view.setInt16(end, twoDigits(magnitude % 100), true);
    end += 2;
  }
  out.length = end;
}

/**
 * Appends the shortest digits of `mantissa * 2^exponent` by exact arithmetic and returns their
 * power of ten. `narrow` says that the float below is half as far away as the one above.
 */
function writeExactDigits(
  mantissa: bigint,
  exponent: number,
  narrow: boolean,
  out: ByteWriter,
): number {
  let power = -scaleFor(exponent);
  const factor = (base: bigint, count: number) => base ** BigInt(Math.max(count, 0));
  const quarter = factor(2n, exponent - 2) * factor(10n, -power);
  let unit = factor(2n, 2 - exponent) * factor(10n, power);
  const value = 4n * mantissa * quarter;
  // The candidates are above `low`, up to and including `high`.
  let low = (value - (narrow ? 1n : 2n) * quarter) / unit;
  let high = (value + 2n * quarter - 1n) / unit;
  for (; high / 10n > low / 10n; power++) [low, high, unit] = [low / 10n, high / 10n, unit * 10n];
  const below = value / unit;
  const excess = 2n * (value % unit) - unit;
  const up = below === low || excess > 0n || (excess === 0n && below % 2n === 1n);
  out.ascii(String(up ? below + 1n : below));
  return power;
}

function isNearlyWhole(value: number): boolean {
  return Math.abs(value - Math.floor(value + 0.5)) < MARGIN;
}

/** As {@link writeExactDigits}, in doubles, which are precise enough for nearly every float4. */
function writeFloat4Digits(field: number, fraction: number, out: ByteWriter): number {
  const mantissa = field === 0 ? fraction : fraction | 0x800000;
  const narrow = fraction === 0 && field > 1;
  const scale = SCALES[field];
  const value = mantissa * UNITS[field];
  const lower = (mantissa - (narrow ? 0.25 : 0.5)) * UNITS[field];
  const upper = (mantissa + 0.5) * UNITS[field];
  let low = lower | 0;
  let high = Math.ceil(upper) - 1 | 0;
  let unit = 1;
  let power = -scale;
  for (; (high / 10 | 0) > (low / 10 | 0); power++) {
    low = low / 10 | 0;
    high = high / 10 | 0;
    unit *= 10;
  }
  const below = value / unit | 0;
  const excess = 2 * (value - below * unit) - unit;
  // Up to 5^11, the products above fit in a double's 53 bits.
  const exact = scale >= 0 && scale <= 11;
  if (!exact && (isNearlyWhole(lower) || isNearlyWhole(upper) || Math.abs(excess) < MARGIN)) {
    return writeExactDigits(BigInt(mantissa), Math.max(field, 1) - 150, narrow, out);
  }
  const up = below === low || excess > 0 || (excess === 0 && (below & 1) === 1);
  out.length = putUnsigned(out.view, out.length, up ? below + 1 : below);
  return power;
}

/** Appends the float4 that has these 32 bits. */
export function writeFloat4Bits(bits: number, out: ByteWriter): void {
  const field = bits >>> 23 & 0xff;
  const fraction = bits & 0x7fffff;
  if (field === 0xff && fraction !== 0) return out.ascii("NaN");
  out.reserve(33);
  if (bits >>> 31 !== 0) out.bytes[out.length++] = MINUS;
  if (field === 0xff) return out.ascii("Infinity");
  if (field === 0 && fraction === 0) return out.byte(ZERO);
  const start = out.length;
  placePoint(out, start, writeFloat4Digits(field, fraction, out), FLOAT4_FIXED_LIMIT);
}

function writeFloat8Digits(magnitude: number, out: ByteWriter): number {
  // Only in this range can a midpoint have as few digits as the float that it lies beside.
  if (magnitude >= 2 ** 53 && magnitude < 1e41) {
    scratch.setFloat64(0, magnitude);
    const fraction = BigInt.asUintN(52, scratch.getBigUint64(0));
    const exponent = (scratch.getUint16(0) >> 4) - 1075;
    return writeExactDigits(fraction | 1n << 52n, exponent, fraction === 0n, out);
  }
  const [leading, exponent] = magnitude.toExponential().split("e");
  const digits = leading.replace(".", "");
  out.ascii(digits);
  return Number(exponent) - digits.length + 1;
}

/** Appends a float8. */
export function writeFloat8(value: number, out: ByteWriter): void {
  const magnitude = Math.abs(value);
  if ((magnitude >= 1e-4 && magnitude < 1e15) || !Number.isFinite(value)) {
    return out.ascii(String(value));
  }
  if (value === 0) return out.ascii(Object.is(value, 0) ? "0" : "-0");
  out.reserve(33);
  if (value < 0) out.byte(MINUS);
  const start = out.length;
  placePoint(out, start, writeFloat8Digits(magnitude, out), FLOAT8_FIXED_LIMIT);
}

export const printFloat4: Print = (_bytes, view, start, end, out) => {
  expectSize(start, end, 4);
  writeFloat4Bits(view.getInt32(start, true), out);
};

export const printFloat8: Print = (_bytes, view, start, end, out) => {
  expectSize(start, end, 8);
  writeFloat8(view.getFloat64(start, true), out);
};
