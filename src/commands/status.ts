// `walsieve status`: what a state folder, its process and its server say.

import type { WarningHandler } from "../base/errors.ts";
import { parseJson, v } from "../base/json.ts";
import { loadMonitors } from "../destinations/registry.ts";
import type { Monitor } from "../run/monitor.ts";
import { restartLsnOf } from "../run/cursor.ts";
import { cursorIn, isInUse, noState } from "../run/state_folder.ts";
import { PUBLISHED, type Status, statusOf } from "../run/status.ts";
import { askServer } from "../sources/ask_server.ts";
import { formatLsn } from "../wal/lsn.ts";

/** A status is published once a second. */
const STALE_SECONDS = 3;

/** The status of a state folder, whether or not a process is using it. */
export async function readStatus(
  folder: string,
  conninfo?: string,
  onWarning?: WarningHandler,
): Promise<Status> {
  const monitors = await loadMonitors();
  const isRunning = await isInUse(folder);
  const cursor = cursorIn(folder);
  // A file that is missing or malformed is ignored.
  const last = await readPublished(folder, monitors).catch(() => undefined);
  const published = isRunning ? last : undefined;
  const command = cursor?.command ?? published?.command;
  if (!command) throw noState(folder);
  const progress = cursor?.progress;
  const server = cursor?.sourceKind === "server"
    ? await askServer(
      conninfo ?? cursor.source,
      {
        systemId: cursor.systemId,
        slot: cursor.slot,
        restartLsn: progress && restartLsnOf(progress),
      },
      { onWarning },
    )
    : undefined;
  // A process that has lost the source knows only where it was then.
  const lastHeardLsn = published?.phase === "connecting" ? undefined : published?.source_lsn;
  const status = statusOf(cursor, monitors, {
    command,
    phase: isRunning ? "connecting" : "stopped",
    ...Object.assign({}, ...monitors.map((monitor) => progress && monitor.stored?.(progress))),
    last_error: last?.last_error,
    // A running process knows better, since it may have an archive.
    restart_point_lost: server?.isRestartLost,
    ...published,
    source_lsn: server ? formatLsn(server.lsn) : lastHeardLsn,
  });
  if (server?.slotLsn === undefined) return status;
  return { ...status, retained_bytes: Math.max(0, Number(server.lsn - server.slotLsn)) };
}

/** A process that is stopped, or blocked on its disk, shows only in the age of the file. */
async function readPublished(folder: string, monitors: readonly Monitor[]): Promise<Status> {
  const path = `${folder}/status`;
  const { mtime } = await Deno.stat(path);
  const members = Object.assign({}, PUBLISHED, ...monitors.map(({ published }) => published));
  const status = parseJson(await Deno.readFile(path), v.looseObject(members)) as unknown as Status;
  const ageSeconds = Math.floor((Date.now() - (mtime?.getTime() ?? Date.now())) / 1000);
  if (ageSeconds < STALE_SECONDS) return status;
  return {
    ...status,
    lag_seconds: (status.lag_seconds ?? 0) + ageSeconds,
    stalled_seconds: (status.stalled_seconds ?? 0) + ageSeconds,
  };
}
