import { usageError } from "../src/base/errors.ts";
import { howToRun } from "../src/recover/psql_text.ts";
import type { Format } from "../src/recover/undo/summary.ts";
import { TableFilter } from "../src/recover/undo/table_filter.ts";
import { writeOutput } from "../src/stdio/stdio.ts";
import { Command, Option } from "./commander.ts";
import { parseCount, parsePath } from "./input_options.ts";
import { LOG, say } from "./messages.ts";
import {
  openEvidence,
  parseXid,
  type RecoveryFlags,
  withRecoveryOptions,
} from "./recovery_options.ts";
import { restoreInputs } from "./suggestions.ts";

interface Flags extends RecoveryFlags {
  xid?: number[];
  table?: string[];
  format: Format;
  skipConflicts?: boolean;
  rowsOnly?: boolean;
  convertTypes?: boolean;
  unknownAsHex?: boolean;
  memory: number;
  spillDir?: string;
  quiet?: boolean;
}

const HELP = `
Examples:
  walsieve undo --source dbname=shop --xid 4711 > undo.sql
  walsieve undo /archive --catalog /backup --dbname shop --table customer \\
    --start-time "2026-03-01 03:00+01" --end-time "2026-03-01 03:05+01" > undo.sql
  walsieve undo --source dbname=shop --xid 4711 --table customer --format csv > lost.csv

It never runs the script. Read it, and then: psql -X -d shop -f undo.sql`;

export function undoCommand(): Command {
  return withRecoveryOptions(new Command("undo"))
    .summary("print the SQL that takes transactions back")
    .description(
      "Prints a psql script that takes back the inserts, updates and deletes of some transactions, " +
        "or prints the rows that they lost. `walsieve transactions` finds their xids.",
    )
    .option(
      "--xid <n>",
      "a transaction to undo; repeat for more, or put commas between",
      (text, xids: number[] = []) => [...xids, ...text.split(",").map(parseXid)],
    )
    .option(
      "--table <pattern>",
      "only these tables, as for pg_dump; repeat for more",
      (name, names: string[] = []) => [...names, name],
    )
    .addOption(
      new Option("--format <format>", "the script, or the lost rows")
        .choices(["sql", "csv", "json"]).default("sql"),
    )
    .option("--skip-conflicts", "skip rows that have changed since, instead of changing nothing")
    .option("--rows-only", "go on though a transaction also ran TRUNCATE, DROP or a rewrite")
    .option("--convert-types", "read old values as the type that their column has been given since")
    .option("--unknown-as-hex", "in csv and json, print values of unknown types as stored bytes")
    .option("--memory <mb>", "memory for rows and pages; more spills to disk", parseCount, 32)
    .option("--spill-dir <dir>", "where to spill (default: the temporary folder)", parsePath)
    .option("-q, --quiet", "print no summary")
    .addHelpText("after", HELP)
    .action(run);
}

async function run(paths: string[], flags: Flags): Promise<void> {
  const { xid: xids = [], format, unknownAsHex, spillDir } = flags;
  if (xids.length === 0 && !flags.startpos && flags.startTime === undefined) {
    throw usageError(
      "There is nothing to say which transactions to undo",
      "Pass --xid N, or a range that starts with --start-time or --startpos. `walsieve transactions` " +
        "lists the xids",
    );
  }
  if (unknownAsHex && format === "sql") {
    throw usageError(
      "PostgreSQL cannot read a value back from its stored bytes",
      "Pass --unknown-as-hex only with --format csv or json",
    );
  }
  const tables = flags.table && new TableFilter(flags.table);
  const evidence = await openEvidence(paths, flags);
  const { undo } = await import("../src/commands/undo.ts");
  const { summary, hasRows, databaseName } = await undo({
    ...evidence,
    xids,
    tables,
    format,
    skipsConflicts: flags.skipConflicts,
    isRowsOnly: flags.rowsOnly,
    convertsTypes: flags.convertTypes,
    unknownAsHex,
    restoreInputs: await restoreInputs(paths, flags),
    memoryBytes: flags.memory * 2 ** 20,
    spillDir,
    log: LOG,
    write(bytes) {
      // This clears the progress bar.
      say("");
      writeOutput(bytes);
    },
  });
  const advice = `\n${howToRun(databaseName)}`;
  say(flags.quiet ? "" : [...summary, ...hasRows && format === "sql" ? [advice] : []].join("\n"));
}
