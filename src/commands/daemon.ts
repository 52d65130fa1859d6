// Makes the daemon for a job and the source that the user has named.

import { loadMonitors } from "../destinations/registry.ts";
import { Daemon, type DaemonOptions } from "../run/daemon.ts";
import type { Job } from "../run/job.ts";
import { type ServerOptions, ServerUpstream } from "../run/server_upstream.ts";

export type FollowingOptions =
  & Pick<DaemonOptions, "stateDir" | "endLsn" | "log" | "signal" | "finishesSetUp">
  & Pick<ServerOptions, "conninfo" | "slot" | "archive" | "loadCatalog">;

export async function makeDaemon(job: Job, options: FollowingOptions): Promise<Daemon> {
  const { conninfo, slot, archive, loadCatalog, stateDir, endLsn, log, signal } = options;
  const server = {
    conninfo,
    slot,
    archive,
    loadCatalog,
    isTemporary: stateDir === undefined,
    // A run with an end is a task that someone waits for.
    waitsForServer: endLsn === undefined,
  };
  return new Daemon({
    job,
    upstream: (log) => new ServerUpstream({ ...server, log }),
    monitors: await loadMonitors(),
    stateDir,
    endLsn,
    log,
    signal,
    finishesSetUp: options.finishesSetUp,
  });
}
