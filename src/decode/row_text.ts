// Prints the columns of one table's stored tuples, in UTF-8.

import type { Column, NamedTable, TableShape } from "../catalog/shape.ts";
import { WalsieveError } from "../base/errors.ts";
import { remember } from "../base/remember.ts";
import { ByteWriter, MAX_WRITER_BYTES } from "../base/byte_writer.ts";
import { hasValues } from "../schema/columns.ts";
import { nameForMessage, type Transcoder, transcoderFor } from "../values/encoding.ts";
import type { Print } from "../values/payload.ts";
import { printerFor } from "../values/printer.ts";
import { printBytea, printText } from "../values/strings.ts";
import { viewOf } from "../base/bytes.ts";
import { type Allocate, freeIfLarge, LARGE_BYTES, slicesOf } from "../base/large.ts";
import { ABSENT, AttributeLocator, COMPRESSED, EXTERNAL, NULL, PLAIN } from "../heap/tuple.ts";
import {
  corruptValue,
  inflateDatum,
  isCompressed,
  rawBytesOf,
  varlenaHeaderBytes,
} from "../heap/varlena.ts";
import { Action, type EntryCursor } from "./entry.ts";
import { byteaPieces, type Pieces, thenFree } from "./large_text.ts";
import type { OldRowOptions } from "./pages/page_needs.ts";
import type { Read } from "../values/typed/array_text.ts";

/** Options for turning values into text. */
export interface TextOptions extends OldRowOptions {
  /** Print a value of a type that has no codec as its stored bytes in hex, instead of stopping. */
  unknownAsHex?: boolean;
  /** Leave text in the database's encoding instead of converting it to UTF-8. */
  rawEncoding?: boolean;
}

/** A column that has values: neither dropped nor virtual. */
export interface TextColumn {
  /** Its position in the shape. */
  readonly index: number;
  readonly column: Column;
  readonly name: Uint8Array;
  readonly print: Print;
  /** Whether its text is always printable ASCII with no quote or backslash. */
  readonly isPlain: boolean;
}

export const Presence = { value: 0, null: 1, unchanged: 2 } as const;

const REMEDIES: Readonly<Record<string, string>> = {
  VALUE_NO_CODEC:
    "Leave the column out with --exclude-column, or pass --unknown-as-hex to get its stored " +
    "bytes, which a load cannot give. " +
    "`stream --toast shadow --toast-reader module` has PostgreSQL print them",
  VALUE_ENCODING:
    "Leave this table out, or pass --raw-encoding to get text in the database's encoding",
};

const scratch = new ByteWriter();

/** Prints a loaded value, which is text already. With `printText`, the row kernel would take its type for text. */
const printGiven: Print = (bytes, view, start, end, out) => out.copy(bytes, view, start, end);

/** `schema.table`, for messages. */
export function labelOf({ schema, name, encoding }: NamedTable): string {
  return `${nameForMessage(schema, encoding)}.${nameForMessage(name, encoding)}`;
}

/** A table's names in UTF-8. Unlike {@link RowText}, it needs no codec for the columns. */
export class TableText {
  readonly schema: Uint8Array;
  readonly name: Uint8Array;
  protected readonly transcode: Transcoder | undefined;

  constructor(readonly shape: TableShape, readonly major: number, readonly options: TextOptions) {
    try {
      this.transcode = options.rawEncoding ? undefined : transcoderFor(shape.encoding);
      this.schema = this.convert(shape.schema);
      this.name = this.convert(shape.name);
    } catch (error) {
      throw this.explain(error);
    }
  }

  /** `schema.table`, for messages. */
  get label(): string {
    return labelOf(this.shape);
  }

  /** Whether text is converted from another encoding. */
  get isConverted(): boolean {
    return this.transcode !== undefined;
  }

  /** Converts a name from the database's encoding. */
  convert(name: Uint8Array): Uint8Array {
    if (!this.transcode) return name;
    scratch.length = 0;
    this.transcode(name, 0, name.length, scratch);
    return scratch.written().slice();
  }

  /** Adds the table, the column and the LSN to an error. */
  protected explain(error: unknown, column?: Column, cursor?: EntryCursor): unknown {
    if (!(error instanceof WalsieveError)) return error;
    const place = column ? `, column ${nameForMessage(column.name, this.shape.encoding)}` : "";
    const { code, message, remedy } = error;
    return new WalsieveError(
      code,
      `Table ${this.label}${place}: ${message}`,
      REMEDIES[code] ?? remedy,
      { lsn: cursor?.lsn },
    );
  }
}

export class RowText extends TableText {
  readonly columns: readonly TextColumn[];
  /** Made on first use, since the row kernel prints most tables without it. */
  #locator!: AttributeLocator;
  #cursor!: EntryCursor;

  /**
   * Throws VALUE_NO_CODEC if a column cannot be printed.
   *
   * @param known A cache by list of columns, since tables such as partitions share one list.
   */
  constructor(
    shape: TableShape,
    major: number,
    options: TextOptions,
    known: WeakMap<readonly Column[], readonly TextColumn[]> = new WeakMap(),
  ) {
    super(shape, major, options);
    this.columns = remember(known, shape.columns, () => this.#makeColumns());
  }

  #makeColumns(): TextColumn[] {
    const { shape, major, options } = this;
    return shape.columns.flatMap((column, index) => {
      if (!hasValues(column)) return [];
      try {
        const { print, plain } = printerFor(column.type!, {
          ...options,
          major,
          encoding: shape.encoding,
        });
        const name = this.convert(column.name);
        return [{ index, column, name, print: column.isText ? printGiven : print, isPlain: plain }];
      } catch (error) {
        throw this.explain(error, column);
      }
    });
  }

  /** The columns that an old row is given for: those of the replica identity, or all. */
  get identity(): readonly TextColumn[] {
    const { identityColumns } = this.shape;
    if (identityColumns.length === 0 || this.options.oldRows) return this.columns;
    return this.columns.filter(({ index }) => identityColumns.includes(index));
  }

  /** Makes the cursor's new or old tuple the one that `presence`, `print` and `read` look at. */
  open(cursor: EntryCursor, isOld: boolean): void {
    this.#cursor = cursor;
    this.#locator ??= new AttributeLocator(this.shape.columns);
    try {
      if (isOld) this.#locator.locate(cursor.bytes, cursor.oldStart, cursor.oldEnd);
      else this.#locator.locate(cursor.bytes, cursor.newStart, cursor.oldStart);
    } catch (error) {
      throw this.explain(error, undefined, cursor);
    }
  }

  /** Where the attributes of the open tuple lie. */
  get tuple(): AttributeLocator {
    return this.#locator;
  }

  presence(target: TextColumn): number {
    return this.#locator.states[target.index] === PLAIN
      ? Presence.value
      : this.#presenceOfOther(target);
  }

  #presenceOfOther({ index, column }: TextColumn): number {
    const state = this.#locator.states[index];
    if (state === COMPRESSED) return Presence.value;
    if (state === NULL) return Presence.null;
    if (state === ABSENT) return column.missingValue ? Presence.value : Presence.null;
    const cursor = this.#cursor;
    // An old row has a pointer only where the new row has the same.
    if (cursor.toastValue(index)) return Presence.value;
    if (cursor.action === Action.update) return Presence.unchanged;
    throw this.explain(
      corruptValue("an out-of-line value's chunks before its row", "none"),
      column,
      cursor,
    );
  }

  /** Appends the text of a column that has a value. */
  print(target: TextColumn, out: ByteWriter): void {
    const { index } = target;
    const locator = this.#locator;
    const cursor = this.#cursor;
    const start = out.length;
    try {
      if (locator.states[index] === PLAIN) {
        target.print(cursor.bytes, cursor.view, locator.starts[index], locator.ends[index], out);
      } else {
        const place = this.#placeOf(target);
        const value = valueAt(place);
        target.print(value, viewOf(value), 0, value.length, out);
        if (place.isCompressed) freeIfLarge(value);
      }
      if (this.transcode !== undefined && !target.isPlain) {
        rewriteInUtf8(this.transcode, out, start);
      }
    } catch (error) {
      throw this.explain(error, target.column, cursor);
    }
  }

  /** Whether a column that has a value has a large one, which is better printed by {@link pieces}. */
  isLarge(target: TextColumn): boolean {
    const { index } = target;
    const { states, starts, ends } = this.#locator;
    if (states[index] === PLAIN) return ends[index] - starts[index] >= LARGE_BYTES;
    return sizeAt(this.#placeOf(target)) >= LARGE_BYTES;
  }

  /**
   * The text of a column that has a value. It can be read for as long as the batch is valid. Any fault
   * is thrown here, before the first piece.
   */
  pieces(target: TextColumn): Pieces {
    if (target.print !== printBytea) {
      const { text, isOwned } = this.largeText(target);
      return isOwned ? thenFree(slicesOf(text), text) : slicesOf(text);
    }
    const place = this.#placeOf(target);
    const value = this.#checkedValueAt(place, target);
    return place.isCompressed ? thenFree(byteaPieces(value), value) : byteaPieces(value);
  }

  /**
   * The whole text of a column that has a value, with no copy if it is stored as that. If `isOwned`, the
   * caller should free it. Otherwise it lasts as long as the batch.
   */
  largeText(target: TextColumn): { text: Uint8Array; isOwned: boolean } {
    const place = this.#placeOf(target);
    const isConverted = this.isConverted && !target.isPlain;
    if (!isConverted && (target.print === printText || target.print === printGiven)) {
      return { text: this.#checkedValueAt(place, target), isOwned: place.isCompressed };
    }
    // Few texts outgrow this, and so few are copied as they grow.
    const out = new ByteWriter(Math.min(4 * sizeAt(place), MAX_WRITER_BYTES));
    this.print(target, out);
    return { text: out.written(), isOwned: true };
  }

  /**
   * Shows `read` the stored bytes of a column that has a value, and returns its result.
   *
   * @param lend Gives the memory to inflate a large value in.
   */
  read(target: TextColumn, read: Read, lend?: Allocate): boolean {
    const { index } = target;
    const { states, starts, ends } = this.#locator;
    const cursor = this.#cursor;
    if (states[index] === PLAIN) return read(cursor.bytes, cursor.view, starts[index], ends[index]);
    const place = this.#placeOf(target);
    const allocate = sizeAt(place) >= LARGE_BYTES ? lend : undefined;
    const value = this.#checkedValueAt(place, target, allocate);
    const isRead = read(value, viewOf(value), 0, value.length);
    if (place.isCompressed && !allocate) freeIfLarge(value);
    return isRead;
  }

  #checkedValueAt(place: Place, { column }: TextColumn, allocate?: Allocate): Uint8Array {
    try {
      return valueAt(place, allocate);
    } catch (error) {
      throw this.explain(error, column, this.#cursor);
    }
  }

  #placeOf({ index, column }: TextColumn): Place {
    const { starts, ends, states } = this.#locator;
    const { bytes } = this.#cursor;
    const state = states[index];
    if (state === EXTERNAL) {
      const { start, end, isCompressed } = this.#cursor.toastValue(index)!;
      return { bytes, start, end, isCompressed };
    }
    if (state !== ABSENT) {
      return { bytes, start: starts[index], end: ends[index], isCompressed: state === COMPRESSED };
    }
    // The tuple is older than its column.
    const missing = column.missingValue!;
    const isVarlena = column.length === -1;
    return {
      bytes: missing,
      start: isVarlena ? varlenaHeaderBytes(missing[0]) : 0,
      end: missing.length,
      isCompressed: isVarlena && isCompressed(missing[0]),
    };
  }
}

/** Where a value is stored, without its header. */
interface Place {
  readonly bytes: Uint8Array;
  readonly start: number;
  readonly end: number;
  readonly isCompressed: boolean;
}

/** A compressed value is inflated, by default into a new buffer that belongs to the caller. */
function valueAt({ bytes, start, end, isCompressed }: Place, allocate?: Allocate): Uint8Array {
  return isCompressed ? inflateDatum(bytes, start, end, allocate) : bytes.subarray(start, end);
}

function sizeAt({ bytes, start, end, isCompressed }: Place): number {
  return isCompressed ? rawBytesOf(bytes, start) : end - start;
}

function rewriteInUtf8(transcode: Transcoder, out: ByteWriter, start: number): void {
  scratch.length = 0;
  // With room for the worst case, a large text is not copied as it grows.
  const size = out.length - start;
  if (size >= LARGE_BYTES) scratch.reserve(Math.min(3 * size, MAX_WRITER_BYTES));
  transcode(out.bytes, start, out.length, scratch);
  out.length = start;
  out.append(scratch.written());
  scratch.clear();
}
