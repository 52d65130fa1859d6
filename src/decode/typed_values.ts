// Turns a stored row's columns into the typed JavaScript values that the library gives.

import { WalsieveError } from "../base/errors.ts";
import { remember } from "../base/remember.ts";
import { corruptValue } from "../heap/varlena.ts";
import {
  JavaScriptWriter,
  type TypedOptions,
  type TypedValue,
} from "../values/typed/javascript.ts";
import type { Lsn } from "../wal/lsn.ts";
import type { RowText, TextColumn } from "./row_text.ts";
import { readTyped, type TypedColumn, typedColumn } from "./typed_row.ts";

/**
 * Makes the function that reads one column of the row that `text` has open, streamed or loaded. The
 * column must be neither NULL nor unchanged.
 */
export function typedValues(
  options: TypedOptions,
): (text: RowText, column: TextColumn, lsn: Lsn) => TypedValue {
  const writer = new JavaScriptWriter(options);
  const columns = new WeakMap<TextColumn, TypedColumn>();
  return (text, column, lsn) => {
    try {
      const typed = remember(columns, column, () => typedColumn(text, column, writer));
      if (readTyped(text, typed)) return writer.take();
      throw corruptValue(`a value of the kind ${typed.type.kind}`, "other text");
    } catch (error) {
      if (error instanceof WalsieveError) error.position.lsn ??= lsn;
      throw error;
    }
  };
}
