// Builds JavaScript values. See "Typed values" in docs/reference/types.md.

import { Timestamp } from "./timestamp.ts";
import type { ValueType } from "./types.ts";
import type { ValueWriter } from "./writer.ts";
import { decodeUtf8 } from "../utf8.ts";

/**
 * A column's value in JavaScript. Only parsed JSON has plain objects.
 *
 * @example Tell a time from other values
 * ```ts
 * import { Timestamp, type TypedValue } from "@walsieve/walsieve";
 *
 * const dateOf = (value: TypedValue) => value instanceof Timestamp ? value.toDate() : undefined;
 * ```
 */
export type TypedValue =
  | null
  | boolean
  | number
  | bigint
  | string
  | Uint8Array
  | Timestamp
  | TypedValue[] & { lowerBound?: number }
  | { [key: string]: TypedValue };

/**
 * Options for typed values.
 *
 * @example Read JSON columns as objects
 * ```ts
 * import type { LiveBatch, TypedOptions } from "@walsieve/walsieve";
 *
 * const options: TypedOptions = { parseJson: true };
 * const changesIn = (batch: LiveBatch) => [...batch.typed(options)];
 * ```
 */
export interface TypedOptions {
  /** Give `json` and `jsonb` as `JSON.parse` reads them, which rounds numbers to doubles. */
  parseJson?: boolean;
}

export class JavaScriptWriter implements ValueWriter {
  #value: TypedValue = null;
  /** The arrays that are being filled, outermost first. */
  readonly #arrays: TypedValue[][] = [];

  constructor(readonly options: TypedOptions) {}

  /** Returns the value that was written, and forgets it. */
  take(): TypedValue {
    const value = this.#value;
    this.#value = null;
    return value;
  }

  bool(value: boolean): void {
    this.#add(value);
  }

  integer(value: number): void {
    this.#add(value);
  }

  int64(high: number, low: number, { kind }: ValueType): void {
    this.#add(BigInt(kind === "uint64" ? high >>> 0 : high) << 32n | BigInt(low >>> 0));
  }

  float(view: DataView, at: number, { kind }: ValueType): void {
    this.#add(kind === "float32" ? view.getFloat32(at, true) : view.getFloat64(at, true));
  }

  timestamp(seconds: number, microseconds: number, { kind }: ValueType): void {
    this.#add(new Timestamp(seconds, microseconds, kind === "timestamptz"));
  }

  bytes(bytes: Uint8Array, _view: DataView, start: number, end: number): void {
    // `slice` would not copy a Buffer.
    this.#add(new Uint8Array(bytes.subarray(start, end)));
  }

  text(bytes: Uint8Array, _view: DataView, start: number, end: number, { kind }: ValueType): void {
    const text = decodeUtf8(bytes.subarray(start, end));
    this.#add(kind === "json" && this.options.parseJson ? JSON.parse(text) : text);
  }

  beginArray(_length: number, lowerBound: number, depth: number): void {
    // An error may have left an earlier array unfinished.
    this.#arrays.length = depth;
    const array = lowerBound === 1 ? [] : Object.assign([], { lowerBound });
    this.#add(array);
    this.#arrays.push(array);
  }

  beginElement(isNull: boolean): void {
    if (isNull) this.#add(null);
  }

  endArray(): void {
    this.#arrays.pop();
  }

  #add(value: TypedValue): void {
    if (this.#arrays.length === 0) this.#value = value;
    else this.#arrays[this.#arrays.length - 1].push(value);
  }
}
