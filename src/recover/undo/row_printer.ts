// Turns the stored changes of one shape into rows of text with a target's columns.

import { ByteWriter } from "../../base/byte_writer.ts";
import type { DataType } from "../../catalog/shape.ts";
import { Action, type EntryCursor } from "../../decode/entry.ts";
import { Presence, type RowText, type TextColumn } from "../../decode/row_text.ts";
import { COPY_TEXT } from "../copy_text.ts";
import { NULL_FIELD, type RowChange, TAB, UNKNOWN_FIELD } from "./row_log.ts";
import type { Place } from "./row_places.ts";

/** Where one of the target's columns gets its values. */
export interface ColumnSource {
  /** Undefined if the WAL does not tell. */
  readonly column: TextColumn | undefined;
  /** Set if it was added after the change. Only a row that no longer exists needs a value then. */
  readonly isAdded: boolean;
}

const out = new ByteWriter();

export class RowPrinter {
  /** Whether the WAL has lacked a long value of any row so far. */
  lacksLongValues = false;
  readonly #text: RowText;
  readonly #sources: readonly ColumnSource[];
  /** By column, the bounds in `out` of the old row's field. */
  readonly #bounds: Int32Array;
  #hasUnknown = false;

  constructor(text: RowText, sources: readonly ColumnSource[]) {
    this.#text = text;
    this.#sources = sources;
    this.#bounds = new Int32Array(sources.length + 1);
  }

  /** Converts a name from the database's encoding, as its values are converted. */
  readonly inUtf8 = (name: Uint8Array): Uint8Array => this.#text.convert(name);

  /** The type whose text it prints in one of the target's columns, if it prints any. */
  typeAt(column: number): DataType | undefined {
    return this.#sources[column].column?.column.type;
  }

  /** The result is valid until any printer's next call. */
  print(cursor: EntryCursor, place: Place): RowChange {
    const [hasOld, hasNew] = [cursor.action !== Action.insert, cursor.action !== Action.delete];
    out.length = 0;
    this.#hasUnknown = false;
    if (hasOld) this.#row(cursor, true);
    const oldEnd = out.length;
    if (hasNew) this.#row(cursor, false);
    return {
      old: hasOld ? out.bytes.subarray(0, oldEnd) : undefined,
      new: hasNew ? out.bytes.subarray(oldEnd, out.length) : undefined,
      hasUnknown: this.#hasUnknown,
      place,
    };
  }

  #row(cursor: EntryCursor, isOld: boolean): void {
    const text = this.#text;
    const sources = this.#sources;
    const bounds = this.#bounds;
    text.open(cursor, isOld);
    for (let index = 0; index < sources.length; index++) {
      const { column, isAdded } = sources[index];
      const isKnown = column && (!isAdded || cursor.action === Action.delete);
      const presence = isKnown ? text.presence(column) : Presence.unchanged;
      if (presence === Presence.unchanged && !isOld && cursor.action === Action.update) {
        // With REPLICA IDENTITY FULL, the old row has the value.
        out.copy(out.bytes, out.view, bounds[index], bounds[index + 1]);
        continue;
      }
      out.byte(TAB);
      if (presence === Presence.value) this.#value(column!);
      else out.ascii(presence === Presence.null ? NULL_FIELD : UNKNOWN_FIELD);
      if (presence === Presence.unchanged) {
        this.#hasUnknown = true;
        if (isKnown) this.lacksLongValues = true;
      }
      if (isOld) bounds[index + 1] = out.length;
    }
  }

  #value(column: TextColumn): void {
    const start = out.length;
    this.#text.print(column, out);
    COPY_TEXT.escape(out, start, column.isPlain);
  }
}
