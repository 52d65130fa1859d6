import type { ChangesResult } from "../src/commands/changes.ts";
import { formatLsn } from "../src/wal/lsn.ts";
import { Command } from "./commander.ts";
import { parseDatabase, watchDatabaseName } from "./database_option.ts";
import { formatBytes, plural } from "../src/base/wording.ts";
import { LOG, omitWarning, say } from "./messages.ts";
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
import {
  checkRecoveryFlags,
  openEvidence,
  type RecoveryFlags,
  withRecoveryOptions,
} from "./recovery_options.ts";
import {
  logForKey,
  narrowedByKey,
  type RowFlags,
  withImpliedOptions,
  withRowOptions,
} from "./row_options.ts";

interface Flags extends RecoveryFlags, ChangeFlags, RowFlags {
  skipIncomplete?: boolean;
  quiet?: boolean;
}

const HELP = `${
  examplesOf("changes", [
    "/archive --catalog shop.snapshot",
    "--source dbname=shop --table customer",
    "/archive --catalog shop.snapshot --table customer --key id=5",
    "/archive --catalog /backup --dbname shop --table 'sales.*' -o include-lsn",
    "/archive --catalog shop.snapshot --format wal2json -o actions=delete \\\n" +
    '    --start-time "2026-03-01 11:55+01" --end-time "2026-03-01 12:05+01"',
  ])
}
The source may have had wal_level=replica or logical.`;

export function changesCommand(): Command {
  const command = withChangeOptions(
    withRowOptions(withRecoveryOptions(new Command("changes"))),
    "the temporary folder",
  )
    .summary("print committed row changes")
    .description(
      "Prints one database's committed row changes in commit order, or fills tables with them. " +
        "It reads an archive with no server running, or the WAL that --source still has.",
    )
    .option(
      "--skip-incomplete",
      "leave out transactions that began before the WAL, instead of stopping",
    )
    .option("-q, --quiet", "print no summary");
  return withDestinationOptions(command).addHelpText("after", HELP).action(run);
}

async function run(paths: string[], given: Flags): Promise<void> {
  const flags = withImpliedOptions(given);
  checkRecoveryFlags(flags);
  const { unknownAsHex, rawEncoding, oldRows, skipIncomplete } = flags;
  const { output } = await chooseDestination({
    command: "changes",
    flags: { ...flags },
    formatOptions: formatOptions(flags.option ?? []),
    unknownAsHex,
    rawEncoding,
    oldRows,
    hasServer: false,
    log: LOG,
  });
  const narrowed = await narrowedByKey(output, flags);
  const evidence = await openEvidence(paths, flags, { startsAtCatalog: true });
  const { input, catalog, database, range, isRewound } = evidence;
  // The run starts as early as the range or the WAL allows, not where the catalog was taken.
  if (isRewound) omitWarning("CATALOG_TOO_NEW");
  const { changes } = await import("../src/commands/changes.ts");
  // A server or a later catalog has already told which database has the name today.
  const isNameSettled = isRewound || flags.source !== undefined;
  const requireSameName = watchDatabaseName(
    catalog,
    isNameSettled ? catalog.database : parseDatabase(flags.dbname),
  );
  const plugin = chosenPlugin({ ...flags });
  const sentTo = plugin === PLUGINS[0] ? undefined : plugin.title;
  const result = await changes({
    // A bar would be drawn between the lines.
    input: !sentTo && Deno.stdout.isTerminal() ? { ...input, onProgress: undefined } : input,
    catalog,
    commits: { database, ...range, skipIncomplete },
    output: narrowed,
    decoding: decodingOptions(flags),
    log: sentTo ? OFFLINE_LOG : logForKey(LOG, flags),
  }).catch((error) => {
    const explained = output.explain?.(error) ?? error;
    throw sentTo ? explainOffline(explained) : explained;
  });
  requireSameName();
  say(
    flags.quiet ? "" : summary(isRewound ? { ...result, startsAtLsn: undefined } : result, sentTo),
  );
}

function summary(
  result: ChangesResult,
  sentTo: string | undefined,
): string {
  const { transactions, bytes, firstLsn, lastLsn, unfinished, spilledBytes, startsAtLsn } = result;
  const range = firstLsn === undefined
    ? ""
    : `, committed from ${formatLsn(firstLsn)} to ${formatLsn(lastLsn!)}`;
  const amount = `${plural(transactions, "transaction")} (${formatBytes(bytes)})`;
  const lines = [(sentTo ? `Sent ${amount} to ${sentTo}` : `Printed ${amount}`) + range];
  if (result.remark) lines.push(`  ${result.remark}`);
  if (startsAtLsn !== undefined) {
    lines.push(
      `  It began at ${
        formatLsn(startsAtLsn)
      }. For earlier commits, pass --start-time or --startpos`,
    );
  }
  if (unfinished > 0) {
    lines.push(`  ${plural(unfinished, "more transaction")} had not ended by then`);
  }
  if (spilledBytes > 0) lines.push(`  ${formatBytes(spilledBytes)} went through the spill file`);
  return lines.join("\n");
}
