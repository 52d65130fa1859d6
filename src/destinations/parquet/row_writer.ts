// Writes typed values as they wait in the spool. A row has a tag for each column, and after a `value`
// tag comes the value in Parquet's PLAIN encoding. A list's value is its elements, tagged in the same
// way, and then `endOfList`.

import { ByteWriter } from "../../base/byte_writer.ts";
import type { ValueType } from "../../values/typed/types.ts";
import type { WideInteger } from "../../values/typed/wide_integer.ts";
import type { ValueWriter } from "../../values/typed/writer.ts";
import { decimalBytes } from "./types.ts";

export const Tag = { null: 0, value: 1, endOfList: 2 } as const;

/** A string starts with its length. */
export const LENGTH_BYTES = 4;

const WORD = 2 ** 32;
/** The years 1900 to 2299, in days from 1970. Some readers refuse a file with any other date. */
const [FIRST_DAY, LAST_DAY] = [-25_567, 120_529];
/** The years 1 to 9999, in seconds from 1970. */
const [FIRST_SECOND, LAST_SECOND] = [-62_135_596_800, 253_402_300_799];
/** The bits of the quiet NaN with no sign and no payload. */
const NAN_32 = 0x7fc00000;
const NAN_64_HIGH = 0x7ff80000;

export class RowWriter implements ValueWriter {
  out = new ByteWriter(0);
  /** Cleared when the nearest value has been written in place of one that the type cannot hold. */
  fits = true;
  /** How many dimensions of an array are open. */
  #depth = 0;

  bool(value: boolean): void {
    this.out.byte(value ? 1 : 0);
  }

  integer(value: number, { kind }: ValueType): void {
    if (kind === "uint32") this.int64(0, value | 0);
    else this.#word(value);
  }

  int64(high: number, low: number): void {
    const { out } = this;
    out.reserve(8);
    out.view.setInt32(out.length, low, true);
    out.view.setInt32(out.length + 4, high, true);
    out.length += 8;
  }

  /** Every NaN is written alike, so that a streamed row equals itself when it is loaded from text. */
  float(view: DataView, at: number, { kind }: ValueType): void {
    if (kind === "float32") {
      this.#word(Number.isNaN(view.getFloat32(at, true)) ? NAN_32 : view.getInt32(at, true));
    } else if (Number.isNaN(view.getFloat64(at, true))) this.int64(NAN_64_HIGH, 0);
    else this.int64(view.getInt32(at + 4, true), view.getInt32(at, true));
  }

  /** The widest decimals are big-endian. */
  decimal(unscaled: WideInteger, { precision }: ValueType): void {
    const size = decimalBytes(precision!);
    if (size === 4) return this.#word(unscaled.word(0));
    if (size === 8) return this.int64(unscaled.word(1), unscaled.word(0));
    const { out } = this;
    out.reserve(size);
    for (let index = 3; index >= 0; index--, out.length += 4) {
      out.view.setInt32(out.length, unscaled.word(index));
    }
  }

  date(days: number): void {
    if (days < FIRST_DAY || days > LAST_DAY) this.fits = false;
    this.#word(Math.min(Math.max(days, FIRST_DAY), LAST_DAY));
  }

  time(microseconds: number): void {
    this.int64(Math.floor(microseconds / WORD), microseconds | 0);
  }

  timestamp(seconds: number, microseconds: number): void {
    if (seconds < FIRST_SECOND || seconds > LAST_SECOND) {
      this.fits = false;
      return seconds < 0 ? this.timestamp(FIRST_SECOND, 0) : this.timestamp(LAST_SECOND, 999_999);
    }
    // The microseconds since 1970 can be beyond 2^53, so the two words are worked out apart.
    const high = Math.floor(seconds / WORD);
    const low = (seconds - high * WORD) * 1e6 + microseconds;
    this.int64(high * 1e6 + Math.floor(low / WORD) | 0, low | 0);
  }

  uuid(view: DataView, at: number): void {
    this.int64(view.getInt32(at + 4, true), view.getInt32(at, true));
    this.int64(view.getInt32(at + 12, true), view.getInt32(at + 8, true));
  }

  bytes(bytes: Uint8Array, view: DataView, start: number, end: number): void {
    this.#word(end - start);
    this.out.copy(bytes, view, start, end);
  }

  text(bytes: Uint8Array, view: DataView, start: number, end: number): void {
    this.bytes(bytes, view, start, end);
  }

  /** The value is then already in its place, just after its length. */
  lend(size: number): Uint8Array {
    const { out } = this;
    out.reserve(LENGTH_BYTES + size);
    return out.bytes.subarray(out.length + LENGTH_BYTES, out.length + LENGTH_BYTES + size);
  }

  /** An array of several dimensions becomes the list of its elements, in PostgreSQL's order. */
  beginArray(_length: number, lowerBound: number, depth: number): void {
    if (lowerBound !== 1 || depth > 0) this.fits = false;
    this.#depth = depth + 1;
  }

  beginElement(isNull: boolean): void {
    this.out.byte(isNull ? Tag.null : Tag.value);
  }

  endArray(): void {
    if (--this.#depth === 0) this.out.byte(Tag.endOfList);
  }

  #word(word: number): void {
    const { out } = this;
    out.reserve(4);
    out.view.setInt32(out.length, word, true);
    out.length += 4;
  }
}

/** Appends a tagged string. */
export function writeString(text: Uint8Array, out: ByteWriter): void {
  out.byte(Tag.value);
  out.reserve(LENGTH_BYTES);
  out.view.setInt32(out.length, text.length, true);
  out.length += LENGTH_BYTES;
  out.append(text);
}
