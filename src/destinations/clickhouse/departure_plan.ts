// The part of a plan that deals with tables whose sources have gone: dropped, detached or no longer chosen.

import type { TableShape } from "../../catalog/shape.ts";
import { NamePlan } from "./name_plan.ts";
import { rootOf, type Target } from "./target.ts";

export class DeparturePlan extends NamePlan {
  /** Retires another source's tables, and marks those whose names `shapes` need as replaceable. */
  supersede(shapes: readonly TableShape[]): void {
    const names = new Set(shapes.map((shape) => this.nameOf(shape)));
    for (const target of this.allTargets()) {
      const isReplaceable = (!target.isRetired || !!target.isOutdated) && names.has(target.name);
      if (target.isStaged) this.discard(target);
      else this.retire({ ...target, isReplaceable, isOutdated: undefined });
    }
  }

  /** Deals with the targets and partitions whose sources have gone. */
  sweep(): void {
    for (const target of this.allTargets()) if (!target.isRetired) this.#sweepFollowed(target);
    for (const target of this.allTargets()) {
      if (target.isOutdated && !this.live(target.oid)) this.#sweepOutdated(target);
    }
  }

  /** Removes a partition, and its rows unless the target is a log. */
  protected release(target: Target, oid: number): void {
    const { [oid]: _, ...sources } = target.sources;
    if (!target.isLog) this.steps.push(this.context.sql.clear(target, oid));
    this.put({ ...target, sources });
  }

  #sweepFollowed(target: Target): void {
    const { tables } = this.context;
    const hasLeft = (oid: number): boolean => (tables.gone.get(oid) ?? "left") === "left";
    const oids = Object.keys(target.sources).map(Number);
    const parted = oids.filter((oid) => !tables.committed.has(oid));
    const isDropped = tables.gone.get(target.oid) === "dropped";
    // A partitioned table that loses its last partition is still there, and empty.
    const isLeft = oids.length > 0 && parted.length === oids.length &&
      (!target.isPartitioned || oids.some(hasLeft));
    if (isDropped || isLeft) return this.#end(target, isDropped);
    for (const oid of parted) this.release(this.holderOf(oid)!, oid);
    if (!parted.some(hasLeft)) return;
    this.warn(
      "TABLE_WITHOUT_WAL",
      `ClickHouse's ${target.name} lacks a partition that is now unlogged or not chosen`,
    );
  }

  /** A table that waits to be loaded again never will be, if the commit leaves nothing to load. */
  #sweepOutdated(target: Target): void {
    const { tables, sql } = this.context;
    const { oid, isLog, isPartitioned } = target;
    if (tables.isBeingDropped(oid)) return this.#end(target, true);
    const before = [...tables.pending?.before.values() ?? []]
      .filter((shape) => rootOf(shape).oid === oid);
    const isChanged = before.length > 0 || tables.definitionOf(oid) !== undefined;
    if (!isChanged || tables.finalsUnder(oid).length > 0) return;
    const isAttached = !isPartitioned && tables.committed.has(oid);
    const isEmptied = isPartitioned && !before.some((each) => tables.gone.get(each.oid) === "left");
    if (isAttached && !isLog) this.discard(target);
    else if (!isEmptied) this.#end(target, false);
    else if (!isLog) this.steps.push(sql.truncate(target.name));
  }

  #end(target: Target, isDropped: boolean): void {
    if (target.isStaged || (isDropped && this.context.dropsTables)) return this.discard(target);
    this.retire({ ...target, isOutdated: undefined });
    this.warn(
      "CLICKHOUSE_TABLE_KEPT",
      `ClickHouse's ${target.name} is kept and no longer followed: its source is ` +
        `${isDropped ? "dropped" : "unlogged or not chosen"}`,
    );
  }
}
