// The way out when ClickHouse refuses a step that is already in the journal.
//
// The step is tried again at each start, since most causes can be put right. If the tables that it
// concerns hold nothing worth keeping, it is given up instead, with the later steps that build on it.
// Those tables are then made anew like any that the sink does not have.

import { WalsieveError } from "../../errors.ts";
import { fitTableName, freeName, OWN_PREFIX, VIRTUAL_COLUMNS } from "./names.ts";
import { quoteName } from "./quote.ts";
import type { Statements } from "./statements.ts";
import { type Step, tablesOf } from "./steps.ts";
import type { Target } from "./target.ts";

/** What giving up a step entails. */
export interface Fallout {
  /** The tables that are left in an unknown state. */
  readonly tables: ReadonlySet<string>;
  /** The later steps that concern none of them. */
  readonly rest: readonly Step[];
}

/** The first of `steps` is the one that was refused. */
export function falloutOf(steps: readonly Step[], database: string): Fallout {
  const tables = new Set(tablesOf(steps[0], database));
  const rest: Step[] = [];
  for (const step of steps.slice(1)) {
    const names = tablesOf(step, database);
    if (names.some((name) => tables.has(name))) names.forEach((name) => tables.add(name));
    else rest.push(step);
  }
  return { tables, rest };
}

/** Whether this is a table that a rebuild is still filling, or has finished with. */
export function isScratch(name: string): boolean {
  return name.startsWith(`${OWN_PREFIX}_new`);
}

/** Adds the second way out to ClickHouse's refusal. `atStake` are the tables that block it. */
export function withWayOut(refusal: WalsieveError, atStake: readonly string[]): WalsieveError {
  const wayOut = atStake.length === 0
    ? "Or leave the table out with -o tables="
    : `Or drop ${atStake.join(" and ")} in ClickHouse, and run with --initial-load`;
  return new WalsieveError(refusal.code, refusal.message, `${refusal.remedy}. ${wayOut}`);
}

/**
 * A journal of format 1 may be stuck at a name that ClickHouse refuses. This puts usable names in
 * their place, and returns the steps and the targets that it has changed.
 */
export function withUsableNames(
  steps: readonly Step[],
  targets: readonly Target[],
  sql: Statements,
): { steps: Step[]; renamed: [old: Target, current: Target][] } {
  let texts = steps.map(String);
  const replace = (old: string, current: string): boolean => {
    const isUsed = old !== current && texts.some((text) => text.includes(old));
    if (isUsed) texts = texts.map((text) => text.replaceAll(old, () => current));
    return isUsed;
  };
  const taken = new Set(targets.flatMap(({ columns }) => columns.map(({ name }) => name)));
  const columnNames = new Map<string, string>();
  for (const name of VIRTUAL_COLUMNS) {
    const usable = freeName(`${name}_`, taken);
    if (replace(` ${quoteName(name)}`, ` ${quoteName(usable)}`)) columnNames.set(name, usable);
    if (replace(`(${quoteName(name)}`, `(${quoteName(usable)}`)) columnNames.set(name, usable);
  }
  const renamed: [Target, Target][] = [];
  for (const target of targets) {
    const usable = fitTableName(sql.database, target.name);
    const name = replace(sql.table(target.name), sql.table(usable)) ? usable : target.name;
    if (name === target.name && !target.columns.some(({ name }) => columnNames.has(name))) continue;
    const columns = target.columns.map((column) => ({
      ...column,
      name: columnNames.get(column.name) ?? column.name,
    }));
    renamed.push([target, { ...target, name, columns }]);
  }
  return { steps: texts, renamed };
}
