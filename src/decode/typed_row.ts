// Reads the columns of one table's tuples as typed values, whether they are streamed or loaded.

import { ByteWriter } from "../base/byte_writer.ts";
import { type Allocate, freeIfLarge } from "../base/large.ts";
import type { Read } from "../values/typed/array_text.ts";
import { readStored } from "../values/typed/from_stored.ts";
import { isStoredAs, textReader, typeFor } from "../values/typed/reader.ts";
import { type ValueType, valueTypeOf } from "../values/typed/types.ts";
import type { ValueWriter } from "../values/typed/writer.ts";
import type { RowText, TextColumn } from "./row_text.ts";

/** A column, and the ways to give its values to a writer. */
export interface TypedColumn {
  readonly source: TextColumn;
  readonly type: ValueType;
  /** Reads the stored bytes, if the type allows. It may decline a value, which is then printed. */
  readonly readBytes: Read | undefined;
  readonly readText: Read;
  /** The writer's own memory, if the stored bytes go to it as they are. */
  readonly lend: Allocate | undefined;
}

const KEPT_SCRATCH_BYTES = 1024 * 1024;

let scratch = new ByteWriter(256);

/** Prepares to read one of `text.columns`. Any column can be read as the kind `text`. */
export function typedColumn(
  text: RowText,
  source: TextColumn,
  writer: ValueWriter,
  wanted: ValueType = valueTypeOf(source.column.type!, source.column.typeModifier),
): TypedColumn {
  const { column, isPlain } = source;
  const type = typeFor(writer, wanted);
  const readText = textReader(type, writer);
  let readBytes: Read | undefined;
  // Only printing converts text from another encoding.
  if (isPlain || type.kind === "bytes" || !text.isConverted) {
    if (column.isText) readBytes = readText;
    else if (isStoredAs(column, type)) {
      readBytes = (bytes, view, start, end) => readStored(bytes, view, start, end, type, writer);
    }
  }
  const isString = type.kind === "text" || type.kind === "json" || type.kind === "bytes";
  const lend = isString ? writer.lend?.bind(writer) : undefined;
  return { source, type, readBytes, readText, lend };
}

/**
 * Gives the writer a value of the row that `text` has open. Returns false if the type cannot hold it,
 * as a decimal cannot hold NaN. The writer may then have been given part of an array.
 */
export function readTyped(text: RowText, column: TypedColumn): boolean {
  const { source, readBytes, readText, lend } = column;
  if (readBytes === readText) return text.read(source, readText);
  if (readBytes && text.read(source, readBytes, lend)) return true;
  const { bytes, view, length } = printValue(text, source);
  const isRead = readText(bytes, view, 0, length);
  freeIfLarge(bytes);
  return isRead;
}

/** PostgreSQL's text of a column that has a value. It lasts until the next read. */
export function printValue(text: RowText, source: TextColumn): ByteWriter {
  const out = scratch;
  out.length = 0;
  text.print(source, out);
  if (out.bytes.length > KEPT_SCRATCH_BYTES) scratch = new ByteWriter(256);
  return out;
}
