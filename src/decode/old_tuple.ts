// Makes of an old tuple from a page what `wal_level=logical` would have logged: the replica identity's
// columns or all, with out-of-line values put in line. See `ExtractReplicaIdentity` in heapam.c.

import { viewOf } from "../base/bytes.ts";
import type { TableShape } from "../catalog/shape.ts";
import {
  ABSENT,
  AttributeLocator,
  COMPRESSED,
  EXTERNAL,
  NULL,
  type TupleSpan,
} from "../heap/tuple.ts";
import { TupleBuilder } from "../heap/tuple_builder.ts";
import { readToastPointer, type ToastPointer, varlenaHeaderBytes } from "../heap/varlena.ts";
import { hasValues } from "../schema/columns.ts";
import type { ToastChunks } from "./toast_chunks.ts";

/** The size of the header before a TOAST pointer. */
const POINTER_HEADER_BYTES = 2;

const builder = new TupleBuilder();

/** One old tuple at a time, of one table. */
export class OldTuple {
  /** The columns that are wanted, in the table's order. */
  readonly columns: readonly number[];
  readonly #old: AttributeLocator;
  readonly #other: AttributeLocator;
  #span!: TupleSpan;

  constructor(readonly shape: TableShape, readonly isWhole: boolean) {
    const { columns, identityColumns } = shape;
    this.columns = [...columns.keys()]
      .filter((index) => isWhole ? hasValues(columns[index]) : identityColumns.includes(index));
    this.#old = new AttributeLocator(columns);
    this.#other = new AttributeLocator(columns);
  }

  /** Lets go of the tuple that was formed last. */
  static release(): void {
    builder.clear();
  }

  /** False for a table that has no replica identity, where whole rows are not wanted. */
  get isWanted(): boolean {
    return this.isWhole || this.columns.length > 0;
  }

  /** The other methods are about this tuple, which they do not copy. */
  open(span: TupleSpan): this {
    this.#span = span;
    this.#old.locate(span.bytes, span.start, span.end);
    return this;
  }

  /** The wanted columns that are stored out of line, with their pointers. */
  pointers(): [column: number, pointer: ToastPointer][] {
    const { states, starts } = this.#old;
    return this.columns.filter((index) => states[index] === EXTERNAL)
      .map((index) => [index, readToastPointer(this.#span.bytes, starts[index])]);
  }

  /** Whether an update's new tuple has the same stored bytes in these columns. */
  isSameIn(next: TupleSpan, columns: readonly number[]): boolean {
    const [old, other] = [this.#old, this.#other];
    other.locate(next.bytes, next.start, next.end);
    for (const index of columns) {
      const start = old.starts[index];
      const state = old.states[index];
      if (state === ABSENT) {
        if (!this.#isMissingValue(index, next)) return false;
      } else if (state !== other.states[index]) return false;
      else if (
        state !== NULL && !this.#hasBytes(index, next, this.#span.bytes, start, old.ends[index])
      ) {
        return false;
      }
    }
    return true;
  }

  /**
   * Forms the tuple of the wanted columns, which is valid until the next. A pointer stays where neither
   * the chunks nor the logged key have its value.
   *
   * @param logged The old key that the record has, if any.
   */
  form(into: TupleSpan, deleted?: ToastChunks, logged?: TupleSpan): void {
    const { states, starts } = this.#old;
    const span = this.#span;
    builder.begin(this.shape.columns);
    for (const index of this.columns) {
      if (states[index] !== EXTERNAL) {
        this.#add(index, this.#old, span);
        continue;
      }
      const pointer = readToastPointer(span.bytes, starts[index]);
      const parts = deleted?.partsOf(pointer);
      if (parts) builder.addVarlena(index, parts, pointer.compressed);
      else if (logged && this.shape.identityColumns.includes(index)) {
        this.#other.locate(logged.bytes, logged.start, logged.end);
        this.#add(index, this.#other, logged);
      } else this.#add(index, this.#old, span);
    }
    builder.finish(into);
  }

  #add(index: number, { states, starts, ends }: AttributeLocator, span: TupleSpan): void {
    const { length, missingValue } = this.shape.columns[index];
    const { bytes, view } = span;
    const state = states[index];
    if (state === NULL) return;
    if (state === ABSENT) {
      if (!missingValue) return;
      builder.addDatum(index, missingValue, viewOf(missingValue), 0, missingValue.length);
    } else if (state === EXTERNAL) {
      builder.addDatum(index, bytes, view, starts[index] - POINTER_HEADER_BYTES, ends[index]);
    } else if (length === -1) {
      builder.addVarlena(index, [bytes.subarray(starts[index], ends[index])], state === COMPRESSED);
    } else builder.addDatum(index, bytes, view, starts[index], ends[index]);
  }

  /**
   * Whether the new tuple has the value that the old one has by default, being older than the column.
   * PostgreSQL compares the headers too, and so takes a default that a tuple gives a short one for changed.
   */
  #isMissingValue(index: number, next: TupleSpan): boolean {
    const { length, missingValue } = this.shape.columns[index];
    const isNull = this.#other.states[index] === NULL;
    if (!missingValue || isNull) return !missingValue && isNull;
    const start = length === -1 ? varlenaHeaderBytes(missingValue[0]) : 0;
    const header = this.#other.starts[index] - start;
    return missingValue.subarray(0, start).every((byte, at) => byte === next.bytes[header + at]) &&
      this.#hasBytes(index, next, missingValue, start, missingValue.length);
  }

  #hasBytes(
    index: number,
    next: TupleSpan,
    bytes: Uint8Array,
    start: number,
    end: number,
  ): boolean {
    let at = this.#other.starts[index];
    if (this.#other.ends[index] - at !== end - start) return false;
    while (start < end && bytes[start] === next.bytes[at++]) start++;
    return start === end;
  }
}
