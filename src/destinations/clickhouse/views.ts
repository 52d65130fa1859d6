// Keeps users' materialized views fed from the sink's tables.
//
// A view names a table in its query, but ClickHouse feeds it by a separate link, which goes with the
// table when that is renamed. Once the named table is not the linked table, the view gets no rows and
// nothing says so. `MODIFY QUERY` makes the link anew, even if the query is the same.

import type { Warning } from "../../base/errors.ts";
import { quoteName } from "./quote.ts";
import { sqlOf, tableAt, tablesIn, type Token, tokensOf } from "./tokens.ts";

/** Tables that have lost their names, each with its new one, or null if it has been dropped. */
export type Moves = [old: string, current: string | null][];

/** The names of the sink's tables, once the current change is made. */
export interface SinkTables {
  /** All of them, with those that are only kept. */
  readonly known: ReadonlySet<string>;
  /** Those that get rows. */
  readonly followed: ReadonlySet<string>;
}

export interface View {
  readonly database: string;
  readonly name: string;
  readonly query: string;
  readonly comment: string;
  /** The table of the sink's database that ClickHouse has linked it to, if any. */
  readonly linkedTable: string | undefined;
  /** Whether it runs its query on a schedule, instead of being fed by inserts. */
  readonly isRefreshable: boolean;
}

/**
 * The query that a view must be given, if any. A view stays with its table's name if a table that is
 * followed has that name, and otherwise goes with its table.
 */
export function queryFor(
  view: View,
  database: string,
  { known, followed }: SinkTables,
  moves: Moves,
): string | undefined {
  const tokens = tokensOf(view.query);
  const namedTable = namedTableOf(tokens, database);
  const { linkedTable = "" } = view;
  // If the query does not name the linked table at all, that table was renamed at some earlier time,
  // and the query still has its old name.
  const wasRenamed = known.has(linkedTable) && !tablesIn(tokens, database).includes(linkedTable);
  const earlier: Moves = namedTable !== undefined && wasRenamed ? [[namedTable, linkedTable]] : [];
  const renames = new Map([...earlier, ...moves].filter(([old]) => !followed.has(old)));
  const renamed = tokens.map((token, index) => {
    const name = renames.get(tableAt(tokens, index - 2, database) ?? "");
    if (!name) return token;
    // The rest of the query may call the table by its old name alone.
    const isInFrom = ["FROM", "JOIN"].includes(tokens[index - 3]?.word);
    const alias = isInFrom && tokens[index + 1]?.word !== "AS" ? ` AS ${token.word}` : "";
    return { ...token, text: quoteName(name) + alias };
  });
  if (renamed.some((token, index) => token !== tokens[index])) return sqlOf(renamed);
  const isCutOff = namedTable !== undefined && followed.has(namedTable) &&
    linkedTable !== namedTable;
  return isCutOff && !view.isRefreshable ? view.query : undefined;
}

/** The warning for a view whose table has been dropped, with no other to take its name. */
export function warningFor(
  view: View,
  database: string,
  followed: ReadonlySet<string>,
  moves: Moves,
): Warning | undefined {
  const namedTable = namedTableOf(tokensOf(view.query), database);
  const isDropped = moves.some(([old, current]) => old === namedTable && current === null);
  if (!isDropped || followed.has(namedTable!)) return undefined;
  return {
    code: "CLICKHOUSE_DEPENDENT",
    message:
      `Materialized view ${view.database}.${view.name} gets no more rows: ${namedTable} has ` +
      "been dropped, or has become a partition of another table",
  };
}

/** The table that a view should be linked to: the leftmost of its query, perhaps in a subquery. */
function namedTableOf(tokens: readonly Token[], database: string): string | undefined {
  const froms = [...tokens.keys()].filter((index) => tokens[index].word === "FROM");
  let depth = 0;
  for (const index of froms) {
    if (tokens[index].depth !== depth) continue;
    if (tokens[index + 2]?.word === ".") return tableAt(tokens, index + 1, database);
    if (tokens[index + 1]?.word !== "(") break;
    depth++;
  }
  // The query selects from a table of its own WITH clause.
  const first = froms.find((index) => tokens[index + 2]?.word === ".");
  return first === undefined ? undefined : tableAt(tokens, first + 1, database);
}
