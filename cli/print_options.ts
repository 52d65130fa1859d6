// The options of the commands that print row changes.

import type { DecodeOptions } from "../src/decode/decoder.ts";
import type { StreamOptions } from "../src/commands/stream.ts";
import type { FormatName } from "../src/formats/formats.ts";
import type { FormatOptions } from "../src/formats/options.ts";
import { type Command, Option } from "./commander.ts";
import { parseCount, parsePath } from "./input_options.ts";
import { warn } from "./messages.ts";

export interface PrintFlags {
  format: FormatName;
  option?: string[];
  unknownAsHex?: boolean;
  rawEncoding?: boolean;
  memory: number;
  spillDir?: string;
}

export function withPrintOptions(command: Command, spillsTo: string): Command {
  return command
    .addOption(
      new Option("--format <format>", "how to print").choices(["deltaflood", "wal2json"]).default(
        "deltaflood",
      ),
    )
    .option(
      "-o, --option <name[=value]>",
      "an option of the format; repeat for more",
      (one, all: string[] = []) => [...all, one],
    )
    .option("--unknown-as-hex", "print values of unknown types as their stored bytes")
    .option("--raw-encoding", "leave text in the database's encoding")
    .option("--memory <mb>", "memory for open transactions; more spills to disk", parseCount, 32)
    .option("--spill-dir <dir>", `where to spill (default: ${spillsTo})`, parsePath);
}

/** The options that hold wherever the changes go. */
export function decoding(
  { unknownAsHex, rawEncoding, spillDir, memory }: PrintFlags,
): Pick<DecodeOptions, "unknownAsHex" | "rawEncoding" | "spillDir" | "memoryBytes"> {
  return { unknownAsHex, rawEncoding, spillDir, memoryBytes: memory * 2 ** 20 };
}

export async function printing(flags: PrintFlags): Promise<Omit<StreamOptions, "pipe" | "file">> {
  const { makeFormat } = await import("../src/formats/formats.ts");
  const { PrintThread } = await import("../src/destinations/lines/print_thread.ts");
  const { unknownAsHex, rawEncoding } = flags;
  const options = formatOptions(flags.option ?? []);
  const setUp = { format: flags.format, options, unknownAsHex, rawEncoding };
  return {
    ...decoding(flags),
    format: makeFormat(flags.format, options, warn),
    startThread: navigator.hardwareConcurrency > 1
      ? (major, file) => new PrintThread({ ...setUp, major, file })
      : undefined,
  };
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
