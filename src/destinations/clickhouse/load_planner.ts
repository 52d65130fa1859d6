// Plans what a load does to the tables: when it must begin anew, and how its table takes the old one's place.

import type { TableShape } from "../../catalog/shape.ts";
import { successorStep } from "./migration.ts";
import { Planner } from "./planner.ts";
import { rootOf, type Target } from "./target.ts";

export class LoadPlanner extends Planner {
  /** Leaves the tables that hold these for readers, and has new ones take their places once they are loaded. */
  outdate(shapes: readonly TableShape[]): void {
    for (const shape of shapes) this.withdraw(rootOf(shape).oid);
  }

  /** Stops following the tables that have been set aside. */
  withdrawAside(): void {
    for (const { oid, isRetired } of this.allTargets()) {
      if (!isRetired && this.context.loads?.isAside(oid)) this.withdraw(oid);
    }
  }

  /** A table lacks some of its changes. Only its own load begins anew, if that is still under way. */
  loadAgain(oid: number, reason: string): void {
    const holder = this.holderOf(oid);
    const source = holder?.sources[oid];
    if (!holder || !source) return;
    if (!source.load || source.load.isSeedOnly) return this.setAside(holder.oid, reason);
    if (source.load.id === this.newLoad.id) return;
    this.steps.push(this.context.sql.clear(holder, oid));
    this.putSource(holder, oid, { ...source, load: this.newLoad });
  }

  /** The commit gives a table a new file, as VACUUM FULL does, whose rows may not be in the WAL. */
  noteNewFile(oid: number, file: number): void {
    const { tables } = this.context;
    const holder = this.holderOf(oid);
    if (!holder) return;
    const { load } = holder.sources[oid];
    const isStreamed = tables.startsEmpty(oid);
    const hasMoved = holder.isByTid
      ? !isStreamed || (tables.files.get(oid) ?? file) !== file
      : !isStreamed && load !== undefined && !load.isSeedOnly;
    if (hasMoved) this.loadAgain(oid, "it has no key, and its rows have moved to another file");
  }

  /** These tables are whole. A staged table that has no other load left takes its place. */
  endLoads(oids: readonly number[]): void {
    for (const oid of oids) {
      const holder = this.holderOf(oid);
      if (!holder) continue;
      const { ids, load, lacksRows } = holder.sources[oid];
      this.putSource(holder, oid, { ids, ...load?.isSeedOnly && lacksRows && { lacksRows } });
    }
    for (const target of this.allTargets()) {
      const isWhole = target.isStaged && !Object.values(target.sources).some(({ load }) => load);
      if (isWhole) this.blaming(target.oid, () => this.#publish(target));
    }
  }

  #publish(staged: Target): void {
    const { sql, tables, layouts } = this.context;
    const shape = tables.committed.get(Number(Object.keys(staged.sources)[0]));
    const wanted = shape && this.nameOf(shape);
    const former = this.formerOf(staged.oid, wanted);
    const { isStaged: _, ...target } = staged;
    if (shape && (layouts.choices.isLog(shape) || (former?.isLog && !former.isReplaceable))) {
      this.#publishAsLog(target, shape, former);
    } else if (former) {
      this.steps.push(
        sql.markReplaced(former.name),
        { kind: "exchange", from: former.name, to: staged.name },
        sql.drop(staged.name),
      );
      this.forget(former);
      this.put({ ...target, name: former.name });
    } else this.put(target);
    const published = this.live(staged.oid)!;
    if (shape) this.rename(published, this.claim(wanted!, shape));
    else if (!former) return this.discard(published);
    this.published.push(this.live(staged.oid)!.name);
  }

  /** The staged table has the rows as of the stream's position, so the log starts exactly there. */
  #publishAsLog(staged: Target, shape: TableShape, former: Target | undefined): void {
    const { sql } = this.context;
    // No load can bring back the changes that an earlier log has.
    const kept = former && { ...former, name: this.shelve({ ...former, isOutdated: undefined }) };
    const name = this.claim(this.nameOf(shape), shape);
    const log = { ...this.layOut(shape, name, "log", staged), sources: staged.sources };
    this.steps.push(
      kept ? successorStep(sql, kept, log) : sql.create(log),
      ...sql.sync(staged.name),
      sql.copy(staged, log, ({ id }) => staged.columns.find((column) => column.id === id)),
      sql.drop(staged.name),
    );
    this.put(log);
    if (!kept) return;
    this.warn("CLICKHOUSE_TABLE_KEPT", `The log ${name} starts anew. The old one is ${kept.name}`);
  }
}
