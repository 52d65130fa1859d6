// Compares walsieve's changes with test_decoding's. The library's changes have the types and NULLs that
// the plugin prints, so they are set against its lines, and the command's output against them.

import { WalsieveError } from "../../src/base/errors.ts";
import { formatLsn } from "../../src/wal/lsn.ts";
import {
  type Commit,
  type DecodedCommit,
  decodedCommits,
  pluginCommits,
  printedCommits,
} from "./commits.ts";
import { DELTAFLOOD_OPTIONS } from "./deltaflood_wording.ts";
import { compareLines, type Report } from "./differences.ts";
import { WALSIEVE } from "./walsieve.ts";

export interface ChangeInputs {
  readonly major: number;
  readonly archive: string;
  readonly snapshot: string;
  /** The file with the plugin's output. */
  readonly dump: string;
}

export interface ChangeCounts {
  transactions: number;
  pluginLines: number;
  printedLines: number;
}

export async function compareChanges(inputs: ChangeInputs, report: Report): Promise<ChangeCounts> {
  const plugin = pluginCommits(inputs.dump);
  const counts: ChangeCounts = { transactions: 0, pluginLines: 0, printedLines: 0 };
  let next = await plugin.next();
  /** Compares the plugin's next commit with these lines. */
  const take = async (commit: Commit, lines: readonly string[]): Promise<void> => {
    compareLines(placeOf(commit), commit.lines, lines, report);
    counts.transactions++;
    counts.pluginLines += commit.lines.length;
    next = await plugin.next();
  };
  try {
    for await (const ours of checkedCommits(inputs, counts, report)) {
      while (!next.done && next.value.endLsn < ours.endLsn) await take(next.value, []);
      if (!next.done && placeOf(next.value) === placeOf(ours)) await take(next.value, ours.lines);
      else compareLines(placeOf(ours), [], ours.lines, report);
    }
    while (!next.done) await take(next.value, []);
  } catch (error) {
    reportFault(error, report);
  } finally {
    await plugin.return(undefined);
  }
  return counts;
}

export function reportFault(error: unknown, report: Report): void {
  if (!(error instanceof WalsieveError)) throw error;
  report(`Decoding stopped with ${error.code}: ${error.message}`);
}

/** Gives the library's commits, and compares what the command prints with them. */
export async function* checkedCommits(
  { major, archive, snapshot }: Omit<ChangeInputs, "dump">,
  counts: Pick<ChangeCounts, "printedLines">,
  report: Report,
): AsyncGenerator<DecodedCommit> {
  const [program, ...args] = WALSIEVE;
  args.push("changes", archive, "--catalog", snapshot, ...DELTAFLOOD_OPTIONS);
  const command = new Deno.Command(program, { args, stdout: "piped", stderr: "piped" }).spawn();
  const log = new Response(command.stderr).text();
  const printed = printedCommits(command.stdout);
  let isPrinting = true;
  try {
    for await (const ours of decodedCommits(archive, snapshot, major)) {
      yield ours;
      if (!isPrinting || ours.deltaflood.length === 0) continue;
      const { done, value: lines = [] } = await printed.next();
      compareLines(`${placeOf(ours)}, as the command prints it`, ours.deltaflood, lines, report);
      counts.printedLines += lines.length;
      isPrinting = !done;
    }
    for await (const lines of printed) compareLines("The command's last lines", [], lines, report);
  } finally {
    await printed.return(undefined);
    const [{ success }, errors] = await Promise.all([command.status, log]);
    if (!success) report(`walsieve changes failed:\n${errors.slice(-1000)}`);
  }
}

export function placeOf({ xid, endLsn }: Commit): string {
  return `Transaction ${xid}, ending at ${formatLsn(endLsn)}`;
}
