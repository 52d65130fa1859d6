import type { Column } from "../../catalog/shape.ts";
import { arrayReader, type Read } from "./array_text.ts";
import { STORED_LENGTHS } from "./from_stored.ts";
import { PARSERS } from "./from_text.ts";
import { isStoredAsText, type ValueType, valueTypeOf } from "./types.ts";
import type { ValueWriter } from "./writer.ts";

/** `wanted`, or text if the writer lacks its method. All members are set, so that V8 sees one class. */
export function typeFor(writer: ValueWriter, wanted: ValueType): Required<ValueType> {
  const { kind, precision = 0, scale = 0, isArray = false } = wanted;
  const isOptional = kind === "decimal" || kind === "date" || kind === "time" || kind === "uuid";
  return { kind: isOptional && !writer[kind] ? "text" : kind, precision, scale, isArray };
}

/** Whether `readStored` can read a column's stored values as this type, in the same encoding. */
export function isStoredAs(column: Column, type: Required<ValueType>): boolean {
  if (type.isArray) return false;
  if (type.kind === "text" || type.kind === "json") return isStoredAsText(column.type!);
  const own = valueTypeOf(column.type!, column.typeModifier);
  const kind = own.kind === "numeric" ? "decimal" : own.kind;
  return kind === type.kind && !own.isArray && column.length === STORED_LENGTHS[type.kind];
}

/**
 * Makes the function that gives a writer the value of a text. That function returns false if the
 * type cannot hold the value, as a decimal cannot hold NaN.
 */
export function textReader(wanted: ValueType, writer: ValueWriter): Read {
  const type = typeFor(writer, wanted);
  const parse = PARSERS[type.kind];
  const read: Read = (bytes, view, start, end) => parse(bytes, view, start, end, type, writer);
  return type.isArray ? arrayReader(writer, read) : read;
}
