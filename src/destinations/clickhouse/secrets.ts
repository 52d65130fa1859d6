// Rebuilds a table to which a user has added something with a secret, such as the key of `HMAC`.
//
// ClickHouse shows a secret only as '[HIDDEN]', so the new table cannot be made from the old one's
// text. `CREATE TABLE ... AS` copies definitions inside the server, secrets included. So an empty
// copy with no key is made that way and altered, and the new table is made as a copy of that.

import { WalsieveError } from "../../base/errors.ts";
import type { Database } from "./database.ts";
import { OWN_PREFIX } from "./names.ts";
import { quoteName, quoteText } from "./quote.ts";
import { isRefusal } from "./refusals.ts";
import {
  type Column,
  type ColumnFates,
  columnHasSecret,
  droppedColumns,
  labelOf,
  type TableDefinition,
  uses,
} from "./table_definition.ts";
import { Meta } from "./target.ts";
import { hasSecret, sqlOf } from "./tokens.ts";

const TEMPLATE = `${OWN_PREFIX}_new_template`;

/** Makes `successor`, whose text has masks in it, from the table `from`, whose definition is `old`. */
export async function createWithSecrets(
  database: Database,
  from: string,
  old: TableDefinition,
  successor: TableDefinition,
  fates: ColumnFates,
): Promise<void> {
  const { sql } = database;
  if (old.clausesWithSecrets.length > 0) {
    throw secretsError(from, old.clausesWithSecrets, "CREATE TABLE ... AS does not copy it");
  }
  const actions = alterActions(old, successor, fates);
  await database.command(sql.drop(TEMPLATE));
  try {
    await database.command(sql.createKeyless(TEMPLATE, from, old.columns.has(Meta.partition)));
    for (const action of actions) await database.command(sql.alterTable(TEMPLATE, action));
    await database.command(successor.withStructureOf(sql.table(TEMPLATE)));
  } catch (error) {
    if (!isRefusal(error)) throw error;
    await database.command(sql.drop(TEMPLATE));
    throw secretsError(from, old.elementsWithSecrets, `Altering a copy failed. ${error.message}`);
  }
  await database.command(sql.drop(TEMPLATE));
}

/** What turns `old` into `successor`. No action has the text of a secret. */
function alterActions(
  old: TableDefinition,
  successor: TableDefinition,
  fates: ColumnFates,
): string[] {
  const dropped = droppedColumns(fates);
  // An index or projection can keep its columns from being altered, so it is added again at the end.
  const removed = old.others.filter((each) => !hasSecret(each) || uses(each.slice(2), dropped));
  const added = successor.others.filter((each) => !hasSecret(each));
  const renames = fates.filter(([name, current]) => current !== null && current !== name);
  const rename = (from: string, to: string): string =>
    `RENAME COLUMN IF EXISTS ${quoteName(from)} TO ${quoteName(to)}`;
  return [
    ...removed.map((each) => `DROP ${labelOf(each).replace(" ", " IF EXISTS ")}`),
    ...[...dropped].map((name) => `DROP COLUMN IF EXISTS ${quoteName(name)}`),
    // Columns may swap names, so each first takes a temporary one.
    ...renames.map(([name], index) => rename(name, `${OWN_PREFIX}_${index}`)),
    ...renames.map(([, current], index) => rename(`${OWN_PREFIX}_${index}`, current!)),
    ...columnActions(old, successor, fates),
    ...added.map((each) => `ADD ${sqlOf(each).replace(" ", " IF NOT EXISTS ")}`),
  ];
}

/** Adds the new columns, and gives the others their new types. All have their new names by then. */
function columnActions(
  old: TableDefinition,
  successor: TableDefinition,
  fates: ColumnFates,
): string[] {
  const newNames = new Map(fates);
  const before = new Map<string | null, Column>();
  for (const [name, column] of old.columns) {
    before.set(newNames.has(name) ? newNames.get(name)! : name, column);
  }
  const clauses = [...successor.columns.values()].flatMap((column) =>
    [...column.values()].slice(1)
  );
  const expressions = [...clauses, ...successor.others.filter(hasSecret)];
  const actions: string[] = [];
  let place = "FIRST";
  for (const [name, column] of successor.columns) {
    const was = before.get(name);
    const quoted = quoteName(name);
    const type = sqlOf(column.get("")!);
    const add = `ADD COLUMN IF NOT EXISTS ${quoted} ${sqlOf([...column.values()].flat())} ${place}`;
    place = `AFTER ${quoted}`;
    if (was && sqlOf(was.get("")!) === type) continue;
    const isUsed = expressions.some((tokens) => uses(tokens, new Set([name])));
    if (!was) actions.push(add);
    else if (!isUsed && !columnHasSecret(column)) {
      // This works even between two types that ClickHouse has no cast for.
      actions.push(`DROP COLUMN IF EXISTS ${quoted}`, add);
    } else if (column.has("DEFAULT")) actions.push(`MODIFY COLUMN ${quoted} ${type}`);
    else {
      // ClickHouse takes Nullable away only from a column that has a default.
      actions.push(
        `MODIFY COLUMN ${quoted} ${type} DEFAULT defaultValueOfTypeName(${quoteText(type)})`,
        `MODIFY COLUMN ${quoted} REMOVE DEFAULT`,
      );
    }
  }
  return actions;
}

function secretsError(table: string, parts: readonly string[], cause: string): WalsieveError {
  const list = parts.join(" and ");
  return new WalsieveError(
    "CLICKHOUSE_REFUSED",
    `Cannot rebuild ClickHouse's ${table} with the secret in its ${list}, which ClickHouse shows ` +
      `only as '[HIDDEN]'. ${cause}`,
    `Remove ${list} from ${table} in ClickHouse, run again, and then add that back. A column keeps ` +
      "its values if you remove only its expression, with MODIFY COLUMN ... REMOVE",
  );
}
