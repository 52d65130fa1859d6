// Compares walsieve's changes with test_decoding's. The library's changes have the types and NULLs that
// the plugin prints, so they are set against its lines, and the command's output against them.

import { WalsieveError } from "../../src/base/errors.ts";
import { formatLsn } from "../../src/wal/lsn.ts";
import { type Commit, decodedCommits, pluginCommits, printedCommits } from "./commits.ts";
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
  const { major, archive, snapshot, dump } = inputs;
  const [program, ...args] = WALSIEVE;
  args.push("changes", archive, "--catalog", snapshot, ...DELTAFLOOD_OPTIONS);
  const command = new Deno.Command(program, { args, stdout: "piped", stderr: "piped" }).spawn();
  const log = new Response(command.stderr).text();
  const [printed, plugin] = [printedCommits(command.stdout), pluginCommits(dump)];

  const counts: ChangeCounts = { transactions: 0, pluginLines: 0, printedLines: 0 };
  let next = await plugin.next();
  /** Compares the plugin's next commit with these lines. */
  const take = async (commit: Commit, lines: readonly string[]): Promise<void> => {
    compareLines(placeOf(commit), commit.lines, lines, report);
    counts.transactions++;
    counts.pluginLines += commit.lines.length;
    next = await plugin.next();
  };
  let isPrinting = true;
  try {
    for await (const ours of decodedCommits(archive, snapshot, major)) {
      while (!next.done && next.value.endLsn < ours.endLsn) await take(next.value, []);
      if (!next.done && placeOf(next.value) === placeOf(ours)) await take(next.value, ours.lines);
      else compareLines(placeOf(ours), [], ours.lines, report);

      if (!isPrinting || ours.deltaflood.length === 0) continue;
      const { done, value: lines = [] } = await printed.next();
      compareLines(`${placeOf(ours)}, as the command prints it`, ours.deltaflood, lines, report);
      counts.printedLines += lines.length;
      isPrinting = !done;
    }
    while (!next.done) await take(next.value, []);
    for await (const lines of printed) compareLines("The command's last lines", [], lines, report);
  } catch (error) {
    if (!(error instanceof WalsieveError)) throw error;
    report(`Decoding stopped with ${error.code}: ${error.message}`);
  } finally {
    await plugin.return(undefined);
    await printed.return(undefined);
  }
  const [{ success }, errors] = await Promise.all([command.status, log]);
  if (!success) report(`walsieve changes failed:\n${errors.slice(-1000)}`);
  return counts;
}

function placeOf({ xid, endLsn }: Commit): string {
  return `Transaction ${xid}, ending at ${formatLsn(endLsn)}`;
}
