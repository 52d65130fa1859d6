// Turns the changes of one table, in one shape, into spooled rows.

import type { ByteWriter } from "../../base/byte_writer.ts";
import { isSameBytes } from "../../base/bytes.ts";
import { WalsieveError } from "../../base/errors.ts";
import { Action, type EntryCursor } from "../../decode/entry.ts";
import { Presence, type RowText } from "../../decode/row_text.ts";
import { printValue, readTyped, type TypedColumn, typedColumn } from "../../decode/typed_row.ts";
import { corruptValue } from "../../heap/varlena.ts";
import type { ValueType } from "../../values/typed/types.ts";
import { columnsOf, type Field, type Layout } from "./layout.ts";
import { nearestDecimalReader } from "./nearest.ts";
import { RowWriter, Tag, writeString } from "./row_writer.ts";
import { Op, type Stamp } from "./stamp.ts";
import { readTypeOf } from "./types.ts";

interface TypedField {
  readonly field: Field;
  readonly typed: TypedColumn;
  readonly hasExact: boolean;
  readonly isKey: boolean;
}

/** Why the log cannot tell which row a change is for. */
export type Gap = "no old row" | "unchanged value";

/** All encoders share it. With one each, every table would keep its last rows in memory. */
const writer = new RowWriter();

export class RowEncoder {
  readonly #row: RowText;
  readonly #fields: readonly TypedField[];
  readonly #keyFields: readonly TypedField[];
  /** Whether an update that comes with no old row is known to have kept its key. */
  readonly #hasIdentity: boolean;
  #cursor!: EntryCursor;

  constructor(text: RowText, layout: Layout, private readonly stamp: Stamp) {
    const sources = new Map(text.columns.map((source) => [source.index, source]));
    this.#row = text;
    this.#fields = layout.fields.map((field) => {
      const source = sources.get(field.index)!;
      return {
        field,
        typed: typedColumn(text, source, writer, readTypeOf(source.column)),
        hasExact: field.exact !== undefined,
        isKey: layout.keyFields.includes(field),
      };
    });
    this.#keyFields = this.#fields.filter(({ isKey }) => isKey);
    this.#hasIdentity = text.shape.identityColumns.length > 0;
  }

  /** Writes the insert, update or delete at the cursor. Returns what it leaves open, if anything. */
  write(cursor: EntryCursor, isLoaded: boolean, out: ByteWriter): Gap | undefined {
    const { action, hasOld } = this.#cursor = cursor;
    writer.out = out;
    try {
      if (action === Action.insert) {
        this.#writeRow(isLoaded ? Op.load : Op.insert, false, out);
        return undefined;
      }
      let isOldWhole = true;
      if (action === Action.update) {
        if (hasOld && this.#needsOldRow(out)) isOldWhole = this.#writeRow(Op.replace, true, out);
        this.#writeRow(Op.update, false, out);
      } else if (hasOld) this.#writeRow(Op.delete, true, out);
      else writeEmptyRow(this.stamp, Op.delete, this.#columnCount, out);
      if (!hasOld && !this.#hasIdentity) return "no old row";
      return isOldWhole || this.#keyFields.length > 0 ? undefined : "unchanged value";
    } catch (error) {
      if (error instanceof WalsieveError) error.position.lsn ??= cursor.lsn;
      throw error;
    }
  }

  get #columnCount(): number {
    return this.#fields.reduce((sum, { hasExact }) => sum + (hasExact ? 2 : 1), 0);
  }

  /** Whether an update's old row is written: not if it keeps its key. `out` is scratch space. */
  #needsOldRow(out: ByteWriter): boolean {
    if (this.#keyFields.length === 0 || this.#row.options.oldRows) return true;
    const start = out.length;
    const [middle, end] = [true, false].map((isOld) => {
      this.#row.open(this.#cursor, isOld);
      for (const field of this.#keyFields) this.#writeField(field, isOld, out);
      return out.length;
    });
    out.length = start;
    return !isSameBytes(out.bytes.subarray(start, middle), out.bytes.subarray(middle, end));
  }

  /** Returns whether the row has all its values. */
  #writeRow(op: ByteWriter, isOld: boolean, out: ByteWriter): boolean {
    const fields = this.#fields;
    this.stamp.write(op, out);
    this.#row.open(this.#cursor, isOld);
    let unchanged: Field[] | undefined;
    for (let index = 0; index < fields.length; index++) {
      const each = fields[index];
      if (!this.#writeField(each, isOld, out)) (unchanged ??= []).push(each.field);
    }
    if (unchanged) writeNames(unchanged, out);
    else out.byte(Tag.null);
    return !unchanged;
  }

  /** Returns false for a long value that the WAL lacks, which is written as NULL. */
  #writeField(field: TypedField, isOld: boolean, out: ByteWriter): boolean {
    const presence = this.#row.presence(field.typed.source);
    if (presence === Presence.value) this.#writeValue(field, out);
    else if (presence === Presence.null) writeNull(field, out);
    else return this.#writeUnchanged(field, isOld, out);
    return true;
  }

  /** The old row has the value if `wal_level=logical` has logged that column. */
  #writeUnchanged(field: TypedField, isOld: boolean, out: ByteWriter): boolean {
    const row = this.#row;
    if (!isOld && this.#cursor.hasOld) row.open(this.#cursor, true);
    const isKnown = row.presence(field.typed.source) === Presence.value;
    if (isKnown) this.#writeValue(field, out);
    else writeNull(field, out);
    row.open(this.#cursor, isOld);
    return isKnown;
  }

  #writeValue({ typed, hasExact }: TypedField, out: ByteWriter): void {
    out.byte(Tag.value);
    const start = out.length;
    writer.fits = true;
    if (!readTyped(this.#row, typed)) {
      out.length = start;
      this.#writeNearest(typed);
    }
    if (!hasExact) return;
    if (writer.fits) out.byte(Tag.null);
    else writeString(printValue(this.#row, typed.source).written(), out);
  }

  /** The writer itself finds the nearest value of any type but a decimal. */
  #writeNearest({ type, source }: TypedColumn): void {
    const { bytes, view, length } = printValue(this.#row, source);
    const isRead = type.kind === "decimal" &&
      nearestDecimalReader(type as Required<ValueType>, writer)(bytes, view, 0, length);
    if (!isRead) throw corruptValue(`a value of the kind ${type.kind}`, "other text");
  }
}

/** Writes a row that has no values, such as a truncate. */
export function writeEmptyRow(
  stamp: Stamp,
  op: ByteWriter,
  columnCount: number,
  out: ByteWriter,
): void {
  stamp.write(op, out);
  // The last is `_unchanged`.
  for (let index = 0; index <= columnCount; index++) out.byte(Tag.null);
}

function writeNull({ hasExact }: TypedField, out: ByteWriter): void {
  out.byte(Tag.null);
  if (hasExact) out.byte(Tag.null);
}

function writeNames(fields: readonly Field[], out: ByteWriter): void {
  out.byte(Tag.value);
  for (const { name } of fields.flatMap(columnsOf)) {
    writeString(new TextEncoder().encode(name), out);
  }
  out.byte(Tag.endOfList);
}
