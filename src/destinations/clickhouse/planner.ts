// Plans the statements that bring targets into line with the source's tables. It does no I/O.

import type { TableShape } from "../../catalog/shape.ts";
import { isSameKey, matchColumns } from "../../schema/columns.ts";
import type { Lsn } from "../../wal/lsn.ts";
import { conversionOf, respells } from "./conversions.ts";
import { DeparturePlan } from "./departure_plan.ts";
import { withExactTexts, withFreeNames } from "./layout.ts";
import { alterSteps, rebuildSteps, successorStep } from "./migration.ts";
import type { PlanContext } from "./name_plan.ts";
import { OWN_PREFIX, STAGED_PREFIX } from "./names.ts";
import { regainsExpiredRows } from "./rules/placement.ts";
import { staleValues } from "./stale_values.ts";
import { canAlter, type Origin } from "./statements.ts";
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

/**
 * What a target is needed for. For a row, the target must have that row's key at once. At a commit, a
 * table that has lost its key may keep the old one, since another usually follows.
 */
export type Need = "commit" | "row";

/** What a new table is: one for readers, one that is filled out of their sight, or a log. */
type Use = "table" | "staged" | "log";

/** Each of ClickHouse's partitions has files of its own, and takes milliseconds of every insert into it. */
const MAX_OWN_PARTITIONS = 1000;

export class Planner extends DeparturePlan {
  /** The tables that it has begun to follow, and whose earlier rows it has no copy of. */
  readonly adopted = new Set<TableShape>();
  /** Every load that it begins has this id and LSN. */
  protected readonly newLoad: NonNullable<Source["load"]>;
  /** The partitions that have been moved out. Two roots that trade partitions would else loop. */
  readonly #movedOut = new Set<number>();

  /**
   * @param lsn Where the stream is.
   * @param needRebuild By root OID, the tables that have a user's index on a column that changes.
   */
  constructor(
    context: PlanContext,
    targets: ReadonlyMap<string, Target>,
    lsn: Lsn,
    private readonly needRebuild: ReadonlySet<number> = new Set(),
  ) {
    super(context, targets);
    this.newLoad = { id: crypto.randomUUID().slice(0, 8), lsn: `${lsn}` };
  }

  /** Makes a target that takes rows of this shape, and brings the table's rows to it. */
  place(shape: TableShape, need: Need): void {
    const root = rootOf(shape).oid;
    if (!this.#isAside(root)) this.blaming(root, () => this.#place(shape, need));
    const holder = this.#isAside(root) ? this.holderOf(shape.oid) : undefined;
    // It has been attached to a table that is set aside, or detached, and its old place gets no more rows.
    if (holder?.isPartitioned) this.release(holder, shape.oid);
    else if (holder) this.withdraw(holder.oid);
  }

  /** Removes a table's rows, which leaves nothing to load. A log keeps them. */
  clear(oid: number): void {
    const holder = this.holderOf(oid);
    if (!holder) return;
    if (!holder.isLog) this.steps.push(this.context.sql.clear(holder, oid));
    const { ids, load, lacksRows } = holder.sources[oid];
    if (load || lacksRows) this.putSource(holder, oid, { ids });
  }

  /** Makes these columns Nullable. */
  allowNulls(old: Target, ids: readonly number[]): Target {
    if (ids.length === 0) return old;
    const columns = old.columns.map((column) =>
      ids.includes(column.id) ? { ...column, isNullable: true } : column
    );
    return this.redefine(old, { columns: withFreeNames(columns) });
  }

  /** Gives these columns a place for the texts of values that do not fit. */
  allowExactTexts(old: Target, ids: readonly number[]): Target {
    if (ids.length === 0 || this.#isAside(old.oid)) return old;
    return this.redefine(old, { columns: withExactTexts(old.columns, ids) });
  }

  /** Changes how a table is stored, and none of its values. */
  redefine(old: Target, change: Partial<Pick<Target, "columns" | "isHashed">>): Target {
    const target = { ...old, ...change };
    this.#convert(old, target, ({ id }) => old.columns.find((column) => column.id === id));
    return this.live(old.oid) ?? target;
  }

  /** Moves the rows of partitions that the transaction detaches, before their root's target changes. */
  #moveDetached(shape: TableShape, need: Need): void {
    const { layouts, tables } = this.context;
    const old = this.live(rootOf(shape).oid);
    if (!old?.isPartitioned || old.isLog || !tables.pending) return;
    const columns = layouts.columnsOf(shape, old.key, false, old);
    if (isSameKey(this.#keyOf(shape), old.key) && isSame(columns, old.columns)) return;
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

  #place(shape: TableShape, need: Need): void {
    const { oid } = shape;
    const root = rootOf(shape).oid;
    const previous = this.holderOf(oid);
    if (previous && previous.oid !== root && !previous.isPartitioned) {
      // Its root may be about to take its name.
      this.rename(previous, `${OWN_PREFIX}_${oid}`);
    }
    this.#moveDetached(shape, need);
    const old = this.live(root);
    const bringsRows = previous !== undefined && previous.oid !== root;
    if (!old) this.#create(shape);
    else this.#reshape(old, shape, need !== "commit" || bringsRows);
    if (this.#isAside(root)) return;
    const name = this.nameOf(shape);
    if (old && need !== "row" && name !== old.name && !old.isStaged) {
      this.rename(this.live(root)!, this.claim(name, shape));
    }
    const holder = this.holderOf(oid);
    if (!holder) this.adopted.add(shape);
    else if (holder.oid !== root) this.#move(shape, holder, this.live(root)!);
    if (!this.#isAside(root)) this.#record(shape, holder?.sources[oid]);
  }

  /** Notes that a table's target holds it, and begins its load if it needs one. */
  #record(shape: TableShape, earlier: Source | undefined): void {
    const target = this.live(rootOf(shape).oid)!;
    const ids = idsOf(shape);
    const isAdopted = this.adopted.has(shape);
    const lacksRows = isAdopted
      ? this.context.tables.hasEarlierRows(shape.oid)
      : earlier?.lacksRows;
    const load = isAdopted && lacksRows ? this.#loadOf(shape, target) : undefined;
    // Without TIDs, a row that is both streamed and copied would be there twice.
    if (load && !load.isSeedOnly && !target.isLog && !target.isByTid && target.key.length === 0) {
      return this.setAside(target.oid, "it has no key, and a partition has joined it");
    }
    const old = target.sources[shape.oid];
    const source = { ...old, ids, ...lacksRows && { lacksRows }, ...load && { load } };
    if (!isSame(source, old)) this.putSource(target, shape.oid, source);
  }

  /** The load of a table that is followed from now on, and has earlier rows. */
  #loadOf(shape: TableShape, target?: Target): Source["load"] {
    const { loads, tables } = this.context;
    const load = this.newLoad;
    if (!loads) return undefined;
    if (loads.isInitial || target?.isStaged || !tables.newcomers.has(shape.oid)) return load;
    return loads.needsSeed(shape) ? { ...load, isSeedOnly: true } : undefined;
  }

  #create(shape: TableShape): void {
    const { layouts, sql, tables, loads } = this.context;
    const { oid } = rootOf(shape);
    const final = tables.final(shape.oid);
    const name = this.nameOf(final && rootOf(final).oid === oid ? final : shape);
    const former = loads && this.formerOf(oid, name);
    const isLog = layouts.choices.isLog(shape);
    const load = tables.hasEarlierRows(shape.oid) ? this.#loadOf(shape) : undefined;
    // A log cannot tell a row that was copied from one that was streamed, so its rows are staged too.
    const isStaged = former || (isLog && load && !load.isSeedOnly && !this.holderOf(shape.oid));
    if (!isStaged) {
      const target = this.layOut(shape, this.claim(name, shape), isLog ? "log" : "table");
      this.steps.push(sql.create(target));
      return this.put(target);
    }
    const like = former?.isReplaceable ? undefined : former;
    const staged = this.layOut(shape, `${STAGED_PREFIX}${oid}`, "staged", like);
    this.steps.push(sql.drop(staged.name));
    this.steps.push(
      former && !former.isLog ? successorStep(sql, former, staged) : sql.create(staged),
    );
    this.awaited.set(name, oid);
    this.put(staged);
  }

  /** A new target with no sources. It keeps the types that `like` has chosen. */
  protected layOut(shape: TableShape, name: string, use: Use, like?: Target): Target {
    const { layouts, loads, tables } = this.context;
    const { oid } = rootOf(shape);
    const isLog = use === "log";
    const partitionCount = oid === shape.oid ? 0 : tables.finalsUnder(oid).length;
    const own = this.#keyOf(shape);
    const key = isLog || (loads && !this.#isSharedKey(shape, own)) ? [] : own;
    const columns = layouts.columnsOf(shape, key, isLog, like?.isLog ? undefined : like);
    const target = {
      oid,
      name,
      columns: withExactTexts(columns),
      key,
      isLog,
      isPartitioned: oid !== shape.oid,
      sources: {},
      ...partitionCount > MAX_OWN_PARTITIONS && { sharesPartitions: true },
      ...loads && !isLog && key.length === 0 && { isByTid: true },
      ...use === "staged" && { isStaged: true },
    };
    return layouts.withRule(target, shape, like);
  }

  #reshape(old: Target, shape: TableShape, mustFitKey: boolean): void {
    const { layouts, sql, tables, loads } = this.context;
    const isLog = old.isLog || (layouts.choices.isLog(shape) && !old.isStaged);
    const key = isLog ? [] : this.#keyFor(old, shape, mustFitKey);
    const columns = layouts.columnsOf(shape, key, isLog, old);
    const target = { ...layouts.withRule({ ...old, isLog, key, columns }, shape, old) };
    if (isLog || key.length > 0) delete target.isHashed;
    if (isLog || key.length > 0 || !loads) delete target.isByTid;
    if (isSame(layoutOf(target), layoutOf(old))) return;
    const oids = Object.keys(old.sources).map(Number);
    const { kept } = matchColumns(old.columns, target.columns);
    const origin: Origin = (column) =>
      kept.find(({ after }) => after.id === column.id)?.before ??
        this.#defaultOf([shape, ...oids.flatMap((oid) => tables.final(oid) ?? [])], column);
    const isConvertible = kept.every(({ before, after }) => conversionOf(before, after));
    const isRewritten = (oid: number): boolean =>
      tables.cleared.has(oid) || tables.isBeingDropped(oid) ||
      (tables.definitionOf(oid)?.hasNewFile ?? false);
    if (loads && !old.isLog && regainsExpiredRows(old, target)) {
      return this.setAside(
        old.oid,
        "its TTL has changed, and rows may have expired under the old one",
      );
    }
    if (isConvertible && !old.isLog) {
      const stale = staleValues(tables, target, shape, origin);
      if (loads && regainsColumn(old, shape)) {
        return this.setAside(old.oid, "its rows in ClickHouse lack a column that is copied now");
      }
      if (loads && stale.length > 0) {
        return this.setAside(old.oid, "ClickHouse cannot work out a column's new values");
      }
      this.warnings.push(...stale);
    }
    if (isConvertible) return this.#convert(old, target, origin);
    if (oids.every(isRewritten)) this.steps.push(...rebuildSteps(sql, old, target));
    else if (loads) return this.setAside(old.oid, "its rows cannot be converted to its new types");
    else {
      const name = this.shelve(old);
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
    const { sql } = this.context;
    const isInPlace = canAlter(old, target) && !this.needRebuild.has(old.oid);
    // A rebuild leaves out the tombstones that bury copied rows, and converts values that may be newer.
    const isLoading = Object.values(old.sources).some(({ load }) => load && !load.isSeedOnly);
    if (isInPlace || !isLoading) {
      this.steps.push(...(isInPlace ? alterSteps : rebuildSteps)(sql, old, target, origin));
      this.put(target);
    } else if (old.isStaged) {
      // Setting it aside would forget the change, and the next load could need it again without end.
      const sources = mapSources(target, { lacksRows: true, load: this.newLoad });
      this.steps.push(...rebuildSteps(sql, old, target));
      this.put({ ...target, sources });
    } else this.setAside(old.oid, "it was altered during its load");
  }

  /** A primary key is of no use if changes come without it. With a server, TIDs then serve instead. */
  #keyOf(shape: TableShape): number[] {
    const { loads, layouts } = this.context;
    return loads && layouts.choices.lacksOldRows(shape) ? [] : keyOf(shape);
  }

  /** The target's next key. A dropped key is kept until a row comes, since another usually follows. */
  #keyFor(old: Target, shape: TableShape, mustFit: boolean): readonly number[] {
    const key = this.#keyOf(shape);
    if (isSameKey(key, old.key)) return old.key;
    if (key.length > 0 && this.#isSharedKey(shape, key)) return key;
    const ids = idsOf(shape);
    return mustFit || old.key.some((id) => !ids.includes(id)) ? [] : old.key;
  }

  /** Whether the other partitions of a table's root have this key, before or after the commit. */
  #isSharedKey(shape: TableShape, key: readonly number[]): boolean {
    const { tables } = this.context;
    if (shape.ancestors.length === 0) return true;
    return tables.everyUnder(rootOf(shape).oid, (final) =>
      final.oid === shape.oid ||
      [final, tables.committed.get(final.oid) ?? final].some((each) =>
        isSameKey(this.#keyOf(each), key)
      ));
  }

  /** Asks each partition, since one that is newer than the column has no default for older rows. */
  #defaultOf(shapes: readonly TableShape[], column: TargetColumn): string | undefined {
    for (const shape of shapes) {
      if (rootOf(shape).oid !== rootOf(shapes[0]).oid) continue;
      const literal = this.context.layouts.defaultOf(shape, column);
      if (literal !== undefined) return literal;
    }
    return undefined;
  }

  /** Moves a table's rows to another target, since it has been attached or detached. */
  #move(shape: TableShape, from: Target, to: Target): void {
    const { sql, layouts, loads } = this.context;
    const { oid } = shape;
    const ids = idsOf(shape);
    const oldId = ({ id }: TargetColumn): number => from.sources[oid].ids[ids.indexOf(id)];
    const oldOf = (column: TargetColumn): TargetColumn | undefined =>
      from.columns.find(({ id }) => id === oldId(column));
    const isConvertible = !from.isLog && to.columns.every((column) => {
      const old = oldOf(column);
      return old ? conversionOf(old, column) : !oldId(column);
    });
    // The rows of a load that is under way are incomplete, and only a load can give rows their TIDs.
    const { load } = from.sources[oid];
    const isRespelt = (column: TargetColumn): boolean => respells(oldOf(column) ?? column, column);
    const needsLoad = loads && (from.placement?.ttl || to.columns.some(isRespelt));
    const isUsable = isConvertible && !load && !needsLoad && (from.isByTid || !to.isByTid) &&
      !(to.isStaged && from.sources[oid].lacksRows);
    if (isUsable) {
      // With NOT NULL ... NOT VALID, rows can bring NULLs to a column that seems to take none.
      const risky = layouts.texts.major < 18
        ? []
        : to.columns.filter((column) =>
          !column.isNullable && !to.key.includes(column.id) && oldOf(column)?.isNullable
        );
      const exact = to.columns.filter((column) => !column.exactName && oldOf(column)?.exactName);
      const widened = this.allowExactTexts(this.allowNulls(to, idsIn(risky)), idsIn(exact));
      if (this.#isAside(to.oid)) return;
      const origin: Origin = (column) => oldOf(column) ?? layouts.defaultOf(shape, column);
      this.steps.push(
        ...sql.sync(from.name),
        sql.insertSelect(sql.copy(from, widened, origin, oid)),
      );
    } else this.adopted.add(shape);
    if (from.isPartitioned) return this.release(from, oid);
    if (isUsable || (loads && !from.isLog)) this.discard(from);
    else this.shelve(from, targetNameOf({ ...shape, ancestors: [] }));
  }

  #isAside(root: number): boolean {
    return this.reasons.has(root) || (this.context.loads?.isAside(root) ?? false);
  }
}

/** Whether a column that was left out is chosen now. The rows that are there lack its values. */
function regainsColumn({ sources }: Target, shape: TableShape): boolean {
  const ids = idsOf(shape);
  return sources[shape.oid]?.ids.some((id, index) => id === 0 && ids[index] > 0) ?? false;
}

function idsIn(columns: readonly TargetColumn[]): number[] {
  return columns.map(({ id }) => id);
}

function layoutOf(target: Target): unknown {
  const { isLog, isByTid, key, columns, placement, commitTimeName, rule } = target;
  return [isLog, isByTid, key, columns, placement, commitTimeName, rule];
}

function mapSources({ sources }: Target, change: Partial<Source>): Target["sources"] {
  return Object.fromEntries(
    Object.entries(sources).map(([oid, source]) => [oid, { ...source, ...change }]),
  );
}

function isSame(a: unknown, b: unknown): boolean {
  return JSON.stringify(a) === JSON.stringify(b);
}
