// Keeps ClickHouse's tables in step with the source's definitions, through the journal.

import type { TableShape } from "../../catalog/shape.ts";
import type { CommitDetails } from "../../decode/change_batch.ts";
import type { SchemaChange } from "../../decode/events.ts";
import { WalsieveError, type WarningHandler } from "../../base/errors.ts";
import { formatLsn, type Lsn } from "../../wal/lsn.ts";
import type { Load } from "../../run/destination.ts";
import type { Changes } from "../plugin.ts";
import type { Database } from "./database.ts";
import type { Journal } from "./journal.ts";
import { keyOfSource } from "./journal_entries.ts";
import type { Layouts } from "./layout.ts";
import { changedColumns, fatesOf } from "./migration.ts";
import { JOURNAL_TABLE } from "./names.ts";
import { type PlanContext, Planner } from "./planner.ts";
import { SourceTables } from "./source_tables.ts";
import type { Statements } from "./statements.ts";
import { labelOf, Meta, rootOf, storedColumnsOf, type Target } from "./target.ts";
import { positionAfter, positionBefore } from "./version.ts";
import type { Moves } from "./views.ts";

export interface SchemaOptions {
  readonly database: Database;
  readonly journal: Journal;
  readonly sql: Statements;
  readonly layouts: Layouts;
  /** Whether a table goes when its source is dropped. */
  readonly dropsTables: boolean;
  /** Which tables are loaded. Those need no warning of missing rows. */
  readonly loads: Omit<Changes, "attach">;
  /** Resolves when all rows so far have been acknowledged. */
  readonly flush: () => Promise<void>;
  /** Whether the source has `wal_level=logical`, as far as its WAL has been read. */
  readonly isLogical: () => boolean;
  readonly onWarning: WarningHandler;
}

export class Schema {
  readonly tables: SourceTables;
  readonly #options: SchemaOptions;
  readonly #journal: Journal;
  readonly #context: PlanContext;
  /** The LSN of the commit that is being applied. */
  #lsn: Lsn = 0n;
  /** Whether every target has been compared with its source in this run. */
  #isChecked = false;
  #isStarting = true;

  constructor(options: SchemaOptions) {
    const { journal, layouts } = this.#options = options;
    this.#journal = journal;
    this.tables = new SourceTables(layouts.choices, (oid) => journal.targets.has(keyOfSource(oid)));
    this.#context = { ...options, tables: this.tables };
  }

  /** `shapes` are as of `lsn`, where the stream starts. ClickHouse may already have later changes. */
  async start(shapes: readonly TableShape[], lsn: Lsn, isFirstRun: boolean): Promise<void> {
    const journal = this.#journal;
    const { database, layouts: { choices }, onWarning } = this.#options;
    this.#lsn = lsn;
    for (const shape of shapes) this.tables.add(shape);
    for (const name of choices.unknownColumns(shapes)) {
      onWarning({ code: "COLUMN_UNKNOWN", message: `No column matches "${name}"` });
    }
    const position = positionBefore(lsn);
    const names = await database.tableNames();
    await database.makeDurable(new Set([JOURNAL_TABLE, ...journal.followed]));
    if (journal.isForeign) {
      const planner = this.#plan();
      planner.supersede(shapes);
      await journal.rewind(planner.changes);
    } else if (isFirstRun && journal.targets.size > 0) await this.#takeOver(names);
    if (position >= journal.position) {
      const newcomers = shapes.filter((shape) => !this.targetOf(shape));
      choices.requireUsable(newcomers, "later", this.#options.isLogical());
    }
    const lost = [...journal.targets.values()].filter(({ name }) => !names.has(name));
    for (const { name, isRetired, sources } of [...lost, ...journal.abandoned]) {
      if (isRetired) continue;
      // The replay may pass over rows of a table that the transaction in hand has made.
      for (const oid in sources) choices.refused.add(Number(oid));
      const rows = this.#options.loads.isLoading ? "and loaded" : "without its rows";
      const message = `ClickHouse's ${name} has gone. If it is chosen it is made again, ${rows}`;
      onWarning({ code: "CLICKHOUSE_ROWS_MISSING", message });
    }
    await this.#change(0n, true, (planner) => lost.forEach((target) => planner.forget(target)));
    await journal.repairViews();
    if (position >= journal.position) await this.#align(position, isFirstRun);
    this.#isStarting = false;
  }

  targetOf(shape: TableShape): Target | undefined {
    return this.#journal.targets.get(keyOfSource(rootOf(shape).oid));
  }

  begin(commitLsn: Lsn, { definitions, skipped }: Partial<CommitDetails>): void {
    this.#lsn = commitLsn;
    this.tables.pending = definitions;
    if (this.tables.cleared.size > 0) this.tables.cleared.clear();
    const { isLoading, toast } = this.#options.loads;
    if (!definitions || isLoading || toast?.seed) return;
    // With no loads, nothing makes up for the changes that a table had under a name that is not chosen.
    for (const oid of skipped ?? []) {
      const shape = definitions.tables.get(oid)?.shape;
      if (!shape || !this.#options.layouts.choices.selects(shape)) continue;
      this.#options.onWarning({
        code: "CLICKHOUSE_ROWS_MISSING",
        message: `Table ${labelOf(shape)} was changed while it was not chosen, and ClickHouse ` +
          "lacks those changes. --initial-load copies it",
      });
    }
  }

  /** Takes the definitions of a commit whose rows are not delivered. */
  passOver({ transaction, definitions }: SchemaChange): Promise<void> | undefined {
    this.begin(transaction.commitLsn, { definitions });
    return this.commit(false);
  }

  /**
   * The shape that decides a row's target, or undefined if its table is not followed. Unless the
   * transaction itself redefines the table, that is the latest: a label or a schema can be renamed
   * while rows wait for their commit.
   */
  shapeFor(written: TableShape): TableShape | undefined {
    const { tables } = this;
    const { oid } = written;
    const { shapeLsn } = this.targetOf(written)?.sources[oid] ?? {};
    if (shapeLsn !== undefined && this.#lsn < BigInt(shapeLsn)) return written;
    const final = tables.final(oid);
    if (final && !tables.definitionOf(oid)) return final;
    return final || (tables.pending && tables.committed.has(oid)) ? written : undefined;
  }

  /** Makes the target for a row at `position`. */
  async prepare(shape: TableShape, position: bigint): Promise<Target> {
    const planner = await this.#change(position, false, (planner) => planner.place(shape, "row"));
    return planner.holderOf(shape.oid)!;
  }

  /** Makes a column Nullable for a row at `position`. */
  async allowNull(shape: TableShape, column: number, position: bigint): Promise<void> {
    const target = this.targetOf(shape)!;
    await this.#change(position, true, (planner) => planner.allowNulls(target, [column]));
  }

  /** Orders a table with no key by its rows' hashes, for an update or delete at `position`. */
  async hashRows(shape: TableShape, position: bigint): Promise<void> {
    const target = this.targetOf(shape)!;
    await this.#change(position, true, (planner) => planner.redefine(target, { isHashed: true }));
  }

  /** Removes the rows of a table that is truncated, or is about to be given all its rows anew. */
  async clear(oid: number, position: bigint): Promise<void> {
    this.tables.cleared.add(oid);
    // A replay repeats the change at the journal's own position, which has been cleared already.
    if (position <= this.#journal.position) return;
    await this.#change(position, false, (planner) => planner.clear(oid, "row"));
  }

  /** Applies the commit's definitions. Returns undefined if there is nothing to wait for. */
  commit(isInRange = true): Promise<void> | undefined {
    const { tables } = this;
    if (!tables.pending && this.#isChecked) return undefined;
    if (tables.pending) tables.commit();
    const position = positionAfter(this.#lsn);
    if (position < this.#journal.position) return undefined;
    // A refresh or SET LOGGED that finds no rows writes none, so nothing else in the WAL tells of it.
    const isDone = !isInRange || position === this.#journal.position;
    const emptied = [...isDone ? [] : tables.pending?.tables.values() ?? []]
      .filter(({ isEmpty }) => isEmpty);
    return this.#align(position, false, emptied.map(({ shape }) => shape.oid));
  }

  async load({ tables: shapes, shapeLsn }: Load): Promise<void> {
    const { tables } = this;
    tables.pending = undefined;
    tables.cleared.clear();
    for (const { oid } of shapes) tables.cleared.add(oid);
    // The stream's position says nothing of a load, which may be far ahead of it.
    await this.#change(0n, true, (planner) => {
      planner.loaded = new Map(shapes.map((shape) => [shape.oid, shape]));
      for (const { oid } of shapes) planner.clear(oid, "load");
      for (const shape of shapes) {
        planner.place(shape, "load");
        planner.markLoaded(shape.oid, shapeLsn);
      }
    });
  }

  /** Takes over an earlier stream's tables, though the source may since have been restored. */
  async #takeOver(names: ReadonlySet<string>): Promise<void> {
    const journal = this.#journal;
    const { database, sql, loads: { isLoading }, onWarning } = this.#options;
    for (const { name, isRetired } of isLoading ? [] : journal.targets.values()) {
      if (isRetired || !names.has(name)) continue;
      const later = `${Meta.version} > toUInt128('${positionAfter(this.#lsn)}')`;
      const found = await database.query(`SELECT 1 FROM ${sql.table(name)} WHERE ${later} LIMIT 1`);
      if (found.length === 0) continue;
      throw new WalsieveError(
        "CLICKHOUSE_STATE",
        `ClickHouse's ${name} has rows from beyond ${formatLsn(this.#lsn)}, where this stream ` +
          "starts, and those would outrank its changes",
        "Pass --initial-load, or name another database in --clickhouse",
      );
    }
    if (!isLoading && journal.position !== positionBefore(this.#lsn)) {
      onWarning({
        code: "CLICKHOUSE_ROWS_MISSING",
        message: "The database has tables from an earlier stream, and they lack what has " +
          "happened since that ended. --initial-load makes them whole",
      });
    }
    const planner = this.#plan();
    planner.unmarkLoads();
    await journal.rewind(planner.changes);
  }

  async #align(position: bigint, isQuiet: boolean, emptied: readonly number[] = []): Promise<void> {
    const { tables } = this;
    await this.#change(position, isQuiet, (planner) => {
      for (const oid of emptied) planner.clear(oid, "commit");
      for (const oid of new Set([...tables.changed, ...planner.sourcesWithFallbackNames()])) {
        planner.place(tables.committed.get(oid)!, "commit");
      }
      planner.sweep();
    });
    tables.changed.clear();
    tables.gone.clear();
    this.#isChecked = true;
  }

  #plan(): Planner {
    return new Planner(this.#context, this.#journal.targets, this.#lsn);
  }

  /** Plans a change and makes it. `plan` may be called twice, each time with a new planner. */
  async #change(
    position: bigint,
    isQuiet: boolean,
    plan: (planner: Planner) => void,
  ): Promise<Planner> {
    let planner = this.#plan();
    plan(planner);
    if (planner.isEmpty) return planner;
    await this.#options.flush();
    const needRebuild = await this.#checkAdditions(planner);
    if (needRebuild.size > 0) {
      planner = this.#plan();
      planner.needRebuild = needRebuild;
      plan(planner);
    }
    await this.#checkNames(planner);
    for (const warning of planner.warnings) this.#options.onWarning(warning);
    for (const shape of isQuiet ? [] : planner.adopted) this.#warnOfNewcomer(shape);
    const { steps, changes } = planner;
    const moves = this.#movesOf(planner);
    const isReplacing = steps.some((step) => typeof step !== "string");
    if (moves.length > 0 || planner.claimed.size > 0 || isReplacing) {
      steps.push({ kind: "views", moves, brokenViews: this.#options.database.views.broken });
    }
    await this.#journal.apply(position, changes, steps, this.#isStarting);
    return planner;
  }

  /** The tables that a plan renames or drops. */
  #movesOf({ changes, steps }: Planner): Moves {
    const planned = [...changes.values()].filter((target) => target !== undefined);
    const byOid = Map.groupBy(planned, ({ oid }) => oid);
    return [...steps.length > 0 ? changes.keys() : []].flatMap((key): Moves => {
      const old = this.#journal.targets.get(key);
      if (!old) return [];
      const successors = byOid.get(old.oid);
      if (!successors) return [[old.name, null]];
      const renamed = successors.find(({ name }) => name !== old.name);
      return renamed ? [[old.name, renamed.name]] : [];
    });
  }

  /**
   * Throws if a user's column has a name that a table is to get. Returns the tables that need a
   * rebuild: ClickHouse will not alter a column in place while a user's index or projection uses it.
   */
  async #checkAdditions(planner: Planner): Promise<Set<number>> {
    const needRebuild = new Set<number>();
    for (const [key, target] of planner.changes) {
      const old = this.#journal.targets.get(key);
      if (!old || !target || target.columns === old.columns) continue;
      const definition = await this.#options.database.definitionOf(old.name);
      const ours = new Map(fatesOf(old, target));
      for (const { name } of storedColumnsOf(target.columns)) {
        if (ours.has(name) || !definition.columns.has(name)) continue;
        throw new WalsieveError(
          "CLICKHOUSE_CLASH",
          `Expected to add the column ${name} to ClickHouse's ${old.name}, found one of that name ` +
            "that walsieve did not make",
          "Rename or drop that column in ClickHouse",
        );
      }
      const dependents = definition.dependentsOf(changedColumns(old, target));
      if (dependents.length > 0) needRebuild.add(old.oid);
    }
    return needRebuild;
  }

  async #checkNames({ claimed }: Planner): Promise<void> {
    const ours = new Set(Array.from(this.#journal.targets.values(), ({ name }) => name));
    for (const name of claimed.size > 0 ? await this.#options.database.tableNames() : []) {
      if (!claimed.has(name) || ours.has(name)) continue;
      throw new WalsieveError(
        "CLICKHOUSE_CLASH",
        `Expected to make ${name} in ClickHouse, found a table of that name that walsieve did not make`,
        "Rename or drop that table in ClickHouse, or leave its source out with -o tables=",
      );
    }
  }

  #warnOfNewcomer(adopted: TableShape): void {
    const { onWarning, loads: { isLoading, awaitsLoad }, layouts: { choices } } = this.#options;
    const { oid } = adopted;
    const shape = this.tables.final(oid) ?? adopted;
    const warn = (code: string, what: string): void =>
      onWarning({ code, message: `Table ${labelOf(shape)} ${what}` });
    if (!this.tables.startsEmpty(oid) && !isLoading && !awaitsLoad(oid)) {
      warn(
        "CLICKHOUSE_ROWS_MISSING",
        "is followed from now on, and ClickHouse lacks any rows that it had before. " +
          "--initial-load copies them",
      );
    }
    if (choices.lacksOldRows(shape) && shape.kind !== "m" && !choices.isLog(shape)) {
      warn(
        "CLICKHOUSE_NO_KEY",
        "has no replica identity. With --no-old-rows, an update or delete stops the stream",
      );
    } else if (choices.mayLackValues(shape, this.#options.isLogical())) {
      warn(
        "CLICKHOUSE_UNCHANGED",
        "can have long values. With --toast disabled, an update that leaves one unchanged stops the stream",
      );
    }
  }
}
