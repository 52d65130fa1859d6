// Forms a tuple from its attributes, as `heap_form_tuple` does. It starts at `t_infomask2`.

import { ByteWriter } from "../base/byte_writer.ts";
import { align8 } from "../base/bytes.ts";
import { copyParts, type Part } from "../base/large.ts";
import { HEAP_HEADER_BYTES } from "../wal/records/heap.ts";
import { TUPLE_HEADER_BYTES } from "./page.ts";
import {
  type AttributeLayout,
  HAS_EXTERNAL,
  HAS_NULLS,
  INFOMASK2_OFFSET,
  T_HOFF,
  type TupleSpan,
} from "./tuple.ts";
import { varlenaHeaderBytes } from "./varlena.ts";

const T_INFOMASK = 2;

/** Attributes must be added in order. Those that are not added are NULL. */
export class TupleBuilder {
  readonly #out = new ByteWriter();
  #layout: readonly AttributeLayout[] = [];
  #dataStart = 0;

  /** Starts a tuple. The last one is no longer valid. */
  begin(layout: readonly AttributeLayout[]): void {
    this.clear();
    const headerBytes = align8(TUPLE_HEADER_BYTES + (layout.length + 7 >> 3));
    const { bytes, view } = this.#out;
    this.#layout = layout;
    this.#out.length = this.#dataStart = headerBytes - INFOMASK2_OFFSET;
    for (let at = HEAP_HEADER_BYTES; at < this.#dataStart; at++) bytes[at] = 0;
    view.setUint16(0, layout.length, true);
    view.setUint16(T_INFOMASK, HAS_NULLS, true);
    bytes[T_HOFF] = headerBytes;
  }

  /** Adds an attribute as a tuple has it: one of fixed length, or a varlena with its header. */
  addDatum(index: number, bytes: Uint8Array, view: DataView, start: number, end: number): void {
    const headerBytes = this.#layout[index].length === -1 ? varlenaHeaderBytes(bytes[start]) : 0;
    this.#open(index, headerBytes === 0 || headerBytes === 4);
    if (headerBytes === 2) this.#out.bytes[T_INFOMASK] |= HAS_EXTERNAL;
    this.#out.copy(bytes, view, start, end);
  }

  /** Adds a varlena, given what follows its header. */
  addVarlena(index: number, parts: readonly Part[], isCompressed: boolean): void {
    const out = this.#out;
    const size = parts.reduce((sum, part) => sum + part.length, 4);
    this.#open(index, true);
    out.reserve(size);
    out.view.setUint32(out.length, size << 2 | (isCompressed ? 2 : 0), true);
    copyParts(parts, out.bytes, out.length + 4);
    out.length += size;
  }

  finish(into: TupleSpan): void {
    into.bytes = this.#out.bytes;
    into.view = this.#out.view;
    into.start = 0;
    into.end = this.#out.length;
  }

  /** Lets go of the last tuple, which may be large. */
  clear(): void {
    this.#out.clear();
  }

  #open(index: number, isAligned: boolean): void {
    const out = this.#out;
    out.bytes[HEAP_HEADER_BYTES + (index >> 3)] |= 1 << (index & 7);
    const mask = isAligned ? this.#layout[index].alignment - 1 : 0;
    while (out.length - this.#dataStart & mask) out.byte(0);
  }
}
