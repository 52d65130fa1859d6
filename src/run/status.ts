// What `status` prints and `--metrics` serves. The names are those of the JSON.

import { segmentOn } from "../archive/gap_filler.ts";
import { LSN_TEXT, v } from "../base/json.ts";
import type { ToastCounts } from "../toast/counts.ts";
import { formatLsn, type Lsn, minLsn } from "../wal/lsn.ts";
import { type Cursor, restartLsnOf } from "./cursor.ts";
import { deliveredLsn, problemOf } from "./health.ts";
import { bytesBehind, type Monitor } from "./monitor.ts";
import { SAVED_CHANGES } from "./saved_changes.ts";
import { SAVED_DATABASES } from "./saved_databases.ts";

/** What is not known is left out. A destination adds members of its own: see `Monitor`. */
export interface Status {
  readonly command: Cursor["command"];
  readonly running: boolean;
  readonly pid?: number;
  /** `waiting` is for older transactions to end, or for the shadow to come up. */
  readonly phase: "seeding" | "connecting" | "waiting" | "loading" | "running" | "stopped";
  readonly healthy: boolean;
  /** Why it is not healthy. */
  readonly problem?: string;
  /** The last fault, whether it was retried or ended the run. It stays after the fault has passed. */
  readonly last_error?: { readonly time: string; readonly code: string; readonly message: string };
  readonly source_kind?: Cursor["sourceKind"];
  readonly source?: string;
  readonly system_id?: string;
  readonly timeline?: number;
  readonly slot?: string;
  /** Only in a state for several databases: those that it follows, or has found dropped. */
  readonly databases?: readonly { name: string; oid: number; dropped: boolean }[];
  readonly source_lsn?: string;
  readonly read_lsn?: string;
  readonly durable_lsn?: string;
  readonly restart_lsn?: string;
  readonly last_commit_lsn?: string;
  /** How far the destination is behind the source. */
  readonly lag_bytes?: number;
  readonly lag_seconds?: number;
  /** The time since the last progress. */
  readonly stalled_seconds?: number;
  /** For how long the source has left a request for a reply unanswered. It counts as a stall. */
  readonly source_silent_seconds?: number;
  /** Whether the WAL at `restart_lsn` is gone. */
  readonly restart_point_lost?: boolean;
  /** Only if the source is an archive: the oldest segment that it must keep for us. */
  readonly restart_segment?: string;
  /** The file that the archive lacks, though it has later WAL. */
  readonly missing_file?: string;
  /** The WAL that the source must keep for us. */
  readonly retained_bytes?: number;
  readonly reconnects?: number;
  /** Counts since the process started. */
  readonly changes?: {
    readonly transactions: number;
    readonly bytes: number;
    readonly open_transactions: number;
    readonly spilled_bytes: number;
  };
  /** While tables are being loaded. */
  readonly load?: { tables: number; tables_done: number; rows: number; estimated_rows: number };
  readonly toast?: ToastStatus;
}

/** What every store of TOAST values reports. Each adds members of its own. */
export interface ToastStatus extends Partial<ToastCounts> {
  readonly reader: string;
  /** No value is needed for a commit before this. */
  readonly resume_safe_lsn: string;
  /** The last record that can reclaim a value and has been released. It is never after that. */
  readonly toast_reclaim_lsn: string;
}

/** What only a running process knows. */
export type LiveStatus = Partial<Status> & Pick<Status, "command" | "phase">;

const COUNT = v.optional(v.number());

/** The members of a published status that are computed with. Each monitor checks its own. */
export const PUBLISHED = {
  command: v.string(),
  phase: v.string(),
  pid: COUNT,
  source_lsn: v.optional(LSN_TEXT),
  read_lsn: v.optional(LSN_TEXT),
  lag_seconds: COUNT,
  stalled_seconds: COUNT,
  last_error: v.optional(v.object({ time: v.string(), code: v.string(), message: v.string() })),
  changes: v.optional(v.looseObject({ transactions: v.number(), bytes: v.number() })),
  load: v.optional(
    v.looseObject({ tables: v.number(), tables_done: v.number(), rows: v.number() }),
  ),
  toast: v.optional(v.looseObject({ stored_bytes: COUNT })),
};

/** Joins what is stored to what only a running process knows. */
export function statusOf(
  cursor: Cursor | undefined,
  monitors: readonly Monitor[],
  live: LiveStatus,
): Status {
  const progress = cursor?.progress;
  const text = (lsn: Lsn | undefined): string | undefined =>
    lsn === undefined ? lsn : formatLsn(lsn);
  const restart_lsn = text(progress && restartLsnOf(progress));
  const problem = problemOf(live, monitors);
  const status: Status = {
    ...live,
    running: live.phase !== "stopped",
    healthy: problem === undefined,
    problem,
    source_kind: cursor?.sourceKind,
    source: cursor?.source,
    system_id: cursor?.systemId.toString(),
    timeline: progress?.timelines.at(-1)?.timeline,
    slot: cursor?.slot,
    databases: SAVED_DATABASES.in(progress)?.filter(({ ended }) => ended !== "left out")
      .map(({ name, oid, ended }) => ({ name, oid, dropped: ended === "dropped" })),
    durable_lsn: text(progress?.doneLsn),
    restart_lsn,
    restart_segment: cursor && restartSegmentOf(cursor),
    last_commit_lsn: text(SAVED_CHANGES.in(progress)?.lastCommitLsn),
    lag_bytes: bytesBehind(live, text(progress && deliveredLsn(progress.doneLsn, live, monitors))),
    retained_bytes: bytesBehind(live, restart_lsn),
  };
  return monitors.reduce((sofar, monitor) => monitor.complete?.(sofar) ?? sofar, status);
}

function restartSegmentOf({ archive, progress }: Cursor): string | undefined {
  if (!archive || !progress?.timelines.length) return undefined;
  const [{ lsn }] = progress.points;
  const neededLsn = lsn === archive.catalog.lsn ? archive.neededFromLsn : lsn;
  const earliestLsn = minLsn(neededLsn, restartLsnOf(progress));
  return segmentOn(progress.timelines, earliestLsn, archive.segmentBytes);
}
