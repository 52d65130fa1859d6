import { usageError } from "../src/base/errors.ts";
import type { ChangesResult } from "../src/commands/changes.ts";
import { formatLsn, type Lsn } from "../src/wal/lsn.ts";
import { Command } from "./commander.ts";
import { chooseDatabase, parseDatabase, watchDatabaseName } from "./database_option.ts";
import { formatBytes, plural } from "../src/base/wording.ts";
import {
  type InputFlags,
  inputOptions,
  loadCatalog,
  parseMoneyDigits,
  parsePosition,
  withInputOptions,
} from "./input_options.ts";
import { LOG, say } from "./messages.ts";
import {
  type ChangeFlags,
  decodingOptions,
  formatOptions,
  withChangeOptions,
} from "./change_options.ts";
import { chooseDestination, chosenPlugin } from "../src/commands/destination_choice.ts";
import { PLUGINS } from "../src/destinations/registry.ts";
import { explainOffline, OFFLINE_LOG } from "./offline.ts";
import { examplesOf, withDestinationOptions } from "./destination_options.ts";
import { parseTime } from "./times.ts";

interface Flags extends InputFlags, ChangeFlags {
  dbname?: string;
  startpos?: Lsn;
  endpos?: Lsn;
  startTime?: bigint;
  endTime?: bigint;
  skipIncomplete?: boolean;
  moneyDigits?: number;
  quiet?: boolean;
}

const HELP = `${
  examplesOf("changes", [
    "/archive --catalog shop.snapshot",
    "/archive --catalog /backup --dbname shop -o tables=customer -o include-lsn",
    "/archive --catalog shop.snapshot --format wal2json -o actions=delete \\\n" +
    '    --start-time "2026-03-01 11:55+01" --end-time "2026-03-01 12:05+01"',
  ])
}
The source must have had wal_level=logical, and the catalog must be older than the commits.`;

export function changesCommand(): Command {
  const command = withChangeOptions(
    withInputOptions(new Command("changes")),
    "the temporary folder",
  )
    .summary("print committed row changes")
    .description(
      "Prints one database's committed row changes in commit order, or fills tables with them, " +
        "with no server running.",
    )
    .option("--dbname <db>", "the database, by name or OID (default: the catalog's)")
    .option("--startpos <lsn>", "only commits at or after this LSN", parsePosition)
    .option("--endpos <lsn>", "only commits at or before this LSN", parsePosition)
    .option("--start-time <time>", "only commits at or after this time, with its zone", parseTime)
    .option("--end-time <time>", "only commits at or before this time", parseTime)
    .option(
      "--skip-incomplete",
      "leave out transactions that began before the WAL, instead of stopping",
    )
    .option(
      "--money-digits <n>",
      "the fraction digits of money, where the catalog does not have them",
      parseMoneyDigits,
    )
    .option("-q, --quiet", "print no summary");
  return withDestinationOptions(command).addHelpText("after", HELP).action(run);
}

async function run(paths: string[], flags: Flags): Promise<void> {
  const [startLsn, endLsn] = [flags.startpos || undefined, flags.endpos || undefined];
  if (flags.catalog === undefined) {
    throw usageError(
      "Rows cannot be read without their tables' definitions",
      "Pass --catalog with a snapshot, a base backup or a stopped data directory",
    );
  }
  if (isBackwards(startLsn, endLsn) || isBackwards(flags.startTime, flags.endTime)) {
    throw usageError("The range ends before it starts", "Swap its limits");
  }
  const { unknownAsHex, rawEncoding, startTime, endTime, skipIncomplete } = flags;
  const { output } = await chooseDestination({
    command: "changes",
    flags: { ...flags },
    formatOptions: formatOptions(flags.option ?? []),
    unknownAsHex,
    rawEncoding,
    hasServer: false,
    log: LOG,
  });
  const input = inputOptions(paths, flags);
  const wanted = parseDatabase(flags.dbname);
  const catalog = await loadCatalog(flags.catalog, input, {
    database: wanted,
    shapes: true,
    moneyDigits: flags.moneyDigits,
  });
  const { changes } = await import("../src/commands/changes.ts");
  const requireSameName = watchDatabaseName(catalog, wanted);
  const database = chooseDatabase(catalog, wanted);
  const plugin = chosenPlugin({ ...flags });
  const sentTo = plugin === PLUGINS[0] ? undefined : plugin.title;
  const result = await changes({
    // A bar would be drawn between the lines.
    input: !sentTo && Deno.stdout.isTerminal() ? { ...input, onProgress: undefined } : input,
    catalog,
    commits: { database, startLsn, endLsn, startTime, endTime, skipIncomplete },
    output,
    decoding: decodingOptions(flags),
    log: sentTo ? OFFLINE_LOG : LOG,
  }).catch((error) => {
    const explained = output.explain?.(error) ?? error;
    throw sentTo ? explainOffline(explained) : explained;
  });
  requireSameName();
  say(flags.quiet ? "" : summary(result, sentTo));
}

function isBackwards(start: bigint | undefined, end: bigint | undefined): boolean {
  return start !== undefined && end !== undefined && start > end;
}

function summary(
  { transactions, bytes, firstLsn, lastLsn, unfinished, spilledBytes, startsAtLsn }: ChangesResult,
  sentTo: string | undefined,
): string {
  const range = firstLsn === undefined
    ? ""
    : `, committed from ${formatLsn(firstLsn)} to ${formatLsn(lastLsn!)}`;
  const amount = `${plural(transactions, "transaction")} (${formatBytes(bytes)})`;
  const lines = [(sentTo ? `Sent ${amount} to ${sentTo}` : `Printed ${amount}`) + range];
  if (startsAtLsn !== undefined) {
    lines.push(`  It began at ${formatLsn(startsAtLsn)}. Earlier commits need an earlier catalog`);
  }
  if (unfinished > 0) {
    lines.push(`  ${plural(unfinished, "more transaction")} had not ended by then`);
  }
  if (spilledBytes > 0) lines.push(`  ${formatBytes(spilledBytes)} went through the spill file`);
  return lines.join("\n");
}
