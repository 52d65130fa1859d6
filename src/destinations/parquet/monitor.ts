// Parquet's part in the status, the health check and the metrics.

import { v } from "../../base/json.ts";
import { formatBytes, plural } from "../../base/wording.ts";
import { defineMonitor } from "../../run/monitor.ts";

/** The counts are those of this run. */
export interface ParquetStatus {
  readonly parquet: {
    readonly files: number;
    readonly rows: number;
    readonly bytes: number;
    /** The size, before compression, of the rows that are not in a published file yet. */
    readonly waiting_bytes: number;
    /** The tables that wait to be loaded again, because the log could not express a change. */
    readonly stale_tables: number;
    readonly retries: number;
    readonly failing: boolean;
  };
}

export const monitor = defineMonitor<ParquetStatus>({
  published: {
    parquet: v.optional(
      v.looseObject({ files: v.number(), rows: v.number(), waiting_bytes: v.number() }),
    ),
  },

  problem: ({ parquet }) =>
    parquet?.failing ? "A request to the object store is failing" : undefined,

  rows({ parquet }) {
    if (!parquet) return [];
    const parts = [
      `${plural(parquet.rows, "row")} in ${plural(parquet.files, "file")}`,
      `${formatBytes(parquet.waiting_bytes)} waiting`,
      parquet.stale_tables > 0 && `${plural(parquet.stale_tables, "table")} to load again`,
      parquet.failing && "failing",
    ];
    return [["Parquet", parts.filter(Boolean).join(", ")]];
  },

  metrics: [
    ["parquet_files_total", "Parquet files published", (s) => s.parquet?.files],
    ["parquet_rows_total", "The rows in them", (s) => s.parquet?.rows],
    ["parquet_bytes_total", "Their size", (s) => s.parquet?.bytes],
    ["parquet_waiting_bytes", "Rows that are in no file yet", (s) => s.parquet?.waiting_bytes],
    ["parquet_stale_tables", "Tables that wait to be loaded again", (s) => s.parquet?.stale_tables],
    ["parquet_retries_total", "Outages of the object store", (s) => s.parquet?.retries],
    ["parquet_failing", "1 while the object store is out", (s) => s.parquet?.failing],
  ],
});
