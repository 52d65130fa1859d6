// The commands that `undo` and `transactions` point to, for what the WAL alone cannot bring back.

import { forShell, printable } from "../base/wording.ts";
import type { NamedTable } from "../catalog/shape.ts";
import { labelOf } from "../decode/row_text.ts";

/** What became of a table whose data is lost. An altered one has lost a column, or its values. */
export type Fate = "dropped" | "truncated" | "altered";

export interface LostTable {
  /** As `schema.table`. */
  readonly name: string;
  readonly fate: Fate;
}

/** The arguments for `restore` that are known, as words that have not been quoted for a shell. */
export interface RestoreInputs {
  readonly archive?: readonly string[];
  readonly backup?: string;
  readonly options?: readonly string[];
}

/** Without an option, the script creates the tables, and so needs them to be gone. */
const OPTIONS: Readonly<Record<Fate, string>> = {
  dropped: "",
  truncated: " --data-only",
  altered: " --into SCHEMA",
};
const MAX_NAMED_TABLES = 5;
/** A name that is shown as it is spelled, and whose one dot ends its schema. */
const PLAIN_NAME = /^[\w -]+\.[\w -]+$/;

/**
 * One command for each fate, or a single one if no table is known. The user must fill in the words in
 * capitals.
 */
export function restoreCommands(
  xid: number,
  tables: readonly LostTable[],
  database: string,
  { archive = [], backup = "BACKUP", options = [] }: RestoreInputs,
): string[] {
  // Bare digits would be taken for an OID.
  const dbname = /^\d+$/.test(database) ? `"${database}"` : database;
  const words = [
    ...archive.length > 0 ? archive : ["ARCHIVE"],
    ...options,
    ...["--backup", backup, "--dbname", dbname, "--before-xid", String(xid)],
  ];
  const start = printable(`walsieve restore ${words.map(forShell).join(" ")}`);
  if (tables.length === 0) return [`${start} --table TABLE > dropped.sql`];
  return Array.from(Map.groupBy(tables, ({ fate }) => fate), ([fate, group]) => {
    const names = [...new Set(group.map(({ name }) => name))];
    const canName = names.length <= MAX_NAMED_TABLES &&
      names.every((name) => PLAIN_NAME.test(name));
    const choice = (canName ? names.map(patternOf) : ["TABLE"]).map((pattern) =>
      `--table ${pattern}`
    ).join(" ");
    return `${start} ${choice}${OPTIONS[fate]} > ${fate}.sql`;
  });
}

/** The argument of `--table` for a plain name, quoted for a shell. */
function patternOf(name: string): string {
  return forShell(
    name.split(".").map((part) => /^[a-z0-9_]+$/.test(part) ? part : `"${part}"`).join("."),
  );
}

/** A sentence that explains the words in capitals for the inputs that are not known, if any. */
export function explainBlanks({ archive = [], backup }: RestoreInputs): string | undefined {
  const blanks = [
    ...archive.length === 0 ? ["ARCHIVE with the folder of archived WAL"] : [],
    ...backup === undefined ? ["BACKUP with a base backup from before then"] : [],
  ];
  return blanks.length > 0 ? `Replace ${blanks.join(", and ")}.` : undefined;
}

/**
 * The name by which to restore a dropped table. For a partition, that is the topmost partitioned table
 * that was dropped with it, since the partitions alone would come back with no parent.
 */
export function nameToRestore(table: NamedTable, droppedOids: readonly number[]): string {
  const top = table.ancestors.findLast(({ oid }) => droppedOids.includes(oid));
  return labelOf({ ...table, ...top });
}
