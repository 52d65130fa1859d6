import { loadMonitors } from "../src/destinations/registry.ts";
import type { Monitor, StatusRow } from "../src/run/monitor.ts";
import type { Status } from "../src/run/status.ts";
import { Command } from "./commander.ts";
import { formatBytes, formatTable, plural, printable, printableJson } from "../src/base/wording.ts";
import { parsePath } from "./input_options.ts";
import { warn } from "./messages.ts";
import { writeOutput } from "../src/stdio/stdio.ts";

interface Flags {
  state: string;
  source?: string;
  json?: boolean;
}

export function statusCommand(): Command {
  return new Command("status")
    .summary("show a stream's health, position and lag")
    .description(
      "Shows the health, positions, lag, retained WAL and shadow of a state folder, in use or not.",
    )
    .requiredOption("--state <dir>", "the state folder", parsePath)
    .option(
      "--source <conn>",
      "the server to ask for its position (default: the one last followed)",
    )
    .option("--json", "print JSON")
    .action(run);
}

async function run({ state, source, json }: Flags): Promise<void> {
  const { readStatus } = await import("../src/commands/status.ts");
  const status = await readStatus(state, source, warn);
  writeOutput(json ? `${printableJson(status, 2)}\n` : table(status, await loadMonitors()));
  // A server that has not answered yet must not keep the process alive.
  Deno.exit(0);
}

function table(status: Status, monitors: readonly Monitor[]): string {
  const { command, phase, pid, lag_bytes, lag_seconds, changes, load, toast } = status;
  const error = status.last_error;
  const size = (bytes: number | undefined): string | undefined =>
    bytes === undefined ? undefined : formatBytes(bytes);
  const seconds = lag_seconds === undefined ? "" : `, ${lag_seconds.toFixed(1)} s`;
  const rows: StatusRow[] = [
    ["Command", `${command}, ${phase}${pid ? ` (process ${pid})` : ""}`],
    ["Health", status.problem ?? "healthy"],
    ["Last error", error && `${error.time} ${error.code}: ${error.message}`],
    ...sourceRows(status),
    [
      "Databases",
      status.databases?.map(({ name, dropped }) => dropped ? `${name} (dropped)` : name).join(", "),
    ],
    ["Read up to", status.read_lsn],
    ["Durable up to", status.durable_lsn],
    ["Restarts from", status.restart_lsn],
    ["Last commit", status.last_commit_lsn],
    ["Lag", lag_bytes === undefined ? undefined : size(lag_bytes) + seconds],
    ["Retained WAL", size(status.retained_bytes)],
    [
      "Delivered",
      changes && `${plural(changes.transactions, "transaction")}, ${size(changes.bytes)}`,
    ],
    [
      "Loading",
      load && `${load.tables_done} of ${plural(load.tables, "table")}, ${plural(load.rows, "row")}`,
    ],
    ...monitors.flatMap((monitor) => monitor.rows(status)),
    ["TOAST reader", toast?.reader],
    ["Resume-safe LSN", toast?.resume_safe_lsn],
    ["Reclaim LSN", toast?.toast_reclaim_lsn],
  ];
  return formatTable(
    rows.flatMap(([name, value]) => value === undefined ? [] : [[name, printable(`${value}`)]]),
  );
}

function sourceRows(status: Status): StatusRow[] {
  const { source, source_lsn } = status;
  const timeline = ["Timeline", status.timeline] as const;
  switch (status.source_kind) {
    case "files":
      return [["Input", source], timeline];
    case "archive":
      return [["Archive", source], ["Keep from", status.restart_segment], timeline, [
        "Archive is at",
        source_lsn,
      ]];
    default:
      return [["Source", source], ["Slot", status.slot ?? "none"], timeline, [
        "Source is at",
        source_lsn ?? "unknown: it cannot be reached",
      ]];
  }
}
