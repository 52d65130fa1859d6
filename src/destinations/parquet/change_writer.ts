// Writes batches of changes to the open files of their tables.

import type { ByteWriter } from "../../base/byte_writer.ts";
import type { TableShape } from "../../catalog/shape.ts";
import type { Definitions } from "../../classify/definitions.ts";
import type { StoredBatch, Texts } from "../../decode/change_batch.ts";
import { Action, EntryCursor } from "../../decode/entry.ts";
import type { Selection } from "../../run/destination.ts";
import { Layout } from "./layout.ts";
import { LayoutHistory } from "./layout_history.ts";
import type { OpenFiles, Route } from "./open_files.ts";
import type { Reloads } from "./reloads.ts";
import { RowEncoder, writeEmptyRow } from "./row_encoder.ts";
import { Op, Stamp } from "./stamp.ts";

/** What is kept for each shape. */
interface Table extends Route {
  readonly shape: TableShape;
  /** Made for the first row, since a table that has none needs no codecs. */
  encoder: RowEncoder | undefined;
}

export class ChangeWriter {
  /** How many changes it has written. */
  count = 0;
  readonly #tables = new WeakMap<TableShape, Table>();
  readonly #cursor = new EntryCursor();
  readonly #stamp = new Stamp();
  /** Only in a transaction that has DDL. */
  #history: LayoutHistory | undefined;

  constructor(
    private readonly files: OpenFiles,
    private readonly reloads: Reloads,
    private readonly selection: Selection,
  ) {}

  /** @param time What `_time` is to say. */
  write(batch: StoredBatch, time: bigint): void {
    const definitions = batch.commit?.definitions;
    if (batch.isFirst) {
      this.#stamp.begin(batch, time);
      this.#history = definitions && new LayoutHistory();
    }
    this.#writeEntries(batch);
    if (!batch.isLast) return;
    if (definitions) this.#writeDefinitions(batch, definitions);
    this.files.endTransaction(batch.kind === "loaded");
  }

  #writeEntries(batch: StoredBatch): void {
    const { files } = this;
    const { positions } = this.#stamp;
    const isLoaded = batch.kind === "loaded";
    const cursor = batch.entries(this.#cursor);
    let table: Table | undefined;
    while (cursor.next()) {
      positions.advance(cursor);
      const { action } = cursor;
      if (action === Action.message) continue;
      const { shape } = batch.tables[cursor.table];
      if (table?.shape !== shape) {
        // A partitioned table has no rows of its own, and its partitions have their own truncates.
        if (shape.kind === "p") continue;
        table = this.#tableOf(shape, batch.texts);
      }
      this.#history?.note(shape.oid, table.layout, action);
      if (action === Action.truncate || action === Action.rewrite) {
        this.#writeEmpty(table, Op.truncate);
        continue;
      }
      table.encoder ??= new RowEncoder(batch.texts.rows(shape), table.layout, this.#stamp);
      const file = files.fileFor(table);
      const gap = table.encoder.write(cursor, isLoaded, file.rows);
      files.wrote(file);
      this.count++;
      if (gap) this.reloads.request(shape, gap);
    }
  }

  /** Gives a row to each table that the transaction has made or altered, so that a file has its columns. */
  #writeDefinitions({ texts, transaction }: StoredBatch, definitions: Definitions): void {
    const history = this.#history!;
    for (const [oid, { shape, isEmpty }] of [...definitions.tables].sort(([a], [b]) => a - b)) {
      const old = definitions.before.get(oid);
      if ((old === shape && !history.has(oid)) || !this.selection.selects(shape)) continue;
      if (this.reloads.ledger?.passes(shape, transaction) === false) continue;
      const table = this.#tableOf(shape, texts);
      const before = old && this.#tableOf(old, texts).layout;
      const cause = isEmpty ? undefined : history.conflict(oid, before, table.layout);
      if (cause) this.reloads.request(shape, cause);
      if (before?.signature === table.layout.signature) continue;
      this.#stamp.advanceToSchema(oid);
      this.#writeEmpty(table, Op.schema);
    }
  }

  #writeEmpty(table: Table, op: ByteWriter): void {
    const file = this.files.fileFor(table);
    writeEmptyRow(this.#stamp, op, table.layout.head.columns.length, file.rows);
    this.files.wrote(file);
    this.count++;
  }

  #tableOf(shape: TableShape, texts: Texts): Table {
    let table = this.#tables.get(shape);
    if (table) return table;
    table = { shape, layout: new Layout(texts.names(shape)), file: undefined, encoder: undefined };
    this.#tables.set(shape, table);
    this.reloads.noteShape(shape);
    return table;
  }
}
