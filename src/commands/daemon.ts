// Makes the daemon for a job and the source that the user has named.

import { type Log, usageError } from "../base/errors.ts";
import { loadMonitors } from "../destinations/registry.ts";
import { type ArchiveOptions, ArchiveUpstream } from "../run/archive_upstream.ts";
import { Daemon, type DaemonOptions } from "../run/daemon.ts";
import type { Job, Upstream } from "../run/job.ts";
import { type ServerOptions, ServerUpstream } from "../run/server_upstream.ts";
import { cursorIn } from "../run/state_folder.ts";
import { withArchiveFound } from "./daemon_archive.ts";

/** With no `conninfo`, the archive alone is followed, and the options of `ArchiveOptions` apply. */
export type FollowingOptions =
  & Pick<DaemonOptions, "stateDir" | "endLsn" | "log" | "signal" | "finishesSetUp">
  & Partial<Pick<ServerOptions, "conninfo" | "slot" | "archive" | "loadCatalog">>
  & Pick<ArchiveOptions, "database" | "moneyDigits" | "timeline">;

export async function makeDaemon(job: Job, given: FollowingOptions): Promise<Daemon> {
  const options = await withArchiveFound(given);
  const { stateDir, endLsn, log, signal } = options;
  return new Daemon({
    job,
    upstream: (log) => upstreamFor(options, log),
    monitors: await loadMonitors(),
    stateDir,
    endLsn,
    log,
    signal,
    finishesSetUp: options.finishesSetUp,
  });
}

/** Refuses options that name no source, or that need a server where there is only an archive. */
export function requireOneSource(
  options: Pick<FollowingOptions, "conninfo" | "archive" | "slot" | "stateDir"> & {
    readonly initialLoad?: boolean;
    readonly loadBackup?: string;
  },
): void {
  const { conninfo, archive, slot, initialLoad, loadBackup, stateDir } = options;
  if (conninfo !== undefined) return;
  const followsServer = stateDir !== undefined && cursorIn(stateDir)?.sourceKind === "server";
  if (archive === undefined) {
    throw usageError(
      "There is nothing to follow",
      followsServer
        ? "Pass --source, which every run needs. `walsieve status` shows that of the last run"
        : "Pass --source for a server, or --archive and --catalog for an archive alone",
    );
  }
  // Such a state may remember --initial-load. The daemon will say that it was made with --source.
  if (followsServer) return;
  if (slot) throw usageError("--slot needs a server", "Pass --source, or leave out --slot");
  if (!initialLoad || loadBackup !== undefined) return;
  throw usageError(
    "--initial-load needs a server or a backup",
    "Pass --source or --load-backup, or leave out --initial-load",
  );
}

export function upstreamFor(options: Omit<FollowingOptions, "log" | "signal">, log: Log): Upstream {
  const { conninfo, archive, stateDir, endLsn } = options;
  requireOneSource(options);
  if (conninfo === undefined) return new ArchiveUpstream({ ...options, archive: archive!, log });
  // A run with an end is a task that someone waits for.
  const waitsForServer = endLsn === undefined;
  const isTemporary = stateDir === undefined;
  return new ServerUpstream({ ...options, conninfo, isTemporary, waitsForServer, log });
}
