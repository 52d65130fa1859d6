// Turns the rows of COPY into stored inserts, so that whatever takes streamed rows takes loaded ones.

import type { TableShape } from "../catalog/shape.ts";
import { WalsieveError } from "../base/errors.ts";
import type { Texts } from "../decode/change_batch.ts";
import { RowText, type TextOptions } from "../decode/row_text.ts";
import { Action, align4, Entry, writeTruncate } from "../decode/entry.ts";
import { badReply } from "../pg/reply.ts";
import { ByteWriter } from "../base/byte_writer.ts";
import type { Allocate } from "../base/large.ts";
import { hasValues } from "../schema/columns.ts";
import { moneyRewriter, type Rewrite } from "../values/money_text.ts";
import { HEAP_HEADER_BYTES } from "../wal/records/heap.ts";
import type { Lsn } from "../wal/lsn.ts";
import { INFOMASK2_OFFSET } from "../heap/tuple.ts";

const [TAB, NEWLINE, BACKSLASH, NULL_LETTER] = [0x09, 0x0a, 0x5c, 0x4e];
const HAS_NULLS = 1;

/** What each byte stands for after a backslash. COPY writes no octal or hexadecimal escape. */
const UNESCAPED = Uint8Array.from({ length: 256 }, (_, byte) => {
  const control = "btnvfr".indexOf(String.fromCharCode(byte));
  return control < 0 ? byte : 8 + control;
});

/** The shape of a table's loaded rows. Each value is a varlena of text, with no padding. */
export function asText(shape: TableShape): TableShape {
  const text = { length: -1, alignment: 1, missingValue: undefined, isText: true };
  return { ...shape, columns: shape.columns.map((column) => ({ ...column, ...text })) };
}

/** A query for `first`, and the columns that have values. It names none, since a name need not be UTF-8. */
export function selectFrom(name: string, { columns }: TableShape, ...first: string[]): string {
  const visible = columns.filter(({ type }) => type);
  const aliases = visible.map((_, index) => `walsieve_${index}`);
  const stored = [...first, ...aliases.filter((_, index) => hasValues(visible[index]))];
  return `SELECT ${stored} FROM ONLY ${name}${aliases.length > 0 ? ` AS t (${aliases})` : ""}`;
}

/** COPY gives a value's text, where the stream would give its stored bytes. */
export function requireCodecs(
  shape: TableShape,
  { major, options }: Pick<Texts, "major" | "options">,
): void {
  try {
    new RowText(shape, major, { ...options, unknownAsHex: false });
  } catch (error) {
    if (!(error instanceof WalsieveError) || error.code !== "VALUE_NO_CODEC") throw error;
    const remedy =
      "A load cannot give what --unknown-as-hex does. Leave the column out with --exclude-column, " +
      "or start afresh without that option, and with --toast shadow --toast-reader module";
    throw new WalsieveError(error.code, error.message, remedy);
  }
}

/** For `walsieve check`: the faults of the tables that only `--unknown-as-hex` lets through. */
export function hexObstacles(
  tables: readonly TableShape[],
  major: number,
  options: TextOptions,
): WalsieveError[] {
  return tables.flatMap((table) => {
    try {
      if (options.unknownAsHex) requireCodecs(table, { major, options });
      return [];
    } catch (error) {
      if (!(error instanceof WalsieveError)) throw error;
      // The check of each column reports any other fault.
      return error.code === "VALUE_NO_CODEC" ? [error] : [];
    }
  });
}

export class TextRows {
  /** The entries so far. The caller empties it. */
  out = new ByteWriter(4096);
  /** The position in the shape of each field of a line. */
  #positions = new Int32Array();
  /** By field, the function that converts the text of a value that holds `money`. */
  #rewrites: (Rewrite | undefined)[] = [];
  #columnCount = 0;
  #table = 0;
  readonly #lsnLow: number;
  readonly #lsnHigh: number;

  /** @param truncatesFirst Whether each table starts with a truncate, which voids any earlier rows. */
  constructor(private readonly lsn: Lsn, private readonly truncatesFirst = false) {
    this.#lsnLow = Number(lsn & 0xffffffffn);
    this.#lsnHigh = Number(lsn >> 32n);
  }

  /** The lines that follow are of this table, which has this index among the transaction's. */
  begin({ columns }: TableShape, table: number): void {
    const stored = columns.flatMap((column, index) => hasValues(column) ? [index] : []);
    this.#positions = Int32Array.from(stored);
    this.#rewrites = stored.map((index) => moneyRewriter(columns[index].type!));
    this.#columnCount = columns.length;
    this.#table = table;
    if (this.truncatesFirst) writeTruncate(this.out, table, 0, this.lsn);
  }

  /**
   * Gives the memory to receive a long line in, just ahead of where its entry will be. {@link add} then
   * converts it in place, which cannot overtake the reading unless `money` is rewritten.
   */
  readonly allocate: Allocate = (size) => {
    if (this.#rewrites.some(Boolean)) return new Uint8Array(size);
    const { out } = this;
    const start = out.length + this.#overheadBytes;
    out.reserve(this.#overheadBytes + size);
    return out.bytes.subarray(start, start + size);
  };

  /** The most by which an entry is longer than its line. */
  get #overheadBytes(): number {
    const bitmapBytes = this.#columnCount + 7 >> 3;
    return Entry.bytes + HEAP_HEADER_BYTES + bitmapBytes + 4 * this.#positions.length + 4;
  }

  /** Takes one line of text format, with its newline. Its first `skipped` bytes are not the table's. */
  add(line: Uint8Array, skipped = 0): void {
    const { out } = this;
    const positions = this.#positions;
    const bitmapBytes = this.#columnCount + 7 >> 3;
    out.reserve(this.#overheadBytes + line.length);
    const start = out.length;
    let { bytes, view } = out;
    const tuple = start + Entry.bytes;
    const bitmap = tuple + HEAP_HEADER_BYTES;
    let to = bitmap;
    while (to < bitmap + bitmapBytes) bytes[to++] = 0;
    let from = skipped;
    for (let field = 0; field < positions.length; field++, from++) {
      if (line[from] === BACKSLASH && line[from + 1] === NULL_LETTER) {
        from += 2;
        continue;
      }
      const header = to;
      to += 4;
      for (
        let byte;
        from < line.length && (byte = line[from]) !== TAB && byte !== NEWLINE;
        from++
      ) {
        bytes[to++] = byte === BACKSLASH ? UNESCAPED[line[++from]] : byte;
      }
      const rewrite = this.#rewrites[field];
      if (rewrite) {
        out.length = header + 4;
        rewrite(bytes.slice(header + 4, to), out);
        to = out.length;
        out.reserve(line.length - from + 4 * positions.length + 4);
        ({ bytes, view } = out);
      }
      view.setUint32(header, (to - header) * 4, true);
      bytes[bitmap + (positions[field] >> 3)] |= 1 << (positions[field] & 7);
    }
    if (Math.max(from, 1) !== line.length) {
      throw badReply(
        `a row of ${positions.length} values`,
        `${line.length} bytes with another number`,
      );
    }
    view.setUint16(tuple, this.#columnCount, true);
    view.setUint16(tuple + 2, HAS_NULLS, true);
    bytes[tuple + 4] = INFOMASK2_OFFSET + HEAP_HEADER_BYTES + bitmapBytes;
    out.length = align4(to);
    view.setInt32(start + Entry.size, out.length - start, true);
    view.setInt32(start + Entry.action, Action.insert, true);
    view.setInt32(start + Entry.table, this.#table, true);
    view.setInt32(start + Entry.newBytes, to - tuple, true);
    view.setInt32(start + Entry.oldBytes, 0, true);
    view.setUint32(start + Entry.lsn, this.#lsnLow, true);
    view.setUint32(start + Entry.lsn + 4, this.#lsnHigh, true);
  }
}
