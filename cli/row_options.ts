// The options of `changes` that choose tables in any format, and one row of a table.

import { type Log, usageError } from "../src/base/errors.ts";
import { chosenPlugin } from "../src/commands/destination_choice.ts";
import type { Output } from "../src/destinations/plugin.ts";
import { PLUGINS } from "../src/destinations/registry.ts";
import type { Command } from "./commander.ts";

export interface RowFlags {
  table?: string[];
  key?: string[];
  format?: string;
  option?: string[];
  oldRows?: boolean;
}

export function withRowOptions(command: Command): Command {
  const collect = (one: string, all: string[] = []): string[] => [...all, one];
  return command
    .option("--table <name>", "only this table or schema.table; repeat for more", collect)
    .option(
      "--key <column=value>",
      "only the history of this row of the table; repeat for each column",
      collect,
    );
}

/** Adds the options that `--table` and `--key` stand for. The user's own come later, and so win. */
export function withImpliedOptions<Flags extends RowFlags>(flags: Flags): Flags {
  const isJson = flags.format === "wal2json";
  const names = flags.table?.flatMap((list) => list.split(",")) ?? [];
  if (names.some((name) => name.trim() === "")) {
    throw usageError("--table names no table", "Write table or schema.table");
  }
  const list = isJson ? `add-tables=${names.map(patternOf)}` : `tables=${names}`;
  const option = [...names.length > 0 ? [list] : [], ...flags.option ?? []];
  if (!flags.key) return { ...flags, option };
  const plugin = chosenPlugin({ ...flags as RowFlags });
  if (plugin !== PLUGINS[0]) {
    throw usageError(
      `--key prints one row's history as lines, so it cannot be used with --${plugin.name}`,
      `Leave out --${plugin.name}`,
    );
  }
  if (flags.oldRows === false) {
    throw usageError(
      "--key needs old rows to tell whose change is whose",
      "Leave out --no-old-rows",
    );
  }
  const stamps = isJson ? ["include-xids", "include-timestamp"] : [];
  return { ...flags, option: [...stamps, ...option], oldRows: true };
}

/** Narrows an output to the row that `--key` names, if it is given. */
export async function narrowedByKey(output: Output, { key }: RowFlags): Promise<Output> {
  if (!key) return output;
  const { parseKeyPart } = await import("../src/recover/history/key.ts");
  const { narrowToRow } = await import("../src/commands/row_history.ts");
  return narrowToRow(output, key.map(parseKeyPart));
}

/** The usual advice on missing rows is for a consumer that keeps a copy of the table. */
export function logForKey(log: Log, { key }: RowFlags): Log {
  if (!key) return log;
  const fitted = (message: string): string =>
    message.replace(/`stream --initial-load`.*/, "The row's history has no line for that");
  return { ...log, warn: ({ code, message }) => log.warn({ code, message: fitted(message) }) };
}

/** A name as a pattern of wal2json, where one without a schema matches in any. */
function patternOf(name: string): string {
  const escaped = name.trim().replace(/[\\*]/g, "\\$&");
  return escaped.includes(".") ? escaped : `*.${escaped}`;
}
