// Turns spooled rows into a compressed data page for each column.

import { ByteWriter } from "../../base/byte_writer.ts";
import { viewOf } from "../../base/bytes.ts";
import { compress, LibraryWriter, writePageHeader, writeRleBitPackedHybrid } from "./library.ts";
import { LENGTH_BYTES, Tag } from "./row_writer.ts";
import { positionAt } from "./stamp.ts";
import { type FileType, leafOf } from "./types.ts";

export interface Page {
  /** Its header, and then its compressed content. */
  readonly pieces: readonly Uint8Array[];
  /** Both sizes include the header. */
  readonly compressedBytes: number;
  readonly uncompressedBytes: number;
  /** As Parquet counts them: NULLs and empty lists too. */
  readonly valueCount: number;
  readonly nullCount: number;
  /** The least and the greatest value, if they are stored as signed integers. */
  readonly bounds?: readonly [bigint, bigint];
}

export interface Pages {
  readonly rowCount: number;
  /** By column. */
  readonly pages: readonly Page[];
}

/** The definition levels of a list. Those of any other column are its tags. */
const ListLevel = { null: 0, empty: 1, nullElement: 2, element: 3 } as const;

/** The size of a spooled value. That of a string is in the string. */
const WIDTHS: Readonly<Record<string, number>> = {
  BOOLEAN: 1,
  INT32: 4,
  FLOAT: 4,
  INT64: 8,
  DOUBLE: 8,
  FIXED_LEN_BYTE_ARRAY: 16,
  BYTE_ARRAY: 0,
};

const FIRST_CAPACITY = 256;
const HEADER_CAPACITY = 32;

/** Makes the pages of one file. */
export class PageMaker {
  readonly #columns: readonly ColumnValues[];

  constructor(types: readonly FileType[]) {
    this.#columns = types.map((type) => new ColumnValues(type));
  }

  /** @param afterPosition The rows up to and including this position are left out. */
  make(rows: Uint8Array, afterPosition?: string): Pages {
    const columns = this.#columns;
    const view = viewOf(rows);
    let at = 0;
    while (afterPosition && at < rows.length && positionAt(rows, at) <= afterPosition) {
      for (const column of columns) at = column.take(rows, view, at);
    }
    for (const column of columns) column.clear();
    let rowCount = 0;
    for (; at < rows.length; rowCount++) {
      for (let index = 0; index < columns.length; index++) at = columns[index].take(rows, view, at);
    }
    const pages = columns.map((column) => column.page());
    // This also frees the buffer of a large value.
    for (const column of columns) column.clear();
    return { rowCount, pages };
  }
}

class ColumnValues {
  readonly #isList: boolean;
  readonly #width: number;
  readonly #hasBounds: boolean;
  readonly #values = new ByteWriter(FIRST_CAPACITY);
  readonly #definitions = new ByteWriter(FIRST_CAPACITY);
  readonly #repetitions = new ByteWriter(0);
  #nullCount = 0;

  constructor(type: FileType) {
    const stored = leafOf(type).type!;
    this.#isList = type.isArray ?? false;
    this.#width = WIDTHS[stored];
    this.#hasBounds = stored.startsWith("INT") && type.kind !== "uint64";
  }

  /** Takes this column's part of a spooled row, and returns where the next starts. */
  take(rows: Uint8Array, view: DataView, at: number): number {
    if (this.#isList) return this.#takeList(rows, view, at);
    const tag = rows[at++];
    this.#definitions.byte(tag);
    if (tag === Tag.value) return this.#takeValue(rows, view, at);
    this.#nullCount++;
    return at;
  }

  clear(): void {
    this.#values.clear();
    this.#definitions.clear();
    this.#repetitions.clear();
    this.#nullCount = 0;
  }

  /** A page of version 1, which every reader knows. */
  page(): Page {
    const levels = new LibraryWriter(FIRST_CAPACITY);
    if (this.#isList) writeLevels(this.#repetitions, 1, levels);
    writeLevels(this.#definitions, this.#isList ? 2 : 1, levels);
    const written = this.#values.written();
    const values = this.#width === WIDTHS.BOOLEAN ? packedBits(written) : written;
    const contentBytes = levels.offset + values.length;
    const compressed = compress([levels.getBytes(), values]);
    const compressedBytes = compressed.reduce((sum, { length }) => sum + length, 0);
    const out = new LibraryWriter(HEADER_CAPACITY);
    const valueCount = this.#definitions.length;
    writePageHeader(out, {
      type: "DATA_PAGE",
      uncompressed_page_size: contentBytes,
      compressed_page_size: compressedBytes,
      data_page_header: {
        num_values: valueCount,
        encoding: "PLAIN",
        definition_level_encoding: "RLE",
        repetition_level_encoding: "RLE",
      },
    });
    return {
      pieces: [out.getBytes(), ...compressed],
      compressedBytes: out.offset + compressedBytes,
      uncompressedBytes: out.offset + contentBytes,
      valueCount,
      nullCount: this.#nullCount,
      bounds: this.#hasBounds ? boundsOf(this.#values, this.#width) : undefined,
    };
  }

  #takeValue(rows: Uint8Array, view: DataView, at: number): number {
    const values = this.#values;
    const size = this.#width || LENGTH_BYTES + view.getInt32(at, true);
    if (size === 8) {
      // The most common size is spared the loop of a copy.
      values.reserve(size);
      values.view.setInt32(values.length, view.getInt32(at, true), true);
      values.view.setInt32(values.length + 4, view.getInt32(at + 4, true), true);
      values.length += size;
    } else values.copy(rows, view, at, at + size);
    return at + size;
  }

  #takeList(rows: Uint8Array, view: DataView, at: number): number {
    if (rows[at++] === Tag.null) {
      this.#addLevels(0, ListLevel.null);
      return at;
    }
    if (rows[at] === Tag.endOfList) this.#addLevels(0, ListLevel.empty);
    for (let repetition = 0; rows[at] !== Tag.endOfList; repetition = 1) {
      const isNull = rows[at++] === Tag.null;
      this.#addLevels(repetition, isNull ? ListLevel.nullElement : ListLevel.element);
      if (!isNull) at = this.#takeValue(rows, view, at);
    }
    return at + 1;
  }

  #addLevels(repetition: number, definition: number): void {
    this.#repetitions.byte(repetition);
    this.#definitions.byte(definition);
    if (definition !== ListLevel.element) this.#nullCount++;
  }
}

/** Levels come after their length. */
function writeLevels(levels: ByteWriter, bitWidth: number, out: LibraryWriter): void {
  const lengthAt = out.offset;
  out.appendUint32(0);
  const length = writeRleBitPackedHybrid(out, levels.written(), bitWidth);
  out.view.setUint32(lengthAt, length, true);
}

function packedBits(bytes: Uint8Array): Uint8Array {
  const bits = new Uint8Array(bytes.length + 7 >> 3);
  for (let index = 0; index < bytes.length; index++) {
    bits[index >> 3] |= bytes[index] << (index & 7);
  }
  return bits;
}

function boundsOf({ view, length }: ByteWriter, width: number): Page["bounds"] {
  if (length === 0) return undefined;
  const isLess = (a: number, b: number): boolean => {
    const highA = view.getInt32(a + width - 4, true);
    const highB = view.getInt32(b + width - 4, true);
    return highA === highB ? view.getUint32(a, true) < view.getUint32(b, true) : highA < highB;
  };
  let [least, greatest] = [0, 0];
  for (let at = width; at < length; at += width) {
    if (isLess(greatest, at)) greatest = at;
    else if (isLess(at, least)) least = at;
  }
  const valueAt = (at: number): bigint =>
    width === 4 ? BigInt(view.getInt32(at, true)) : view.getBigInt64(at, true);
  return [valueAt(least), valueAt(greatest)];
}
