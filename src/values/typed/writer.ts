import type { ValueType } from "./types.ts";
import type { WideInteger } from "./wide_integer.ts";

/** Takes the structure of an array. */
export interface ArrayWriter {
  /** Starts an array at `depth` 0, or one of its inner dimensions. */
  beginArray(length: number, lowerBound: number, depth: number): void;
  /** Comes before each element. Unless the element is NULL, the call with its value follows. */
  beginElement(isNull: boolean): void;
  endArray(): void;
}

/**
 * Builds a consumer's own form of a value: a reader calls one method for each scalar, and allocates
 * nothing for the call. Bytes and wide integers are valid only until the method returns.
 *
 * A writer that leaves out an optional method gets those values as text.
 */
export interface ValueWriter extends ArrayWriter {
  bool(value: boolean): void;
  /** Takes `int16`, `int32` and `uint32`. */
  integer(value: number, type: ValueType): void;
  /** Takes `int64` and `uint64`, as two signed words of 32 bits. */
  int64(high: number, low: number, type: ValueType): void;
  /** Takes both sizes as little-endian bytes, since a number would not keep the bits of a NaN. */
  float(view: DataView, at: number, type: ValueType): void;
  /** Takes the value times ten to the power of the type's scale. */
  decimal?(unscaled: WideInteger, type: ValueType): void;
  /** `days` count from 1970, and may be infinite. */
  date?(days: number): void;
  /** `microseconds` count from midnight, up to and including 24:00. */
  time?(microseconds: number): void;
  /** `seconds` count from 1970, and may be infinite. `microseconds` are from 0 to 999,999. */
  timestamp(seconds: number, microseconds: number, type: ValueType): void;
  /** Takes 16 bytes, in the order of their text. */
  uuid?(view: DataView, at: number): void;
  bytes(bytes: Uint8Array, view: DataView, start: number, end: number): void;
  /** Lends memory in which a large value may be put together for the very next call, to spare a copy. */
  lend?(size: number): Uint8Array;
  /** Takes PostgreSQL's text of all other kinds. `money` has no currency sign or separators. */
  text(bytes: Uint8Array, view: DataView, start: number, end: number, type: ValueType): void;
}
