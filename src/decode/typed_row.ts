// Reads the columns of one table's tuples as typed values, whether they are streamed or loaded.

import { ByteWriter } from "../base/byte_writer.ts";
import { AttributeLocator, NULL, PLAIN } from "../heap/tuple.ts";
import type { Read } from "../values/typed/array_text.ts";
import { readStored } from "../values/typed/from_stored.ts";
import { isStoredAs, textReader, typeFor } from "../values/typed/reader.ts";
import { type ValueType, valueTypeOf } from "../values/typed/types.ts";
import type { ValueWriter } from "../values/typed/writer.ts";

import type { EntryCursor } from "./entry.ts";
import { Presence, type RowText, type TextColumn } from "./row_text.ts";

/** A column, the type to read it as, and the writer that gets its values. */
export interface TypedColumn {
  readonly source: TextColumn;
  readonly type: ValueType;
  readonly writer: ValueWriter;
  /** How to read a value that is neither compressed nor out of line. Those are always printed. */
  readonly path: "stored" | "text" | "printed";
  readonly readText: Read;
}

const KEPT_SCRATCH_BYTES = 1024 * 1024;

/** Prepares to read one of `text.columns`. Any column can be read as the kind `text`. */
export function typedColumn(
  text: RowText,
  source: TextColumn,
  writer: ValueWriter,
  wanted: ValueType = valueTypeOf(source.column.type!, source.column.typeModifier),
): TypedColumn {
  const { column, isPlain } = source;
  const type = typeFor(writer, wanted);
  let path: TypedColumn["path"] = "printed";
  // Only printing converts text from another encoding.
  if (isPlain || type.kind === "bytes" || !text.isConverted) {
    if (column.isText) path = "text";
    else if (isStoredAs(column, type)) path = "stored";
  }
  return { source, type, writer, path, readText: textReader(type, writer) };
}

export class TypedRow {
  readonly #locator: AttributeLocator;
  #cursor!: EntryCursor;
  #isOld = false;
  /** Whether `text` is open at the same tuple. Most rows never need it. */
  #isTextOpen = false;
  #scratch = new ByteWriter(256);

  constructor(readonly text: RowText) {
    this.#locator = new AttributeLocator(text.shape.columns);
  }

  /** Turns to the cursor's new or old tuple. */
  open(cursor: EntryCursor, isOld: boolean): void {
    this.#cursor = cursor;
    this.#isOld = isOld;
    this.#isTextOpen = false;
    if (isOld) this.#locator.locate(cursor.bytes, cursor.oldStart, cursor.oldEnd);
    else this.#locator.locate(cursor.bytes, cursor.newStart, cursor.oldStart);
  }

  /** Returns a {@link Presence}. */
  presence({ source }: TypedColumn): number {
    const state = this.#locator.states[source.index];
    if (state === PLAIN) return Presence.value;
    return state === NULL ? Presence.null : this.#openText().presence(source);
  }

  /**
   * Gives the writer the value of a column that has one. Returns false if the type cannot hold it,
   * as a decimal cannot hold NaN. The writer may then have been given part of an array.
   */
  read(column: TypedColumn): boolean {
    const { index } = column.source;
    const { states, starts, ends } = this.#locator;
    if (states[index] === PLAIN && column.path !== "printed") {
      const { bytes, view } = this.#cursor;
      if (column.path === "text") return column.readText(bytes, view, starts[index], ends[index]);
      if (readStored(bytes, view, starts[index], ends[index], column.type, column.writer)) {
        return true;
      }
    }
    const { bytes, view, length } = this.print(column);
    return column.readText(bytes, view, 0, length);
  }

  /** PostgreSQL's text of a column that has a value. It lasts until the next read. */
  print({ source }: TypedColumn): ByteWriter {
    const out = this.#scratch;
    out.length = 0;
    this.#openText().print(source, out);
    if (out.bytes.length > KEPT_SCRATCH_BYTES) this.#scratch = new ByteWriter(256);
    return out;
  }

  #openText(): RowText {
    if (!this.#isTextOpen) this.text.open(this.#cursor, this.#isOld);
    this.#isTextOpen = true;
    return this.text;
  }
}
