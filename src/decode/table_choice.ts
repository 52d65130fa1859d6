// Which tables, and which of their changes, a destination wants.

import type { WarningHandler } from "../base/errors.ts";
import type { NamedTable, TableShape } from "../catalog/shape.ts";
import { isWorkingTable } from "../catalog/working_tables.ts";
import type { Choice } from "./choice.ts";
import { TableList } from "./table_list.ts";

export interface TableChoice {
  /** The list that the tables are chosen by. Without one, all are. */
  readonly named?: TableList;
  /** The tables that are left out. */
  readonly excluded?: TableList;
  /** The user's patterns. Those for tables are in the two lists above. */
  readonly choice?: Choice;
  /** Whether a name in it that cannot give rows is an error, and not just a warning. */
  readonly hasStrictNames?: boolean;
  /** All its lists of tables. An entry of any that matches no table is reported. */
  readonly tableLists: readonly TableList[];
  selects(table: NamedTable): boolean;
}

/** Which changes a reader of events wants. */
export interface Selection extends TableChoice {
  /** Whether it wants the rows that a table rewrite writes. */
  readonly wantsRewrites: boolean;
  /** Whether it shows truncates, so that a load can start each table with one. */
  readonly printsTruncates?: boolean;
  /** Whether it keeps rows by table name, and so wants a truncate when DDL takes rows from a name. */
  readonly followsDdl?: boolean;
  /** With that: whether it keeps a partition under the name of its root. */
  readonly namesRoots?: boolean;
  /** If it goes by a table's name without the schema, the option that adds the schema. */
  readonly schemaOption?: string;
  /** Whether it needs `schema` events. Without this, they come only if DDL is followed anyway. */
  readonly wantsDefinitions?: boolean;
  /** Whether it prints schema changes, which then come with batches as `redefined`. */
  readonly printsSchemaChanges?: boolean;
  /** Whether it prints columns' defaults, which shapes otherwise lack. */
  readonly wantsDefaults?: boolean;
  /** Whether it wants the logical messages with a prefix. Others come with no content. By default it does. */
  readonly wantsMessage?: (prefix: string) => boolean;
  /** Chooses the tables whose whole old rows it needs, even if the user has not asked for those. */
  readonly needsOldRows?: (table: TableShape) => boolean;
  /** Whether it wants just what a plugin would give. */
  readonly isPluginExact?: boolean;
}

/** What a format's stream tells the `ChangeStream` that is piped to it. */
export interface FormatReader {
  readonly selection: Selection;
  readonly onWarning?: WarningHandler;
}

/** The formats' streams, by their writable sides. */
export const formatReaders: WeakMap<WritableStream, FormatReader> = new WeakMap();

interface Lists extends Pick<TableChoice, "named" | "excluded" | "choice"> {
  /** As in the plugins, extensions' working tables are chosen like any other. */
  readonly isPluginExact?: boolean;
}

/** The lists of `choice` are added to `named` and `excluded`. */
export function selectionOf(options: Lists & Omit<Selection, "tableLists" | "selects">): Selection {
  const named = TableList.union(options.named, options.choice?.named);
  const excluded = TableList.union(options.excluded, options.choice?.excluded);
  const lists = { ...options, named, excluded };
  const tableLists = [named, excluded].filter((list) => list !== undefined);
  return { ...lists, tableLists, selects: (table) => isChosen(table, lists) };
}

/** Chooses the tables that are named, or else all, less those that are excluded. */
function isChosen(table: NamedTable, { named, excluded, choice, isPluginExact }: Lists): boolean {
  // pg_repack copies whole rows into its working tables, with the columns that are left out.
  if (choice?.columns.length && isWorkingTable(table)) return false;
  const isNamed = named?.chooses(table) ?? (isPluginExact || !isWorkingTable(table));
  // Both lists are asked, since each remembers which of its entries have matched.
  if (!excluded?.has(table) || !isNamed) return isNamed;
  // A table that is asked for by its own name is not left out with its parent.
  const alone = { ...table, ancestors: [], inheritsFrom: [] };
  return !!named?.entriesNaming(alone).length && !excluded.has(alone);
}
