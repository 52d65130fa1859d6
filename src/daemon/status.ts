// What `status` prints and `--metrics` serves. The names are those of the JSON.

import { within } from "../pause.ts";
import { WalsieveError } from "../errors.ts";
import type { FenceCounts } from "../shadow/fence.ts";
import type { ClickHouseCounts } from "../sinks/clickhouse/destination.ts";
import type { ChunkCounts } from "../toast/chunks/counts.ts";
import type { ToastCounts } from "../toast/counts.ts";
import { connect } from "../source/connection.ts";
import { identifySystem, readReplicationSlot } from "../source/replication.ts";
import { formatLsn, type Lsn, parseLsn } from "../wal/lsn.ts";
import type { Cursor, DaemonName } from "./cursor.ts";
import { cursorIn, isInUse, noState } from "./state_folder.ts";

/** What is not known is left out. */
export interface Status {
  readonly command: DaemonName;
  readonly running: boolean;
  readonly pid?: number;
  /** `waiting` is for older transactions to end, or for the shadow to come up. */
  readonly phase: "seeding" | "connecting" | "waiting" | "loading" | "running" | "stopped";
  readonly healthy: boolean;
  readonly source?: string;
  readonly system_id?: string;
  readonly timeline?: number;
  readonly slot?: string;
  readonly source_lsn?: string;
  readonly read_lsn?: string;
  readonly durable_lsn?: string;
  readonly restart_lsn?: string;
  readonly last_commit_lsn?: string;
  readonly lag_bytes?: number;
  readonly lag_seconds?: number;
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

const ASK_MILLISECONDS = 3000;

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
  return {
    ...live,
    running: phase !== "stopped",
    healthy: (phase === "running" || phase === "loading") &&
      (shadow?.state ?? "ready") === "ready" && !live.toast?.chunk_store_failing,
    source: cursor?.source,
    system_id: cursor?.systemId.toString(),
    timeline: progress?.stretches.at(-1)?.timeline,
    slot: cursor?.slot,
    durable_lsn,
    restart_lsn,
    last_commit_lsn: text(progress?.outputs.changes?.lastCommitLsn),
    lag_bytes: behind(live.read_lsn ?? durable_lsn),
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
export async function readStatus(folder: string, conninfo?: string): Promise<Status> {
  const isRunning = await isInUse(folder);
  const cursor = cursorIn(folder);
  const published: Status | undefined = isRunning
    ? await Deno.readTextFile(`${folder}/status`).then(JSON.parse).catch(() => undefined)
    : undefined;
  const command = cursor?.command ?? published?.command;
  if (!command) throw noState(folder);
  const source = cursor && await askSource(conninfo ?? cursor.source, cursor);
  const status = statusOf(cursor, {
    command,
    phase: isRunning ? "connecting" : "stopped",
    shadow: cursor?.progress?.outputs.shadow && { state: "stopped" },
    toast: storedToast(cursor),
    ...published,
    ...source && { source_lsn: formatLsn(source.lsn) },
  });
  if (source?.slotLsn === undefined) return status;
  return { ...status, retained_bytes: Math.max(0, Number(source.lsn - source.slotLsn)) };
}

function storedToast(cursor: Cursor | undefined): ToastStatus | undefined {
  const { doneLsn = 0n, outputs: { toast } = {} } = cursor?.progress ?? {};
  return toast && {
    reader: toast.reader,
    resume_safe_lsn: formatLsn(doneLsn),
    toast_reclaim_lsn: formatLsn(toast.reclaimLsn),
  };
}

/** Where the source and our slot are now, if it will say so promptly. */
export function askSource(
  conninfo: string,
  { systemId, slot }: Cursor,
): Promise<{ lsn: Lsn; slotLsn?: Lsn } | undefined> {
  const ask = async () => {
    const connection = await connect(conninfo, { replication: "physical" });
    try {
      const server = await identifySystem(connection);
      const found = slot === undefined ? undefined : await readReplicationSlot(connection, slot);
      return server.systemId === systemId
        ? { lsn: server.lsn, slotLsn: found?.restartLsn }
        : undefined;
    } finally {
      await connection.close();
    }
  };
  return within(
    ASK_MILLISECONDS,
    ask().catch((error) => error instanceof WalsieveError ? undefined : Promise.reject(error)),
  );
}
