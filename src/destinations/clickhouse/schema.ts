// Keeps ClickHouse's tables in step with the source's definitions, through the journal.

import { WalsieveError, type Warning, type WarningHandler } from "../../base/errors.ts";
import type { TableShape } from "../../catalog/shape.ts";
import type { CommitDetails } from "../../decode/change_batch.ts";
import type { SchemaChange } from "../../decode/events.ts";
import { formatLsn, type Lsn } from "../../wal/lsn.ts";
import { ExactTextNeeded, HashesNeeded, UnexpectedNull } from "./encoder.ts";
import { keyOfSource } from "./journal_entries.ts";
import type { LoadPlanner } from "./load_planner.ts";
import { JOURNAL_TABLE } from "./names.ts";
import { requireFittingRules } from "./rules/checks.ts";
import { SourceTables } from "./source_tables.ts";
import { type ChangerOptions, TableChanger } from "./table_changer.ts";
import { labelOf, Meta, rootOf, type Target } from "./target.ts";
import { positionAfter, positionBefore } from "./version.ts";

export interface SchemaOptions extends Omit<ChangerOptions, "tables"> {
  /** Whether the source has `wal_level=logical`, as far as its WAL has been read. */
  readonly isLogical: () => boolean;
  readonly onWarning: WarningHandler;
}

/** Whether a row has failed only because its table needs a change that {@link Schema.adapt} can make. */
export function isAdaptable(error: unknown): boolean {
  return [UnexpectedNull, ExactTextNeeded, HashesNeeded].some((kind) => error instanceof kind);
}

export class Schema {
  readonly tables: SourceTables;
  readonly #options: SchemaOptions;
  readonly #changer: TableChanger;
  /** The followed tables that the current transaction changed while they were not chosen. */
  #skipped: readonly number[] = [];
  /** Whether every target has been compared with its source in this run. */
  #isChecked = false;

  constructor(options: SchemaOptions) {
    const { journal, layouts } = this.#options = options;
    this.tables = new SourceTables(layouts.choices, (oid) => journal.targets.has(keyOfSource(oid)));
    this.#changer = new TableChanger({ ...options, tables: this.tables });
  }

  /** Whether chosen tables have yet to be made, since the stream is still reading WAL again. */
  get hasNewcomers(): boolean {
    return this.tables.newcomers.size > 0;
  }

  /** `shapes` are as of `lsn`, where the stream starts. ClickHouse may already have later changes. */
  async start(shapes: readonly TableShape[], lsn: Lsn, isFirstRun: boolean): Promise<void> {
    const { journal, database, layouts: { choices }, loads, onWarning } = this.#options;
    const changer = this.#changer;
    changer.lsn = lsn;
    for (const shape of shapes) this.tables.add(shape);
    for (const name of choices.unknownColumns(shapes)) {
      onWarning({ code: "COLUMN_UNKNOWN", message: `No column matches "${name}"` });
    }
    await this.#checkRules(shapes);
    const position = positionBefore(lsn);
    const names = await database.tableNames();
    await database.makeDurable(new Set([JOURNAL_TABLE, ...journal.followed]));
    if (journal.isForeign) await changer.rewind((planner) => planner.supersede(shapes));
    else if (isFirstRun && journal.targets.size > 0) await this.#takeOver(shapes, names);
    const newcomers = shapes.filter((shape) => !this.targetOf(shape)?.sources[shape.oid]);
    for (const shape of newcomers) this.#noteNewcomer(shape);
    if (position >= journal.position && !loads) choices.requireOldRows(newcomers);
    const lost = [...journal.targets.values()].filter(({ name }) => !names.has(name));
    for (const { name, isRetired, sources } of [...lost, ...journal.abandoned]) {
      if (isRetired) continue;
      // The replay may pass over rows of a table that the transaction in hand has made.
      for (const oid in sources) choices.refused.add(Number(oid));
      const message = `ClickHouse's ${name} has gone. If it is chosen it is made again, ` +
        (loads ? "and loaded" : "without its rows");
      onWarning({ code: loads ? "TABLE_SET_ASIDE" : "CLICKHOUSE_ROWS_MISSING", message });
    }
    await this.#forget(lost);
    await journal.repairViews();
    if (position >= journal.position) await this.#align(position, isFirstRun);
    changer.isStarting = false;
  }

  /** Undefined while the table is set aside, too. */
  targetOf(shape: TableShape): Target | undefined {
    const { journal, aside } = this.#options;
    const root = rootOf(shape).oid;
    return aside?.has(root) ? undefined : journal.targets.get(keyOfSource(root));
  }

  /** Whether a table, or the root of some partitions, is chosen or has a target. */
  follows(root: number): boolean {
    return this.#options.journal.targets.has(keyOfSource(root)) ||
      this.tables.finalsUnder(root).length > 0;
  }

  begin(commitLsn: Lsn, { definitions, skipped }: Partial<CommitDetails>): void {
    const { tables } = this;
    const { loads, layouts: { choices }, onWarning } = this.#options;
    this.#changer.lsn = commitLsn;
    tables.begin(definitions);
    this.#skipped = loads && skipped ? [...skipped].filter((oid) => tables.final(oid)) : [];
    // With no loads, nothing makes up for the changes that a table had under a name that is not chosen.
    for (const oid of definitions && !loads ? skipped ?? [] : []) {
      const shape = definitions!.tables.get(oid)?.shape;
      if (!shape || !choices.selects(shape)) continue;
      onWarning({
        code: "CLICKHOUSE_ROWS_MISSING",
        message: `Table ${labelOf(shape)} was changed while it was not chosen, and ClickHouse ` +
          "lacks those changes. A stream from a server would load it",
      });
    }
  }

  /** Takes the definitions of a commit whose rows are not delivered. */
  passOver({ transaction, definitions }: SchemaChange): Promise<void> | undefined {
    this.begin(transaction.commitLsn, { definitions });
    for (const { shape } of definitions.tables.values()) {
      if (!this.targetOf(shape)?.sources[shape.oid]) this.#noteNewcomer(shape);
    }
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
    const final = tables.final(oid);
    if (final && !tables.definitionOf(oid)) return final;
    return final || (tables.pending && tables.committed.has(oid)) ? written : undefined;
  }

  /** Makes the target for a row at `position`. Returns undefined if its table is set aside instead. */
  async prepare(shape: TableShape, position: bigint): Promise<Target | undefined> {
    this.#warnOf(await this.#changer.change(position, (planner) => planner.place(shape, "row")));
    return this.targetOf(shape);
  }

  /** Changes a table so that it can take a row at `position`, whose error {@link isAdaptable}. */
  async adapt(shape: TableShape, error: unknown, position: bigint): Promise<void> {
    await this.#changer.change(position, (planner) => {
      const target = planner.holderOf(shape.oid);
      if (!target) return;
      if (error instanceof UnexpectedNull) planner.allowNulls(target, [error.column.id]);
      else if (error instanceof ExactTextNeeded) planner.allowExactTexts(target, [error.column.id]);
      else planner.redefine(target, { isHashed: true });
    });
  }

  /** Removes the rows of a table that is truncated, or is about to be given all its rows anew. */
  async clear(oid: number, position: bigint): Promise<void> {
    this.tables.clear(oid);
    // A replay repeats the change at the journal's own position, which has been cleared already.
    if (position <= this.#options.journal.position) return;
    await this.#changer.change(position, (planner) => planner.clear(oid));
  }

  /** Applies the commit's definitions. Returns undefined if there is nothing to wait for. */
  commit(isInRange = true): Promise<void> | undefined {
    const { tables } = this;
    const { journal, loads } = this.#options;
    if (!tables.pending && this.#isChecked && this.#skipped.length === 0) return undefined;
    if (tables.pending) tables.commit();
    const position = positionAfter(this.#changer.lsn);
    if (position < journal.position) return undefined;
    const isDone = !isInRange || position === journal.position;
    return this.#align(position, false, (planner) => {
      if (isDone) return;
      for (const [oid, { isEmpty, newFile }] of tables.pending?.tables ?? []) {
        // A refresh or SET LOGGED that finds no rows writes none, so nothing else in the WAL tells of it.
        if (isEmpty) planner.clear(oid);
        else if (loads && newFile !== undefined) planner.noteNewFile(oid, newFile);
      }
      for (const oid of this.#skipped) {
        const { lacksRows, load } = planner.holderOf(oid)?.sources[oid] ?? {};
        if (lacksRows && (!load || load.isSeedOnly)) continue;
        planner.loadAgain(oid, "a transaction changed it while it was not chosen");
      }
      for (const oid of tables.missed) {
        planner.loadAgain(oid, "a transaction changed it under a table that was set aside");
      }
    });
  }

  /**
   * Brings the tables up to date between two transactions, where the stream is at `lsn`. The three methods
   * that follow may be called only after that. Returns false if the tables are ahead of the stream.
   */
  async settle(lsn: Lsn): Promise<boolean> {
    const position = positionBefore(lsn);
    if (position < this.#options.journal.position) return false;
    this.begin(lsn, {});
    if (this.#isChecked) await this.#changer.changeAside(position);
    else await this.#align(position, false);
    return true;
  }

  /** Begins the loads of roots that are set aside. */
  async reload(roots: readonly number[]): Promise<void> {
    const { journal, database, aside, flush } = this.#options;
    // Only one of the stream's requests can run at a time.
    await flush(new Map());
    const names = await database.tableNames();
    const isLost = ({ name, isOutdated }: Target): boolean => !!isOutdated && !names.has(name);
    await this.#forget([...journal.targets.values()].filter(isLost));
    const wanted = new Set(roots);
    const shapes = [...this.tables.committed.values()].filter((each) =>
      wanted.has(rootOf(each).oid)
    );
    for (const { oid } of shapes) this.tables.newcomers.delete(oid);
    await this.#changer.changeAside(this.#position);
    for (const root of roots) aside!.remove(root);
    await this.#changer.change(this.#position, (planner) => {
      for (const shape of shapes) planner.place(shape, "commit");
    });
  }

  async loadAgain(oids: readonly number[], reason: string): Promise<void> {
    if (oids.length === 0) return;
    await this.#changer.change(this.#position, (planner) => {
      for (const oid of oids) planner.loadAgain(oid, reason);
    });
  }

  async endLoads(oids: readonly number[]): Promise<void> {
    await this.#changer.change(this.#position, (planner) => planner.endLoads(oids));
  }

  get #position(): bigint {
    return positionBefore(this.#changer.lsn);
  }

  /** A table that a run finds chosen. Its earlier commits may not have been delivered. */
  #noteNewcomer(shape: TableShape): void {
    const isAside = this.#options.aside?.has(rootOf(shape).oid);
    if (this.#options.loads && this.tables.selection.selects(shape) && !isAside) {
      this.tables.newcomers.add(shape.oid);
    }
  }

  async #forget(lost: readonly Target[]): Promise<void> {
    if (lost.length === 0) return;
    await this.#changer.change(0n, (planner) => lost.forEach((target) => planner.forget(target)));
  }

  async #checkRules(shapes: readonly TableShape[]): Promise<void> {
    const { journal, database, layouts, sql, onWarning } = this.#options;
    const targets = journal.isForeign ? [] : [...journal.targets.values()];
    const check = (): Warning[] => requireFittingRules(shapes, layouts, sql.database, targets);
    const warnings = check();
    if (await layouts.probes.run(database)) check();
    warnings.forEach(onWarning);
  }

  /** Takes over an earlier stream's tables, though the source may since have been restored. */
  async #takeOver(shapes: readonly TableShape[], names: ReadonlySet<string>): Promise<void> {
    const { journal, database, sql, loads, onWarning } = this.#options;
    const { lsn } = this.#changer;
    if (loads?.isInitial) return await this.#changer.rewind((planner) => planner.outdate(shapes));
    for (const { name, isRetired } of journal.targets.values()) {
      if (isRetired || !names.has(name)) continue;
      const later = `${Meta.version} > toUInt128('${positionAfter(lsn)}')`;
      const found = await database.query(`SELECT 1 FROM ${sql.table(name)} WHERE ${later} LIMIT 1`);
      if (found.length === 0) continue;
      throw new WalsieveError(
        "CLICKHOUSE_STATE",
        `ClickHouse's ${name} has rows from beyond ${formatLsn(lsn)}, where this stream ` +
          "starts, and those would outrank its changes",
        "Pass --initial-load, or name another database in --clickhouse",
      );
    }
    if (journal.position !== positionBefore(lsn)) {
      onWarning({
        code: "CLICKHOUSE_ROWS_MISSING",
        message: "The database has tables from an earlier stream, and they lack what has " +
          "happened since that ended. --initial-load makes them whole",
      });
    }
    // What an unfinished load has copied lacks those changes too, and would be taken for whole.
    const isLoading = (shape: TableShape): boolean => {
      const target = this.targetOf(shape);
      return !!(target?.isStaged || target?.sources[shape.oid]?.load);
    };
    await this.#changer.rewind((planner) => planner.outdate(shapes.filter(isLoading)));
  }

  async #align(
    position: bigint,
    isQuiet: boolean,
    first?: (planner: LoadPlanner) => void,
  ): Promise<void> {
    const { tables } = this;
    const planner = await this.#changer.change(position, (planner) => {
      first?.(planner);
      for (const oid of new Set([...tables.changed, ...planner.sourcesWithFallbackNames()])) {
        planner.place(tables.committed.get(oid)!, "commit");
      }
      planner.sweep();
    });
    if (!isQuiet) this.#warnOf(planner);
    tables.changed.clear();
    tables.gone.clear();
    tables.newcomers.clear();
    this.#isChecked = true;
  }

  #warnOf({ adopted }: LoadPlanner): void {
    const { onWarning, loads, layouts: { choices }, isLogical } = this.#options;
    for (const each of loads ? [] : adopted) {
      const shape = this.tables.final(each.oid) ?? each;
      const warn = (code: string, what: string): void =>
        onWarning({ code, message: `Table ${labelOf(shape)} ${what}` });
      if (this.tables.hasEarlierRows(shape.oid)) {
        warn(
          "CLICKHOUSE_ROWS_MISSING",
          "is followed from now on, and ClickHouse lacks any rows that it had before. " +
            "A stream from a server would load them",
        );
      }
      if (choices.lacksOldRows(shape) && shape.kind !== "m" && !choices.isLog(shape)) {
        warn(
          "CLICKHOUSE_NO_KEY",
          "has no replica identity. With --no-old-rows, an update or delete stops the stream",
        );
      } else if (choices.mayLackValues(shape, isLogical())) {
        warn(
          "CLICKHOUSE_UNCHANGED",
          "can have long values. An update that leaves one unchanged stops the stream",
        );
      }
    }
  }
}
