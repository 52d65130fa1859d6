// Finds the attributes of a heap tuple (htup_details.h) without copying or allocating.
//
// A tuple on a page starts with a 23-byte header. WAL records keep only its last five bytes, and
// a composite value replaces its first four with a varlena header. All three agree from
// `t_infomask2` on, so that is where this reader starts:
//
//   t_infomask2 (2)   t_infomask (2)   t_hoff (1)   null bitmap   padding   data

import { viewOf } from "../base/bytes.ts";
import { HEAP_HEADER_BYTES } from "../wal/records/heap.ts";
import {
  corruptValue,
  EXTERNAL_HEADER,
  isCompressed,
  varlenaEnd,
  varlenaHeaderBytes,
} from "./varlena.ts";

/** The offset of `t_infomask2` in a whole tuple header. */
export const INFOMASK2_OFFSET = 18;
/** Where `t_hoff` lies, counted from `t_infomask2`. */
export const T_HOFF = 4;
const ATTRIBUTE_COUNT_MASK = 0x07ff;
export const HAS_NULLS = 0x0001;
/** The bit of `t_infomask` for a tuple with out-of-line values. */
export const HAS_EXTERNAL = 0x0004;

/** Where the attributes start in a tuple that begins at `t_infomask2`. */
export function dataOffsetOf(tuple: Uint8Array): number {
  return tuple[T_HOFF] - INFOMASK2_OFFSET;
}

/** A tuple within a larger buffer, from its `t_infomask2` on. `view` covers exactly `bytes`. */
export interface TupleSpan {
  bytes: Uint8Array;
  view: DataView;
  start: number;
  end: number;
}

export function emptySpan(): TupleSpan {
  return spanOf(new Uint8Array());
}

export function spanOf(bytes: Uint8Array): TupleSpan {
  return { bytes, view: viewOf(bytes), start: 0, end: bytes.length };
}

export function bytesOf({ bytes, start, end }: TupleSpan): Uint8Array {
  return bytes.subarray(start, end);
}

/** Up to this size, a loop copies faster than making the subarray that `set` needs. */
export const LOOP_COPY_BYTES = 200;

/** `target` covers exactly `bytes`. */
export function copyTuple(span: TupleSpan, bytes: Uint8Array, target: DataView, to: number): void {
  const { view, end } = span;
  let from = span.start;
  if (end - from > LOOP_COPY_BYTES || end - from < 4) return bytes.set(bytesOf(span), to);
  for (const last = end - 4; from < last; from += 4, to += 4) {
    target.setInt32(to, view.getInt32(from, true), true);
  }
  // The last word overlaps the one before it.
  target.setInt32(to + end - 4 - from, view.getInt32(end - 4, true), true);
}

export function hasExternal({ bytes, start }: TupleSpan): boolean {
  return (bytes[start + 2] & HAS_EXTERNAL) !== 0;
}

/** How the values of a column or of a type are laid out in a tuple. */
export interface AttributeLayout {
  /** `attlen` or `typlen`: the size in bytes, -1 for a varlena, -2 for a C string. */
  readonly length: number;
  /** `attalign` or `typalign`, in bytes: 1, 2, 4 or 8. */
  readonly alignment: number;
}

/** The attribute's bytes are its value, with no header. */
export const PLAIN = 0;
/** The attribute is NULL. Its start and end mean nothing. */
export const NULL = 1;
/** The attribute's bytes are ready for `inflateDatum`. */
export const COMPRESSED = 2;
/** The attribute's bytes are ready for `readToastPointer`. */
export const EXTERNAL = 3;
/** The tuple was written before the attribute was added. Its start and end mean nothing. */
export const ABSENT = 4;

/** Locates attributes in tuples of one layout. Each call overwrites the results of the last. */
export class AttributeLocator {
  /** Where each attribute's payload starts, as an index into the bytes that were passed. */
  readonly starts: Int32Array;
  readonly ends: Int32Array;
  /** {@link PLAIN}, {@link NULL}, {@link COMPRESSED}, {@link EXTERNAL} or {@link ABSENT}. */
  readonly states: Int32Array;
  readonly #lengths: Int32Array;
  readonly #alignmentMasks: Int32Array;

  /**
   * @param layout Every attribute in `attnum` order, dropped ones too. A tuple with more attributes or
   * more bytes than it explains is an error.
   */
  constructor(layout: readonly AttributeLayout[]) {
    this.starts = new Int32Array(layout.length);
    this.ends = new Int32Array(layout.length);
    this.states = new Int32Array(layout.length);
    this.#lengths = Int32Array.from(layout, ({ length }) => length);
    this.#alignmentMasks = Int32Array.from(layout, ({ alignment }) => alignment - 1);
  }

  /**
   * Reads a tuple from its `t_infomask2` at `header` to `end`. For a tuple on a page, `header` is
   * its start plus {@link INFOMASK2_OFFSET}; in a WAL record, it is the start of `xl_heap_header`.
   */
  locate(bytes: Uint8Array, header: number, end: number): void {
    const bitmap = header + HEAP_HEADER_BYTES;
    if (bitmap > end) throw corruptValue("a tuple header", `${end - header} bytes`);
    const count = (bytes[header] | bytes[header + 1] << 8) & ATTRIBUTE_COUNT_MASK;
    const hasNulls = (bytes[header + 2] & HAS_NULLS) !== 0;
    const dataStart = header - INFOMASK2_OFFSET + bytes[header + 4];
    if (dataStart < bitmap + (hasNulls ? (count + 7) >> 3 : 0) || dataStart > end) {
      throw corruptValue("data between the tuple's bitmap and end", `offset ${bytes[header + 4]}`);
    }
    this.locateInData(bytes, hasNulls ? bitmap : -1, count, dataStart, end);
  }

  /**
   * Reads `count` attributes from data whose header the caller has taken apart and checked.
   * `bitmap` is the position of the null bitmap, or -1. Alignment is relative to `dataStart`.
   */
  locateInData(
    bytes: Uint8Array,
    bitmap: number,
    count: number,
    dataStart: number,
    end: number,
  ): void {
    const { starts, ends, states } = this;
    const lengths = this.#lengths;
    const masks = this.#alignmentMasks;
    if (count > lengths.length) throw corruptValue(`at most ${lengths.length} attributes`, count);
    let at = dataStart;
    for (let index = 0; index < count; index++) {
      if (bitmap >= 0 && (bytes[bitmap + (index >> 3)] >> (index & 7) & 1) === 0) {
        states[index] = NULL;
        continue;
      }
      const length = lengths[index];
      // Padding is zero and a short varlena header is not, so short values need no alignment.
      if (length !== -1 || bytes[at] === 0) at += (dataStart - at) & masks[index];
      if (at >= end) throw corruptValue(`attribute ${index + 1}`, "the end of the tuple");
      if (length === -1) {
        const first = bytes[at];
        states[index] = first === EXTERNAL_HEADER
          ? EXTERNAL
          : isCompressed(first)
          ? COMPRESSED
          : PLAIN;
        starts[index] = at + varlenaHeaderBytes(first);
        ends[index] = at = varlenaEnd(bytes, at, end);
        continue;
      }
      states[index] = PLAIN;
      starts[index] = at;
      if (length > 0) {
        ends[index] = at += length;
      } else {
        while (at < end && bytes[at] !== 0) at++;
        ends[index] = at++;
      }
      if (at > end) throw corruptValue(`all of attribute ${index + 1}`, "the end of the tuple");
    }
    if (at !== end) throw corruptValue(`${at - dataStart} bytes of attributes`, end - dataStart);
    for (let index = count; index < lengths.length; index++) states[index] = ABSENT;
  }
}
