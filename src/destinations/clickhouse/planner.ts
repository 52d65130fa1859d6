// Plans the statements that bring targets into line with the source's tables. It does no I/O.

import type { TableShape } from "../../catalog/shape.ts";
import { isSameKey, matchColumns } from "../../schema/columns.ts";
import type { Lsn } from "../../wal/lsn.ts";
import { conversionOf } from "./expressions.ts";
import { type Layouts, withFreeNames } from "./layout.ts";
import { alterSteps, rebuildSteps, successorStep } from "./migration.ts";
import { fitTableName, OWN_PREFIX } from "./names.ts";
import { Plan } from "./plan.ts";
import type { SourceTables } from "./source_tables.ts";
import { staleValues } from "./stale_values.ts";
import { canAlter, type Origin, type Statements } from "./statements.ts";
import {
  idsOf,
  keyColumnsOf,
  keyOf,
  labelOf,
  rootOf,
  type Source,
  type Target,
  type TargetColumn,
  targetNameOf,
} from "./target.ts";

export interface PlanContext {
  readonly sql: Statements;
  readonly layouts: Layouts;
  readonly tables: SourceTables;
  readonly dropsTables: boolean;
}

/**
 * What a target is needed for. For a row, the target must have that row's key at once. At a commit, a
 * table that has lost its key may keep the old one, since another usually follows.
 */
export type Need = "commit" | "row" | "load";

export class Planner extends Plan {
  /** The tables that it has begun to follow, and whose earlier rows it has no copy of. */
  readonly adopted: TableShape[] = [];
  /** By OID, the tables of the load that it plans, if it does. */
  loaded: ReadonlyMap<number, TableShape> | undefined;
  /** By root OID, the tables that must be rebuilt, since a user's index is on a column that changes. */
  needRebuild: ReadonlySet<number> = new Set();
  readonly #context: PlanContext;
  /** The partitions that have been moved out. Two roots that trade partitions would else loop. */
  readonly #movedOut = new Set<number>();

  /** @param lsn Where the stream is. */
  constructor(context: PlanContext, targets: ReadonlyMap<string, Target>, readonly lsn: Lsn) {
    super(context.sql, targets);
    this.#context = context;
  }

  /** Whether the table was loaded at a later LSN, so that its target already has this change. */
  isAhead(oid: number): boolean {
    return this.#isLater(this.holderOf(oid)?.sources[oid].shapeLsn);
  }

  /** Makes a target that takes rows of this shape, and brings the table's rows to it. */
  place(shape: TableShape, need: Need): void {
    if (need !== "load" && this.isAhead(shape.oid)) return;
    const { oid } = shape;
    const root = rootOf(shape).oid;
    const previous = this.holderOf(oid);
    if (previous && previous.oid !== root && !previous.isPartitioned) {
      // Its root may be about to take its name.
      this.rename(previous, `${OWN_PREFIX}_${oid}`);
    }
    if (need !== "load") this.#moveDetached(shape, need);
    const old = this.live(root);
    const bringsRows = previous !== undefined && previous.oid !== root;
    if (!old) this.#create(shape);
    else if (need === "load" || !this.#isLater(old.shapeLsn)) {
      this.#reshape(old, shape, need !== "commit" || bringsRows);
      const name = this.#nameOf(shape);
      if (need !== "row" && name !== old.name) {
        this.rename(this.live(root)!, this.#claim(name, shape));
      }
    }
    const holder = this.holderOf(oid);
    if (!holder) this.adopted.push(shape);
    else if (holder.oid !== root) this.#move(shape, holder, this.live(root)!, need === "load");
    const target = this.live(root)!;
    const lacksRows = holder?.sources[oid].lacksRows ||
      (this.adopted.includes(shape) && !this.#context.tables.startsEmpty(oid));
    const source = { ...target.sources[oid], ids: idsOf(shape), ...lacksRows && { lacksRows } };
    if (isSame(source, target.sources[oid])) return;
    this.put({ ...target, sources: { ...target.sources, [oid]: source } });
  }

  /** Removes a table's rows. A log keeps them, unless it is to be loaded again. */
  clear(oid: number, need: Need): void {
    const holder = this.holderOf(oid);
    if (holder && (need === "load" || (!holder.isLog && !this.isAhead(oid)))) {
      this.steps.push(this.#context.sql.clear(holder, oid));
    }
  }

  /** Records that a table was loaded with its shape as of `lsn`, which may be ahead of the stream. */
  markLoaded(oid: number, lsn: Lsn): void {
    const [target, shapeLsn] = [this.holderOf(oid)!, `${lsn}`];
    const sources = { ...target.sources, [oid]: { ids: target.sources[oid].ids, shapeLsn } };
    this.put({ ...target, sources, shapeLsn });
  }

  /** Takes back every {@link markLoaded} that is ahead of the stream. */
  unmarkLoads(): void {
    for (const target of this.allTargets()) {
      if (!this.#isLater(target.shapeLsn)) continue;
      const sources = mapSources(target, { shapeLsn: undefined });
      this.put({ ...target, sources, shapeLsn: undefined });
    }
  }

  /**
   * The source tables that are copied as `NAME_OID` because another table had `NAME`. Placing them
   * again gives them `NAME` if it has become free.
   */
  sourcesWithFallbackNames(): number[] {
    const { committed } = this.#context.tables;
    return this.allTargets()
      .filter(({ name, oid }) => name.endsWith(`_${oid}`))
      .flatMap(({ name, oid, sources }) =>
        Object.keys(sources).map(Number).filter((source) =>
          committed.has(source) && this.#nameOf(committed.get(source)!, `_${oid}`) === name
        )
      );
  }

  /** Makes these columns Nullable. */
  allowNulls(old: Target, ids: readonly number[]): Target {
    if (ids.length === 0) return old;
    const columns = old.columns.map((column) =>
      ids.includes(column.id) ? { ...column, isNullable: true } : column
    );
    return this.redefine(old, { columns: withFreeNames(columns) });
  }

  /** Changes how a table is stored, and none of its values. */
  redefine(old: Target, change: Partial<Pick<Target, "columns" | "isHashed">>): Target {
    const target = { ...old, ...change };
    this.#convert(old, target, ({ id }) => old.columns.find((column) => column.id === id));
    this.put(target);
    return target;
  }

  /** Retires another source's tables, and marks those whose names `shapes` need as replaceable. */
  supersede(shapes: readonly TableShape[]): void {
    const names = new Set(shapes.map((shape) => this.#nameOf(shape)));
    for (const target of this.allTargets()) {
      this.retire({ ...target, isReplaceable: !target.isRetired && names.has(target.name) });
    }
  }

  /** Deals with the targets and partitions whose sources have gone. */
  sweep(): void {
    const { tables, sql, dropsTables } = this.#context;
    const hasLeft = (oid: number): boolean => (tables.gone.get(oid) ?? "left") === "left";
    for (const target of this.allTargets()) {
      const oids = Object.keys(target.sources).map(Number);
      const parted = oids.filter((oid) => !tables.committed.has(oid) && !this.isAhead(oid));
      const isDropped = !target.isRetired && tables.gone.get(target.oid) === "dropped";
      // A partitioned table that loses its last partition is still there, and empty.
      const isLeft = oids.length > 0 && parted.length === oids.length &&
        (!target.isPartitioned || oids.some(hasLeft));
      if (isDropped && dropsTables) {
        this.steps.push(sql.drop(target.name));
        this.forget(target);
      } else if (isDropped || isLeft) {
        this.retire(target);
        this.warn(
          "CLICKHOUSE_TABLE_KEPT",
          `ClickHouse's ${target.name} is kept and no longer followed: its source is ` +
            `${isDropped ? "dropped" : "unlogged or not chosen"}`,
        );
      } else {
        for (const oid of parted) this.#release(this.holderOf(oid)!, oid);
        if (!parted.some(hasLeft)) continue;
        const message =
          `ClickHouse's ${target.name} lacks a partition that is now unlogged or not chosen`;
        this.warn("CLICKHOUSE_ROWS_MISSING", message);
      }
    }
  }

  /** Moves the rows of partitions that the transaction detaches, before their root's target changes. */
  #moveDetached(shape: TableShape, need: Need): void {
    const { layouts, tables } = this.#context;
    const old = this.live(rootOf(shape).oid);
    if (!old?.isPartitioned || old.isLog || !tables.pending) return;
    const columns = layouts.columnsOf(shape, old.key, false, old);
    if (isSameKey(keyOf(shape), old.key) && isSame(columns, old.columns)) return;
    for (const [key, { ids }] of Object.entries(old.sources)) {
      const final = tables.final(Number(key));
      if (!final || final.oid === shape.oid || rootOf(final).oid === old.oid) continue;
      // Before the commit, the partition's rows may not yet fit its final key or target.
      const fits = need === "commit" || (!this.live(rootOf(final).oid) &&
        isSameKey(keyColumnsOf(final).map((index) => ids[index]), old.key));
      if (!fits || this.#movedOut.has(final.oid)) continue;
      this.#movedOut.add(final.oid);
      this.place(final, "commit");
    }
  }

  #create(shape: TableShape): void {
    const { layouts, sql, tables } = this.#context;
    const isLog = layouts.choices.isLog(shape);
    const key = isLog ? [] : keyOf(shape);
    const final = this.loaded ? shape : tables.final(shape.oid);
    const { oid } = rootOf(shape);
    const name = this.#nameOf(final && rootOf(final).oid === oid ? final : shape);
    const former = this.named(name);
    const target: Target = {
      oid,
      name: former?.isReplaceable ? name : this.#claim(name, shape),
      columns: layouts.columnsOf(shape, key, isLog),
      key,
      isLog,
      isPartitioned: oid !== shape.oid,
      sources: {},
    };
    if (former?.isReplaceable) {
      this.steps.push(...rebuildSteps(sql, former, target));
      this.forget(former);
    } else this.steps.push(sql.create(target));
    this.put(target);
  }

  #reshape(old: Target, shape: TableShape, mustFitKey: boolean): void {
    const { layouts, sql, tables } = this.#context;
    const isLog = old.isLog || layouts.choices.isLog(shape);
    const key = isLog ? [] : this.#keyFor(old, shape, mustFitKey);
    const target = { ...old, isLog, key, columns: layouts.columnsOf(shape, key, isLog, old) };
    if (isLog || key.length > 0) delete target.isHashed;
    if (isSame([isLog, key, target.columns], [old.isLog, old.key, old.columns])) return;
    const oids = Object.keys(old.sources).map(Number);
    const { kept } = matchColumns(old.columns, target.columns);
    const origin: Origin = (column) =>
      kept.find(({ after }) => after.id === column.id)?.before ??
        this.#defaultOf([shape, ...oids.flatMap((oid) => tables.final(oid) ?? [])], column);
    const isConvertible = kept.every(({ before, after }) =>
      conversionOf(before.type, after.type, "value")
    );
    const isRewritten = (oid: number): boolean =>
      tables.cleared.has(oid) || tables.isBeingDropped(oid) ||
      (tables.definitionOf(oid)?.hasNewFile ?? false);
    if (isConvertible && !old.isLog) {
      const stale = staleValues(tables, target, shape, origin);
      this.warnings.push(...stale);
      // With no key, no later change would find such a row. A stream that loads copies it again.
      if (stale.length > 0 && key.length === 0 && !isLog) {
        target.sources = mapSources(target, { lacksRows: true });
      }
    }
    if (isConvertible) this.#convert(old, target, origin);
    else if (oids.every(isRewritten)) this.steps.push(...rebuildSteps(sql, old, target));
    else {
      const name = this.setAside(old);
      this.warn(
        "CLICKHOUSE_ROWS_MISSING",
        `Table ${labelOf(shape, rootOf(shape))} has types that its rows in ClickHouse cannot ` +
          `be converted to. Those are kept as ${name}, and ${old.name} starts empty`,
      );
      this.steps.push(successorStep(sql, { ...old, name }, target));
      target.sources = mapSources(target, { lacksRows: true });
    }
    this.put(target);
  }

  /** Gives a table a new layout that its rows can be converted to. */
  #convert(old: Target, target: Target, origin: Origin): void {
    const isInPlace = canAlter(old, target) && !this.needRebuild.has(old.oid);
    const stepsOf = isInPlace ? alterSteps : rebuildSteps;
    this.steps.push(...stepsOf(this.#context.sql, old, target, origin));
  }

  /** The target's next key. A dropped key is kept until a row comes, since another usually follows. */
  #keyFor(old: Target, shape: TableShape, mustFit: boolean): readonly number[] {
    const { tables } = this.#context;
    const key = keyOf(shape);
    if (isSameKey(key, old.key)) return old.key;
    const isShared = Object.keys(old.sources).map(Number).every((oid) => {
      const final = this.loaded ? this.loaded.get(oid) : tables.final(oid);
      return oid === shape.oid || !final ||
        [final, tables.committed.get(oid) ?? final].some((each) => isSameKey(keyOf(each), key));
    });
    if (key.length > 0 && isShared) return key;
    const ids = idsOf(shape);
    return mustFit || old.key.some((id) => !ids.includes(id)) ? [] : old.key;
  }

  /** Asks each partition, since one that is newer than the column has no default for older rows. */
  #defaultOf(shapes: readonly TableShape[], column: TargetColumn): string | undefined {
    for (const shape of shapes) {
      if (rootOf(shape).oid !== rootOf(shapes[0]).oid) continue;
      const literal = this.#context.layouts.defaultOf(shape, column);
      if (literal !== undefined) return literal;
    }
    return undefined;
  }

  /** Moves a table's rows to another target, since it has been attached or detached. */
  #move(shape: TableShape, from: Target, to: Target, isLoaded: boolean): void {
    const { sql, layouts, tables } = this.#context;
    const { oid } = shape;
    const ids = idsOf(shape);
    const oldId = ({ id }: TargetColumn): number => from.sources[oid].ids[ids.indexOf(id)];
    const oldOf = (column: TargetColumn): TargetColumn | undefined =>
      from.columns.find(({ id }) => id === oldId(column));
    const isConvertible = !from.isLog && to.columns.every((column) => {
      const old = oldOf(column);
      return old ? conversionOf(old.type, column.type, "value") : !oldId(column);
    });
    if (isConvertible && !isLoaded) {
      // With NOT NULL ... NOT VALID, rows can bring NULLs to a column that seems to take none.
      const risky = layouts.texts.major < 18
        ? []
        : to.columns.filter((column) =>
          !column.isNullable && !to.key.includes(column.id) && oldOf(column)?.isNullable
        );
      const widened = this.allowNulls(to, risky.map(({ id }) => id));
      const origin: Origin = (column) => oldOf(column) ?? layouts.defaultOf(shape, column);
      this.steps.push(
        ...sql.sync(from.name),
        sql.insertSelect(sql.copy(from, widened, origin, oid)),
      );
    } else if (!tables.cleared.has(oid)) this.adopted.push(shape);
    if (from.isPartitioned) return this.#release(from, oid);
    if (!isConvertible) return void this.setAside(from, targetNameOf({ ...shape, ancestors: [] }));
    this.steps.push(sql.drop(from.name));
    this.forget(from);
  }

  #release(target: Target, oid: number): void {
    const { [oid]: _, ...sources } = target.sources;
    if (!target.isLog) this.steps.push(this.#context.sql.clear(target, oid));
    this.put({ ...target, sources });
  }

  /** Frees a name and returns it. Tables can swap names, or be dropped and made again, in one transaction. */
  #claim(name: string, shape: TableShape): string {
    const { tables, dropsTables } = this.#context;
    const root = rootOf(shape).oid;
    const holder = this.named(name);
    if (holder && holder === this.live(root)) return name;
    if (!holder) this.claimed.add(name);
    else if (holder.isRetired) this.setAside(holder);
    if (!holder || holder.isRetired) return name;
    // A load is ahead of the stream, so the names that it brings are the later ones.
    if (!this.loaded && this.#isLater(holder.shapeLsn)) return this.spareName(name, root);
    const isNamed = (table?: TableShape): boolean =>
      table !== undefined && this.#nameOf(table) === name;
    // The stream lags behind a load. If the stream does not yet know the loaded table by this name,
    // its name for the holder may be out of date too, and so is no proof of a clash.
    const trustsStreamNames = !this.loaded || isNamed(tables.final(shape.oid));
    const finals = Object.keys(holder.sources).map(Number).flatMap((oid) =>
      this.loaded?.get(oid) ?? (trustsStreamNames ? tables.final(oid) : undefined) ?? []
    );
    const rival = finals.find((final) => rootOf(final).oid === holder.oid && isNamed(final));
    if (rival) return this.#fallbackName(shape, rival);
    const isEnding = holder.isPartitioned
      ? finals.every((final) => rootOf(final).oid !== holder.oid)
      : finals.length === 0;
    const isKept = isEnding && !(dropsTables && tables.isBeingDropped(holder.oid));
    this.rename(
      holder,
      isKept ? this.spareName(holder.name, holder.oid) : `${OWN_PREFIX}_${holder.oid}`,
    );
    return name;
  }

  /**
   * Claims `NAME_OID` for a table whose name `rival` has. Stopping would not help: a rename on the
   * source comes later in the WAL than the clash.
   */
  #fallbackName(shape: TableShape, rival: TableShape): string {
    const root = rootOf(shape);
    const name = this.#claim(this.#nameOf(shape, `_${root.oid}`), shape);
    if (this.live(root.oid)?.name === name) return name;
    const [label, rivalLabel] = [shape, rival].map((table) => labelOf(table, rootOf(table)));
    this.warn(
      "CLICKHOUSE_CLASH",
      `Table ${label} is ${name} in ClickHouse, since ${rivalLabel} has ${this.#nameOf(shape)}. ` +
        "Rename one of them to give it a name of its own",
    );
    return name;
  }

  #nameOf(shape: TableShape, suffix?: string): string {
    return fitTableName(this.#context.sql.database, targetNameOf(shape), suffix);
  }

  #isLater(shapeLsn: string | undefined): boolean {
    return shapeLsn !== undefined && this.lsn < BigInt(shapeLsn);
  }
}

function mapSources({ sources }: Target, change: Partial<Source>): Target["sources"] {
  return Object.fromEntries(
    Object.entries(sources).map(([oid, source]) => [oid, { ...source, ...change }]),
  );
}

function isSame(a: unknown, b: unknown): boolean {
  return JSON.stringify(a) === JSON.stringify(b);
}
