// Turns a stored row into the values that the library gives: PostgreSQL's text, by column name.

import { ByteWriter } from "../base/byte_writer.ts";
import type { Lsn } from "../wal/lsn.ts";
import type { EntryCursor } from "./entry.ts";
import { Presence, type RowText, type TextColumn } from "./row_text.ts";
import { decodeUtf8 } from "../values/utf8.ts";

/**
 * Stands for an out-of-line value that an update did not touch, and that the WAL therefore lacks.
 *
 * @example Lay an update over the row that it replaces
 * ```ts
 * import { type Change, UNCHANGED } from "@walsieve/walsieve";
 *
 * function apply(change: Change, stored: Map<string, string | null>): void {
 *   if (change.action !== "update") return;
 *   for (const [column, value] of change.row) if (value !== UNCHANGED) stored.set(column, value);
 * }
 * ```
 */
export const UNCHANGED: unique symbol = Symbol("unchanged");

/** Values by column name, in the table's order: a value, NULL, or {@link UNCHANGED}. */
export type RowValues<Value = string> = ReadonlyMap<string, Value | null | typeof UNCHANGED>;

/** Reads one column of the row that `text` has open. The column is neither NULL nor unchanged. */
export type ReadValue<Value> = (text: RowText, column: TextColumn, lsn: Lsn) => Value;

const scratch = new ByteWriter();

export const textValue: ReadValue<string> = (text, column, lsn) => {
  scratch.length = 0;
  text.print(column, scratch);
  const value = decodeUtf8(scratch.written(), lsn);
  scratch.clear();
  return value;
};

/** The values of the cursor's new or old row, which may be streamed or loaded. */
export function rowValues<Value>(
  text: RowText,
  cursor: EntryCursor,
  isOld: boolean,
  readValue: ReadValue<Value>,
): RowValues<Value> {
  const values = new Map<string, Value | null | typeof UNCHANGED>();
  const { lsn } = cursor;
  text.open(cursor, isOld);
  // An old key is stored with NULL in the other columns, whatever they held.
  for (const column of isOld ? text.identity : text.columns) {
    const name = decodeUtf8(column.name, lsn);
    const presence = text.presence(column);
    if (presence === Presence.value) values.set(name, readValue(text, column, lsn));
    else values.set(name, presence === Presence.null ? null : UNCHANGED);
  }
  return values;
}
