// Which tables, and which of their changes, a destination wants.

import type { WarningHandler } from "../base/errors.ts";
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

/** Which changes a reader of events wants. */
export interface Selection extends TableChoice {
  /** Whether it wants the rows that a table rewrite writes. */
  readonly wantsRewrites: boolean;
  /** Whether it shows truncates, so that a load can start each table with one. */
  readonly printsTruncates?: boolean;
  /** Whether it keeps rows by table name, and so wants a truncate when DDL takes rows from a name. */
  readonly followsDdl?: boolean;
  /** If it goes by a table's name without the schema, the option that adds the schema. */
  readonly schemaOption?: string;
  /** Whether it needs `schema` events. Without this, they come only if DDL is followed anyway. */
  readonly wantsDefinitions?: boolean;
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

interface Lists {
  readonly named?: TableList;
  readonly excluded?: TableList;
  /** As in the plugins, extensions' working tables are chosen like any other. */
  readonly isPluginExact?: boolean;
}

export function selectionOf(options: Lists & Omit<Selection, "tableLists" | "selects">): Selection {
  const tableLists = [options.named, options.excluded].filter((list) => list !== undefined);
  return { ...options, tableLists, selects: (table) => isChosen(table, options) };
}

/** Chooses the tables that are named, or else all, less those that are excluded. */
export function isChosen(table: NamedTable, { named, excluded, isPluginExact }: Lists): boolean {
  const isNamed = named?.has(table) ?? (isPluginExact || !isWorkingTable(table));
  // Both lists are asked, since each remembers which of its entries have matched.
  if (!excluded?.has(table) || !isNamed) return isNamed;
  // A table that is asked for by its own name is not left out with its parent.
  const alone = { ...table, ancestors: [], inheritsFrom: [] };
  return !!named?.entriesNaming(alone).length && !excluded.has(alone);
}
