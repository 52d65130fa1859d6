// What every codec shares: its signature, and bounds checks on the bytes that it reads.

import { corruptValue } from "../heap/varlena.ts";
import type { ByteWriter } from "../base/byte_writer.ts";

/**
 * Appends the text of the value in `bytes` from `start` to `end`, which has no varlena header and
 * is not compressed. `view` covers exactly `bytes`.
 */
export type Print = (
  bytes: Uint8Array,
  view: DataView,
  start: number,
  end: number,
  out: ByteWriter,
) => void;

/** PostgreSQL aligns the parts of a varlena as if it had a header of this size. */
export const VARLENA_HEADER_BYTES = 4;

/** Throws unless a value has exactly this size. */
export function expectSize(start: number, end: number, size: number): void {
  if (end - start !== size) throw corruptValue(`${size} bytes`, end - start);
}

/** Throws unless `size` bytes lie between `at` and `end`. */
export function expectRoom(at: number, end: number, size: number): void {
  if (size < 0 || size > end - at) throw corruptValue(`room for ${size} bytes`, end - at);
}

/** Rounds an offset up to a power of two. */
export function alignUp(offset: number, alignment: number): number {
  return offset + (-offset & (alignment - 1));
}

/** One value's bytes, with checked reads at offsets from its start. For types off the hot path. */
export class Payload {
  readonly size: number;

  constructor(
    readonly bytes: Uint8Array,
    readonly view: DataView,
    readonly start: number,
    end: number,
  ) {
    this.size = end - start;
  }

  /** The index in `bytes` of a part of the value, which must lie inside it. */
  position(offset: number, size: number): number {
    if (offset < 0) throw corruptValue("an offset inside the value", offset);
    expectRoom(offset, this.size, size);
    return this.start + offset;
  }

  uint8(offset: number): number {
    return this.bytes[this.position(offset, 1)];
  }

  int16(offset: number): number {
    return this.view.getInt16(this.position(offset, 2), true);
  }

  uint16(offset: number): number {
    return this.view.getUint16(this.position(offset, 2), true);
  }

  int32(offset: number): number {
    return this.view.getInt32(this.position(offset, 4), true);
  }

  uint32(offset: number): number {
    return this.view.getUint32(this.position(offset, 4), true);
  }

  uint64(offset: number): bigint {
    return this.view.getBigUint64(this.position(offset, 8), true);
  }

  float64(offset: number): number {
    return this.view.getFloat64(this.position(offset, 8), true);
  }

  slice(offset: number, size: number): Uint8Array {
    const at = this.position(offset, size);
    return this.bytes.subarray(at, at + size);
  }

  /** The bytes before the next zero. */
  cString(offset: number): Uint8Array {
    return this.slice(offset, this.slice(offset, this.size - offset).indexOf(0));
  }
}

/** Makes a {@link Print} of a function that reads through a {@link Payload}. */
export function checked(print: (value: Payload, out: ByteWriter) => void): Print {
  return (bytes, view, start, end, out) => print(new Payload(bytes, view, start, end), out);
}
