// ClickHouse's part in the status, the health check and the metrics.

import { v } from "../../base/json.ts";
import { plural } from "../../base/wording.ts";
import { defineMonitor, toastMetrics } from "../../run/monitor.ts";
import type { ChunkStatus } from "./chunks/stage.ts";
import type { ClickHouseCounts } from "./destination.ts";

export const monitor = defineMonitor<{ clickhouse: ClickHouseCounts; toast: ChunkStatus }>({
  published: { clickhouse: v.optional(v.looseObject({ rows: v.number(), inserts: v.number() })) },

  problem({ clickhouse, toast }) {
    if (clickhouse?.failing) return "A request to ClickHouse is failing";
    return toast?.chunk_store_failing ? "A request to the chunk store is failing" : undefined;
  },

  rows({ clickhouse }) {
    if (!clickhouse) return [];
    const sent = `${plural(clickhouse.rows, "row")} in ${plural(clickhouse.inserts, "insert")}`;
    return [["ClickHouse", clickhouse.failing ? `${sent}, failing` : sent]];
  },

  metrics: [
    ["clickhouse_rows_total", "Rows that ClickHouse has acknowledged", (s) => s.clickhouse?.rows],
    ["clickhouse_inserts_total", "The inserts that held them", (s) => s.clickhouse?.inserts],
    ["clickhouse_insert_seconds_total", "The time those took", (s) => s.clickhouse?.insert_seconds],
    ["clickhouse_statements_total", "Statements on tables", (s) => s.clickhouse?.statements],
    ["clickhouse_retries_total", "Requests that were sent again", (s) => s.clickhouse?.retries],
    ["clickhouse_failing", "1 while a request is being retried", (s) => s.clickhouse?.failing],
    ["clickhouse_waiting_rows", "Rows in the next batch", (s) => s.clickhouse?.waiting_rows],
    ...toastMetrics([
      ["chunk_births_total", "Chunks taken from the WAL for the chunk store"],
      ["seeded_chunks_total", "Chunks copied to it from the source"],
      ["chunk_bytes_total", "The data of both"],
      ["chunk_tombstones_total", "Deaths of chunks and of whole TOAST tables"],
      ["chunk_inserts_total", "Inserts that the chunk store acknowledged"],
      ["chunk_retries_total", "Requests to it that were sent again"],
      ["chunk_store_failing", "1 if one is waiting for a fault to pass"],
      ["forced_inserts_total", "Inserts sent early for a read"],
      ["reclaimed_tombstones_total", "Tombstones removed, with what they marked"],
    ]),
  ],
});
