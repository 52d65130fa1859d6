// Turns the changes of one table, in one shape, into its target's rows in RowBinary.

import type { ByteWriter } from "../../base/byte_writer.ts";
import { WalsieveError } from "../../base/errors.ts";
import type { TableShape } from "../../catalog/shape.ts";
import { Action, type EntryCursor } from "../../decode/entry.ts";
import { hasWholeOldRows } from "../../decode/pages/page_needs.ts";
import { Presence, type RowText } from "../../decode/row_text.ts";
import { Tids } from "../../decode/tids.ts";
import { printValue, readTyped, typedColumn } from "../../decode/typed_row.ts";
import { nameForMessage } from "../../values/encoding.ts";
import { type NearestWriter, nearestWriter } from "./nearest.ts";
import { quoteName } from "./quote.ts";
import { writeRemoval } from "./removals.ts";
import { RowBinaryWriter, writeCommitTime, writeLength, writeWord } from "./row_binary.ts";
import { hashOf } from "./row_hash.ts";
import { type ShortcutField, Shortcuts } from "./shortcuts.ts";
import {
  idsOf,
  labelOf,
  LOG_ACTIONS,
  metaColumnsOf,
  placingIdsOf,
  rootOf,
  storedColumnsOf,
  type Target,
  type TargetColumn,
} from "./target.ts";
import { type ColumnType, rangeOf, sqlTypeOf, zeroBytes } from "./types.ts";
import type { Version } from "./version.ts";

interface Field extends ShortcutField {
  /** Made on first use. */
  writeNearest: NearestWriter | undefined;
  readonly target: TargetColumn;
  /** Whether a byte after the value says if it is NULL. That is for an array, which cannot be Nullable. */
  readonly hasSuffix: boolean;
  readonly isKey: boolean;
  /** Whether it decides where a row lies, as the key does. */
  readonly isPlacing: boolean;
  readonly zeroBytes: number;
}

const REPLACE = LOG_ACTIONS.indexOf("replace");
const TRUNCATE = LOG_ACTIONS.indexOf("truncate");
const SHOWN_BYTES = 100;
/** All encoders share it. With one each, every table would keep its last batch in memory. */
const writer = new RowBinaryWriter();

/**
 * A NULL in a column that is not Nullable. From PostgreSQL 18 on, `NOT NULL ... NOT VALID` marks a
 * column as NOT NULL in `pg_attribute` and lets its older rows keep their NULLs.
 */
export class UnexpectedNull extends WalsieveError {
  constructor(shape: TableShape, readonly column: TargetColumn) {
    super(
      "CLICKHOUSE_VALUE",
      `Table ${labelOf(shape)}, column ${column.name}: expected a value, found NULL`,
      "Leave the table out with --exclude-table",
    );
  }
}

/** A value that does not fit, in a column from version 0.1.0 that has no place for its text yet. */
export class ExactTextNeeded extends WalsieveError {
  constructor(shape: TableShape, readonly column: TargetColumn, text: Uint8Array) {
    const { code, message, remedy } = unfitValue(shape, column, text);
    super(code, message, remedy);
  }
}

/** The first update or delete in a table that has no key, and no hashes to find its rows by. */
export class HashesNeeded extends Error {}

/** An update has left a long value unchanged, and nothing has supplied it. */
export class ValueMissing extends WalsieveError {
  constructor(shape: TableShape, column: TargetColumn) {
    super(
      "CLICKHOUSE_UNCHANGED",
      `Table ${labelOf(shape)}, column ${column.name}: expected a value in an update, ` +
        "found a long one that it left unchanged and that the WAL lacks",
      "Leave the table out with --exclude-table. Or run `walsieve drop`, and then a new stream with " +
        "--initial-load and another --toast",
    );
  }
}

export class RowEncoder {
  /** For a target that is ordered by TID, those of the change. A load sets `next` for each row. */
  readonly tids = new Tids();
  /** The list of columns for an insert. One that the shape lacks is left to its default. */
  readonly columnList: string;
  readonly #shape: TableShape;
  readonly #row: RowText;
  readonly #fields: readonly Field[];
  readonly #placingFields: readonly Field[];
  readonly #shortcuts: Shortcuts;
  readonly #hasWholeOldRows: boolean;
  #cursor!: EntryCursor;

  constructor(text: RowText, readonly target: Target) {
    const shape = this.#shape = text.shape;
    const ids = idsOf(shape);
    const sources = new Map(text.columns.map((source) => [ids[source.index], source]));
    const columns = target.columns.filter(({ id }) => sources.has(id));
    const placing = placingIdsOf(target);
    this.#row = text;
    this.#hasWholeOldRows = hasWholeOldRows(shape, text.options);
    this.#fields = columns.map((column) => {
      const { id, type, isNullable } = column;
      const direct = directTypeOf(type);
      return {
        typed: typedColumn(text, sources.get(id)!, writer, direct ?? type),
        isDirect: direct !== undefined,
        writeNearest: undefined,
        target: column,
        hasPrefix: isNullable && !type.isArray,
        hasSuffix: isNullable && type.isArray === true,
        hasExact: column.exactName !== undefined,
        isKey: target.key.includes(id),
        isPlacing: placing.includes(id),
        zeroBytes: zeroBytes(type),
      };
    });
    this.#placingFields = this.#fields.filter(({ isPlacing }) => isPlacing);
    this.#shortcuts = new Shortcuts(this.#fields);
    this.columnList = [
      ...storedColumnsOf(columns).map(({ name }) => name),
      ...metaColumnsOf(target).map(([name]) => name),
    ].map(quoteName).join(", ");
  }

  /**
   * Writes the change at the cursor, all of it or none, and returns how many rows that made.
   *
   * @param removals For a hashed table, where its old row goes. See removals.ts.
   */
  write(cursor: EntryCursor, version: Version, out: ByteWriter, removals?: ByteWriter): number {
    const start = out.length;
    this.#cursor = cursor;
    writer.out = out;
    writer.fits = true;
    try {
      if (this.target.isHashed) return this.#writeToHashed(version, out, removals);
      return this.target.isLog ? this.#writeToLog(version, out) : this.#writeToTable(version, out);
    } catch (error) {
      out.length = start;
      if (error instanceof WalsieveError) error.position.lsn ??= cursor.lsn;
      throw error;
    }
  }

  /**
   * Writes all of an update but its new row, which is to be read from the source. Returns how many rows
   * that made, and leaves `version` as that of the new row.
   */
  writeWithoutNewRow(cursor: EntryCursor, version: Version, out: ByteWriter): number {
    const start = out.length;
    this.#cursor = cursor;
    writer.out = out;
    try {
      const count = this.#writeTombstone(version, out);
      if (count > 0) version.bump();
      return count;
    } catch (error) {
      out.length = start;
      throw error;
    }
  }

  /** For an update or delete: marks the old row as deleted, unless the new one replaces it anyway. */
  #writeTombstone(version: Version, out: ByteWriter): number {
    const { action, hasOld } = this.#cursor;
    const isWhole = this.#hasWholeOldRows;
    if (this.target.placement && !isWhole) throw this.#noKey();
    if (!this.target.isByTid) {
      if (this.target.key.length === 0) throw isWhole ? new HashesNeeded() : this.#noKey();
      if (!isWhole && this.#shape.identityColumns.length === 0) throw this.#noKey();
      // Unless old rows are whole, an update has one only if the key may have changed.
      if (action === Action.update && (!hasOld || (isWhole && this.#keepsPlace(out)))) return 0;
    }
    if (this.#placingFields.length > 0) this.#row.open(this.#cursor, true);
    for (const field of this.#fields) {
      if (field.isPlacing) this.#writeField(field, out);
      else writeBlank(field, out);
    }
    this.#finish(version, 1, out);
    return 1;
  }

  #writeToTable(version: Version, out: ByteWriter): number {
    const { action } = this.#cursor;
    const count = action === Action.insert ? 0 : this.#writeTombstone(version, out);
    if (action === Action.delete) return count;
    this.#writeTuple(false, out);
    // The version must not move while the change can still fail and be written again.
    if (count > 0) version.bump();
    this.#finish(version, 0, out);
    return count + 1;
  }

  #writeToHashed(version: Version, out: ByteWriter, removals: ByteWriter | undefined): number {
    const { action } = this.#cursor;
    const start = out.length;
    if (action !== Action.insert && !this.#hasWholeOldRows) throw this.#noKey();
    if (action !== Action.delete) this.#writeTuple(false, out);
    const end = out.length;
    if (action !== Action.insert) {
      this.#writeTuple(true, out);
      writeRemoval(out.bytes.subarray(end, out.length), this.#shape.oid, version, removals!);
      out.length = end;
      if (action === Action.delete) return 1;
      version.bump();
    }
    out.append(hashOf(out.bytes.subarray(start, end)));
    // Its id is the version that it is inserted with.
    version.write(out);
    this.#finish(version, 0, out);
    return action === Action.update ? 2 : 1;
  }

  #writeToLog(version: Version, out: ByteWriter): number {
    const { action, hasOld } = this.#cursor;
    const hasNew = action === Action.insert || action === Action.update;
    if (hasOld) this.#writeTuple(true, out);
    if (!hasNew) {
      if (!hasOld) this.#fields.forEach((field) => writeBlank(field, out));
      this.#finish(version, action === Action.delete ? action : TRUNCATE, out);
      return 1;
    }
    if (hasOld) {
      this.#finish(version, REPLACE, out);
      version.bump();
    }
    this.#writeTuple(false, out);
    this.#finish(version, action, out);
    return hasOld ? 2 : 1;
  }

  /** Whether an update leaves a row in its place, and so needs no tombstone. `out` is scratch space. */
  #keepsPlace(out: ByteWriter): boolean {
    const start = out.length;
    const [middle, end] = [true, false].map((isOld) => {
      this.#row.open(this.#cursor, isOld);
      for (const field of this.#placingFields) this.#writeField(field, out);
      return out.length;
    });
    out.length = start;
    if (end - middle !== middle - start) return false;
    for (let at = start; at < middle; at++) {
      if (out.bytes[at] !== out.bytes[at + middle - start]) return false;
    }
    return true;
  }

  #finish(version: Version, lastByte: number, out: ByteWriter): void {
    if (this.target.isByTid) {
      const tid = lastByte ? this.tids.old : this.tids.next;
      writer.int64(tid / 2 ** 32 | 0, tid | 0);
    }
    if (this.target.isPartitioned) writeWord(this.#shape.oid | 0, out);
    version.write(out);
    out.byte(lastByte);
    if (this.target.commitTimeName !== undefined) writeCommitTime(version.commitTime, out);
  }

  #writeTuple(isOld: boolean, out: ByteWriter): void {
    const fields = this.#fields;
    this.#row.open(this.#cursor, isOld);
    for (let index = 0; index < fields.length; index++) {
      index = this.#shortcuts.write(index, this.#cursor, this.#row.tuple, out);
      if (index < fields.length) this.#writeField(fields[index], out);
    }
  }

  #writeField(field: Field, out: ByteWriter): void {
    const presence = this.#row.presence(field.typed.source);
    if (presence === Presence.value) this.#writeValue(field, out);
    else if (presence === Presence.null) this.#writeNull(field, out);
    else this.#writeUnchanged(field, out);
  }

  #writeValue(field: Field, out: ByteWriter): void {
    if (field.hasPrefix) out.byte(0);
    const start = out.length;
    if (!field.isDirect || !readTyped(this.#row, field.typed) || !writer.fits) {
      out.length = start;
      return this.#writeNearest(field, out);
    }
    if (field.hasSuffix) out.byte(0);
    if (field.hasExact) out.byte(0);
  }

  #writeNearest(field: Field, out: ByteWriter): void {
    writer.fits = true;
    const text = printValue(this.#row, field.typed.source).written();
    field.writeNearest ??= nearestWriter(field.target.type);
    const fit = field.writeNearest(text, out);
    if (fit === "invalid") throw unfitValue(this.#shape, field.target, text);
    if (field.hasSuffix) out.byte(0);
    if (fit === "near") {
      if (!field.hasExact) throw new ExactTextNeeded(this.#shape, field.target, text);
      writeLength(text.length, out);
      out.append(text);
    } else if (field.hasExact) out.byte(0);
  }

  /** Takes the value from the old row, which has it if `wal_level=logical` logged that column. */
  #writeUnchanged(field: Field, out: ByteWriter): void {
    const { typed, target } = field;
    if (this.#cursor.hasOld) {
      this.#row.open(this.#cursor, true);
      if (this.#row.presence(typed.source) === Presence.value) {
        this.#writeValue(field, out);
        return this.#row.open(this.#cursor, false);
      }
    }
    throw new ValueMissing(this.#shape, target);
  }

  #writeNull(field: Field, out: ByteWriter): void {
    if (field.target.isNullable) return writeBlank(field, out);
    if (!field.isKey) throw new UnexpectedNull(this.#shape, field.target);
    throw new WalsieveError(
      "CLICKHOUSE_VALUE",
      `Table ${labelOf(this.#shape)}, column ${field.target.name}: expected a value, as the ` +
        "column is in the key, found NULL",
      `Pass --append-only ${forShell(labelOf(this.#shape, rootOf(this.#shape)))}, or leave the ` +
        "table out with --exclude-table",
    );
  }

  #noKey(): WalsieveError {
    const label = labelOf(this.#shape, rootOf(this.#shape));
    const change = this.#cursor.action === Action.delete ? "a delete" : "an update";
    return new WalsieveError(
      "CLICKHOUSE_NO_KEY",
      `Table ${label}: expected a whole old row, as it has no usable key, found ${change} without one`,
      `Pass --old-rows or --append-only ${
        forShell(label)
      }, or leave the table out with --exclude-table`,
    );
  }
}

/** The type as which a typed reader can write a column's values, if there is one. */
function directTypeOf(type: ColumnType): ColumnType | undefined {
  if (!type.chosen || type.kind === "text") return type;
  const range = rangeOf(type.chosen)!;
  if (range.family !== "number" || !type.chosen.startsWith("Decimal")) return undefined;
  const precision = `${range.max}`.length;
  return { kind: "decimal", precision, scale: range.scale, isArray: type.isArray };
}

function unfitValue(
  shape: TableShape,
  column: TargetColumn,
  text: Uint8Array,
): WalsieveError {
  const label = labelOf(shape, rootOf(shape));
  const source = (shape.rootColumns ?? shape.columns)[column.id - 1];
  const name = source ? nameForMessage(source.name, shape.encoding) : column.name;
  const shown = new TextDecoder().decode(text.subarray(0, SHOWN_BYTES));
  return new WalsieveError(
    "CLICKHOUSE_VALUE",
    `Table ${label}, column ${name}: expected a value that ${sqlTypeOf(column.type)} ` +
      `holds, found ${shown}${text.length > SHOWN_BYTES ? "..." : ""}`,
    `Pass --as-text ${forShell(`${label}.${name}`)} to keep the column as PostgreSQL's text`,
  );
}

/** A name in a remedy, as it can be pasted into a command line. */
function forShell(text: string): string {
  return /^[\p{L}\p{N}_.]+$/u.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`;
}

/** Writes NULL if the column can hold that, and otherwise zero. */
function writeBlank({ hasPrefix, hasSuffix, hasExact, zeroBytes }: Field, out: ByteWriter): void {
  for (let count = hasPrefix ? 0 : zeroBytes; count > 0; count--) out.byte(0);
  if (hasPrefix || hasSuffix) out.byte(1);
  if (hasExact) out.byte(0);
}
