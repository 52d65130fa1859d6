// What to do when ClickHouse refuses a step that is already in the journal.
//
// The step is tried again at each start, since most causes can be put right. If its tables have been
// dropped or left out, or are about to be loaded again, it is skipped instead, together with the
// later steps on those tables. They are then made anew, like any that the sink does not have.

import { WalsieveError } from "../../base/errors.ts";
import { fitTableName, freeName, OWN_PREFIX, STAGED_PREFIX, VIRTUAL_COLUMNS } from "./names.ts";
import { quoteName } from "./quote.ts";
import type { Statements } from "./statements.ts";
import { type Step, tablesOf } from "./steps.ts";
import { metaColumnsOf, storedColumnsOf, type Target } from "./target.ts";
import { tokensOf } from "./tokens.ts";
import { TEXT } from "./types.ts";

/** `MaxHeapAttributeNumber`. No column of the source has a greater id. */
const MAX_ATTNUM = 1600;

/** Whether ClickHouse has refused a statement, as opposed to being out of reach. */
export function isRefusal(error: unknown): error is WalsieveError {
  return error instanceof WalsieveError && error.code === "CLICKHOUSE_REFUSED";
}

/** The result of skipping a refused step. */
export interface SkipResult {
  /** The tables that are left half changed. */
  readonly tables: ReadonlySet<string>;
  /** The later steps that use none of those tables, and so can still run. */
  readonly rest: readonly Step[];
}

/** Skips the first of `steps`, and each later one that shares a table with a skipped one. */
export function skipFirstStep(steps: readonly Step[], database: string): SkipResult {
  const tables = new Set(tablesOf(steps[0], database));
  const rest: Step[] = [];
  for (const step of steps.slice(1)) {
    const names = tablesOf(step, database);
    if (names.some((name) => tables.has(name))) names.forEach((name) => tables.add(name));
    else rest.push(step);
  }
  return { tables, rest };
}

/** The name that these steps would have left a table with. Undefined if they would have dropped it. */
export function nameAfter(
  name: string,
  steps: readonly Step[],
  database: string,
): string | undefined {
  for (const step of steps) {
    if (typeof step !== "string" || !/^(RENAME|DROP) TABLE /.test(step)) continue;
    const [from, to] = tablesOf(step, database);
    if (from !== name) continue;
    if (to === undefined) return undefined;
    name = to;
  }
  return name;
}

/**
 * A table whose change has failed may have columns of its old layout, of its new one and of the steps
 * between. This adds them all to its target, so that its successor takes none of them for a user's.
 *
 * @param planned The targets as the change would have left them.
 */
export function withStrayColumns(
  target: Target,
  planned: readonly Target[],
  steps: readonly Step[],
  database: string,
): Target {
  const namesOf = (each: Target): string[] => [
    ...storedColumnsOf(each.columns).map(({ name }) => name),
    ...metaColumnsOf(each).map(([name]) => name),
  ];
  const own = steps.filter((step) => tablesOf(step, database).includes(target.name));
  const known = new Set(namesOf(target));
  const strays = new Set([
    ...planned.filter(({ oid }) => oid === target.oid).flatMap(namesOf),
    ...own.flatMap(columnsIn),
  ].filter((name) => !known.has(name)));
  const firstId = Math.max(MAX_ATTNUM, ...target.columns.map(({ id }) => id)) + 1;
  const columns = Array.from(
    strays,
    (name, index) => ({ id: firstId + index, name, type: TEXT, isNullable: false, form: "" }),
  );
  return { ...target, columns: [...target.columns, ...columns] };
}

/** The columns that a step drops, renames or replaces. */
function columnsIn(step: Step): string[] {
  if (typeof step !== "string") return step.kind === "create" ? step.fates.map(([old]) => old) : [];
  const tokens = / (DROP|RENAME) COLUMN /.test(step) ? tokensOf(step) : [];
  return tokens.filter((_, index) => ["EXISTS", "TO"].includes(tokens[index - 1]?.word))
    .map(({ name }) => name!);
}

/** Whether this is a table that a rebuild or a load is still filling, or has finished with. */
export function isScratch(name: string): boolean {
  return name.startsWith(`${OWN_PREFIX}_new`) || name.startsWith(STAGED_PREFIX);
}

/** Whether a table has been moved out of the way under its OID, only for these steps to drop it. */
export function isParkedForDrop(name: string, steps: readonly Step[], database: string): boolean {
  const isParked = new RegExp(`^${OWN_PREFIX}_\\d+$`).test(name);
  return isParked && nameAfter(name, steps, database) === undefined;
}

/** Adds a remedy that has the step skipped. `userTables` are its tables that users can read. */
export function withSkipRemedy(
  refusal: WalsieveError,
  userTables: readonly string[],
): WalsieveError {
  const remedy = userTables.length === 0
    ? "Or leave the table out with --exclude-table"
    : `Or drop ${userTables.join(" and ")} in ClickHouse, and run again`;
  return new WalsieveError(refusal.code, refusal.message, `${refusal.remedy}. ${remedy}`);
}

/** ClickHouse refuses an insert if a view on the table fails, as on a column that was renamed. */
export function withViewRemedy(refusal: WalsieveError): WalsieveError {
  const view = /while pushing to view ((?:`(?:\\.|[^`\\])*`|\w+)\.(?:`(?:\\.|[^`\\])*`|\w+))/
    .exec(refusal.message)?.[1];
  if (view === undefined) return refusal;
  const remedy =
    `${refusal.remedy}. If the view's query no longer fits its table, change it with ` +
    `ALTER TABLE ${view} MODIFY QUERY, or drop the view`;
  return new WalsieveError(refusal.code, refusal.message, remedy);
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
