// The steps that take one table from an old layout to a new one.

import { OWN_PREFIX } from "./names.ts";
import { matchStoredColumns, type Origin, partsFrom, type Statements } from "./statements.ts";
import type { CreateStep, Step } from "./steps.ts";
import type { ColumnFates } from "./table_definition.ts";
import { metaColumnsOf, type StoredColumn, storedColumnsOf, type Target } from "./target.ts";

/** Changes a table in place, where {@link canAlter} allows that. */
export function alterSteps(sql: Statements, old: Target, target: Target, origin: Origin): Step[] {
  return sql.alter(old, target, defaultsOf(origin));
}

/**
 * Makes a new table with all that users have added to the old one, and puts it in the old one's
 * place. With `origin`, it gets the old one's rows first.
 */
export function rebuildSteps(
  sql: Statements,
  old: Target,
  target: Target,
  origin?: Origin,
): Step[] {
  const fresh = { ...target, name: `${OWN_PREFIX}_new_${target.oid}` };
  return [
    successorStep(sql, old, fresh, origin),
    ...origin ? [...sql.sync(old.name), sql.copy(old, fresh, origin)] : [],
    sql.markReplaced(old.name),
    { kind: "exchange", from: old.name, to: fresh.name },
    sql.drop(fresh.name),
  ];
}

/** Makes an empty table with all that users have added to the old one. */
export function successorStep(
  sql: Statements,
  old: Target,
  target: Target,
  origin?: Origin,
): CreateStep {
  const statement = sql.create(target, origin && defaultsOf(origin));
  const compactColumns = old.columns.filter(({ type }) => type.isCompact).map(({ name }) => name);
  return {
    kind: "create",
    from: old.name,
    to: target.name,
    statement,
    fates: fatesOf(old, target),
    ...old.rule && { ruled: { hasTtl: old.placement?.ttl !== undefined, compactColumns } },
  };
}

/** Columns are matched by their ids. Those of another source's table can be matched only by name. */
export function fatesOf(old: Target, target: Target): ColumnFates {
  const keyOf = ({ id, name }: StoredColumn): number | string => old.isReplaceable ? name : id;
  const names = new Map(storedColumnsOf(target.columns).map((each) => [keyOf(each), each.name]));
  const meta = metaColumnsOf(target).map(([name]) => name);
  const fates: ColumnFates = [];
  for (const each of storedColumnsOf(old.columns)) {
    fates.push([each.name, names.get(keyOf(each)) ?? null]);
  }
  for (const [name] of metaColumnsOf(old)) {
    if (name === old.commitTimeName) fates.push([name, target.commitTimeName ?? null]);
    else fates.push([name, meta.includes(name) ? name : null]);
  }
  return fates;
}

/** The old columns that are dropped, renamed or given another type. */
export function changedColumns(old: Target, target: Target): Set<string> {
  const { dropped, kept } = matchStoredColumns(old, target);
  const altered = kept
    .filter(({ before, after }) => before.name !== after.name || before.sqlType !== after.sqlType)
    .map(({ before }) => before);
  return new Set([...dropped, ...altered].map(({ name }) => name));
}

/** Gives each new column the value that older rows have in it. */
function defaultsOf(origin: Origin): (column: StoredColumn) => string {
  return ({ column, part }) => {
    const from = origin(column);
    if (part === "isNull") return from === undefined ? " DEFAULT true" : "";
    if (typeof from !== "string") return "";
    const literal = partsFrom(from, column)[part];
    return part === "exact" && literal === "''" ? "" : ` DEFAULT ${literal}`;
  };
}
