// Serves a daemon's status to Prometheus, and a health check.

import { Counter, Gauge, Registry } from "npm:prom-client@15.1.3";
import { WalsieveError } from "../base/errors.ts";
import { parseLsn } from "../wal/lsn.ts";
import type { Daemon } from "./daemon.ts";
import { type Metric, type Monitor, type Sample, toastMetrics } from "./monitor.ts";
import type { Status } from "./status.ts";

export interface Address {
  readonly hostname: string;
  readonly port: number;
}

const METRICS: readonly Metric[] = [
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
];

const TOAST_METRICS = toastMetrics([
  ["resume_safe_lsn", "No value is needed for a commit before this"],
  ["reclaim_lsn", "The last reclaiming record that was released"],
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
  ["bytes_in_flight", "Changes and values between decoder and output"],
]);

/** Serves until `signal` aborts or the process ends, and resolves to the address that it got. */
export function serveMetrics(
  address: Address,
  daemon: Daemon,
  signal?: AbortSignal,
): Promise<Address> {
  const { promise, resolve } = Promise.withResolvers<Address>();
  try {
    Deno.serve(
      { ...address, signal, onListen: resolve },
      (request) => answer(request, daemon.status(), daemon.monitors),
    );
    return promise;
  } catch (error) {
    throw new WalsieveError(
      "IO_FAILED",
      `Cannot listen on ${address.hostname}, port ${address.port}: ${(error as Error).message}`,
      "Give --metrics a free port, on an address of this host",
    );
  }
}

async function answer(
  request: Request,
  status: Status,
  monitors: readonly Monitor[],
): Promise<Response> {
  const { pathname } = new URL(request.url);
  if (pathname === "/health" || pathname === "/healthz") {
    const { healthy, phase, problem } = status;
    const own = Object.assign({}, ...monitors.map((monitor) => monitor.health?.(status)));
    return Response.json({ healthy, phase, ...own, problem }, {
      status: healthy ? 200 : 503,
    });
  }
  if (pathname !== "/metrics") return new Response("Try /metrics or /health\n", { status: 404 });
  const registry = registryOf(status, monitors);
  return new Response(await registry.metrics(), {
    headers: { "content-type": registry.contentType },
  });
}

function registryOf(status: Status, monitors: readonly Monitor[]): Registry {
  const registry = new Registry();
  const add = (name: string, help: string, samples: readonly Sample[]): void => {
    const Kind = name.endsWith("_total") ? Counter : Gauge;
    const labelNames = Object.keys(samples[0].labels);
    const metric = new Kind({ name, help, labelNames, registers: [registry] });
    for (const { labels, value } of samples) metric.inc(labels, value);
  };
  const one = (value: unknown): Sample[] => [{ labels: {}, value: Number(value) }];
  const own = monitors.flatMap(({ metrics }) => metrics);
  for (const [name, help, read] of [...METRICS, ...TOAST_METRICS, ...own]) {
    const value = read(status) ?? [];
    const samples = typeof value === "object"
      ? value
      : one(typeof value === "string" ? parseLsn(value) : value);
    if (samples.length > 0) add(`walsieve_${name}`, help, samples);
  }
  add("process_resident_memory_bytes", "Resident memory", one(Deno.memoryUsage().rss));
  return registry;
}
