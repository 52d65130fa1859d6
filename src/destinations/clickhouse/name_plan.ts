// The part of a plan that gives each table its name. Tables can swap names, or be dropped and made
// again, in one transaction.

import type { TableShape } from "../../catalog/shape.ts";
import type { Layouts } from "./layout.ts";
import { fitTableName, OWN_PREFIX } from "./names.ts";
import { Plan } from "./plan.ts";
import type { SourceTables } from "./source_tables.ts";
import type { Statements } from "./statements.ts";
import { labelOf, rootOf, type Target } from "./target.ts";

export interface PlanContext {
  readonly sql: Statements;
  readonly layouts: Layouts;
  readonly tables: SourceTables;
  readonly dropsTables: boolean;
  /** Absent if there is no server to load from. */
  readonly loads?: LoadPolicy;
}

export interface LoadPolicy {
  /** Whether the tables that a run finds chosen are loaded. Those that come by DDL always are. */
  readonly isInitial: boolean;
  /** Whether a table's long values must be copied to the chunk store. */
  needsSeed(table: TableShape): boolean;
  isAside(root: number): boolean;
}

export class NamePlan extends Plan {
  constructor(protected readonly context: PlanContext, targets: ReadonlyMap<string, Target>) {
    super(context.sql, targets);
  }

  /**
   * The source tables that are copied as `NAME_OID` because another table had `NAME`. Placing them
   * again gives them `NAME` if it has become free.
   */
  sourcesWithFallbackNames(): number[] {
    const { committed } = this.context.tables;
    return this.allTargets()
      .filter(({ name, oid }) => name.endsWith(`_${oid}`))
      .flatMap(({ name, oid, sources }) =>
        Object.keys(sources).map(Number).filter((source) =>
          committed.has(source) && this.nameOf(committed.get(source)!, `_${oid}`) === name
        )
      );
  }

  protected nameOf(shape: TableShape, suffix?: string): string {
    const { sql, layouts } = this.context;
    return fitTableName(sql.database, layouts.choices.rules.nameOf(shape), suffix);
  }

  /** Frees a name and returns it, or returns another if a table that stays has the same claim. */
  protected claim(name: string, shape: TableShape): string {
    const { tables, dropsTables } = this.context;
    const holder = this.named(name);
    if (holder && holder === this.live(rootOf(shape).oid)) return name;
    if (!holder) {
      this.claimed.add(name);
      return name;
    }
    // A table that waits to be loaded again keeps its name as if it were followed.
    const finals = holder.isOutdated
      ? tables.finalsUnder(holder.oid)
      : Object.keys(holder.sources).flatMap((oid) => tables.final(Number(oid)) ?? []);
    const rival = finals.find((final) =>
      rootOf(final).oid === holder.oid && this.nameOf(final) === name
    );
    if (rival && holder.oid !== rootOf(shape).oid) return this.#fallbackName(shape, rival);
    if (holder.isRetired) {
      this.shelve(holder);
      return name;
    }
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
    const name = this.claim(this.nameOf(shape, `_${root.oid}`), shape);
    if (this.live(root.oid)?.name === name) return name;
    const [label, rivalLabel] = [shape, rival].map((table) => labelOf(table, rootOf(table)));
    this.warn(
      "CLICKHOUSE_CLASH",
      `Table ${label} is ${name} in ClickHouse, since ${rivalLabel} has ${this.nameOf(shape)}. ` +
        "Rename one of them to give it a name of its own",
    );
    return name;
  }
}
