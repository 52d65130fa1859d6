// The options of the commands that decode row changes, wherever those go.

import type { Wiring } from "../src/commands/change_wiring.ts";
import type { FormatOptions } from "../src/formats/options.ts";
import type { Command } from "./commander.ts";
import { parseCount, parsePath } from "./input_options.ts";

export interface ChangeFlags {
  table?: string[];
  excludeTable?: string[];
  excludeColumn?: string[];
  option?: string[];
  unknownAsHex?: boolean;
  rawEncoding?: boolean;
  oldRows?: boolean;
  memory?: number;
  spillDir?: string;
}

export function withChangeOptions(command: Command, spillsTo: string): Command {
  const collect = (one: string, all: string[] = []): string[] => [...all, one];
  return command
    .option("--table <pattern>", "only these tables, as for pg_dump; repeat for more", collect)
    .option("--exclude-table <pattern>", "leave these tables out; repeat for more", collect)
    .option("--exclude-column <table.column>", "leave this column out; repeat for more", collect)
    .option(
      "-o, --option <name[=value]>",
      "an option of the output format, such as include-lsn; repeat for more",
      collect,
    )
    .option("--unknown-as-hex", "print values of unknown types as their stored bytes")
    .option("--raw-encoding", "leave text in the database's encoding")
    .option("--old-rows", "give every update and delete its whole old row")
    .option("--no-old-rows", "give no old rows even for tables with no replica identity")
    .option(
      "--memory <mb>",
      "memory for open transactions and pages; more spills to disk (default: 32, or 128 when rows are read from page images)",
      parseCount,
    )
    .option("--spill-dir <dir>", `the folder for spill files (default: ${spillsTo})`, parsePath);
}

export function decodingOptions(flags: ChangeFlags): Wiring["decoding"] {
  const { unknownAsHex, rawEncoding, oldRows, spillDir, memory } = flags;
  return { unknownAsHex, rawEncoding, oldRows, spillDir, memoryBytes: memory && memory * 2 ** 20 };
}

/** Takes the values of `-o`, in their order. */
export function formatOptions(given: readonly string[]): FormatOptions {
  const options = new Map<string, (string | true)[]>();
  for (const text of given) {
    const [, spelling, value] = /^([^=]*)(?:=(.*))?$/s.exec(text)!;
    const name = spelling.replaceAll("_", "-");
    options.set(name, [...options.get(name) ?? [], value ?? true]);
  }
  return Object.fromEntries(options);
}
