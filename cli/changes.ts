import type { ChangesResult } from "../src/jobs/changes.ts";
import type { FormatName } from "../src/sinks/formats.ts";
import type { FormatOptions } from "../src/sinks/options.ts";
import { formatLsn, type Lsn, parseLsn } from "../src/wal/lsn.ts";
import { Command, InvalidArgumentError, Option } from "./commander.ts";
import { chooseDatabase, parseDatabase } from "./database_option.ts";
import { formatBytes, plural } from "./format.ts";
import {
  type InputFlags,
  inputOptions,
  loadCatalog,
  parseCount,
  withInputOptions,
} from "./input_options.ts";
import { say, usageError, warn } from "./messages.ts";
import { writeOutput } from "./stdio.ts";
import { parseTime } from "./times.ts";

interface Flags extends InputFlags {
  dbname?: string;
  format: FormatName;
  option?: string[];
  startpos?: Lsn;
  endpos?: Lsn;
  startTime?: bigint;
  endTime?: bigint;
  skipIncomplete?: boolean;
  unknownAsHex?: boolean;
  rawEncoding?: boolean;
  memory: number;
  spillDir?: string;
  quiet?: boolean;
}

const EXAMPLES = `
Examples:
  walsieve changes /archive --catalog shop.snapshot
  walsieve changes /archive --catalog /backup --dbname shop -o tables=customer -o include-lsn
  walsieve changes /archive --catalog shop.snapshot --format wal2json -o actions=delete \\
    --start-time "2026-03-01 11:55+01" --end-time "2026-03-01 12:05+01"

The source must have had wal_level=logical, and the catalog must be older than the commits.`;

export function changesCommand(): Command {
  return withInputOptions(new Command("changes"))
    .summary("print committed row changes")
    .description(
      "Prints one database's committed row changes, in commit order, with no server running.",
    )
    .option("--dbname <db>", "the database, by name or OID (default: the catalog's)")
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
    .option("--startpos <lsn>", "only commits at or after this LSN", parsePosition)
    .option("--endpos <lsn>", "only commits at or before this LSN", parsePosition)
    .option("--start-time <time>", "only commits at or after this time, with its zone", parseTime)
    .option("--end-time <time>", "only commits at or before this time", parseTime)
    .option(
      "--skip-incomplete",
      "leave out transactions that began before the WAL, instead of stopping",
    )
    .option("--unknown-as-hex", "print values of unknown types as their stored bytes")
    .option("--raw-encoding", "leave text in the database's encoding")
    .option("--memory <mb>", "memory for open transactions; more spills to disk", parseCount, 64)
    .option("--spill-dir <dir>", "where to spill (default: the temporary folder)")
    .option("-q, --quiet", "print no summary")
    .addHelpText("after", EXAMPLES)
    .action(run);
}

/** As for pg_recvlogical, 0/0 means no limit. */
function parsePosition(text: string): Lsn {
  const lsn = parseLsn(text);
  if (lsn === undefined) throw new InvalidArgumentError("Expected an LSN, such as 0/16B3748.");
  return lsn;
}

async function run(paths: string[], flags: Flags): Promise<void> {
  const [startLsn, endLsn] = [flags.startpos || undefined, flags.endpos || undefined];
  if (flags.catalog === undefined) {
    throw usageError(
      "Rows cannot be read without their tables' definitions",
      "Pass --catalog with a snapshot, a base backup or a stopped data directory",
    );
  }
  if (startLsn! > endLsn! || flags.startTime! > flags.endTime!) {
    throw usageError("The range ends before it starts", "Swap its limits");
  }
  const { makeFormat } = await import("../src/sinks/formats.ts");
  const options = formatOptions(flags.option ?? []);
  const format = makeFormat(flags.format, options, warn);
  const input = inputOptions(paths, flags);
  const wanted = parseDatabase(flags.dbname);
  const catalog = await loadCatalog(flags.catalog, input, { database: wanted, shapes: true });
  const { changes } = await import("../src/jobs/changes.ts");
  const { PrintThread } = await import("./print_thread.ts");
  const { unknownAsHex, rawEncoding } = flags;
  const setUp = {
    major: catalog.cluster.major,
    format: flags.format,
    options,
    unknownAsHex,
    rawEncoding,
  };
  const result = await changes({
    ...flags,
    ...input,
    catalog,
    database: chooseDatabase(catalog, wanted),
    format,
    startLsn,
    endLsn,
    memoryBytes: flags.memory * 2 ** 20,
    // A bar would be drawn between the lines.
    onProgress: Deno.stdout.isTerminal() ? undefined : input.onProgress,
    write: writeOutput,
    startThread: navigator.hardwareConcurrency > 1 ? () => new PrintThread(setUp) : undefined,
  });
  say(flags.quiet ? "" : summary(result));
}

function formatOptions(given: readonly string[]): FormatOptions {
  return Object.fromEntries(given.map((text) => {
    const equals = text.indexOf("=");
    return equals < 0 ? [text, true] : [text.slice(0, equals), text.slice(equals + 1)];
  }));
}

function summary(
  { transactions, bytes, firstLsn, lastLsn, unfinished, spilledBytes }: ChangesResult,
): string {
  const range = firstLsn === undefined
    ? ""
    : `, committed from ${formatLsn(firstLsn)} to ${formatLsn(lastLsn!)}`;
  const lines = [`Printed ${plural(transactions, "transaction")} (${formatBytes(bytes)})${range}`];
  if (unfinished > 0) {
    lines.push(`  ${plural(unfinished, "more transaction")} had not ended by then`);
  }
  if (spilledBytes > 0) lines.push(`  ${formatBytes(spilledBytes)} went through spill files`);
  return lines.join("\n");
}
