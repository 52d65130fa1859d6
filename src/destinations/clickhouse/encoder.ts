// Turns the changes of one table, in one shape, into its target's rows in RowBinary.

import type { Column, TableShape } from "../../catalog/shape.ts";
import { Action, type EntryCursor } from "../../decode/entry.ts";
import { Presence, type RowText, type TextColumn } from "../../decode/row_text.ts";
import { WalsieveError } from "../../base/errors.ts";
import { ByteWriter } from "../../base/byte_writer.ts";
import { nameForMessage } from "../../values/encoding.ts";
import { AttributeLocator, NULL, PLAIN } from "../../heap/tuple.ts";
import {
  writeDate,
  writeDecimal,
  writeLength,
  writeTimestamp,
  writeUuid,
  writeWord,
  writeZeros,
} from "./binary.ts";
import { type Parse, parserFor } from "./from_text.ts";
import { quoteName } from "./quote.ts";
import {
  idsOf,
  labelOf,
  LOG_ACTIONS,
  metaColumnsOf,
  rootOf,
  storedColumnsOf,
  type Target,
  type TargetColumn,
} from "./target.ts";
import { isSameType, isStoredAsText, type Kind, sqlTypeOf, valueTypeOf, widthOf } from "./types.ts";
import type { Version } from "./version.ts";

/** How a value that lies plainly in its tuple is written. `printed` goes by way of its text. */
const Op = {
  printed: 0,
  given: 1,
  copy: 2,
  word: 3,
  twoWords: 4,
  string: 5,
  decimal: 6,
  date: 7,
  timestamp: 8,
  uuid: 9,
  bool: 10,
} as const;

const OPS: Readonly<Record<Kind, number>> = {
  bool: Op.bool,
  int16: Op.copy,
  int32: Op.word,
  uint32: Op.word,
  float32: Op.word,
  int64: Op.twoWords,
  uint64: Op.twoWords,
  float64: Op.twoWords,
  decimal: Op.decimal,
  date: Op.date,
  timestamp: Op.timestamp,
  timestamptz: Op.timestamp,
  uuid: Op.uuid,
  bytes: Op.string,
  text: Op.printed,
};

interface Field {
  readonly op: number;
  /** Its position in the shape. */
  readonly index: number;
  /** A byte says whether it is NULL: before a value, or after an array as a column of its own. */
  readonly hasPrefix: boolean;
  readonly hasSuffix: boolean;
  readonly isKey: boolean;
  readonly width: number;
  readonly precision: number;
  readonly scale: number;
  readonly parse: Parse;
  readonly source: TextColumn;
  readonly target: TargetColumn;
}

const REPLACE = LOG_ACTIONS.indexOf("replace");
const TRUNCATE = LOG_ACTIONS.indexOf("truncate");
const SHOWN_BYTES = 100;
const KEPT_SCRATCH_BYTES = 1024 * 1024;

/**
 * A NULL in a column that is not Nullable. From PostgreSQL 18 on, `NOT NULL ... NOT VALID` marks a
 * column as NOT NULL in `pg_attribute` and lets its older rows keep their NULLs.
 */
export class UnexpectedNull extends WalsieveError {
  constructor(shape: TableShape, readonly column: TargetColumn) {
    super(
      "CLICKHOUSE_VALUE",
      `Table ${labelOf(shape)}, column ${column.name}: expected a value, found NULL`,
      "Leave the table out with -o tables=",
    );
  }
}

export class RowEncoder {
  /** The list of columns for an insert. One that the shape lacks is left to its default. */
  readonly columnList: string;
  readonly #shape: TableShape;
  readonly #text: RowText;
  readonly #fields: readonly Field[];
  readonly #keyFields: readonly Field[];
  readonly #locator: AttributeLocator;
  readonly #isFull: boolean;
  #cursor!: EntryCursor;
  #isOld = false;
  /** Whether the printer has been turned to the tuple in hand. */
  #isTextOpen = false;
  #scratch = new ByteWriter(256);

  constructor(text: RowText, readonly target: Target) {
    const shape = this.#shape = text.shape;
    const ids = idsOf(shape);
    const sources = new Map(text.columns.map((source) => [ids[source.index], source]));
    const columns = target.columns.filter(({ id }) => sources.has(id));
    this.#text = text;
    this.#locator = new AttributeLocator(shape.columns);
    this.#isFull = shape.replicaIdentity === "full";
    this.#fields = columns.map((column) => {
      const { id, type, isNullable } = column;
      const source = sources.get(id)!;
      return {
        op: opOf(source.column, column, text.isConverted),
        index: source.index,
        hasPrefix: isNullable && !type.isArray,
        hasSuffix: isNullable && type.isArray === true,
        isKey: target.key.includes(id),
        width: widthOf(type),
        precision: type.precision ?? 0,
        scale: type.scale ?? 0,
        parse: parserFor(type),
        source,
        target: column,
      };
    });
    this.#keyFields = this.#fields.filter(({ isKey }) => isKey);
    this.columnList = [
      ...storedColumnsOf(columns).map(({ name }) => name),
      ...metaColumnsOf(target).map(([name]) => name),
    ].map(quoteName).join(", ");
  }

  /** Writes the change at the cursor, all of it or none, and returns how many rows that made. */
  write(cursor: EntryCursor, version: Version, out: ByteWriter): number {
    const start = out.length;
    this.#cursor = cursor;
    try {
      return this.target.isLog ? this.#writeToLog(version, out) : this.#writeToTable(version, out);
    } catch (error) {
      out.length = start;
      if (error instanceof WalsieveError) error.position.lsn ??= cursor.lsn;
      throw error;
    }
  }

  #writeToTable(version: Version, out: ByteWriter): number {
    const { action, hasOld } = this.#cursor;
    let count = 0;
    if (action !== Action.insert) {
      if (this.#keyFields.length === 0) throw this.#noKey();
      if (action === Action.delete || (hasOld && !(this.#isFull && this.#keepsKey(out)))) {
        this.#open(true);
        for (const field of this.#fields) {
          if (field.isKey) this.#writeField(field, out);
          else writeBlank(field, out);
        }
        this.#finish(version, 1, out);
        if (action === Action.delete) return 1;
        version.bump();
        count++;
      }
    }
    this.#writeTuple(false, out);
    this.#finish(version, 0, out);
    return count + 1;
  }

  #writeToLog(version: Version, out: ByteWriter): number {
    const { action, hasOld } = this.#cursor;
    const hasNew = action === Action.insert || action === Action.update;
    if (hasOld) this.#writeTuple(true, out);
    else if (!hasNew) { for (const field of this.#fields) writeBlank(field, out); }
    if (!hasNew) {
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

  /** With REPLICA IDENTITY FULL every update has its old row, and most need no tombstone. */
  #keepsKey(out: ByteWriter): boolean {
    const start = out.length;
    const [middle, end] = [true, false].map((isOld) => {
      this.#open(isOld);
      for (const field of this.#keyFields) this.#writeField(field, out);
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
    if (this.target.isPartitioned) writeWord(this.#shape.oid | 0, out);
    version.write(out);
    out.byte(lastByte);
  }

  #open(isOld: boolean): void {
    const { bytes, newStart, oldStart, oldEnd } = this.#cursor;
    this.#isOld = isOld;
    this.#isTextOpen = false;
    if (isOld) this.#locator.locate(bytes, oldStart, oldEnd);
    else this.#locator.locate(bytes, newStart, oldStart);
  }

  #writeTuple(isOld: boolean, out: ByteWriter): void {
    const fields = this.#fields;
    this.#open(isOld);
    for (let index = 0; index < fields.length; index++) this.#writeField(fields[index], out);
  }

  #writeField(field: Field, out: ByteWriter): void {
    const state = this.#locator.states[field.index];
    if (state === NULL) return this.#writeNull(field, out);
    if (state === PLAIN) {
      const start = out.length;
      if (field.hasPrefix) out.byte(0);
      if (this.#writePlain(field, out)) {
        if (field.hasSuffix) out.byte(0);
        return;
      }
      out.length = start;
    }
    this.#writePrinted(field, out);
  }

  #writePlain(field: Field, out: ByteWriter): boolean {
    const { bytes, view } = this.#cursor;
    const start = this.#locator.starts[field.index];
    const end = this.#locator.ends[field.index];
    switch (field.op) {
      case Op.word:
        writeWord(view.getInt32(start, true), out);
        return true;
      case Op.twoWords:
        writeWord(view.getInt32(start, true), out);
        writeWord(view.getInt32(start + 4, true), out);
        return true;
      case Op.string:
      case Op.copy:
        if (field.op === Op.string) writeLength(end - start, out);
        out.copy(bytes, view, start, end);
        return true;
      case Op.decimal:
        return writeDecimal(view, start, end, field.precision, field.scale, field.width, out);
      case Op.date:
        return writeDate(view, start, out);
      case Op.timestamp:
        return writeTimestamp(view, start, out);
      case Op.uuid:
        writeUuid(view, start, out);
        return true;
      case Op.bool:
        out.byte(bytes[start] === 0 ? 0 : 1);
        return true;
      case Op.given:
        return field.parse(bytes, view, start, end, out);
      default:
        return false;
    }
  }

  #writePrinted(field: Field, out: ByteWriter): void {
    const text = this.#text;
    if (!this.#isTextOpen) text.open(this.#cursor, this.#isOld);
    this.#isTextOpen = true;
    const presence = text.presence(field.source);
    if (presence === Presence.null) return this.#writeNull(field, out);
    if (presence === Presence.unchanged) this.#turnToOldValue(field);
    const scratch = this.#scratch;
    scratch.length = 0;
    text.print(field.source, scratch);
    if (field.hasPrefix) out.byte(0);
    if (!field.parse(scratch.bytes, scratch.view, 0, scratch.length, out)) {
      throw unfitValue(this.#shape, field.target, scratch.written());
    }
    if (field.hasSuffix) out.byte(0);
    if (scratch.bytes.length > KEPT_SCRATCH_BYTES) this.#scratch = new ByteWriter(256);
  }

  /** The old row has the whole value of each column of the replica identity. */
  #turnToOldValue({ source, target }: Field): void {
    this.#isTextOpen = false;
    if (this.#cursor.hasOld) {
      this.#text.open(this.#cursor, true);
      if (this.#text.presence(source) === Presence.value) return;
    }
    throw new WalsieveError(
      "CLICKHOUSE_UNCHANGED",
      `Table ${labelOf(this.#shape)}, column ${target.name}: expected a value in an update, ` +
        "found a long one that it left unchanged and that the WAL lacks",
      "Leave the table out with -o tables=. Or run `walsieve drop`, and then a new stream with " +
        "--initial-load and another --toast",
    );
  }

  #writeNull(field: Field, out: ByteWriter): void {
    if (field.target.isNullable) return writeBlank(field, out);
    if (!field.isKey) throw new UnexpectedNull(this.#shape, field.target);
    throw new WalsieveError(
      "CLICKHOUSE_VALUE",
      `Table ${labelOf(this.#shape)}, column ${field.target.name}: expected a value, as the ` +
        "column is in the key, found NULL",
      `Pass --append-only ${forShell(labelOf(this.#shape, rootOf(this.#shape)))}, or leave the ` +
        "table out with -o tables=",
    );
  }

  #noKey(): WalsieveError {
    const label = labelOf(this.#shape, rootOf(this.#shape));
    const change = this.#cursor.action === Action.delete ? "a delete" : "an update";
    return new WalsieveError(
      "CLICKHOUSE_NO_KEY",
      `Table ${label}: expected only inserts, as it has no usable key, found ${change}`,
      `Pass --append-only ${forShell(label)}, or leave the table out with -o tables=`,
    );
  }
}

export function unfitValue(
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

function opOf(column: Column, { type }: TargetColumn, isConverted: boolean): number {
  if (column.isText) return isConverted && type.kind === "text" ? Op.printed : Op.given;
  if (type.isArray) return Op.printed;
  if (type.kind === "text" && isStoredAsText(column.type!) && !isConverted) return Op.string;
  const isNatural = isSameType(valueTypeOf(column.type!, column.typeModifier), type);
  // The ops for values of one size read that many bytes, unchecked.
  const length = type.kind === "decimal" || type.kind === "bytes" ? -1 : widthOf(type);
  return isNatural && column.length === length ? OPS[type.kind] : Op.printed;
}

/** NULL if the column can hold that, and otherwise zero. */
function writeBlank({ hasPrefix, hasSuffix, width }: Field, out: ByteWriter): void {
  if (!hasPrefix) writeZeros(width, out);
  if (hasPrefix || hasSuffix) out.byte(1);
}
