import type { BackupNeed } from "../src/backup/choose.ts";
import type { InputOptions } from "../src/commands/input.ts";
import { usageError } from "../src/base/errors.ts";
import { filter, type FilterJob, type FilterResult } from "../src/commands/filter.ts";
import { type SegmentFlags, segmentOptions } from "../src/destinations/segments/plugin.ts";
import { formatLsn } from "../src/wal/lsn.ts";
import { Command } from "./commander.ts";
import { DAEMON_FLAGS, type DaemonFlags, runDaemon, withDaemonOptions } from "./daemon.ts";
import { formatBytes, formatShare, plural } from "../src/base/wording.ts";
import {
  type InputFlags,
  inputOptions,
  loadCatalog,
  parsePath,
  withInputOptions,
} from "./input_options.ts";
import { withDestinationOptions } from "./destination_options.ts";
import { say } from "./messages.ts";
import { cleanUpOnSignal } from "./signals.ts";
import { writeOutput } from "../src/stdio/stdio.ts";

interface Flags extends InputFlags, SegmentFlags, Partial<DaemonFlags> {
  quiet?: boolean;
}

const EXAMPLES = `
Examples:
  walsieve filter /archive --out-dir /filtered
  walsieve filter --in seg.wal --out-dir filtered --manifest seg.json
  walsieve filter < 000000010000000000000003 > filtered.wal
  walsieve filter /archive --catalog /backup --keep-toast --out-dir /filtered
  walsieve filter --source dbname=shop --state /var/lib/walsieve --out-dir /filtered

As an archive_command:
  walsieve filter %p --out-dir /filtered --state /var/lib/walsieve --quiet`;

/** With this many siblings, reading them is most of the work. */
const MANY_SIBLINGS = 64;

export function filterCommand(): Command {
  const command = withInputOptions(new Command("filter"))
    .summary("turn the records of user relations into NOOPs")
    .description(
      "Turns the records of user relations into NOOPs of the same length, so that a standby replays only the catalogs.",
    )
    .option(
      "--state <dir>",
      "carry on from call to call, or with --source from run to run",
      parsePath,
    )
    .option("-q, --quiet", "print no summary");
  withDestinationOptions(command)
    .optionsGroup("Live:")
    .option("--source <conn>", "filter this server's WAL as it is written");
  return withDaemonOptions(command).addHelpText("after", EXAMPLES).action(run);
}

async function run(paths: string[], flags: Flags): Promise<void> {
  const { outDir, state: stateDir } = flags;
  const output = segmentOptions(flags);
  if (outDir === undefined && Deno.stdout.isTerminal()) {
    throw usageError(
      "WAL is binary, and standard output is a terminal",
      "Pass --out-dir, or redirect the output",
    );
  }
  if (flags.source !== undefined) return await runLive(paths, { ...flags, source: flags.source });
  if (DAEMON_FLAGS.some((name) => flags[name] !== undefined)) {
    throw usageError(
      "Some of these options are for a live server",
      "Pass --source, or leave them out",
    );
  }
  const input = inputOptions(paths, flags);
  const job: FilterJob = {
    ...input,
    ...output,
    write: writeOutput,
    writePath: "/dev/stdout",
    loadCatalog: catalogLoader(flags, input, { reaching: {} }),
  };
  if (outDir !== undefined) cleanUpOnSignal();
  let result: FilterResult;
  if (stateDir === undefined) result = await filter(job);
  else if (outDir === undefined || typeof job.manifest === "string") {
    throw usageError(
      "With --state a call can give no segment or several, so it needs --out-dir and takes no --manifest",
      "Pass --out-dir, where each segment gets a manifest beside it",
    );
  } else {
    const { filterWithState } = await import("../src/commands/filter_state.ts");
    result = await filterWithState({ ...job, outDir, stateDir });
  }
  say(flags.quiet ? "" : summary(result, outDir));
}

async function runLive(paths: string[], flags: Flags & DaemonFlags): Promise<void> {
  const { manifest, archive, state } = flags;
  if (
    paths.length > 0 || flags.in || flags.timeline || flags.partial || typeof manifest === "string"
  ) {
    throw usageError(
      "--source takes the place of input files, and gives more than one segment",
      "Leave out the inputs, --timeline, --partial and --manifest",
    );
  }
  const { filterJob } = await import("../src/destinations/segments/job.ts");
  const { openPipe } = await import("../src/stdio/pipe.ts");
  const options = { ...segmentOptions(flags), pipe: openPipe(), isResumable: state !== undefined };
  await runDaemon(flags, filterJob(options), {
    loadCatalog: catalogLoader(flags, { inputs: archive === undefined ? [] : [archive] }),
  });
}

function catalogLoader(
  { catalog }: Flags,
  input: InputOptions,
  need?: BackupNeed,
): FilterJob["loadCatalog"] {
  if (catalog === undefined) return undefined;
  return () => loadCatalog(catalog, input, { shapes: false, need });
}

function summary(result: FilterResult, outDir: string | undefined): string {
  const { stats, range, held, segmentCount, copiedCount, siblingCount } = result;
  const lines = [];
  if (range && stats.records > 0) {
    const bytes = stats.kept_bytes + stats.dropped_bytes;
    const part = (count: number, size: number): string =>
      `${plural(count, "record")}, ${formatBytes(size)} (${formatShare(size, bytes)})`;
    lines.push(
      `Filtered PostgreSQL ${range.major} WAL from ${formatLsn(range.startLsn)} to ` +
        `${formatLsn(range.endLsn)}`,
      `  kept     ${part(stats.kept, stats.kept_bytes)}`,
      `  dropped  ${part(stats.dropped, stats.dropped_bytes)}`,
    );
    if (stats.guessed > 0) {
      lines.push(`  guessed  ${plural(stats.guessed, "record")} of those kept`);
    }
    if (!result.hasCatalog) {
      lines.push(
        "  Without --catalog, catalogs are taken not to have been rewritten before this WAL.",
      );
    }
  }
  if (outDir !== undefined) {
    const copies = copiedCount > 0 ? ` and ${plural(copiedCount, "other file")}` : "";
    lines.push(`Wrote ${plural(segmentCount, "segment")}${copies} to ${outDir}`);
  }
  if (held) lines.push(`Holding back ${held} until its last record is whole`);
  if (siblingCount >= MANY_SIBLINGS) {
    lines.push(
      `Read ${plural(siblingCount, "earlier segment")} to track the catalogs; --state would ` +
        "spare that",
    );
  }
  return lines.join("\n");
}
