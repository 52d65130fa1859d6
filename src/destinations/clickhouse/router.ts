// Takes each change of a batch to its table's buffer, and has the tables changed where a row needs that.

import { WalsieveError } from "../../base/errors.ts";
import { remember } from "../../base/remember.ts";
import type { TableShape } from "../../catalog/shape.ts";
import type { StoredBatch } from "../../decode/change_batch.ts";
import { Action, EntryCursor } from "../../decode/entry.ts";
import { Tids } from "../../decode/tids.ts";
import { RowEncoder, ValueMissing } from "./encoder.ts";
import type { Journal } from "./journal.ts";
import { withLabelsOf } from "./layout.ts";
import { isTableFault } from "./load/aside.ts";
import type { Loading } from "./load/loading.ts";
import type { Outbox, PendingInsert } from "./outbox.ts";
import { isAdaptable, type Schema } from "./schema.ts";
import type { Statements } from "./statements.ts";
import { labelOf, rootOf, type Target } from "./target.ts";
import { positionBefore, Version } from "./version.ts";

export interface RouterOptions {
  readonly sql: Statements;
  readonly journal: Journal;
  readonly schema: Schema;
  readonly outbox: Outbox;
  readonly loading: Loading | undefined;
}

interface Route {
  readonly shape: TableShape;
  readonly encoder: RowEncoder;
  readonly insert: PendingInsert;
  readonly count: { rows: number };
}

/** What a row that is to be read from the source counts for in a batch. */
const WANTED_ROW_BYTES = 1024;

export class Router {
  /** Whether the current transaction has given any output. */
  hasOutput = false;
  /** By root OID. */
  readonly counts = new Map<number, { rows: number }>();
  readonly #options: RouterOptions;
  readonly #schema: Schema;
  readonly #outbox: Outbox;
  readonly #cursor = new EntryCursor();
  readonly #version = new Version();
  readonly #tids = new Tids();
  readonly #routes = new WeakMap<TableShape, Route>();
  /** By the batch's table index. Null for a table whose rows are not wanted. */
  readonly #current: (Route | null | undefined)[] = [];
  /** Whether ClickHouse is known to have some of the current transaction. */
  #isReplay = false;

  constructor(options: RouterOptions) {
    this.#options = options;
    this.#schema = options.schema;
    this.#outbox = options.outbox;
  }

  /** Returns undefined if there is nothing to wait for. */
  write(batch: StoredBatch): Promise<void> | undefined {
    const { commitLsn, time } = batch.transaction;
    if (batch.isFirst) {
      this.#isReplay = positionBefore(commitLsn) < this.#options.journal.position;
      this.hasOutput = false;
      this.#version.begin(commitLsn, time);
      for (const oid of batch.commit!.definitions?.dropped ?? []) this.counts.delete(oid);
    }
    this.forgetRoutes();
    batch.entries(this.#cursor);
    return this.#write(batch);
  }

  /** The tables may have changed. */
  forgetRoutes(): void {
    this.#current.length = 0;
  }

  /** Writes the batch's entries from the cursor on. */
  #write(batch: StoredBatch): Promise<void> | undefined {
    const cursor = this.#cursor;
    const outbox = this.#outbox;
    while (cursor.next()) {
      if (cursor.action === Action.message) continue;
      if (cursor.action !== Action.truncate) this.#version.step(cursor);
      else this.#version.stepTruncated(cursor, batch.tables[cursor.table].ordinal!);
      if (this.#isReplay && this.#passesOver(batch)) continue;
      const isRow = cursor.action < Action.truncate;
      const route = isRow ? this.#current[cursor.table] ?? this.#knownRoute(batch) : undefined;
      if (route === undefined) return this.#writeSlowly(batch).then(() => this.#write(batch));
      const recovery = route === null ? undefined : this.#tryRow(route, batch);
      if (recovery) return recovery.then(() => this.#write(batch));
      const room = outbox.isFull ? outbox.launch() : undefined;
      if (room) return room.then(() => this.#write(batch));
    }
    outbox.schedule(false);
    return undefined;
  }

  #passesOver(batch: StoredBatch): boolean {
    const cursor = this.#cursor;
    const { tables } = this.#schema;
    const { oid } = batch.tables[cursor.table].shape;
    this.#isReplay = this.#version.position < this.#options.journal.position;
    if (cursor.action >= Action.truncate) tables.clear(oid);
    else if (tables.pending) {
      if (this.#isReplay) tables.noteRow(oid);
      if (this.#tids.read(cursor)) tables.noteFile(oid, this.#tids.file);
    }
    return this.#isReplay;
  }

  /** Returns a promise if the row has failed, and something must be done about that. */
  #tryRow(route: Route, batch: StoredBatch): Promise<void> | undefined {
    try {
      return void this.#writeRow(route, batch);
    } catch (error) {
      return this.#recover(batch, error);
    }
  }

  #writeRow(route: Route, batch: StoredBatch): void {
    const { encoder, insert } = route;
    const outbox = this.#outbox;
    const out = outbox.bufferOf(insert);
    const { target } = encoder;
    if (target.isByTid) this.#readTids(route);
    const removals = target.isHashed ? outbox.removalsFrom(target, insert) : undefined;
    const before = out.length + (removals?.length ?? 0);
    let rows: number;
    try {
      rows = encoder.write(this.#cursor, this.#version, out, removals);
    } catch (error) {
      // A log needs each version of a row, and a hashed table needs the old one's values too.
      const mayRefetch = this.#options.loading?.refetcher && !target.isLog && !target.isHashed;
      if (!(error instanceof ValueMissing && mayRefetch)) throw error;
      const { file, next } = this.#readTids(route);
      rows = encoder.writeWithoutNewRow(this.#cursor, this.#version, out) + 1;
      outbox.wantedFrom(target, route.shape, file).add(next, this.#version, batch.transaction);
      outbox.bytes += WANTED_ROW_BYTES;
    }
    if (this.#cursor.action !== Action.insert) insert.isDistinct = false;
    outbox.rows += rows;
    outbox.bytes += out.length + (removals?.length ?? 0) - before;
    route.count.rows += rows;
    this.hasOutput = true;
  }

  #readTids({ shape, encoder: { tids } }: Route): Tids {
    const { tables } = this.#schema;
    if (!tids.read(this.#cursor)) {
      throw new WalsieveError(
        "CLICKHOUSE_NO_KEY",
        `Table ${labelOf(shape)}: expected a change with the place of its row, found one without`,
        "Load the table again, or leave it out with --exclude-table",
      );
    }
    if (tables.pending) tables.noteFile(shape.oid, tids.file);
    return tids;
  }

  /** Undefined if the change is to be dropped. */
  #shapeAtCursor(batch: StoredBatch): TableShape | undefined {
    const { tables } = this.#schema;
    const shape = this.#schema.shapeFor(batch.tables[this.#cursor.table].shape);
    if (!shape || !this.#options.loading?.isAside(rootOf(shape).oid)) return shape;
    // The commit may give the table another root.
    if (tables.pending) tables.missed.add(shape.oid);
    tables.noteRow(shape.oid);
    return undefined;
  }

  #knownRoute(batch: StoredBatch): Route | null | undefined {
    const shape = this.#shapeAtCursor(batch);
    if (!shape) return null;
    const route = this.#routes.get(batch.tables[this.#cursor.table].shape);
    if (!route || route.encoder.target !== this.#schema.targetOf(shape)) return undefined;
    this.#schema.tables.noteRow(shape.oid);
    return this.#current[this.#cursor.table] = route;
  }

  /** For a truncation, a rewrite, or the first row of a shape. */
  async #writeSlowly(batch: StoredBatch): Promise<void> {
    const schema = this.#schema;
    const shape = this.#shapeAtCursor(batch);
    if (!shape || shape.kind === "p") return;
    const { position } = this.#version;
    if (this.#cursor.action >= Action.truncate) {
      this.hasOutput = true;
      await schema.clear(shape.oid, position);
      this.forgetRoutes();
      if (!schema.targetOf(shape)?.isLog) return;
    }
    const target = await schema.prepare(shape, position);
    if (this.#cursor.action < Action.truncate) schema.tables.noteRow(shape.oid);
    try {
      if (target) this.#writeRow(this.#routeTo(target, shape, batch), batch);
    } catch (error) {
      await this.#recover(batch, error);
    }
  }

  /** Changes the table and writes the row at the cursor again, or else sets the table aside. */
  async #recover(batch: StoredBatch, error: unknown): Promise<void> {
    const { loading } = this.#options;
    const shape = this.#shapeAtCursor(batch);
    this.forgetRoutes();
    if (isAdaptable(error)) {
      if (shape) await this.#schema.adapt(shape, error, this.#version.position);
      return await this.#writeSlowly(batch);
    }
    if (!loading || !isTableFault(error)) throw error;
    if (shape) await loading.setAside([rootOf(shape).oid], error);
  }

  #routeTo(target: Target, shape: TableShape, { tables, texts }: StoredBatch): Route {
    const written = tables[this.#cursor.table].shape;
    const encoder = new RowEncoder(texts.rows(withLabelsOf(shape, written)), target);
    const into = `${this.#options.sql.table(target.name)} (${encoder.columnList})`;
    const insert = this.#outbox.insertFor(target.oid, into);
    const count = remember(this.counts, target.oid, () => ({ rows: 0 }));
    const route = { shape: written, encoder, insert, count };
    this.#routes.set(written, route);
    return this.#current[this.#cursor.table] = route;
  }
}
