// Judges a status: where the destination is, and what is wrong if anything is.

import { type Lsn, minLsn, parseLsn } from "../wal/lsn.ts";
import type { ShadowStatus, Status } from "./status.ts";

/** No progress for this long is a stall. A checkpoint on a pipe takes up to half of it. */
export const STALL_SECONDS = 15;
/** WAL can be released up to the end of a page's header, and replay stops at the end of a record. */
const LONG_PAGE_HEADER_BYTES = 40n;

export const COST_OF_A_STOP =
  "The source no longer has the WAL that a restart would read. After a stop, the next run fails " +
  "with WAL_GAP unless --archive has that WAL, and you must then start afresh and load again";

const PHASE_PROBLEMS: Partial<Record<Status["phase"], string>> = {
  seeding: "The set-up is not over",
  connecting: "The source is not connected, or the destination is still being opened",
  waiting: "It is not ready yet. The log says what it waits for",
  stopped: "It is not running",
};

/** Where the shadow's replay is, if it has yet to replay WAL that it has been given. */
export function replayBehind(shadow: ShadowStatus | undefined): Lsn | undefined {
  const [replayed, released] = [shadow?.replay_lsn, shadow?.released_lsn]
    .map((text) => text === undefined ? undefined : parseLsn(text));
  if (replayed === undefined || released === undefined) return undefined;
  return replayed + LONG_PAGE_HEADER_BYTES < released ? replayed : undefined;
}

/** The destination has all that the WAL before this gives. */
export function deliveredLsn(durableLsn: Lsn, shadow: ShadowStatus | undefined): Lsn {
  return minLsn(durableLsn, replayBehind(shadow) ?? durableLsn);
}

/** A number that changes whenever the destination takes output. */
export function countDelivered({ changes, load, clickhouse, toast }: Partial<Status>): number {
  const counts = [changes?.bytes, load?.rows, clickhouse?.rows, toast?.seeded_chunks];
  return counts.reduce<number>((sum, count) => sum + (count ?? 0), 0);
}

/** Why the health check fails. It quotes no error, because `/health` has no authentication. */
export function problemOf(status: Partial<Status> & Pick<Status, "phase">): string | undefined {
  const { phase, shadow, stalled_seconds = 0, source_silent_seconds = 0 } = status;
  if (status.restart_point_lost) return COST_OF_A_STOP;
  if (status.clickhouse?.failing) return "A request to ClickHouse is failing";
  if (status.toast?.chunk_store_failing) return "A request to the chunk store is failing";
  if (PHASE_PROBLEMS[phase]) return PHASE_PROBLEMS[phase];
  if (shadow && shadow.state !== "ready") return "The shadow takes no queries";
  if (source_silent_seconds >= STALL_SECONDS) {
    return `The source has not answered for ${source_silent_seconds} s`;
  }
  if (stalled_seconds < STALL_SECONDS) return undefined;
  const subject = replayBehind(shadow) === undefined ? "Delivery" : "The shadow's replay";
  return `${subject} has made no progress for ${Math.floor(stalled_seconds)} s`;
}
