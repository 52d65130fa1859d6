// Judges a status: where the destination is, and what is wrong if anything is.

import { COST_OF_A_STOP } from "../sources/source.ts";
import { type Lsn, minLsn } from "../wal/lsn.ts";
import type { Backlog, Monitor } from "./monitor.ts";
import type { LiveStatus, Status } from "./status.ts";

/** No progress for this long is a stall. A checkpoint on a pipe takes up to half of it. */
export const STALL_SECONDS = 15;

const PHASE_PROBLEMS: Partial<Record<Status["phase"], string>> = {
  seeding: "The set-up is not over",
  connecting: "The source is not connected, or the destination is still being opened",
  waiting: "It is not ready yet. The log says what it waits for",
  stopped: "It is not running",
};

export function backlogOf(
  status: Partial<Status>,
  monitors: readonly Monitor[],
): Backlog | undefined {
  return monitors.map((monitor) => monitor.backlog?.(status)).find(Boolean);
}

/** The destination has applied all that the WAL before this gives. */
export function deliveredLsn(
  durableLsn: Lsn,
  status: Partial<Status>,
  monitors: readonly Monitor[],
): Lsn {
  return minLsn(durableLsn, backlogOf(status, monitors)?.lsn ?? durableLsn);
}

/** Why the health check fails. It quotes no error, because `/health` has no authentication. */
export function problemOf(status: LiveStatus, monitors: readonly Monitor[]): string | undefined {
  const { phase, stalled_seconds = 0, source_silent_seconds = 0 } = status;
  if (status.restart_point_lost) return COST_OF_A_STOP;
  if (status.missing_file) return `The archive lacks ${status.missing_file}, and has later WAL`;
  const problem = monitors.map((monitor) => monitor.problem?.(status)).find(Boolean) ??
    PHASE_PROBLEMS[phase];
  if (problem) return problem;
  if (source_silent_seconds >= STALL_SECONDS) {
    return `The source has not answered for ${source_silent_seconds} s`;
  }
  if (stalled_seconds < STALL_SECONDS) return undefined;
  const subject = backlogOf(status, monitors)?.subject ?? "Delivery";
  return `${subject} has made no progress for ${Math.floor(stalled_seconds)} s`;
}
