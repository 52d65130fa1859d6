import { usageError } from "../src/base/errors.ts";
import type { Commit } from "../src/recover/transactions/commit.ts";
import { commitJson, CommitTable } from "../src/recover/transactions/listing.ts";
import { type Measure, MEASURES } from "../src/recover/transactions/selection.ts";
import { writeOutput } from "../src/stdio/stdio.ts";
import { Command, InvalidArgumentError, Option } from "./commander.ts";
import { parseCount } from "./input_options.ts";
import { say, warn } from "./messages.ts";
import {
  openEvidenceInParts,
  type RecoveryFlags,
  withRecoveryOptions,
} from "./recovery_options.ts";
import { accountsJson, accountsTable, advice, listSummary } from "./transactions_summary.ts";

interface Flags extends RecoveryFlags {
  table?: string[];
  xid?: number[];
  minBytes?: number;
  minRows?: number;
  top?: number;
  by?: Measure;
  json?: boolean;
  summary?: boolean;
  quiet?: boolean;
}

const DEFAULT_TOP = 20;
const FLUSH_CHARACTERS = 64 * 1024;
const SIZE_UNITS = ["b", "kb", "mb", "gb", "tb"];

const EXAMPLES = `
Examples:
  walsieve transactions --source dbname=shop --table customer
  walsieve transactions --source dbname=shop --by deletes --top 5
  walsieve transactions /archive --catalog /backup --dbname shop --top 10 \\
    --start-time "2026-03-01 22:00+01" --end-time "2026-03-02 06:00+01"`;

export function transactionsCommand(): Command {
  return withRecoveryOptions(new Command("transactions"))
    .summary("list commits, with their rows and WAL by table")
    .description(
      "Lists one database's commits, and sums up who wrote the rest of the WAL. " +
        "Use it to find a mistake, or what filled the disk.",
    )
    .option(
      "--table <pattern>",
      "only commits that change these tables, as for pg_dump; repeat for more",
      (name, names: string[] = []) => [...names, name],
    )
    .option(
      "--xid <n>",
      "only this transaction; repeat for more",
      (text, xids: number[] = []) => [...xids, parseXid(text)],
    )
    .option("--min-bytes <size>", "only commits with this much WAL, such as 100MB", parseSize)
    .option("--min-rows <n>", "only commits that change this many rows", parseCount)
    .option(
      "--top <n>",
      `only the n largest, largest first (default with --by: ${DEFAULT_TOP})`,
      parseCount,
    )
    .addOption(
      new Option("--by <measure>", "what --top goes by (default: bytes)").choices(MEASURES),
    )
    .option("--json", "print a line of JSON for each commit instead of a table")
    .option("--summary", "print who wrote the WAL instead of the commits")
    .option("-q, --quiet", "print no summary and no advice")
    .addHelpText("after", EXAMPLES)
    .action(run);
}

async function run(paths: string[], flags: Flags): Promise<void> {
  const { table: tables, xid: xids, minBytes, minRows, by } = flags;
  const top = flags.top ?? (by && DEFAULT_TOP);
  if (flags.summary && [tables, xids, minBytes, minRows, top].some((each) => each !== undefined)) {
    throw usageError(
      "--summary covers all the WAL in the range, so it cannot go with a choice of commits",
      "Leave out --summary, or --table, --xid, --min-bytes, --min-rows, --top and --by",
    );
  }
  const parts = openEvidenceInParts(paths, flags);
  const { transactions } = await import("../src/commands/transactions.ts");
  const table = new CommitTable();
  let text = "";
  const flush = (): void => {
    const due = text;
    text = "";
    // This clears the progress bar.
    say("");
    writeOutput(due);
  };
  const onCommit = (commit: Commit): void => {
    if (flags.summary) return;
    text += flags.json ? commitJson(commit) : table.format(commit);
    if (text.length >= FLUSH_CHARACTERS) flush();
  };
  const job = { parts, onWarning: warn, tables, xids, minBytes, minRows, top, by, onCommit };
  // The commits before a fault in the WAL are sound, and may be the ones that the user needs.
  const report = await transactions(job).finally(flush);
  if (flags.summary) return writeOutput(flags.json ? accountsJson(report) : accountsTable(report));
  if (flags.quiet) return;
  const accounts = report.accounts.length > 0 ? accountsTable(report) : "";
  const sections = [listSummary(report), accounts, await advice(report, paths, flags)];
  say(`\n${sections.map((part) => part.trimEnd()).filter(Boolean).join("\n\n")}`);
}

/** `pg_current_xact_id()` puts an epoch above the 32 bits that the WAL has. */
function parseXid(text: string): number {
  if (!/^[1-9]\d{0,18}$/.test(text)) throw new InvalidArgumentError("Expected a transaction id.");
  return Number(BigInt.asUintN(32, BigInt(text)));
}

/** In PostgreSQL's units, where a kB is 1,024 bytes. */
function parseSize(text: string): number {
  const [, amount, unit = "b"] = /^(\d{1,15}(?:\.\d+)?) ?([kmgt]?b)?$/i.exec(text) ?? [];
  if (!amount) throw new InvalidArgumentError("Expected a size, such as 8192, 64kB or 1.5GB.");
  return Number(amount) * 1024 ** SIZE_UNITS.indexOf(unit.toLowerCase());
}
