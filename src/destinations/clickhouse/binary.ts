// Writes RowBinary from PostgreSQL's stored bytes. A function that returns false has met a value
// that does not fit, and has written nothing.

import type { ByteWriter } from "../../base/byte_writer.ts";

const WORD = 2 ** 32;
/** From ClickHouse's epoch, 1970, to PostgreSQL's, 2000. */
const EPOCH_DAYS = 10_957;
const EPOCH_MICROSECONDS = EPOCH_DAYS * 86_400e6;
const EPOCH_LOW = EPOCH_MICROSECONDS % WORD;
const EPOCH_HIGH = Math.floor(EPOCH_MICROSECONDS / WORD);
/** Date32 and DateTime64 hold the years 1900 to 2299. These count from 1970. */
export const FIRST_DAY = -25_567;
export const END_DAY = 120_530;
const FIRST_MICROSECOND = (FIRST_DAY - EPOCH_DAYS) * 86_400e6;
const END_MICROSECOND = (END_DAY - EPOCH_DAYS) * 86_400e6;
const POWERS = [1, 10, 100, 1000, 10_000];

/** A whole number of up to 256 bits that is built a few digits at a time, with no allocation. */
class Wide {
  readonly #words = new Uint32Array(8);
  #count = 0;
  /** The number, for as long as a double holds it exactly. After that it is -1, and the words do. */
  #small = 0;

  begin(byteLength: number): void {
    this.#count = byteLength >> 2;
    this.#small = 0;
  }

  /** `factor` is at most a million, so that each product is exact. */
  push(factor: number, addend: number): void {
    const words = this.#words;
    if (this.#small >= 0) {
      const sum = this.#small * factor + addend;
      if (sum <= Number.MAX_SAFE_INTEGER) return void (this.#small = sum);
      words.fill(0);
      words[0] = this.#small;
      words[1] = this.#small / WORD;
      this.#small = -1;
    }
    for (let index = 0, carry = addend; index < this.#count; index++) {
      const sum = words[index] * factor + carry;
      words[index] = sum;
      carry = Math.floor(sum / WORD);
    }
  }

  write(isNegative: boolean, out: ByteWriter): void {
    const words = this.#words;
    out.reserve(32);
    if (this.#small >= 0) return this.#writeSmall(isNegative ? -this.#small : this.#small, out);
    for (let index = 0, carry = 1; index < this.#count; index++) {
      let word = words[index];
      if (isNegative) {
        word = (~word >>> 0) + carry;
        carry = word === WORD ? 1 : 0;
      }
      out.view.setUint32(out.length, word, true);
      out.length += 4;
    }
  }

  #writeSmall(value: number, out: ByteWriter): void {
    const { view, length } = out;
    const high = Math.floor(value / WORD) | 0;
    view.setInt32(length, value | 0, true);
    view.setInt32(length + 4, high, true);
    for (let word = 2; word < this.#count; word++) view.setInt32(length + 4 * word, high >> 31);
    out.length = length + 4 * this.#count;
  }
}

export const wide = new Wide();

export function writeLength(length: number, out: ByteWriter): void {
  for (; length > 0x7f; length >>>= 7) out.byte(length & 0x7f | 0x80);
  out.byte(length);
}

export function writeZeros(count: number, out: ByteWriter): void {
  out.reserve(count);
  while (count-- > 0) out.bytes[out.length++] = 0;
}

export function writeWord(word: number, out: ByteWriter): void {
  out.reserve(4);
  out.view.setInt32(out.length, word, true);
  out.length += 4;
}

export function writeDate(view: DataView, at: number, out: ByteWriter): boolean {
  const day = view.getInt32(at, true) + EPOCH_DAYS;
  if (day < FIRST_DAY || day >= END_DAY) return false;
  writeWord(day, out);
  return true;
}

export function writeTimestamp(view: DataView, at: number, out: ByteWriter): boolean {
  const low = view.getUint32(at, true);
  const high = view.getInt32(at + 4, true);
  // The end of the range is beyond 2^53, so the sum is formed only after it is taken off.
  if (high * WORD - FIRST_MICROSECOND + low < 0) return false;
  if (high * WORD - END_MICROSECOND + low >= 0) return false;
  const sum = low + EPOCH_LOW;
  writeWord(sum | 0, out);
  writeWord(high + EPOCH_HIGH + (sum >= WORD ? 1 : 0), out);
  return true;
}

/** ClickHouse holds it as two little-endian halves. */
export function writeUuid(view: DataView, at: number, out: ByteWriter): void {
  writeWord(view.getInt32(at + 4), out);
  writeWord(view.getInt32(at), out);
  writeWord(view.getInt32(at + 12), out);
  writeWord(view.getInt32(at + 8), out);
}

/** The column's own precision and scale must be the Decimal's. See values/numeric.ts for the layout. */
export function writeDecimal(
  view: DataView,
  start: number,
  end: number,
  precision: number,
  scale: number,
  byteLength: number,
  out: ByteWriter,
): boolean {
  if (end - start < 2 || (end - start & 1) !== 0) return false;
  const header = view.getUint16(start, true);
  // NaN, infinities and the long form, which needs a scale over 63, are left to their text.
  if (header >> 14 !== 2 || (header >> 7 & 0x3f) !== scale) return false;
  const places = 4 * ((header << 25 >> 25) + 1) + scale;
  // Whatever places the column lacks must be the leading zeros of the first four.
  if (places > precision && end > start + 2) {
    const room = Math.max(0, precision + 4 - places);
    if (room === 0 || view.getUint16(start + 2, true) >= POWERS[room]) return false;
  }
  wide.begin(byteLength);
  for (let at = start + 2, left = places; left > 0; at += 2, left -= 4) {
    const digit = at < end ? view.getUint16(at, true) : 0;
    if (digit > 9999) return false;
    if (left >= 4) wide.push(10_000, digit);
    else wide.push(POWERS[left], digit / POWERS[4 - left] | 0);
  }
  wide.write((header & 0x2000) !== 0, out);
  return true;
}
