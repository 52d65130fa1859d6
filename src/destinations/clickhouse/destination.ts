// A stream's changes as rows of ClickHouse tables. See docs/clickhouse.md.

import type { TableShape } from "../../catalog/shape.ts";
import { type StoredBatch, Texts } from "../../decode/change_batch.ts";
import { Action, EntryCursor } from "../../decode/entry.ts";
import type { ChangeEvent } from "../../decode/events.ts";
import type { TextOptions } from "../../decode/row_text.ts";
import { assert } from "../../base/errors.ts";
import type { Lsn } from "../../wal/lsn.ts";
import type { Delivered, Destination, Receipt, TableStore } from "../../run/destination.ts";
import { SAVED_CHANGES } from "../../run/saved_changes.ts";
import type { Run } from "../../run/stage.ts";
import type { Choices } from "./choices.ts";
import type { ClickHouseClient } from "./client.ts";
import { Database } from "./database.ts";
import { HashesNeeded, RowEncoder, UnexpectedNull } from "./encoder.ts";
import { Journal } from "./journal.ts";
import { Layouts, withLabelsOf } from "./layout.ts";
import { type Bounds, Outbox, type PendingInsert } from "./outbox.ts";
import { Remover } from "./removals.ts";
import { SAVED_TABLES } from "./saved.ts";
import { Schema, type SchemaOptions } from "./schema.ts";
import { Statements } from "./statements.ts";
import { keyOf, Meta, rootOf, type Target } from "./target.ts";
import { positionBefore, Version } from "./version.ts";

export interface TableOptions extends TextOptions, Pick<SchemaOptions, "dropsTables" | "loads"> {
  readonly choices: Choices;
  readonly bounds: Bounds;
  readonly cluster?: string;
  /** The name under which the run owns the database. */
  readonly owner: string;
}

/** Counts since the process started. The names are those of the status. */
export interface ClickHouseCounts {
  readonly rows: number;
  readonly inserts: number;
  readonly insert_seconds: number;
  readonly statements: number;
  readonly retries: number;
  readonly failing: boolean;
  readonly waiting_rows: number;
}

interface Route {
  readonly encoder: RowEncoder;
  readonly insert: PendingInsert;
}

/** With less WAL than this waiting, rows go out as soon as they may. */
const CAUGHT_UP_BYTES = 1024 * 1024;

export class ClickHouseDestination implements Destination, TableStore {
  readonly tableStore: TableStore = this;
  readonly #client: ClickHouseClient;
  readonly #run: Run;
  readonly #isLoading: boolean;
  readonly #database: Database;
  readonly #journal: Journal;
  readonly #layouts: Layouts;
  readonly #schema: Schema;
  readonly #outbox: Outbox;
  readonly #cursor = new EntryCursor();
  readonly #version = new Version();
  readonly #routes = new WeakMap<TableShape, Route>();
  /** By the batch's table index. Null for a table whose rows are not wanted. */
  readonly #current: (Route | null | undefined)[] = [];
  #isLoad = false;
  /** Whether ClickHouse is known to have some of the current transaction. */
  #isReplay = false;
  #transactions = 0;
  #firstLsn: Lsn | undefined;
  #lastLsn: Lsn | undefined;
  #hasOutput = false;

  constructor(client: ClickHouseClient, options: TableOptions, run: Run) {
    const { mirror, progress, log } = run;
    const sql = new Statements(client.address.database, options.cluster);
    const database = this.#database = new Database(client, sql, log.warn);
    const journal = this.#journal = new Journal(database, options.owner);
    this.#isLoading = options.loads.isLoading;
    this.#client = client;
    this.#run = run;
    this.#lastLsn = SAVED_CHANGES.in(progress)?.lastCommitLsn;
    const remover = new Remover(database, log.warn);
    this.#outbox = new Outbox(options.bounds, {
      insert: (into, rows) => database.insert(into, rows),
      remove: (target, into, removals) => remover.remove(target, into, removals),
    });
    this.#layouts = new Layouts(options.choices, new Texts(mirror.cluster.major, options));
    this.#schema = new Schema({
      database,
      journal,
      sql,
      layouts: this.#layouts,
      dropsTables: options.dropsTables,
      loads: options.loads,
      flush: () => this.#flushForChange(),
      isLogical: () => run.mirror.transactions.isLogical,
      onWarning: log.warn,
    });
  }

  get delivered(): Delivered {
    const { bytes } = this.#outbox.sent;
    return {
      transactions: this.#transactions,
      bytes,
      firstLsn: this.#firstLsn,
      lastLsn: this.#lastLsn,
    };
  }

  get status(): { clickhouse: ClickHouseCounts } {
    const { sent, rows } = this.#outbox;
    const clickhouse = {
      rows: sent.rows,
      inserts: sent.inserts,
      insert_seconds: sent.seconds,
      statements: this.#database.statementCount,
      retries: this.#client.retries,
      failing: this.#client.isFailing,
      waiting_rows: rows,
    };
    return { clickhouse };
  }

  async start(tables: () => readonly TableShape[]): Promise<void> {
    const { mirror, progress } = this.#run;
    const saved = SAVED_TABLES.in(progress);
    // Listing the chosen tables fills `choices.refused`, which the journal asks about.
    const shapes = tables();
    await this.#client.requireVersion();
    await this.#journal.open({
      leastSerial: saved?.serial ?? 0,
      isAfresh: !saved && this.#isLoading,
      isLeftOut: (oid) => this.#layouts.choices.refused.has(oid),
    });
    // `changes` has no cursor, and resumes wherever its own journal has tables.
    const resumes = saved || (!this.#run.state && this.#journal.targets.size > 0);
    await this.#schema.start(shapes, mirror.lsn, !resumes);
  }

  /** A table that is renamed keeps its rows, so the place is not the name. */
  placeOf(table: TableShape): string {
    return `${rootOf(table).oid}`;
  }

  /** A log has no key and no NOT NULL, and takes rows of any shape. */
  layoutOf(table: TableShape): string {
    if (this.#layouts.choices.isLog(table) || this.#schema.targetOf(table)?.isLog) return "";
    return JSON.stringify([keyOf(table), this.#layouts.columnsOf(table, [], false)]);
  }

  wholeTables(): ReadonlySet<number> {
    const sources = this.#journal.targets.values().flatMap(({ sources }) =>
      Object.entries(sources)
    );
    return new Set(sources.filter(([, { lacksRows }]) => !lacksRows).map(([oid]) => Number(oid)));
  }

  write(event: ChangeEvent): Promise<void> | undefined {
    if (event.kind === "loadStart") return this.#schema.load(event);
    this.#outbox.check();
    // The definitions of a commit that has rows come with those rows.
    if (event.kind === "schema" && !event.isInRange) return this.#schema.passOver(event);
    if (event.kind !== "rows" && event.kind !== "loaded") return undefined;
    if (event.isFirst) this.#begin(event);
    this.#current.length = 0;
    event.entries(this.#cursor);
    return this.#write(event);
  }

  pace(behindBytes: number): undefined {
    this.#outbox.check();
    this.#outbox.schedule(behindBytes < CAUGHT_UP_BYTES);
  }

  prepare(): Promise<Receipt> {
    const flushed = this.#outbox.flush();
    // A cursor that has not moved is not synced, and the next call finds the fault instead.
    flushed.catch(() => {});
    return Promise.resolve().then(() => {
      this.#outbox.check();
      const mark = { serial: this.#journal.serial, address: this.#client.address };
      return { outputs: SAVED_TABLES.of(mark), sync: () => flushed };
    });
  }

  /** A run that was killed may have sent more than its cursor says, so the tables are asked. */
  async hasDelivered(lsn: Lsn): Promise<boolean> {
    const position = positionBefore(lsn);
    if ((this.#lastLsn ?? -1n) >= lsn || this.#journal.position > position) return true;
    await this.#outbox.flush();
    for (const { name, isRetired } of this.#journal.targets.values()) {
      if (isRetired) continue;
      const found = await this.#database.query(
        `SELECT 1 FROM ${this.#client.table(name)} WHERE ${Meta.version} >= ` +
          `toUInt128('${position}') AND bitTest(toUInt64(${Meta.version}), 63) LIMIT 1`,
      );
      if (found.length > 0) return true;
    }
    return false;
  }

  /** What a stream has not sent is not in its cursor either, so it can be let go. */
  async close(): Promise<void> {
    // `changes` has rows left only after a fault, which is the one to report.
    if (!this.#run.state) await this.#outbox.flush().catch(() => {});
    this.#outbox.close();
    this.#client.close();
  }

  #begin({ kind, transaction: { commitLsn }, commit }: StoredBatch): void {
    this.#isLoad = kind === "loaded";
    this.#isReplay = !this.#isLoad && positionBefore(commitLsn) < this.#journal.position;
    this.#hasOutput = false;
    this.#version.begin(commitLsn);
    if (commit) this.#schema.begin(commitLsn, commit);
  }

  /** Writes the batch's entries from the cursor on. Returns undefined if there is nothing to wait for. */
  #write(batch: StoredBatch): Promise<void> | undefined {
    const cursor = this.#cursor;
    const outbox = this.#outbox;
    while (cursor.next()) {
      if (cursor.action === Action.message) continue;
      if (this.#isLoad) this.#version.stepLoaded();
      else if (cursor.action !== Action.truncate) this.#version.step(cursor);
      else this.#version.stepTruncated(cursor, batch.tables[cursor.table].ordinal!);
      if (this.#isReplay && this.#passesOver(batch)) continue;
      const isRow = cursor.action < Action.truncate;
      const route = isRow ? this.#current[cursor.table] ?? this.#knownRoute(batch) : undefined;
      if (route === undefined) return this.#writeSlowly(batch).then(() => this.#write(batch));
      try {
        if (route !== null) this.#writeRow(route);
      } catch (error) {
        return this.#writeAgain(batch, error).then(() => this.#write(batch));
      }
      const room = outbox.isFull ? outbox.launch() : undefined;
      if (room) return room.then(() => this.#write(batch));
    }
    outbox.schedule(false);
    if (!batch.isLast || this.#isLoad) return undefined;
    if (this.#hasOutput) {
      this.#transactions++;
      this.#firstLsn ??= batch.transaction.commitLsn;
      this.#lastLsn = batch.transaction.commitLsn;
    }
    return this.#schema.commit();
  }

  #passesOver({ tables }: StoredBatch): boolean {
    const { action, table } = this.#cursor;
    this.#isReplay = this.#version.position < this.#journal.position;
    if (action >= Action.truncate) this.#schema.tables.cleared.add(tables[table].shape.oid);
    return this.#isReplay;
  }

  #writeRow({ encoder, insert }: Route): void {
    const outbox = this.#outbox;
    const out = insert.out ?? outbox.open(insert);
    const { target } = encoder;
    const removals = target.isHashed ? outbox.removalsFrom(target, insert) : undefined;
    const before = out.length + (removals?.length ?? 0);
    outbox.rows += encoder.write(this.#cursor, this.#version, out, removals);
    outbox.bytes += out.length + (removals?.length ?? 0) - before;
    this.#hasOutput = true;
  }

  #shapeAtCursor({ tables }: StoredBatch): TableShape | undefined {
    const { shape } = tables[this.#cursor.table];
    return this.#isLoad ? shape : this.#schema.shapeFor(shape);
  }

  #knownRoute(batch: StoredBatch): Route | null | undefined {
    const shape = this.#shapeAtCursor(batch);
    if (!shape) return null;
    const route = this.#routes.get(batch.tables[this.#cursor.table].shape);
    if (!route || route.encoder.target !== this.#schema.targetOf(shape)) return undefined;
    return this.#current[this.#cursor.table] = route;
  }

  /** For a truncation, a rewrite, or the first row of a shape. */
  async #writeSlowly(batch: StoredBatch): Promise<void> {
    const schema = this.#schema;
    const shape = this.#shapeAtCursor(batch);
    if (!shape || shape.kind === "p") return;
    const { position } = this.#version;
    if (this.#cursor.action >= Action.truncate) {
      this.#hasOutput = true;
      await schema.clear(shape.oid, position);
      if (!schema.targetOf(shape)?.isLog) return;
    }
    const target = this.#isLoad ? schema.targetOf(shape) : await schema.prepare(shape, position);
    assert(target, "a table was loaded before the start of its load");
    const route = this.#routeTo(target, shape, batch);
    this.#current[this.#cursor.table] = route;
    try {
      this.#writeRow(route);
    } catch (error) {
      await this.#writeAgain(batch, error);
    }
  }

  /** Writes the row at the cursor again, if it failed only for want of a Nullable column or hashes. */
  async #writeAgain(batch: StoredBatch, error: unknown): Promise<void> {
    const schema = this.#schema;
    const shape = this.#shapeAtCursor(batch)!;
    const position = this.#isLoad ? 0n : this.#version.position;
    if (error instanceof UnexpectedNull) await schema.allowNull(shape, error.column.id, position);
    else if (error instanceof HashesNeeded) await schema.hashRows(shape, position);
    else throw error;
    await this.#writeSlowly(batch);
  }

  #routeTo(target: Target, shape: TableShape, { tables, texts }: StoredBatch): Route {
    const written = tables[this.#cursor.table].shape;
    const encoder = new RowEncoder(texts.rows(withLabelsOf(shape, written)), target);
    const insert = this.#outbox.insertFor(
      `${this.#client.table(target.name)} (${encoder.columnList})`,
    );
    const route = { encoder, insert };
    this.#routes.set(written, route);
    return route;
  }

  async #flushForChange(): Promise<void> {
    await this.#outbox.flush();
    this.#outbox.forgetInserts();
    this.#current.length = 0;
  }
}
