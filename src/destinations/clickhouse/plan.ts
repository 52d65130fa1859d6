// A change to ClickHouse's tables while it is being planned: its steps, and the tables as those leave them.

import type { Warning } from "../../base/errors.ts";
import { keyOfSource, keyOfTarget } from "./journal_entries.ts";
import { fitTableName } from "./names.ts";
import type { Statements } from "./statements.ts";
import type { Step } from "./steps.ts";
import type { Target } from "./target.ts";

export class Plan {
  readonly steps: Step[] = [];
  readonly changes = new Map<string, Target | undefined>();
  readonly warnings: Warning[] = [];
  /** The table names that the plan takes. No table of a user's may have one of them. */
  readonly claimed = new Set<string>();
  readonly #sql: Statements;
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
  protected setAside(target: Target, stem = target.name): string {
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
