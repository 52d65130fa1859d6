// A stream's changes as rows of ClickHouse tables. See docs/reference/clickhouse.md.

import type { TableShape } from "../../catalog/shape.ts";
import { type StoredBatch, Texts } from "../../decode/change_batch.ts";
import type { ChangeEvent } from "../../decode/events.ts";
import type { TextOptions } from "../../decode/row_text.ts";
import type { Delivered, Destination, Receipt } from "../../run/destination.ts";
import { SAVED_CHANGES } from "../../run/saved_changes.ts";
import type { Checkpoint, Run } from "../../run/stage.ts";
import type { Status } from "../../run/status.ts";
import type { Lsn } from "../../wal/lsn.ts";
import type { Choices } from "./choices.ts";
import type { ClickHouseClient } from "./client.ts";
import { Database } from "./database.ts";
import { Journal, type TargetChanges } from "./journal.ts";
import { Layouts } from "./layout.ts";
import { Loading, type LoadOptions } from "./load/loading.ts";
import { type TableStatus, tableStatuses } from "./load/table_status.ts";
import { type Bounds, Outbox } from "./outbox.ts";
import { Router } from "./router.ts";
import { RowSender } from "./row_sender.ts";
import { SAVED_TABLES } from "./saved.ts";
import { Schema } from "./schema.ts";
import { Statements } from "./statements.ts";
import { Meta, rootOf } from "./target.ts";
import { positionAfter, positionBefore } from "./version.ts";

export interface TableOptions extends TextOptions {
  readonly choices: Choices;
  readonly bounds: Bounds;
  readonly cluster?: string;
  /** Whether a table goes when its source is dropped. */
  readonly dropsTables: boolean;
  /** The name under which the run owns the database. */
  readonly owner: string;
  /** Absent if the run has neither a server nor a backup. */
  readonly loads?: LoadOptions;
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
  /** Rows that were read from the source, for want of a long value that an update left unchanged. */
  readonly refetched_rows: number;
}

/** Its members of the status. */
export interface ClickHouseStatus {
  readonly clickhouse: ClickHouseCounts;
  readonly tables: readonly TableStatus[];
}

/** With less WAL than this waiting, rows go out as soon as they may. */
const CAUGHT_UP_BYTES = 1024 * 1024;

export class ClickHouseDestination implements Destination {
  readonly loads: Loading | undefined;
  readonly #client: ClickHouseClient;
  readonly #run: Run;
  readonly #database: Database;
  readonly #journal: Journal;
  readonly #schema: Schema;
  readonly #outbox: Outbox;
  readonly #router: Router;
  #transactions = 0;
  #firstLsn: Lsn | undefined;
  #lastLsn: Lsn | undefined;

  constructor(client: ClickHouseClient, options: TableOptions, run: Run) {
    const { mirror, progress, log } = run;
    const sql = new Statements(client.address.database, options.cluster);
    const texts = new Texts(mirror.cluster.major, options);
    const loading = this.loads = options.loads && new Loading(run, options.loads);
    const database = this.#database = new Database(client, sql, log.warn);
    const setAside = loading?.setAside.bind(loading);
    const journal = this.#journal = new Journal(database, options.owner, setAside);
    const sender = new RowSender(database, loading, log.warn);
    const outbox = this.#outbox = new Outbox(options.bounds, sender);
    const schema = this.#schema = new Schema({
      database,
      journal,
      sql,
      layouts: new Layouts(options.choices, texts),
      dropsTables: options.dropsTables,
      loads: loading,
      aside: loading?.aside,
      flush: (changes) => this.#flushForChange(changes),
      isLogical: () => run.mirror.transactions.isLogical,
      onWarning: log.warn,
    });
    loading?.connect({ database, journal, schema, texts });
    this.#router = new Router({ sql, journal, schema, outbox, loading });
    this.#client = client;
    this.#run = run;
    this.#lastLsn = SAVED_CHANGES.in(progress)?.lastCommitLsn;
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

  get status(): ClickHouseStatus & Pick<Partial<Status>, "load" | "phase"> {
    const { sent, rows } = this.#outbox;
    const clickhouse = {
      rows: sent.rows,
      inserts: sent.inserts,
      insert_seconds: sent.seconds,
      statements: this.#database.statementCount,
      retries: this.#client.retries,
      failing: this.#client.isFailing,
      waiting_rows: rows,
      refetched_rows: this.loads?.refetcher?.rowCount ?? 0,
    };
    const { progress, source } = this.#run;
    const tables = tableStatuses({
      database: progress.database,
      shapes: this.#schema.tables.committed.values(),
      rowCounts: this.#router.counts,
      hasTarget: (shape) => this.#schema.targetOf(shape) !== undefined,
      aside: this.loads?.aside,
      tasks: this.loads?.loads.tasks,
    });
    const load = this.loads?.loads.progress;
    const isLoading = load && source.describe().state !== "connecting";
    return { clickhouse, tables, ...load && { load }, ...isLoading && { phase: "loading" } };
  }

  async start(tables: () => readonly TableShape[]): Promise<void> {
    const { mirror, progress } = this.#run;
    const saved = SAVED_TABLES.in(progress);
    // Listing the chosen tables fills `choices.refused`, which the journal asks about.
    const shapes = tables();
    await this.#client.requireVersion();
    await this.loads?.loads.fence();
    await this.#journal.open({
      leastSerial: saved?.serial ?? 0,
      isAfresh: !saved && !!this.loads?.isInitial,
      isLeftOut: (oid) => this.#schema.tables.selection.refused.has(oid),
      slot: this.#run.state?.cursor?.slot,
      conninfo: this.#run.source.server?.conninfo,
    });
    // `changes` has no cursor, and resumes wherever its own journal has tables.
    const resumes = saved || (!this.#run.state && this.#journal.targets.size > 0);
    await this.#schema.start(shapes, mirror.lsn, !resumes);
    await this.loads?.start();
  }

  write(event: ChangeEvent): Promise<void> | undefined {
    this.#outbox.check();
    // The definitions of a commit that has rows come with those rows.
    if (event.kind === "schema" && !event.isInRange) return this.#schema.passOver(event);
    if (event.kind !== "rows") return undefined;
    if (event.isFirst) this.#schema.begin(event.transaction.commitLsn, event.commit!);
    if (event.isFirst && event.commit!.failed) return this.#writeWithFaults(event);
    return this.#write(event);
  }

  pace(behindBytes: number): undefined {
    this.#outbox.check();
    this.#outbox.schedule(behindBytes < CAUGHT_UP_BYTES);
    if (behindBytes === 0) this.loads?.loads.noteCaughtUp();
  }

  async prepare({ reason }: Checkpoint): Promise<Receipt> {
    const loading = this.loads;
    await loading?.loads.saveDemands();
    const flushed = this.#outbox.flush();
    // A cursor that has not moved is not synced, and the next call finds the fault instead.
    flushed.catch(() => {});
    // The last rows can still set a table aside, and the run is then not over.
    if (reason === "last") await flushed;
    this.#outbox.check();
    const { serial } = this.#journal;
    const mark = { serial, address: this.#client.address, isInitial: loading?.isInitial };
    return {
      outputs: SAVED_TABLES.of(mark),
      // A job can set a table aside too, and rows are dropped from that moment on.
      sync: () => flushed.then(() => loading?.aside.saved),
      saved: ({ doneLsn }) => loading?.loads.noteSaved(doneLsn),
    };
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
    const closing = this.loads?.close();
    this.#client.close();
    await closing;
  }

  #write(batch: StoredBatch): Promise<void> | undefined {
    const writing = this.#router.write(batch);
    if (!batch.isLast) return writing;
    return writing ? writing.then(() => this.#commit(batch)) : this.#commit(batch);
  }

  /** The decoder could not find some of the transaction's rows. Their tables are set aside first. */
  async #writeWithFaults(batch: StoredBatch): Promise<void> {
    const { tables } = this.#schema;
    const isApplied = positionAfter(batch.transaction.commitLsn) <= this.#journal.position;
    for (const [oid, error] of isApplied ? [] : batch.commit!.failed!) {
      const shapes = [tables.final(oid), tables.committed.get(oid)].filter((each) => !!each);
      await this.loads!.setAside(shapes.map((shape) => rootOf(shape).oid), error);
    }
    await this.#write(batch);
  }

  #commit({ transaction: { commitLsn } }: StoredBatch): Promise<void> | undefined {
    if (this.#router.hasOutput) {
      this.#transactions++;
      this.#firstLsn ??= commitLsn;
      this.#lastLsn = commitLsn;
    }
    return this.#schema.commit();
  }

  async #flushForChange(changes: TargetChanges): Promise<void> {
    await Promise.all([this.#outbox.flush(), this.loads?.loads.beforeChange(changes)]);
    this.#outbox.forgetInserts();
    this.#router.forgetRoutes();
  }
}
