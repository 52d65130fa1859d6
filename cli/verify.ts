import { WalsieveError } from "../src/base/errors.ts";
import { formatCount, forShell, plural, printable, printableJson } from "../src/base/wording.ts";
import type { VerifyReport } from "../src/commands/verify.ts";
import type { RowDifference } from "../src/destinations/copy.ts";
import { OutputClosed, writeOutput } from "../src/stdio/stdio.ts";
import { Command, InvalidArgumentError } from "./commander.ts";
import { type CopyFlags, copyOptions, withCopyOptions } from "./copy_options.ts";
import { withDestinationOptions } from "./destination_options.ts";
import { parseCount, parsePath } from "./input_options.ts";
import { say } from "./messages.ts";

interface Flags extends CopyFlags {
  limit?: number;
  spillDir?: string;
  json?: boolean;
}

const DEFAULT_LIMIT = 20;
const MAX_LIMIT = 10_000;

export function verifyCommand(): Command {
  const command = withCopyOptions(new Command("verify"))
    .summary("compare a stream's tables with their source")
    .description(
      "Compares the tables that a stream keeps with their source, while writes go on, and names the " +
        "rows that differ. The exit status is 1 if any do, or if a table cannot be compared now.",
    )
    .argument(
      "[table...]",
      "a table, as table or schema.table, or by its name in the destination (default: all)",
    )
    .option(
      "--limit <n>",
      `the most rows to name in a table (default: ${DEFAULT_LIMIT})`,
      parseLimit,
    )
    .option(
      "--spill-dir <dir>",
      "where to keep rows' hashes (default: the state folder)",
      parsePath,
    )
    .option("--json", "print JSON");
  return withDestinationOptions(command).action(run);
}

function parseLimit(text: string): number {
  const limit = parseCount(text);
  if (limit <= MAX_LIMIT) return limit;
  throw new InvalidArgumentError(`Expected a number from 1 to ${MAX_LIMIT}.`);
}

async function run(tables: string[], flags: Flags): Promise<void> {
  const { verify } = await import("../src/commands/verify.ts");
  const { state, json, limit = DEFAULT_LIMIT, spillDir = state } = flags;
  const options = { ...await copyOptions(tables, flags), limit, spillDir };
  const reports = await verify(options, (report) => json || print(linesOf(report)));
  const fault = faultOf(reports, state);
  const results = new Set(reports.map(({ result }) => result));
  const result = (["differs", "unverified"] as const).find((each) => results.has(each)) ?? "equal";
  if (json) print(`${printableJson({ result, remedy: fault?.remedy, tables: reports }, 2)}\n`);
  if (fault) throw fault;
  const equal = reports.filter(({ result }) => result === "equal").length;
  const skipped = reports.length - equal;
  say(
    `Found no difference in ${plural(equal, "table")}${skipped ? `, and skipped ${skipped}` : ""}`,
  );
}

/** The exit status must tell the result even if the reader has gone, as `head` does. */
function print(text: string): void {
  // This clears the progress bar.
  say("");
  try {
    writeOutput(text);
  } catch (error) {
    if (!(error instanceof OutputClosed)) throw error;
  }
}

function linesOf(report: VerifyReport): string {
  const { name, result, reason, rows, changed_rows, differing_rows, differences = [] } = report;
  const named = differences.reduce((sum, { count = 1 }) => sum + count, 0);
  const atLeast = report.may_have_more ? "at least " : "";
  const facts = [
    differing_rows && `${atLeast}${plural(differing_rows, "row")}`,
    rows !== undefined && `${plural(rows, "row")} read`,
    changed_rows && `${formatCount(changed_rows)} left out as changed meanwhile`,
    reason,
  ];
  return [
    `${result.padEnd(10)}  ${name}: ${facts.filter(Boolean).join("; ")}`,
    ...differences.map((difference) => `  ${lineOf(difference)}`),
    ...named < (differing_rows ?? 0) ? [`  and ${formatCount(differing_rows! - named)} more`] : [],
  ].map((line) => `${printable(line)}\n`).join("");
}

function lineOf({ kind, key, columns, count }: RowDifference): string {
  const literal = (value: string | null): string =>
    value === null ? "NULL" : /^-?\d+$/.test(value) ? value : `'${value.replaceAll("'", "''")}'`;
  const row = Object.entries(key).map(([column, value]) => `${column} = ${literal(value)}`);
  const rest = columns ? `: in ${columns.join(", ")}` : count ? `: ${plural(count, "time")}` : "";
  return `${kind.padEnd(9)} ${row.join(", ")}${rest}`;
}

function faultOf(reports: readonly VerifyReport[], state: string): WalsieveError | undefined {
  const [differing, unverified] = ["differs", "unverified"].map((wanted) =>
    reports.filter(({ result }) => result === wanted).map(({ name }) => name)
  );
  const commandFor = (verb: string, names: readonly string[]): string => {
    const words = [state, ...names.some((name) => name.startsWith("-")) ? ["--"] : [], ...names];
    return `walsieve ${verb} --state ${words.map(forShell).join(" ")}`;
  };
  const incomplete = `${plural(unverified.length, "table")} could not be compared`;
  if (differing.length > 0) {
    return new WalsieveError(
      "VERIFY_DIFFERS",
      `Found differences in ${differing.length} of ${plural(reports.length, "table")}` +
        (unverified.length > 0 ? `, and ${incomplete}` : ""),
      commandFor("reload", differing),
    );
  }
  if (unverified.length === 0) return undefined;
  return new WalsieveError(
    "VERIFY_INCOMPLETE",
    `Found no difference, but ${incomplete}`,
    `Once the reason has passed, run ${commandFor("verify", unverified)}`,
  );
}
