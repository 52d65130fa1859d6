// Turns a stored row's columns into the typed JavaScript values that the library gives.

import { ByteWriter } from "../base/byte_writer.ts";
import { WalsieveError } from "../base/errors.ts";
import { remember } from "../base/remember.ts";
import { corruptValue } from "../heap/varlena.ts";
import type { Print } from "../values/payload.ts";
import { readStored } from "../values/typed/from_stored.ts";
import {
  JavaScriptWriter,
  type TypedOptions,
  type TypedValue,
} from "../values/typed/javascript.ts";
import type { Lsn } from "../wal/lsn.ts";
import type { RowText, TextColumn } from "./row_text.ts";
import { typedColumn } from "./typed_row.ts";

/**
 * Makes the function that reads one column of the row that `text` has open, streamed or loaded. The
 * column must be neither NULL nor unchanged.
 */
export function typedValues(
  options: TypedOptions,
): (text: RowText, column: TextColumn, lsn: Lsn) => TypedValue {
  const writer = new JavaScriptWriter(options);
  const scratch = new ByteWriter();
  const readers = new WeakMap<TextColumn, (text: RowText) => void>();

  function readerFor(first: RowText, column: TextColumn): (text: RowText) => void {
    const { type, path, readText } = typedColumn(first, column, writer);
    if (path === "stored" && type.kind !== "text" && type.kind !== "json") {
      // RowText finds the stored bytes wherever they lie, and hands them to the column's `print`.
      const print: Print = (bytes, view, start, end) =>
        void readStored(bytes, view, start, end, type, writer);
      const direct = { ...column, print };
      return (text) => text.print(direct, scratch);
    }
    return (text) => {
      scratch.length = 0;
      text.print(column, scratch);
      if (readText(scratch.bytes, scratch.view, 0, scratch.length)) return;
      throw corruptValue(`a value of the kind ${type.kind}`, "other text");
    };
  }

  return (text, column, lsn) => {
    try {
      remember(readers, column, () => readerFor(text, column))(text);
      return writer.take();
    } catch (error) {
      if (error instanceof WalsieveError) error.position.lsn ??= lsn;
      throw error;
    }
  };
}
