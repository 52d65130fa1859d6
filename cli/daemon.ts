// The options, signals and log of every command that follows a server or an archive.

import type { FollowingOptions } from "../src/commands/daemon.ts";
import type { Job } from "../src/run/job.ts";
import type { Address } from "../src/run/metrics.ts";
import type { Lsn } from "../src/wal/lsn.ts";
import { type Command, InvalidArgumentError, Option } from "./commander.ts";
import { parsePath, parsePosition } from "./input_options.ts";
import { inform, LOG, type LogFormat, startLog, warn } from "./messages.ts";
import { withRestoreCommand } from "./restore_command.ts";
import { onInterrupt } from "./signals.ts";
import { consumerGone, OutputClosed } from "../src/stdio/stdio.ts";

export interface DaemonFlags {
  source?: string;
  state?: string;
  slot?: string | false;
  archive?: string;
  endpos?: Lsn | "now";
  metrics?: Address;
  logFormat?: LogFormat;
}

export const DAEMON_FLAGS = ["slot", "archive", "endpos", "metrics", "logFormat"] as const;

export function withSourceAndState(command: Command, needsServer = true): Command {
  const help = "a primary or standby, as a libpq URL or key=value string";
  return command
    .addOption(new Option("--source <conn>", help).makeOptionMandatory(needsServer))
    .requiredOption(
      "--state <dir>",
      "the state folder, which keeps the position between runs",
      parsePath,
    );
}

export function withDaemonOptions(
  command: Command,
  archiveHelp = "an archive to read when the source no longer has a segment",
): Command {
  return withRestoreCommand(command)
    .option(
      "--slot <name>",
      "the physical replication slot to create or use (default: walsieve_DATABASE or walsieve_COMMAND)",
    )
    .option("--no-slot", "use no slot, at the risk that the source recycles WAL too soon")
    .option("--archive <dir>", archiveHelp, parsePath)
    .option(
      "--endpos <lsn|now>",
      "exit after this LSN, or with now, once caught up",
      (text) => text === "now" ? text : parsePosition(text),
    )
    .option(
      "--metrics <[host:]port>",
      "serve /metrics and /health, by default on loopback",
      parseAddress,
    )
    .addOption(
      new Option("--log-format <format>", "the format of log messages").choices(["plain", "json"]),
    );
}

function parseAddress(text: string): Address {
  const [, bracketed, name, port] = /^(?:(?:\[(.+)\]|([^:]*)):)?(\d{1,5})$/.exec(text) ?? [];
  if (port === undefined || Number(port) > 65535) {
    throw new InvalidArgumentError("Expected a port, such as 9187, or host:port.");
  }
  return { hostname: bracketed || name || "127.0.0.1", port: Number(port) };
}

export interface DaemonHooks extends
  Partial<
    Pick<FollowingOptions, "loadCatalog" | "database" | "moneyDigits" | "timeline" | "log">
  > {
  readonly onHangUp?: () => void;
}

/** It ends the process, since a seed or a blocked write cannot be called off. */
export async function runDaemon(
  flags: DaemonFlags,
  job: Job,
  { onHangUp = () => {}, ...more }: DaemonHooks = {},
): Promise<never> {
  startLog(flags.logFormat ?? "plain");
  const stopping = new AbortController();
  onInterrupt((exitStatus) => {
    if (stopping.signal.aborted) Deno.exit(exitStatus);
    inform("stopping", "Finishing what is in hand. A second signal stops at once");
    stopping.abort();
  });
  Deno.addSignalListener("SIGHUP", onHangUp);
  const { makeDaemon } = await import("../src/commands/daemon.ts");
  const daemon = await makeDaemon(job, {
    conninfo: flags.source,
    stateDir: flags.state,
    slot: flags.slot,
    archive: flags.archive,
    endLsn: flags.endpos || undefined,
    log: LOG,
    signal: stopping.signal,
    ...more,
  });
  if (flags.metrics) {
    const { serveMetrics } = await import("../src/run/metrics.ts");
    const { hostname, port } = await serveMetrics(flags.metrics, daemon);
    const host = hostname.includes(":") ? `[${hostname}]` : hostname;
    inform("metrics", `Serving http://${host}:${port}/metrics and /health`);
  }
  await daemon.run().catch((error) => {
    if (!(error instanceof OutputClosed)) throw error;
    // Ctrl-C and systemd signal a whole pipeline, so the consumer may end first.
    if (!stopping.signal.aborted) throw consumerGone();
    warn(consumerGone());
  });
  Deno.exit(0);
}
