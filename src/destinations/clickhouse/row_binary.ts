// Writes typed values in ClickHouse's RowBinary format.

import { ByteWriter } from "../../base/byte_writer.ts";
import type { ValueType } from "../../values/typed/types.ts";
import type { WideInteger } from "../../values/typed/wide_integer.ts";
import type { ValueWriter } from "../../values/typed/writer.ts";
import { decimalBytes, END_DAY, FIRST_DAY, SECONDS_PER_DAY } from "./types.ts";

const WORD = 2 ** 32;
/** From 1970 to 2000, which is PostgreSQL's epoch. */
export const EPOCH_MICROSECONDS = 946_684_800_000_000n;
/** The most that {@link writeLength} writes. */
const MAX_LENGTH_BYTES = 5;
/** The bits of the quiet NaN with no sign and no payload. */
const NAN_32 = 0x7fc00000;
const NAN_64_HIGH = 0x7ff80000;

export function writeLength(length: number, out: ByteWriter): void {
  for (; length > 0x7f; length >>>= 7) out.byte(length & 0x7f | 0x80);
  out.byte(length);
}

export function writeWord(word: number, out: ByteWriter): void {
  out.reserve(4);
  out.view.setInt32(out.length, word, true);
  out.length += 4;
}

/** Writes a `COMMIT_TIME_TYPE`. `time` counts microseconds from 2000, as a commit record does. */
export function writeCommitTime(time: bigint | undefined, out: ByteWriter): void {
  out.byte(time === undefined ? 1 : 0);
  if (time === undefined) return;
  out.reserve(8);
  out.view.setBigInt64(out.length, time + EPOCH_MICROSECONDS, true);
  out.length += 8;
}

export class RowBinaryWriter implements ValueWriter {
  /** Cleared by a value that ClickHouse's type cannot hold. What was written is then of no use. */
  fits = true;

  constructor(public out = new ByteWriter(64)) {}

  bool(value: boolean): void {
    this.out.byte(value ? 1 : 0);
  }

  integer(value: number, { kind }: ValueType): void {
    writeWord(value | 0, this.out);
    if (kind === "int16") this.out.length -= 2;
  }

  int64(high: number, low: number): void {
    writeWord(low, this.out);
    writeWord(high, this.out);
  }

  /** Every NaN is written alike, so that a row has the same hash when it is loaded from text. */
  float(view: DataView, at: number, { kind }: ValueType): void {
    if (kind === "float32") {
      const isNaN = Number.isNaN(view.getFloat32(at, true));
      writeWord(isNaN ? NAN_32 : view.getInt32(at, true), this.out);
    } else if (Number.isNaN(view.getFloat64(at, true))) this.int64(NAN_64_HIGH, 0);
    else this.int64(view.getInt32(at + 4, true), view.getInt32(at, true));
  }

  decimal(unscaled: WideInteger, { precision }: ValueType): void {
    const words = decimalBytes(precision!) >> 2;
    for (let index = 0; index < words; index++) writeWord(unscaled.word(index), this.out);
  }

  date(days: number): void {
    if (days < FIRST_DAY || days >= END_DAY) this.fits = false;
    writeWord(days | 0, this.out);
  }

  timestamp(seconds: number, microseconds: number): void {
    if (seconds < FIRST_DAY * SECONDS_PER_DAY || seconds >= END_DAY * SECONDS_PER_DAY) {
      this.fits = false;
    }
    // The microseconds since 1970 can be beyond 2^53, so the two words are worked out apart.
    const high = Math.floor(seconds / WORD);
    const low = (seconds - high * WORD) * 1e6 + microseconds;
    this.int64(high * 1e6 + Math.floor(low / WORD) | 0, low | 0);
  }

  /** ClickHouse holds a UUID as two little-endian halves. */
  uuid(view: DataView, at: number): void {
    this.int64(view.getInt32(at), view.getInt32(at + 4));
    this.int64(view.getInt32(at + 8), view.getInt32(at + 12));
  }

  bytes(bytes: Uint8Array, view: DataView, start: number, end: number): void {
    writeLength(end - start, this.out);
    this.out.copy(bytes, view, start, end);
  }

  text(bytes: Uint8Array, view: DataView, start: number, end: number): void {
    this.bytes(bytes, view, start, end);
  }

  /** The value is then moved by a few bytes, to just after its length. */
  lend(size: number): Uint8Array {
    const { out } = this;
    out.reserve(MAX_LENGTH_BYTES + size);
    return out.bytes.subarray(out.length + MAX_LENGTH_BYTES, out.length + MAX_LENGTH_BYTES + size);
  }

  beginArray(length: number, lowerBound: number, depth: number): void {
    if (lowerBound !== 1 || depth > 0) this.fits = false;
    writeLength(length, this.out);
  }

  beginElement(isNull: boolean): void {
    this.bool(isNull);
  }

  endArray(): void {}
}
