// PostGIS's `box2d` and `box3d`. Their text has at most 15 digits after the point, so it may round.

import { checked, type Payload, type Print } from "./payload.ts";

const MAX_FRACTION_DIGITS = 15;
/** Only numbers strictly between these two are printed without an exponent, and zero. */
const FIXED_ABOVE = 1e-8;
const FIXED_BELOW = 1e15;

/** Flags and padding in eight bytes, then xmin, xmax, ymin and ymax. */
export const printBox2d: Print = checked((value, out) => {
  out.ascii(`BOX(${corner(value, [8, 24])},${corner(value, [16, 32])})`);
});

/** xmin, ymin, zmin, xmax, ymax, zmax, and an SRID that is not printed. */
export const printBox3d: Print = checked((value, out) => {
  out.ascii(`BOX3D(${corner(value, [0, 8, 16])},${corner(value, [24, 32, 40])})`);
});

function corner(value: Payload, offsets: readonly number[]): string {
  return offsets.map((offset) => coordinateText(value.float64(offset))).join(" ");
}

function coordinateText(value: number): string {
  if (value === 0 || !Number.isFinite(value)) return String(value);
  const magnitude = Math.abs(value);
  const sign = value < 0 ? "-" : "";
  const [mantissa, exponent] = magnitude.toExponential().split("e");
  const digits = mantissa.replace(".", "");
  const isFixed = magnitude > FIXED_ABOVE && magnitude < FIXED_BELOW;
  if (isFixed) return sign + rounded(digits, digits.length - 1 - Number(exponent));
  return `${sign}${rounded(digits, digits.length - 1)}e${exponent}`;
}

/** The number that has `scale` of these digits after its point. Ties round to even. */
function rounded(digits: string, scale: number): string {
  if (scale <= 0) return digits + "0".repeat(-scale);
  const keptScale = Math.min(scale, MAX_FRACTION_DIGITS);
  const unit = 10n ** BigInt(scale - keptScale);
  const below = BigInt(digits) / unit;
  const excess = 2n * (BigInt(digits) % unit) - unit;
  const isUp = excess > 0n || (excess === 0n && below % 2n === 1n);
  const text = String(isUp ? below + 1n : below).padStart(keptScale + 1, "0");
  return `${text.slice(0, -keptScale)}.${text.slice(-keptScale)}`.replace(/\.?0*$/, "");
}
