// What `status` prints and `--metrics` serves. The names are those of the JSON.

import { LSN_TEXT, NUMBER, objectOf, optional, parseJson, TEXT } from "../base/json_shape.ts";
import type { WarningHandler } from "../base/errors.ts";
import type { FenceCounts } from "../destinations/shadow/fence.ts";
import type { ClickHouseCounts } from "../destinations/clickhouse/destination.ts";
import type { ChunkCounts } from "../destinations/clickhouse/chunks/counts.ts";
import type { ToastCounts } from "../toast/counts.ts";
import { formatLsn, type Lsn, parseLsn } from "../wal/lsn.ts";
import { askSource } from "./ask_source.ts";
import type { Cursor, DaemonName } from "./cursor.ts";
import { deliveredLsn, problemOf } from "./health.ts";
import { cursorIn, isInUse, noState } from "./state_folder.ts";

/** What is not known is left out. */
export interface Status {
  readonly command: DaemonName;
  readonly running: boolean;
  readonly pid?: number;
  /** `waiting` is for older transactions to end, or for the shadow to come up. */
  readonly phase: "seeding" | "connecting" | "waiting" | "loading" | "running" | "stopped";
  readonly healthy: boolean;
  /** Why it is not healthy. */
  readonly problem?: string;
  /** The last fault, whether it was retried or ended the run. It stays after the fault has passed. */
  readonly last_error?: { readonly time: string; readonly code: string; readonly message: string };
  readonly source?: string;
  readonly system_id?: string;
  readonly timeline?: number;
  readonly slot?: string;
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
  readonly clickhouse?: ClickHouseCounts;
  readonly shadow?: ShadowStatus;
  readonly toast?: ToastStatus;
}

export interface ShadowStatus {
  readonly state: "copying" | "starting" | "ready" | "stopped";
  readonly url?: string;
  /** For `pg_receivewal`. */
  readonly walsender_url?: string;
  readonly pid?: number;
  readonly restarts?: number;
  readonly released_lsn?: string;
  readonly replay_lsn?: string;
  readonly lag_bytes?: number;
  readonly archive_bytes?: number;
  readonly staged_bytes?: number;
  readonly staged_segments?: number;
}

export interface ToastStatus extends Partial<ToastCounts & FenceCounts & ChunkCounts> {
  readonly reader: string;
  /** No value is needed for a commit before this. */
  readonly resume_safe_lsn: string;
  /** The last record that can reclaim a value and has been released. It is never after that. */
  readonly toast_reclaim_lsn: string;
  /** The size of the shadow's TOAST tables and indexes. */
  readonly stored_bytes?: number;
  /** Filtered WAL that is stored and not yet released. */
  readonly fence_pending_bytes?: number;
  /** Requests to the chunk store that were sent again, and whether one is waiting for that. */
  readonly chunk_retries?: number;
  readonly chunk_store_failing?: boolean;
}

/** A status is published once a second. */
const STALE_SECONDS = 3;

/** The parts of a published status that are computed with. Without them the file is ignored. */
const PUBLISHED = objectOf({
  command: TEXT,
  phase: TEXT,
  pid: optional(NUMBER),
  source_lsn: optional(LSN_TEXT),
  read_lsn: optional(LSN_TEXT),
  lag_seconds: optional(NUMBER),
  stalled_seconds: optional(NUMBER),
  last_error: optional(objectOf({ time: TEXT, code: TEXT, message: TEXT })),
  changes: optional(objectOf({ transactions: NUMBER, bytes: NUMBER })),
  load: optional(objectOf({ tables: NUMBER, tables_done: NUMBER, rows: NUMBER })),
  clickhouse: optional(objectOf({ rows: NUMBER, inserts: NUMBER })),
  shadow: optional(
    objectOf({ state: TEXT, replay_lsn: optional(LSN_TEXT), released_lsn: optional(LSN_TEXT) }),
  ),
  toast: optional(objectOf({ stored_bytes: optional(NUMBER) })),
});

/** Joins what is stored to what only a running process knows. */
export function statusOf(
  cursor: Cursor | undefined,
  live: Partial<Status> & Pick<Status, "command" | "phase">,
): Status {
  const progress = cursor?.progress;
  const text = (lsn: Lsn | undefined): string | undefined =>
    lsn === undefined ? lsn : formatLsn(lsn);
  const behind = (lsn: string | undefined): number | undefined =>
    lsn && live.source_lsn
      ? Math.max(0, Number(parseLsn(live.source_lsn)! - parseLsn(lsn)!))
      : undefined;
  const [durable_lsn, restart_lsn] = [progress?.doneLsn, progress?.points[0].lsn].map(text);
  const { shadow, phase } = live;
  const problem = problemOf(live);
  return {
    ...live,
    running: phase !== "stopped",
    healthy: problem === undefined,
    problem,
    source: cursor?.source,
    system_id: cursor?.systemId.toString(),
    timeline: progress?.timelines.at(-1)?.timeline,
    slot: cursor?.slot,
    durable_lsn,
    restart_lsn,
    last_commit_lsn: text(progress?.outputs.changes?.lastCommitLsn),
    lag_bytes: behind(text(progress && deliveredLsn(progress.doneLsn, shadow))),
    retained_bytes: behind(restart_lsn),
    shadow: shadow && { ...shadow, lag_bytes: behind(shadow.replay_lsn) },
  };
}

/** The file is a courtesy to `status`, and a failure to write it must not stop the work. */
export async function publishStatus(folder: string, status: Status): Promise<void> {
  const path = `${folder}/status`;
  await Deno.writeTextFile(`${path}.new`, JSON.stringify(status), { mode: 0o600 })
    .then(() => Deno.rename(`${path}.new`, path)).catch(() => {});
}

/** The status of a state folder, whether or not a process is using it. */
export async function readStatus(
  folder: string,
  conninfo?: string,
  onWarning?: WarningHandler,
): Promise<Status> {
  const isRunning = await isInUse(folder);
  const cursor = cursorIn(folder);
  const last = await readPublished(folder).catch(() => undefined);
  const published = isRunning ? last : undefined;
  const command = cursor?.command ?? published?.command;
  if (!command) throw noState(folder);
  const source = cursor && await askSource(conninfo ?? cursor.source, cursor, { onWarning });
  // A process that has lost the source knows only where it was then.
  const lastHeardLsn = published?.phase === "connecting" ? undefined : published?.source_lsn;
  const status = statusOf(cursor, {
    command,
    phase: isRunning ? "connecting" : "stopped",
    shadow: cursor?.progress?.outputs.shadow && { state: "stopped" },
    toast: storedToast(cursor),
    last_error: last?.last_error,
    // A running process knows better, since it may have an archive.
    restart_point_lost: source?.isRestartLost,
    ...published,
    source_lsn: source ? formatLsn(source.lsn) : lastHeardLsn,
  });
  if (source?.slotLsn === undefined) return status;
  return { ...status, retained_bytes: Math.max(0, Number(source.lsn - source.slotLsn)) };
}

/** A process that is stopped, or blocked on its disk, shows only in the age of the file. */
async function readPublished(folder: string): Promise<Status> {
  const path = `${folder}/status`;
  const { mtime } = await Deno.stat(path);
  const status = parseJson<Status>(await Deno.readFile(path), PUBLISHED);
  const ageSeconds = Math.floor((Date.now() - (mtime?.getTime() ?? Date.now())) / 1000);
  if (ageSeconds < STALE_SECONDS) return status;
  return {
    ...status,
    lag_seconds: (status.lag_seconds ?? 0) + ageSeconds,
    stalled_seconds: (status.stalled_seconds ?? 0) + ageSeconds,
  };
}

function storedToast(cursor: Cursor | undefined): ToastStatus | undefined {
  const { doneLsn = 0n, outputs: { toast } = {} } = cursor?.progress ?? {};
  return toast && {
    reader: toast.reader,
    resume_safe_lsn: formatLsn(doneLsn),
    toast_reclaim_lsn: formatLsn(toast.reclaimLsn),
  };
}
