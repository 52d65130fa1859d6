// A change to ClickHouse's tables while it is being planned: its steps, and the tables as those leave them.

import type { WalsieveError, Warning } from "../../base/errors.ts";
import { keyOfSource, keyOfTarget } from "./journal_entries.ts";
import { isTableFault } from "./load/aside.ts";
import { fitTableName } from "./names.ts";
import type { Statements } from "./statements.ts";
import type { Step } from "./steps.ts";
import type { Source, Target } from "./target.ts";

/** An error that concerns one table or root, so that the others can do without it. */
export class TableFault extends Error {
  constructor(readonly root: number, override readonly cause: WalsieveError) {
    super(cause.message);
  }

  /** Leaves any other error as it is. */
  static of(root: number, error: unknown): unknown {
    return isTableFault(error) ? new TableFault(root, error) : error;
  }
}

export class Plan {
  readonly steps: Step[] = [];
  readonly changes = new Map<string, Target | undefined>();
  readonly warnings: Warning[] = [];
  /** The table names that the plan takes. No table of a user's may have one of them. */
  readonly claimed = new Set<string>();
  /** The names that staged tables are to get, each with its root. */
  readonly awaited = new Map<string, number>();
  /** By root OID, the tables that it sets aside, each with what completes "It is loaded again, because". */
  readonly reasons = new Map<number, string>();
  /** The names of the tables that it takes out of staging. */
  readonly published: string[] = [];
  readonly #sql: Statements;
  /** The lists of sources that the plan has made itself, and so may change in place. */
  readonly #ownSources = new WeakSet<Target["sources"]>();
  readonly #targets: Map<string, Target>;
  /** By source, the key of the target that holds its rows. */
  readonly #holders = new Map<number, string>();

  constructor(sql: Statements, targets: ReadonlyMap<string, Target>) {
    this.#sql = sql;
    this.#targets = new Map(targets);
    for (const target of targets.values()) this.#index(target);
  }

  get isEmpty(): boolean {
    return this.changes.size === 0 && this.steps.length === 0;
  }

  /** The target that has a source table's rows. */
  holderOf(oid: number): Target | undefined {
    const target = this.#targets.get(this.#holders.get(oid) ?? "");
    return target?.sources[oid] && target;
  }

  forget(target: Target): void {
    this.#targets.delete(keyOfTarget(target));
    this.changes.set(keyOfTarget(target), undefined);
  }

  /** The list is a copy, so the plan can be changed while it is walked. */
  protected allTargets(): Target[] {
    return [...this.#targets.values()];
  }

  /** The target that follows a table, or the root of its partitions. */
  protected live(root: number): Target | undefined {
    return this.#targets.get(keyOfSource(root));
  }

  protected named(name: string): Target | undefined {
    return this.#targets.values().find((target) => target.name === name);
  }

  protected put(target: Target): void {
    const key = keyOfTarget(target);
    this.#targets.set(key, target);
    this.changes.set(key, target);
    this.#index(target);
  }

  /** Copying the list for each of thousands of partitions would take quadratic time. */
  protected putSource(target: Target, oid: number, source: Source): void {
    if (!this.#ownSources.has(target.sources)) {
      target = { ...target, sources: { ...target.sources } };
      this.#ownSources.add(target.sources);
      this.put(target);
    }
    target.sources[oid] = source;
    this.#holders.set(oid, keyOfTarget(target));
  }

  /** Runs a part of the planning that concerns one table or root. */
  protected blaming(root: number, work: () => void): void {
    try {
      work();
    } catch (error) {
      throw TableFault.of(root, error);
    }
  }

  /** The table that a load of this root is to replace. `name` is what the new one will be called. */
  protected formerOf(root: number, name: string | undefined): Target | undefined {
    const namesake = name === undefined ? undefined : this.named(name);
    return this.#targets.values().find(({ isOutdated, oid }) => isOutdated && oid === root) ??
      (namesake?.isReplaceable ? namesake : undefined);
  }

  protected discard(target: Target): void {
    this.steps.push(this.#sql.drop(target.name));
    this.forget(target);
  }

  /** Stops following a root until it is loaded again. Readers keep what they have been seeing. */
  protected withdraw(root: number): void {
    const target = this.live(root);
    if (target?.isStaged) this.discard(target);
    else if (target) this.retire({ ...target, isOutdated: true });
  }

  protected setAside(root: number, reason: string): void {
    this.reasons.set(root, reason);
    this.withdraw(root);
  }

  protected rename(target: Target, name: string): void {
    if (target.name === name) return;
    this.steps.push(this.#sql.rename(target.name, name));
    this.put({ ...target, name });
  }

  /** Keeps a table, and stops following its source. */
  protected retire(target: Target): void {
    this.forget(target);
    this.put({ ...target, sources: {}, isRetired: true });
  }

  /** Retires a table under another name, and returns that. */
  protected shelve(target: Target, stem = target.name): string {
    const name = this.spareName(stem, target.oid);
    this.steps.push(this.#sql.rename(target.name, name));
    this.forget(target);
    this.put({ ...target, name, sources: {}, isRetired: true, isReplaceable: undefined });
    return name;
  }

  /** Claims a name of the form `STEM_old_OID`. */
  protected spareName(stem: string, oid: number): string {
    const { database } = this.#sql;
    let suffix = `_old_${oid}`;
    while (this.named(fitTableName(database, stem, suffix))) suffix += "_";
    const name = fitTableName(database, stem, suffix);
    this.claimed.add(name);
    return name;
  }

  protected warn(code: string, message: string): void {
    this.warnings.push({ code, message });
  }

  #index(target: Target): void {
    const key = keyOfTarget(target);
    for (const oid in target.sources) this.#holders.set(Number(oid), key);
  }
}
