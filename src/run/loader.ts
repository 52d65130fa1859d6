// Copies the tables that a reader of events lacks, a group at a time. The stream waits meanwhile, and
// the source's slot holds its WAL.

import type { Mirror } from "../catalog/mirror.ts";
import type { TableShape } from "../catalog/shape.ts";
import { loggedTable } from "../catalog/tables.ts";
import type { Texts } from "../decode/change_batch.ts";
import { Namesakes } from "../decode/namesakes.ts";
import { isSameBytes } from "../base/bytes.ts";
import { WalsieveError } from "../base/errors.ts";
import { planGroups } from "../load/groups.ts";
import { requireDistinctLabels } from "../load/labels.ts";
import { Ledger } from "../load/ledger.ts";
import {
  awaitEarlier,
  explained,
  locate,
  type OpenSnapshot,
  openSnapshot,
  requireFollowed,
} from "../load/load_session.ts";
import { catalogAhead } from "../load/catalog_ahead.ts";
import { asText, requireCodecs, selectFrom, TextRows } from "../load/text_rows.ts";
import { FIRST_LOAD_LIMITS, LoadGaveWay, type LoadLimits, Watchdog } from "../load/watchdog.ts";
import type { Database } from "../classify/classified_batch.ts";
import { plural } from "../base/wording.ts";
import type { Destination, Load, Selection } from "./destination.ts";
import { connect, type Connection } from "../pg/connection.ts";
import { copyOut } from "../pg/copy_out.ts";
import { quoteLiteral } from "../pg/quote.ts";
import { isConnectionLoss } from "../pg/wire.ts";
import type { Lsn } from "../wal/lsn.ts";
import type { BackupOptions } from "./backup_tables.ts";
import type { Outputs } from "./cursor.ts";
import { type LoadOutlet, LoadWriter } from "./load_writer.ts";
import { SAVED_LOAD } from "./saved_changes.ts";
import { Halted, type Run, serverOf } from "./stage.ts";
import type { Status } from "./status.ts";

const BLOCK_BYTES = 256 * 1024;

export class Loader {
  readonly ledger: Ledger;
  readonly #run: Run;
  readonly #selection: Selection;
  readonly #destination: Destination;
  readonly #limits: LoadLimits;
  /** The groups that are left of the present load. */
  #groups: number[][] = [];
  #progress: Status["load"];

  /** @param limits What a load may do to the source. The loader adjusts them. */
  constructor(run: Run, selection: Selection, destination: Destination, limits: LoadLimits) {
    const saved = SAVED_LOAD.in(run.progress);
    const isChosen = (table: TableShape): boolean => !table.isUnlogged && selection.selects(table);
    const database = run.mirror.database!;
    if (saved?.database !== undefined && saved.database !== database) {
      throw new WalsieveError(
        "STATE_INVALID",
        `Expected the loaded tables of database ${database}, found those of ${saved.database}`,
        "Start afresh with `walsieve drop` and a new run with --initial-load",
      );
    }
    this.ledger = new Ledger(database, isChosen, saved);
    const { followsDdl, schemaOption, namesRoots } = selection;
    if (followsDdl) this.ledger.byName = { omitsSchemas: !!schemaOption, namesRoots };
    this.#selection = selection;
    this.ledger.skippedBeforeLsn = destination.startLsn ?? 0n;
    this.#run = run;
    this.#destination = destination;
    this.#limits = limits;
  }

  get progress(): Status["load"] {
    return this.#progress;
  }

  /** Finds the tables that are due. The mirror and the destination must be as of `lsn`. */
  survey(lsn: Lsn): void {
    this.ledger.survey(this.#run.mirror, lsn);
  }

  state(doneLsn: Lsn): Outputs {
    return SAVED_LOAD.of({
      ...this.ledger.state(doneLsn),
      copiesRows: true,
      isDue: this.ledger.due.size > 0,
    });
  }

  /**
   * Loads the next group of due tables. The cursor must be saved at the present position before, and again after.
   *
   * @param unrelated Open transactions that need not be waited for, as they have changed no due table.
   * @param backup With a server, it serves only the first load. A year later it may be gone.
   */
  async load(texts: Texts, unrelated: readonly number[], backup?: BackupOptions): Promise<void> {
    this.#progress ??= { tables: this.ledger.due.size, tables_done: 0, rows: 0, estimated_rows: 0 };
    try {
      const isByBackup = backup && !(this.#run.source.server && this.ledger.loaded);
      await (isByBackup
        ? this.#loadFromBackup(backup, texts)
        : this.#loadFromSource(texts, unrelated));
    } finally {
      if (this.#groups.length === 0) this.#progress = undefined;
    }
  }

  async #loadFromSource(texts: Texts, unrelated: readonly number[]): Promise<void> {
    const { log, mirror, halted } = this.#run;
    const { conninfo } = serverOf(this.#run);
    const loadLimits = this.#limits;
    const connections: Connection[] = [];
    const close = (): Promise<unknown> => Promise.all(connections.map((each) => each.close()));
    halted.addEventListener("abort", close);
    let watchdog: Watchdog | undefined;
    try {
      // The connection string keeps the name that the database had at the start.
      const database = databaseOf(mirror)?.name;
      const connection = await connect(conninfo, { database, onWarning: log.warn });
      connections.push(connection);
      const watcher = await connect(conninfo, { database, only: connection.host });
      connections.push(watcher);
      if (halted.aborted) throw new Halted();
      const snapshot = await this.#takeSnapshot(connection, unrelated);
      const { length: groupCount } = this.#groups;
      // The catalog must be read ahead to the snapshot, but the server sends only what it has flushed.
      // Taking a transaction ID writes a commit record, which the WAL writer soon flushes.
      await watcher.query("SELECT pg_current_xact_id()");
      watchdog = new Watchdog(watcher, loadLimits, log.warn);
      await watchdog.start(connection);
      await this.#loadUnder(connection, snapshot, texts);
      if (halted.aborted && this.#groups.length === groupCount) throw new Halted();
      Object.assign(loadLimits, FIRST_LOAD_LIMITS);
    } catch (error) {
      if (halted.aborted) throw new Halted();
      const hasGivenWay = connections[0]?.isOpen === false && await watchdog?.hasEndedLoad();
      throw hasGivenWay && isConnectionLoss(error) ? new LoadGaveWay() : explained(error);
    } finally {
      halted.removeEventListener("abort", close);
      await close();
    }
  }

  async #takeSnapshot(connection: Connection, unrelated: readonly number[]): Promise<OpenSnapshot> {
    const { log, mirror } = this.#run;
    const onWait = (message: string): void => log.info("waiting", message);
    await requireFollowed(connection, mirror.cluster.systemId, mirror.database!);
    await awaitEarlier(connection, unrelated, onWait);
    if (this.#groups.length === 0) {
      const { groups, estimatedRows } = await planGroups(connection, [...this.ledger.due]);
      this.#groups = groups;
      this.#progress!.estimated_rows = estimatedRows;
      log.info("load", `Loading ${plural(this.ledger.due.size, "table")}`);
    }
    return await openSnapshot(connection, this.#groups[0], onWait);
  }

  async #loadUnder(connection: Connection, snapshot: OpenSnapshot, texts: Texts): Promise<void> {
    const { log, mirror, readLsn, halted } = this.#run;
    const { conninfo, archive } = serverOf(this.#run);
    const onProgress = async (): Promise<void> => {
      this.#run.noteProgress();
      // Any statement shows the watchdog that the load is moving.
      await connection.query("SELECT");
    };
    const options = { conninfo, archive, retries: "always", onWarning: log.warn } as const;
    const ahead = await catalogAhead(mirror, readLsn, snapshot.lsn, options, halted, onProgress);
    if (!ahead) return;
    const tables = [...snapshot.tables.keys()].sort((a, b) => a - b)
      .flatMap((oid) => loggedTable(ahead.mirror, mirror.database!, oid) ?? [])
      .filter((table) => this.ledger.isChosen(table));
    this.#requireDistinctNames(tables, ahead.mirror);
    const load = {
      database: databaseOf(ahead.mirror)!,
      tables,
      lsn: readLsn,
      shapeLsn: snapshot.lsn,
    };
    if (tables.length > 0) await this.#copy(connection, load, snapshot, texts);
    const { xmin, xmax, running, lsn: untilLsn } = snapshot;
    const cut = { xmin, xmax, running, untilLsn, tables: tables.map(({ oid }) => oid) };
    this.ledger.noteLoad(this.#groups.shift()!, tables, cut, ahead.timeline);
    if (this.#groups.length === 0) {
      log.info("loaded", `Loaded ${plural(this.#progress!.rows, "row")}`);
    }
  }

  /** A load prints tables under the names that they have at its snapshot, which is ahead of the stream. */
  #requireDistinctNames(tables: readonly TableShape[], ahead: Mirror): void {
    const namesakes = this.#selection.followsDdl && Namesakes.of(ahead, this.#selection);
    if (!namesakes) return;
    for (const table of tables) {
      const present = loggedTable(this.#run.mirror, table.database, table.oid);
      if (present && isSameBytes(present.name, table.name)) namesakes.require(table.oid);
      else namesakes.requireAlone(table);
    }
  }

  async #copy(
    connection: Connection,
    load: Load,
    snapshot: OpenSnapshot,
    texts: Texts,
  ): Promise<void> {
    const sources = load.tables.map(({ oid }) => snapshot.tables.get(oid)!);
    if (texts.options.unknownAsHex) load.tables.forEach((shape) => requireCodecs(shape, texts));
    const progress = this.#progress!;
    const writer = new LoadWriter(
      this.#outletFor(texts, snapshot.lsn),
      load,
      load.tables.map(asText),
    );
    const rows = new TextRows(load.lsn, this.#selection.printsTruncates);
    const send = (): Promise<void> => writer.write(rows.out).then(() => rows.out.clear());
    await writer.start();
    for (const [index, { isPopulated }] of sources.entries()) {
      rows.begin(load.tables[index], index);
      const { name, condition } = await locate(connection, load.tables[index].oid);
      const query = `${selectFrom(name, load.tables[index])} WHERE ${condition}`;
      const statement = `COPY (${query}) TO STDOUT (ENCODING ${
        quoteLiteral(connection.serverEncoding)
      })`;
      if (isPopulated) {
        await copyOut(connection, statement, (line) => {
          rows.add(line);
          progress.rows++;
          return rows.out.length >= BLOCK_BYTES ? send() : undefined;
        }, rows.allocate);
      }
      progress.tables_done++;
    }
    await requireDistinctLabels(connection, load.tables);
    // The source need not wait for the destination to take the last rows.
    await connection.close();
    await writer.end(rows.out);
  }

  /** All the due tables are one group, since each group would redo the WAL since the backup. */
  async #loadFromBackup(backup: BackupOptions, texts: Texts): Promise<void> {
    const { loadFromBackup } = await import("./backup_load.ts");
    const { log, mirror, readLsn: lsn, source } = this.#run;
    const due = [...this.ledger.due].sort((a, b) => a - b);
    const tables = due.flatMap((oid) => loggedTable(mirror, mirror.database!, oid) ?? []);
    const load = { database: databaseOf(mirror)!, tables, lsn, shapeLsn: lsn };
    this.#requireDistinctNames(tables, mirror);
    log.info("load", `Loading ${plural(tables.length, "table")}`);
    // It has no snapshot to rank by, and a stream can rest at one LSN through several loads and runs.
    const rank = BigInt(this.ledger.loaded?.count ?? 0) << 32n | BigInt(load.database.oid);
    await loadFromBackup(
      backup,
      load,
      this.#outletFor(texts, rank),
      !!this.#selection.printsTruncates,
    );
    // It has exactly the commits before the stream's position, so there is none to hold back.
    const cut = { xmin: 0, xmax: 0, running: [], untilLsn: lsn, tables: [] };
    const { timeline } = source.history.timelines.findLast(({ fromLsn }) => fromLsn <= lsn)!;
    this.ledger.noteLoad(due, tables, cut, timeline);
    log.info("loaded", `Loaded ${plural(this.#progress!.rows, "row")}`);
  }

  #outletFor(texts: Texts, rank: bigint): LoadOutlet {
    const progress = this.#progress!;
    return { run: this.#run, destination: this.#destination, texts, rank, progress };
  }
}

function databaseOf(mirror: Mirror): Database | undefined {
  const row = mirror.view(0).databases().find(({ oid }) => oid === mirror.database);
  return row && { oid: row.oid, name: row.name, encoding: row.encoding };
}
