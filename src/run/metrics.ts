// Serves a daemon's status to Prometheus, and a health check.

import { Counter, Gauge, Registry } from "npm:prom-client@15.1.3";
import { WalsieveError } from "../base/errors.ts";
import { parseLsn } from "../wal/lsn.ts";
import type { Status, ToastStatus } from "./status.ts";

export interface Address {
  readonly hostname: string;
  readonly port: number;
}

type Reading = (status: Status) => number | boolean | string | undefined;

/** A name that ends in `_total` is a counter's. A string is an LSN. */
const METRICS: readonly (readonly [name: string, help: string, read: Reading])[] = [
  ["healthy", "1 if the health check passes", (s) => s.healthy],
  ["connected", "1 if the source is connected", (s) => /^(waiting|loading|running)$/.test(s.phase)],
  ["reconnects_total", "Connections to the source after the first", (s) => s.reconnects],
  ["timeline", "The timeline of the cursor", (s) => s.timeline],
  ["source_lsn", "The end of the source's WAL", (s) => s.source_lsn],
  ["read_lsn", "The end of the WAL that has been read", (s) => s.read_lsn],
  ["durable_lsn", "The end of the WAL whose output is durable", (s) => s.durable_lsn],
  ["restart_lsn", "Where a restart reads from", (s) => s.restart_lsn],
  ["lag_bytes", "WAL whose output the destination lacks", (s) => s.lag_bytes],
  ["lag_seconds", "The age of the oldest such WAL", (s) => s.lag_seconds],
  ["stalled_seconds", "The time since the last progress", (s) => s.stalled_seconds],
  ["restart_point_lost", "1 if a restart would find its WAL gone", (s) => s.restart_point_lost],
  ["retained_bytes", "WAL that the source must keep", (s) => s.retained_bytes],
  ["transactions_total", "Transactions that gave output", (s) => s.changes?.transactions],
  ["output_bytes_total", "Bytes of output", (s) => s.changes?.bytes],
  ["open_transactions", "Open transactions with changes", (s) => s.changes?.open_transactions],
  ["spilled_bytes_total", "Bytes written to the spill file", (s) => s.changes?.spilled_bytes],
  ["load_rows", "Rows that the present load has copied", (s) => s.load?.rows],
  ["clickhouse_rows_total", "Rows that ClickHouse has acknowledged", (s) => s.clickhouse?.rows],
  ["clickhouse_inserts_total", "The inserts that held them", (s) => s.clickhouse?.inserts],
  ["clickhouse_insert_seconds_total", "The time those took", (s) => s.clickhouse?.insert_seconds],
  ["clickhouse_statements_total", "Statements on tables", (s) => s.clickhouse?.statements],
  ["clickhouse_retries_total", "Requests that were sent again", (s) => s.clickhouse?.retries],
  ["clickhouse_failing", "1 while a request is being retried", (s) => s.clickhouse?.failing],
  ["clickhouse_waiting_rows", "Rows in the next batch", (s) => s.clickhouse?.waiting_rows],
  ["shadow_up", "1 if the shadow takes queries", (s) => s.shadow && s.shadow.state === "ready"],
  ["shadow_restarts_total", "Restarts of the shadow", (s) => s.shadow?.restarts],
  [
    "shadow_replay_lsn",
    "The end of the WAL that the shadow has replayed",
    (s) => s.shadow?.replay_lsn,
  ],
  ["shadow_lag_bytes", "WAL that the shadow is yet to replay", (s) => s.shadow?.lag_bytes],
  ["shadow_archive_bytes", "Filtered WAL in the shadow's archive", (s) => s.shadow?.archive_bytes],
  ["shadow_staged_bytes", "Filtered WAL that is not yet published", (s) => s.shadow?.staged_bytes],
  ["shadow_staged_segments", "The same, in segments", (s) => s.shadow?.staged_segments],
];

/** The same for TOAST. Each is named after its field in the status. */
const TOAST_METRICS: readonly (readonly [name: string, help: string])[] = [
  ["resume_safe_lsn", "No value is needed for a commit before this"],
  ["reclaim_lsn", "The last reclaiming record that was released"],
  ["stored_bytes", "The shadow's TOAST tables and indexes"],
  ["own_hits_total", "Values found in their own transaction"],
  ["old_row_hits_total", "Values found in the old row"],
  ["window_hits_total", "Values found in the window"],
  ["window_bytes", "The size of the window"],
  ["fetched_values_total", "Values read from the shadow or the chunk store"],
  ["fetched_bytes_total", "Their stored size"],
  ["fetches_total", "Queries for values"],
  ["fetch_seconds_total", "The time that those took"],
  ["fetch_errors_total", "Queries that failed, retried or not"],
  ["fetch_misses_total", "Queries that found a value missing or malformed"],
  ["rendered_values_total", "Values that the shadow printed"],
  ["forced_checkpoints_total", "Cursors saved early for a read"],
  ["replay_waits_total", "Reads that waited for replay"],
  ["replay_wait_seconds_total", "The time that they waited"],
  ["replay_wait_bytes", "WAL that the last read was waiting for"],
  ["bytes_in_flight", "Changes and values between decoder and output"],
  ["connections_busy", "Sessions on the shadow that are in use, of two"],
  ["fetches_queued", "Queries that wait for a session"],
  ["fenced_records_total", "Reclaiming records that were held back"],
  ["fence_seconds_total", "The time for which any was held back"],
  ["fence_pending_bytes", "WAL that is stored and not yet released"],
  ["skipped_checkpoints_total", "Checkpoints kept from the shadow"],
  ["chunk_births_total", "Chunks taken from the WAL for the chunk store"],
  ["seeded_chunks_total", "Chunks copied to it from the source"],
  ["chunk_bytes_total", "The data of both"],
  ["chunk_tombstones_total", "Deaths of chunks and of whole TOAST tables"],
  ["chunk_inserts_total", "Inserts that the chunk store acknowledged"],
  ["chunk_retries_total", "Requests to it that were sent again"],
  ["chunk_store_failing", "1 if one is waiting for a fault to pass"],
  ["forced_inserts_total", "Inserts sent early for a read"],
  ["reclaimed_tombstones_total", "Tombstones removed, with what they marked"],
];

/** Serves for as long as the process lives, and resolves to the address that it got. */
export function serveMetrics(address: Address, status: () => Status): Promise<Address> {
  const { promise, resolve } = Promise.withResolvers<Address>();
  try {
    Deno.serve({ ...address, onListen: resolve }, (request) => answer(request, status()));
    return promise;
  } catch (error) {
    throw new WalsieveError(
      "IO_FAILED",
      `Cannot listen on ${address.hostname}, port ${address.port}: ${(error as Error).message}`,
      "Give --metrics a free port, on an address of this host",
    );
  }
}

async function answer(request: Request, status: Status): Promise<Response> {
  const { pathname } = new URL(request.url);
  if (pathname === "/health" || pathname === "/healthz") {
    const { healthy, phase, shadow, problem } = status;
    return Response.json({ healthy, phase, shadow: shadow?.state, problem }, {
      status: healthy ? 200 : 503,
    });
  }
  if (pathname !== "/metrics") return new Response("Try /metrics or /health\n", { status: 404 });
  const registry = registryOf(status);
  return new Response(await registry.metrics(), {
    headers: { "content-type": registry.contentType },
  });
}

function registryOf(status: Status): Registry {
  const registry = new Registry();
  const add = (name: string, help: string, value: number): void => {
    const Metric = name.endsWith("_total") ? Counter : Gauge;
    new Metric({ name, help, registers: [registry] }).inc(value);
  };
  const ofToast = TOAST_METRICS.map(([name, help]) => {
    const field = name === "reclaim_lsn" ? "toast_reclaim_lsn" : name.replace(/_total$/, "");
    const read: Reading = ({ toast }) => toast?.[field as keyof ToastStatus];
    return [`toast_${name}`, help, read] as const;
  });
  for (const [name, help, read] of [...METRICS, ...ofToast]) {
    const value = read(status);
    if (value === undefined) continue;
    add(`walsieve_${name}`, help, Number(typeof value === "string" ? parseLsn(value) : value));
  }
  add("process_resident_memory_bytes", "Resident memory", Deno.memoryUsage().rss);
  return registry;
}
