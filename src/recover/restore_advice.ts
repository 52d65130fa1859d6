// The commands that `undo` and `transactions` point to, for what the WAL alone cannot bring back.

import type { NamedTable } from "../catalog/shape.ts";
import { labelOf } from "../decode/row_text.ts";

/** What became of a table whose data is lost. An altered one has lost a column, or its values. */
export type Fate = "dropped" | "truncated" | "altered";

export interface LostTable {
  /** As `schema.table`. */
  readonly name: string;
  readonly fate: Fate;
}

/** Without an option, the script creates the tables, and so needs them to be gone. */
const OPTIONS: Readonly<Record<Fate, string>> = {
  dropped: "",
  truncated: " --data-only",
  altered: " --into SCHEMA",
};
const MAX_NAMED_TABLES = 5;
/** A name that is its own pattern, and needs no quotes for a shell. */
const PLAIN_NAME = /^[a-z0-9_]+\.[a-z0-9_]+$/;

/**
 * One command for each fate, or a single one if no table is known. The user must fill in the words in
 * capitals.
 */
export function restoreCommands(xid: number, tables: readonly LostTable[]): string[] {
  const start = `walsieve restore ARCHIVE --backup BACKUP --dbname DB --before-xid ${xid}`;
  if (tables.length === 0) return [`${start} --table TABLE`];
  return Array.from(Map.groupBy(tables, ({ fate }) => fate), ([fate, group]) => {
    const names = [...new Set(group.map(({ name }) => name))];
    const canName = names.length <= MAX_NAMED_TABLES &&
      names.every((name) => PLAIN_NAME.test(name));
    const choice = (canName ? names : ["TABLE"]).map((pattern) => `--table ${pattern}`).join(" ");
    return `${start} ${choice}${OPTIONS[fate]}`;
  });
}

/**
 * The name by which to restore a dropped table. For a partition, that is the topmost partitioned table
 * that was dropped with it, since the partitions alone would come back with no parent.
 */
export function nameToRestore(table: NamedTable, droppedOids: readonly number[]): string {
  const top = table.ancestors.findLast(({ oid }) => droppedOids.includes(oid));
  return labelOf({ ...table, ...top });
}
