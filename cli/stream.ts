import type { HostOptions } from "../src/daemon/shadow_host.ts";
import type { ReaderName } from "../src/daemon/toast_stage.ts";
import { type ClickHouseFlags, sinking, withClickHouseOptions } from "./clickhouse_options.ts";
import { Command, Option } from "./commander.ts";
import {
  type DaemonFlags,
  runDaemon,
  withDaemonOptions,
  withShadowOptions,
  withSourceAndState,
} from "./daemon.ts";
import { parseCount, parsePath } from "./input_options.ts";
import { usageError } from "./messages.ts";
import { type PrintFlags, printing, withPrintOptions } from "./print_options.ts";

interface Flags extends DaemonFlags, PrintFlags, ClickHouseFlags, HostOptions {
  file?: string;
  initialLoad?: boolean;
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

The source needs wal_level=logical, and the role needs REPLICATION. SIGTERM stops it in
good order, and SIGHUP reopens --file.`;

export function streamCommand(): Command {
  const command = withSourceAndState(new Command("stream"))
    .summary("print a live server's row changes")
    .description("Prints one database's row changes as they commit, and goes on where it left off.")
    .option(
      "--file <path>",
      "append to this file, each line exactly once, instead of to stdout",
      parsePath,
    )
    .option("--initial-load", "first copy the rows that the chosen tables already have");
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
  return withShadowOptions(command)
    .addHelpText("after", EXAMPLES)
    .action(run);
}

async function run(flags: Flags): Promise<void> {
  const { pgBin, pgUser, toastReader: reader, toastModule: modulePath, toastWindow, unknownAsHex } =
    flags;
  const mode = flags.toast ?? (flags.clickhouse === undefined ? "disabled" : "clickhouse");
  if (mode === "clickhouse" && flags.clickhouse === undefined) {
    throw usageError(
      "--toast clickhouse keeps values beside the tables of --clickhouse",
      "Pass --clickhouse, or use --toast shadow",
    );
  }
  const unused = reader ?? modulePath ?? (mode === "disabled" ? toastWindow : undefined);
  if (mode !== "shadow" && unused !== undefined) {
    throw usageError(
      "Some of these options are for a shadow",
      "Pass --toast shadow, or leave them out",
    );
  }
  const windowBytes = (toastWindow ?? WINDOW_MEGABYTES) * 2 ** 20;
  const shadow = mode === "shadow"
    ? { pgBin, pgUser, reader, modulePath, windowBytes, unknownAsHex }
    : undefined;
  const { StreamJob } = await import("../src/daemon/stream_job.ts");
  const { openPipe } = await import("./pipe.ts");
  const file = flags.file === "-" ? undefined : flags.file;
  const load = flags.initialLoad ? { copiesRows: true } : undefined;
  const sink = await sinking(flags, mode !== "disabled");
  const output = sink ?? { ...await printing(flags), file, pipe: openPipe() };
  const toast = mode === "clickhouse" ? { ...sink!.clickhouse, windowBytes } : shadow;
  const job = new StreamJob({ ...output, load }, toast);
  await runDaemon(flags, job, () => job.reopen());
}
