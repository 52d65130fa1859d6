// Turns the stored changes of one shape into rows of text with a target's columns.

import { ByteWriter } from "../../base/byte_writer.ts";
import type { DataType } from "../../catalog/shape.ts";
import { Action, type EntryCursor } from "../../decode/entry.ts";
import { Presence, type RowText, type TextColumn } from "../../decode/row_text.ts";
import { BACKSLASH, NULL_FIELD, type RowChange, TAB, UNKNOWN_FIELD } from "./row_log.ts";
import type { Place } from "./row_places.ts";

/** Where one of the target's columns gets its values. */
export interface ColumnSource {
  /** Undefined if the WAL does not tell. */
  readonly column: TextColumn | undefined;
  /** Set if it was added after the change. Only a row that no longer exists needs a value then. */
  readonly isAdded: boolean;
}

/** By byte, the letter that COPY puts after a backslash, or 0. */
const ESCAPES = new Uint8Array(256);
for (const [byte, letter] of ["\bb", "\tt", "\nn", "\vv", "\ff", "\rr", "\\\\"]) {
  ESCAPES[byte.charCodeAt(0)] = letter.charCodeAt(0);
}

/** By letter, the byte that it stands for. */
const UNESCAPES = new Uint8Array(256).map((_, letter) => Math.max(0, ESCAPES.indexOf(letter)));

const out = new ByteWriter();
const scratch = new ByteWriter();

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
    let at = out.length;
    this.#text.print(column, out);
    if (column.isPlain) return;
    const { bytes, length } = out;
    while (at < length && ESCAPES[bytes[at]] === 0) at++;
    if (at === length) return;
    scratch.length = 0;
    scratch.copy(bytes, out.view, at, length);
    out.length = at;
    for (const byte of scratch.written()) {
      if (ESCAPES[byte] !== 0) out.byte(BACKSLASH);
      out.byte(ESCAPES[byte] || byte);
    }
  }
}

/** The text of a field that is neither NULL nor unknown. */
export function unescapeField(field: Uint8Array): Uint8Array {
  if (!field.includes(BACKSLASH)) return field;
  const text = new Uint8Array(field.length);
  let length = 0;
  for (let at = 0; at < field.length; at++) {
    text[length++] = field[at] === BACKSLASH ? UNESCAPES[field[++at]] : field[at];
  }
  return text.subarray(0, length);
}
