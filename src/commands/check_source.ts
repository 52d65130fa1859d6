// The part of `walsieve check` that looks at the state folder and the source, and gets the catalogs.
// It takes no lock, so a stream may be running.

import { WalsieveError } from "../base/errors.ts";
import type { Mirror } from "../catalog/mirror.ts";
import { exists, folderOf } from "../fs/files.ts";
import { requireWritable } from "../fs/writable.ts";
import { NotReady, preflight } from "../pg/preflight.ts";
import { checkSlotName, identifySystem } from "../pg/replication.ts";
import type { ArchiveUpstream } from "../run/archive_upstream.ts";
import { type Cursor, type Progress, restartLsnOf } from "../run/cursor.ts";
import type { Findings } from "../run/inspection.ts";
import type { ServerChecks, Upstream } from "../run/job.ts";
import { WAL_SENDERS } from "../run/server_upstream.ts";
import { requireFit } from "../run/state_fit.ts";
import { cursorIn, isInUse, mirrorIn, requireOwnFolder } from "../run/state_folder.ts";
import { queryCatalogs } from "../seed/query_catalogs.ts";
import { warnOfSlowMethod } from "../seed/seed.ts";
import { askServer } from "../sources/ask_server.ts";
import { requireSameSystem } from "../sources/server_history.ts";
import { formatLsn } from "../wal/lsn.ts";
import { type FollowingOptions, upstreamFor } from "./daemon.ts";
import { withArchiveFound } from "./daemon_archive.ts";
import type { StreamJob } from "./stream.ts";

export interface CheckOptions extends Omit<FollowingOptions, "log" | "signal"> {
  readonly findings: Findings;
}

interface State {
  readonly cursor?: Cursor;
  readonly isRunning?: boolean;
}

/** The mirror is undefined if the catalogs cannot be had. A finding then says why. */
export async function inspectSource(
  job: StreamJob,
  checks: ServerChecks,
  given: CheckOptions,
): Promise<{ mirror?: Mirror; progress?: Progress }> {
  const { conninfo, findings } = given;
  const options = await findings.attempt(() => withArchiveFound(given));
  if (!options) return {};
  const upstream = await findings.attempt(() => upstreamFor(options, findings.log));
  const state = await inspectState(job, upstream, options);
  const progress = state.cursor?.progress;
  if (conninfo === undefined) {
    if (progress) {
      return {
        progress,
        mirror: await findings.attempt(() => savedMirror(options.stateDir!)),
      };
    }
    const archive = upstream as ArchiveUpstream | undefined;
    const mirror = await findings.attempt(() => archive?.firstMirror());
    if (mirror) await findings.attempt(() => archive!.requireStart(mirror));
    return { progress, mirror };
  }
  const isReached = await inspectServer(conninfo, checks, state, options);
  const mirror = isReached ? await serverCatalog(conninfo, progress, options) : undefined;
  if (mirror && progress) await inspectRestart(conninfo, mirror, state, options);
  return { progress, mirror };
}

async function inspectState(
  job: StreamJob,
  upstream: Upstream | undefined,
  options: CheckOptions,
): Promise<State> {
  const { stateDir: path, findings } = options;
  if (path === undefined) return {};
  const cursor = cursorIn(path);
  await findings.attempt(() => {
    let nearest = path;
    while (!exists(nearest)) nearest = folderOf(nearest);
    if (nearest === path) requireOwnFolder(path);
    requireWritable(nearest);
  });
  if (upstream) await findings.attempt(() => requireFit({ cursor, path }, job, upstream));
  return { cursor, isRunning: cursor && await isInUse(path) };
}

/** Returns whether the server has let us in at all. */
async function inspectServer(
  conninfo: string,
  checks: ServerChecks,
  { cursor, isRunning }: State,
  { slot: named, findings }: CheckOptions,
): Promise<boolean> {
  // A state has its slot already, and a running stream its sender. An empty name is one yet to be chosen.
  const slot = cursor || named === false
    ? undefined
    : await findings.attempt(() => named === undefined ? "" : checkSlotName(named));
  const senders = isRunning ? WAL_SENDERS - 1 : WAL_SENDERS;
  try {
    const setUpChecks: ServerChecks = cursor?.progress
      ? []
      : [(_major, sql) => sql && warnOfSlowMethod(sql, findings.log.warn)];
    const needs = { decodesRows: true, senders, slot, checks: [...checks, ...setUpChecks] };
    const connection = await preflight(conninfo, needs, findings.log.warn);
    await findings.attempt(async () => {
      if (cursor) requireSameSystem(connection, await identifySystem(connection), cursor);
    }).finally(() => connection.close());
  } catch (error) {
    if (!(error instanceof WalsieveError)) throw error;
    const problems = error instanceof NotReady ? error.problems : [error];
    for (const { message, remedy } of problems) {
      findings.fail({ code: error.code, message, remedy });
    }
    return error instanceof NotReady;
  }
  return true;
}

/** The server's definitions as they are now, with the columns that the state has followed through renames. */
async function serverCatalog(
  conninfo: string,
  progress: Progress | undefined,
  { stateDir, findings }: CheckOptions,
): Promise<Mirror | undefined> {
  const saved = progress && await findings.attempt(() => savedMirror(stateDir!));
  try {
    const mirror = await queryCatalogs(conninfo);
    for (const [oid, columns] of saved?.excludedColumns ?? []) {
      mirror.excludedColumns.set(oid, columns);
    }
    return mirror;
  } catch (error) {
    if (!(error instanceof WalsieveError)) throw error;
    const what = saved
      ? "The tables are checked as the state last saved them"
      : "No table is checked";
    findings.warn({
      code: "NOT_CHECKED",
      message: `${what}, since the catalogs cannot be queried: ${error.message}`,
      remedy: error.remedy,
    });
    return saved;
  }
}

/** A running stream may replace its restart point between the two reads, so they are tried twice. */
function savedMirror(folder: string): Mirror {
  const read = (): Mirror => mirrorIn(folder, cursorIn(folder)!.progress!.points[0].lsn);
  try {
    return read();
  } catch {
    return read();
  }
}

async function inspectRestart(
  conninfo: string,
  { cluster }: Mirror,
  { cursor, isRunning }: State,
  { archive: folder, findings }: CheckOptions,
): Promise<void> {
  const { systemId, slot, progress } = cursor!;
  const restartLsn = restartLsnOf(progress!);
  const archive = folder === undefined ? undefined : { folder, cluster };
  const answer = await askServer(conninfo, { systemId, slot, restartLsn }, { archive });
  if (!answer?.isRestartLost) return;
  findings.fail({
    code: "RESTART_POINT_LOST",
    message: `The next run would read from ${
      formatLsn(restartLsn)
    }, and the source no longer has that WAL`,
    remedy: isRunning
      ? "Keep the stream running until `walsieve status` shows it healthy"
      : "Pass --archive with a folder that has it. Or run `walsieve drop`, and start afresh",
  });
}
