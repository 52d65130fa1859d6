// Which tables a format's options choose.

import type { NamedTable } from "../catalog/shape.ts";
import { isWorkingTable } from "../catalog/working_tables.ts";
import type { TableList } from "./table_list.ts";

export interface TableChoice {
  /** The list that the tables are chosen by. Without one, all are. */
  readonly named?: TableList;
  /** Whether a name in it that cannot give rows is an error, and not just a warning. */
  readonly hasStrictNames?: boolean;
  /** All its lists of tables. An entry of any that matches no table is reported. */
  readonly tableLists: readonly TableList[];
  selects(table: NamedTable): boolean;
}

export interface ListOptions {
  readonly named?: TableList;
  readonly excluded?: TableList;
  /** As in the plugins, extensions' working tables are chosen like any other. */
  readonly isPluginExact: boolean;
}

export function isChosen(table: NamedTable, lists: ListOptions): boolean {
  const isNamed = lists.named?.has(table) ?? (lists.isPluginExact || !isWorkingTable(table));
  // Both lists are asked, since each remembers which of its entries have matched.
  if (!lists.excluded?.has(table) || !isNamed) return isNamed;
  // A table that is asked for by its own name is not left out with its parent.
  const alone = { ...table, ancestors: [], inheritsFrom: [] };
  return !!lists.named?.entriesNaming(alone).length && !lists.excluded.has(alone);
}
