// Reads some rows of a table from the source, and encodes them as the stream would.

import type { ByteWriter } from "../../../base/byte_writer.ts";
import type { TableShape } from "../../../catalog/shape.ts";
import type { Texts } from "../../../decode/change_batch.ts";
import { EntryCursor } from "../../../decode/entry.ts";
import { tidOf } from "../../../decode/tids.ts";
import type { LockedTable } from "../../../load/locked_tables.ts";
import { asText, requireCodecs, selectFrom, TextRows } from "../../../load/text_rows.ts";
import type { Connection } from "../../../pg/connection.ts";
import { copyOut } from "../../../pg/copy_out.ts";
import { quoteLiteral } from "../../../pg/quote.ts";
import { RowEncoder } from "../encoder.ts";
import type { Target } from "../target.ts";
import type { Version } from "../version.ts";

const ZERO = 0x30;

/** Where the rows go. */
export interface RowSink {
  readonly out: ByteWriter;
  /** The version that the row with this TID gets. */
  versionOf(tid: number): Version;
  /** Follows each row. If it returns a promise, no row is read until that resolves. */
  onRow(): Promise<void> | undefined;
}

const cursor = new EntryCursor();

export class RowCopier {
  readonly encoder: RowEncoder;
  readonly #shape: TableShape;

  constructor(shape: TableShape, target: Target, texts: Texts) {
    if (texts.options.unknownAsHex) requireCodecs(shape, texts);
    this.#shape = shape;
    this.encoder = new RowEncoder(texts.newRows(asText(shape)), target);
  }

  /** @param condition Chooses the rows, in SQL. */
  async copy(
    connection: Connection,
    table: LockedTable,
    condition: string,
    sink: RowSink,
  ): Promise<void> {
    const { encoder } = this;
    await copyRows(connection, table, this.#shape, condition, (cursor, tid) => {
      encoder.tids.next = tid;
      encoder.write(cursor, sink.versionOf(tid), sink.out);
      return sink.onRow();
    });
  }
}

/** Shows `visit` each row as an insert in the shape that `asText` gives. It is valid until that returns. */
export async function copyRows(
  connection: Connection,
  table: LockedTable,
  shape: TableShape,
  condition: string,
  visit: (cursor: EntryCursor, tid: number) => Promise<void> | undefined,
): Promise<void> {
  const select = selectFrom(table.name, shape, "ctid");
  const encoding = quoteLiteral(connection.serverEncoding);
  const statement =
    `COPY (${select} WHERE ${table.condition} AND ${condition}) TO STDOUT (ENCODING ${encoding})`;
  const entries = new TextRows(0n);
  entries.begin(shape, 0);
  await copyOut(connection, statement, (line) => {
    // The line starts with the TID, such as `(12,3)`.
    let at = 1;
    let block = 0;
    let offset = 0;
    for (; line[at] >= ZERO; at++) block = block * 10 + line[at] - ZERO;
    for (at++; line[at] >= ZERO; at++) offset = offset * 10 + line[at] - ZERO;
    const { out } = entries;
    entries.add(line, at + 2);
    cursor.open(out.bytes, out.view, out.length).next();
    const room = visit(cursor, tidOf(block, offset));
    out.clear();
    return room;
  }, entries.allocate);
}
