// Checks a plan against what users have made in ClickHouse, before any of it is run.

import { WalsieveError } from "../../base/errors.ts";
import type { Database } from "./database.ts";
import { keyOfSource } from "./journal_entries.ts";
import { changedColumns, fatesOf } from "./migration.ts";
import { type Plan, TableFault } from "./plan.ts";
import { storedColumnsOf, type Target } from "./target.ts";
import type { Moves } from "./views.ts";

type Targets = ReadonlyMap<string, Target>;

/**
 * Throws if a user's column has a name that a table is to get. Returns the tables that need a
 * rebuild: ClickHouse will not alter a column in place while a user's index or projection uses it.
 */
export async function checkAdditions(
  database: Database,
  targets: Targets,
  { changes }: Pick<Plan, "changes">,
): Promise<Set<number>> {
  const needRebuild = new Set<number>();
  for (const [key, target] of changes) {
    if (!target || target.isRetired) continue;
    const former = target.isStaged && !targets.has(key)
      ? targets.values().find(({ isOutdated, oid }) => isOutdated && oid === target.oid)
      : undefined;
    const old = former ?? targets.get(key);
    if (!old || target.columns === old.columns) continue;
    const definition = await database.definitionOf(old.name).catch(blaming(target.oid));
    const ours = new Map(fatesOf(old, target));
    const names = storedColumnsOf(target.columns).map(({ name }) => name);
    for (const name of [...names, target.commitTimeName ?? []].flat()) {
      if (ours.has(name) || !definition.columns.has(name)) continue;
      const error = new WalsieveError(
        "CLICKHOUSE_CLASH",
        `Expected to add the column ${name} to ClickHouse's ${old.name}, found one of that name ` +
          "that walsieve did not make",
        "Rename or drop that column in ClickHouse",
      );
      throw new TableFault(target.oid, error);
    }
    if (former) await database.views.requireFit(former.name).catch(blaming(target.oid));
    else if (definition.dependentsOf(changedColumns(old, target)).length > 0) {
      needRebuild.add(old.oid);
    }
  }
  return needRebuild;
}

/** Throws if a user's table has a name that the plan takes, or that a staged table will. */
export async function checkNames(database: Database, targets: Targets, plan: Plan): Promise<void> {
  const { claimed, awaited, changes } = plan;
  const ours = new Set(Array.from(targets.values(), ({ name }) => name));
  for (const name of claimed.size + awaited.size > 0 ? await database.tableNames() : []) {
    if (!(claimed.has(name) || awaited.has(name)) || ours.has(name)) continue;
    const error = new WalsieveError(
      "CLICKHOUSE_CLASH",
      `Expected to make ${name} in ClickHouse, found a table of that name that walsieve did not make`,
      "Rename or drop that table in ClickHouse, or leave its source out with --exclude-table",
    );
    const root = awaited.get(name) ??
      changes.values().find((target) =>
        target?.name === name && changes.get(keyOfSource(target.oid)) === target
      )?.oid;
    throw root === undefined ? error : new TableFault(root, error);
  }
}

/** The tables that a plan renames or drops. */
export function movesOf(targets: Targets, { changes, steps }: Plan): Moves {
  const planned = [...changes.values()].filter((target) => target !== undefined);
  const byOid = Map.groupBy(planned, ({ oid }) => oid);
  return [...steps.length > 0 ? changes.keys() : []].flatMap((key): Moves => {
    const old = targets.get(key);
    // No view reads a staged table.
    if (!old || old.isStaged) return [];
    const successors = byOid.get(old.oid)?.filter(({ isStaged }) => !isStaged);
    if (!successors?.length) return [[old.name, null]];
    const renamed = successors.find(({ name }) => name !== old.name);
    return renamed ? [[old.name, renamed.name]] : [];
  });
}

function blaming(root: number): (error: unknown) => never {
  return (error) => {
    throw TableFault.of(root, error);
  };
}
