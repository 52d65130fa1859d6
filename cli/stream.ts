import type { HostOptions } from "../src/destinations/shadow/host.ts";
import type { ReaderName } from "../src/destinations/shadow/toast/stage.ts";
import type { OptionMemory, StreamJob } from "../src/commands/stream.ts";
import { WalsieveError } from "../src/base/errors.ts";
import type { Lsn } from "../src/wal/lsn.ts";
import {
  type ClickHouseFlags,
  sinking,
  withClickHouseOptions,
} from "../src/destinations/clickhouse/flags.ts";
import { Command, Option } from "./commander.ts";
import {
  type DaemonFlags,
  runDaemon,
  withDaemonOptions,
  withShadowOptions,
  withSourceAndState,
} from "./daemon.ts";
import { parseCount, parsePath, parsePosition } from "./input_options.ts";
import { withKeepOptions } from "./keep_options.ts";
import { usageError } from "./messages.ts";
import { type PrintFlags, printing, withPrintOptions } from "./print_options.ts";

interface Flags extends DaemonFlags, PrintFlags, ClickHouseFlags, HostOptions {
  file?: string;
  initialLoad?: boolean;
  startpos?: Lsn;
  unset?: string[];
  toast?: "disabled" | "shadow" | "clickhouse";
  toastReader?: ReaderName;
  toastModule?: string;
  toastWindow?: number;
}

const WINDOW_MEGABYTES = 64;

const EXAMPLES = `
Examples:
  walsieve stream --source dbname=shop --state state
  walsieve stream --source postgresql://cdc@db1/shop --state state --file shop.tsv --metrics 9187
  walsieve stream --source dbname=shop --state state --format wal2json --endpos now
  walsieve stream --source dbname=shop --state /var/lib/walsieve --toast shadow
  walsieve stream --source dbname=shop --state state --clickhouse http://localhost:8123/shop --initial-load

The source needs wal_level=logical, and the role needs REPLICATION. The state remembers the
options that decide what is output and where. SIGTERM stops it in good order.`;

export function streamCommand(): Command {
  const command = withSourceAndState(new Command("stream"))
    .summary("print a live server's row changes")
    .description("Prints one database's row changes as they commit, and goes on where it left off.")
    .option(
      "--file <path>",
      "append to this file, each line exactly once, instead of to stdout (-)",
      parsePath,
    )
    .option("--initial-load", "first copy the rows that the chosen tables already have")
    .option(
      "--startpos <lsn>",
      "on stdout, resume with the commits from this LSN on",
      parsePosition,
    )
    .option(
      "--unset <name>",
      "forget a remembered option, such as raw-encoding or the -o named tables; repeat for more",
      (name, names: string[] = []) => [...names, name],
    );
  withClickHouseOptions(withDaemonOptions(withPrintOptions(command, "the state folder")))
    .optionsGroup("Long values that an update leaves unchanged:")
    .addOption(
      new Option(
        "--toast <mode>",
        "leave them out, read them from a standby on this host, or keep them in ClickHouse " +
          "(default: clickhouse with --clickhouse, else disabled)",
      )
        .choices(["disabled", "shadow", "clickhouse"]),
    )
    .addOption(
      new Option("--toast-reader <reader>", "how to read them (default: as last time, else sql)")
        .choices(["sql", "module"]),
    )
    .option(
      "--toast-module <file>",
      "the module (default: where `module build` puts it)",
      parsePath,
    )
    .option(
      "--toast-window <mb>",
      `memory for recent values (default: ${WINDOW_MEGABYTES})`,
      parseCount,
    );
  return withKeepOptions(withShadowOptions(command))
    .addHelpText("after", EXAMPLES)
    .action(run);
}

async function run(parsed: Flags, command: Command): Promise<void> {
  const { RememberedOptions } = await import("./remembered_options.ts");
  const isFormatGiven = command.getOptionValueSource("format") !== "default";
  const given = { ...parsed, format: isFormatGiven ? parsed.format : undefined };
  const remembered = new RememberedOptions(given, parsed.format);
  const flags = remembered.flags as Flags;
  const job = await makeJob(flags, remembered).catch((error) => {
    throw remembered.explained(error);
  });
  await runDaemon(flags, job, () => job.reopen()).catch(async (error) => {
    const isGap = job.isRewinding && error instanceof WalsieveError && error.code === "WAL_GAP";
    throw isGap
      ? (await import("../src/destinations/lines/start_position.ts")).walGone(error)
      : error;
  });
}

/** The parser refuses these together, but knows nothing of remembered options. */
function requireOneDestination({ clickhouse, file, format, startpos }: Flags): void {
  if (clickhouse !== undefined && (file !== undefined || format !== undefined)) {
    throw usageError(
      "A state serves either --clickhouse, or lines with --format and --file",
      "Give each a state folder of its own",
    );
  }
  if (startpos !== undefined && (clickhouse !== undefined || file !== undefined)) {
    throw usageError(
      "--startpos is for standard output. A file and ClickHouse get each change once without it",
      "Leave out --startpos",
    );
  }
}

async function makeJob(flags: Flags, remembered: OptionMemory): Promise<StreamJob> {
  requireOneDestination(flags);
  const { pgBin, pgUser, unknownAsHex, keepStatistics, keepLargeObjects } = flags;
  const { toastReader: reader, toastModule: modulePath, toastWindow } = flags;
  const mode = flags.toast ?? (flags.clickhouse === undefined ? "disabled" : "clickhouse");
  if (mode === "clickhouse" && flags.clickhouse === undefined) {
    throw usageError(
      "--toast clickhouse keeps values beside the tables of --clickhouse",
      "Pass --clickhouse, or use --toast shadow",
    );
  }
  const unused = reader ?? modulePath ?? keepStatistics ?? keepLargeObjects ??
    (mode === "disabled" ? toastWindow : undefined);
  if (mode !== "shadow" && unused !== undefined) {
    throw usageError(
      "Some of these options are for a shadow",
      "Pass --toast shadow, or leave them out",
    );
  }
  const windowBytes = (toastWindow ?? WINDOW_MEGABYTES) * 2 ** 20;
  const shadow = mode === "shadow"
    ? {
      pgBin,
      pgUser,
      reader,
      modulePath,
      windowBytes,
      unknownAsHex,
      keepStatistics,
      keepLargeObjects,
    }
    : undefined;
  const { StreamJob } = await import("../src/commands/stream.ts");
  const { openPipe } = await import("../src/stdio/pipe.ts");
  const { file, format: formatName, startpos } = flags;
  // As for `changes`, 0/0 stands for no position.
  const startLsn = startpos || undefined;
  const load = flags.initialLoad ? { copiesRows: true } : undefined;
  const sink = await sinking(flags, mode !== "disabled");
  const output = sink ?? { ...await printing(flags), formatName, file, startLsn, pipe: openPipe() };
  const toast = mode === "clickhouse" ? { ...sink!.clickhouse, windowBytes } : shadow;
  return new StreamJob({ ...output, load, remembered }, toast);
}
