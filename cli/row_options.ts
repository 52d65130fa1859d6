// The option of `changes` that chooses one row of a table.

import { type Log, usageError } from "../src/base/errors.ts";
import { chosenPlugin } from "../src/commands/destination_choice.ts";
import type { Output } from "../src/destinations/plugin.ts";
import { PLUGINS } from "../src/destinations/registry.ts";
import type { Command } from "./commander.ts";

export interface RowFlags {
  key?: string[];
  format?: string;
  option?: string[];
  oldRows?: boolean;
}

export function withRowOptions(command: Command): Command {
  const collect = (one: string, all: string[] = []): string[] => [...all, one];
  return command
    .option(
      "--key <column=value>",
      "only the history of this row of the table; repeat for each column",
      collect,
    );
}

/** Adds the options that `--key` stands for. The user's own come later, and so win. */
export function withImpliedOptions<Flags extends RowFlags>(flags: Flags): Flags {
  if (!flags.key) return flags;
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
  const stamps = flags.format === "wal2json" ? ["include-xids", "include-timestamp"] : [];
  return { ...flags, option: [...stamps, ...flags.option ?? []], oldRows: true };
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
