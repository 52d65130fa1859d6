// The shadow's part in the status, the health check and the metrics.

import { LSN_TEXT, v } from "../../base/json.ts";
import { formatBytes } from "../../base/wording.ts";
import { bytesBehind, defineMonitor, toastMetrics } from "../../run/monitor.ts";
import type { ToastStatus } from "../../run/status.ts";
import { formatLsn, parseLsn } from "../../wal/lsn.ts";
import type { FenceCounts } from "./fence.ts";
import { SAVED_SHADOW, SAVED_TOAST } from "./saved.ts";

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

export interface ShadowToastStatus extends ToastStatus, Partial<FenceCounts> {
  /** The size of the shadow's TOAST tables and indexes. */
  readonly stored_bytes?: number;
  /** Filtered WAL that is stored and not yet released. */
  readonly fence_pending_bytes?: number;
}

export interface ShadowMembers {
  readonly shadow?: ShadowStatus;
  readonly toast?: ShadowToastStatus;
}

/** WAL can be released up to the end of a page's header, and replay stops at the end of a record. */
const LONG_PAGE_HEADER_BYTES = 40n;

export const monitor = defineMonitor<ShadowMembers>({
  published: {
    shadow: v.optional(v.looseObject({
      state: v.string(),
      replay_lsn: v.optional(LSN_TEXT),
      released_lsn: v.optional(LSN_TEXT),
    })),
  },

  stored(progress) {
    const toast = SAVED_TOAST.in(progress);
    if (!SAVED_SHADOW.in(progress) && !toast) return {};
    return {
      shadow: SAVED_SHADOW.in(progress) && { state: "stopped" },
      toast: toast && {
        reader: toast.reader,
        resume_safe_lsn: formatLsn(progress.doneLsn),
        toast_reclaim_lsn: formatLsn(toast.reclaimLsn),
      },
    };
  },

  backlog({ shadow }) {
    const replayed = parseLsn(shadow?.replay_lsn ?? "");
    const released = parseLsn(shadow?.released_lsn ?? "");
    if (replayed === undefined || released === undefined) return undefined;
    const isBehind = replayed + LONG_PAGE_HEADER_BYTES < released;
    return isBehind ? { lsn: replayed, subject: "The shadow's replay" } : undefined;
  },

  problem({ phase, shadow }) {
    const isUp = phase === "running" || phase === "loading";
    return isUp && shadow && shadow.state !== "ready" ? "The shadow takes no queries" : undefined;
  },

  complete(status) {
    const { shadow } = status;
    if (!shadow) return status;
    return { ...status, shadow: { ...shadow, lag_bytes: bytesBehind(status, shadow.replay_lsn) } };
  },

  health: ({ shadow }) => ({ shadow: shadow?.state }),

  rows({ shadow, toast }) {
    if (!shadow) return [];
    const size = (bytes?: number): string | undefined =>
      bytes === undefined ? undefined : formatBytes(bytes);
    return [
      ["Shadow", `${shadow.state}${shadow.pid ? ` (process ${shadow.pid})` : ""}`],
      ["Shadow URL", shadow.url],
      ["Shadow is at", shadow.replay_lsn],
      ["Shadow lag", size(shadow.lag_bytes)],
      ["TOAST stored", size(toast?.stored_bytes)],
    ];
  },

  metrics: [
    ["shadow_up", "1 if the shadow takes queries", (s) => s.shadow && s.shadow.state === "ready"],
    ["shadow_restarts_total", "Restarts of the shadow", (s) => s.shadow?.restarts],
    [
      "shadow_replay_lsn",
      "The end of the WAL that the shadow has replayed",
      (s) => s.shadow?.replay_lsn,
    ],
    ["shadow_lag_bytes", "WAL that the shadow is yet to replay", (s) => s.shadow?.lag_bytes],
    [
      "shadow_archive_bytes",
      "Filtered WAL in the shadow's archive",
      (s) => s.shadow?.archive_bytes,
    ],
    [
      "shadow_staged_bytes",
      "Filtered WAL that is not yet published",
      (s) => s.shadow?.staged_bytes,
    ],
    ["shadow_staged_segments", "The same, in segments", (s) => s.shadow?.staged_segments],
    ...toastMetrics([
      ["stored_bytes", "The shadow's TOAST tables and indexes"],
      ["rendered_values_total", "Values that the shadow printed"],
      ["forced_checkpoints_total", "Cursors saved early for a read"],
      ["replay_waits_total", "Reads that waited for replay"],
      ["replay_wait_seconds_total", "The time that they waited"],
      ["replay_wait_bytes", "WAL that the last read was waiting for"],
      ["connections_busy", "Sessions on the shadow that are in use, of two"],
      ["fetches_queued", "Queries that wait for a session"],
      ["fenced_records_total", "Reclaiming records that were held back"],
      ["fence_seconds_total", "The time for which any was held back"],
      ["fence_pending_bytes", "WAL that is stored and not yet released"],
      ["skipped_checkpoints_total", "Checkpoints kept from the shadow"],
    ]),
  ],
});
