// ClickHouse's part in the status, the health check and the metrics.

import { v } from "../../base/json.ts";
import { plural } from "../../base/wording.ts";
import { defineMonitor, type Sample, type StatusRow, toastMetrics } from "../../run/monitor.ts";
import type { ChunkStatus } from "./chunks/stage.ts";
import type { ClickHouseStatus } from "./destination.ts";
import { TABLE_PHASES, type TableStatus } from "./load/table_status.ts";

/** `walsieve status` names no more tables than this. Its JSON has them all. */
const MAX_SHOWN = 40;

const TABLE = v.looseObject({ table: v.string(), phase: v.string(), rows: v.number() });

export const monitor = defineMonitor<ClickHouseStatus & { toast: ChunkStatus }>({
  published: {
    clickhouse: v.optional(v.looseObject({ rows: v.number(), inserts: v.number() })),
    tables: v.optional(v.array(TABLE)),
  },

  problem({ clickhouse, toast, tables = [] }) {
    if (clickhouse?.failing) return "A request to ClickHouse is failing";
    const failing = tables.filter(({ failing }) => failing).length;
    if (failing > 0) return `A fault keeps ${plural(failing, "table")} from being followed`;
    return toast?.chunk_store_failing ? "A request to the chunk store is failing" : undefined;
  },

  rows({ clickhouse, tables = [] }) {
    if (!clickhouse) return [];
    const sent = `${plural(clickhouse.rows, "row")} in ${plural(clickhouse.inserts, "insert")}`;
    return [["ClickHouse", clickhouse.failing ? `${sent}, failing` : sent], ...tableRows(tables)];
  },

  metrics: [
    ["clickhouse_rows_total", "Rows that ClickHouse has acknowledged", (s) => s.clickhouse?.rows],
    ["clickhouse_inserts_total", "The inserts that held them", (s) => s.clickhouse?.inserts],
    ["clickhouse_insert_seconds_total", "The time those took", (s) => s.clickhouse?.insert_seconds],
    ["clickhouse_statements_total", "Statements on tables", (s) => s.clickhouse?.statements],
    ["clickhouse_retries_total", "Requests that were sent again", (s) => s.clickhouse?.retries],
    ["clickhouse_failing", "1 while a request is being retried", (s) => s.clickhouse?.failing],
    ["clickhouse_waiting_rows", "Rows in the next batch", (s) => s.clickhouse?.waiting_rows],
    [
      "clickhouse_refetched_rows_total",
      "Rows read from the source for a long value",
      (s) => s.clickhouse?.refetched_rows,
    ],
    [
      "table_phase",
      "1 for the phase that a table is in",
      (s) => samples(s.tables, () => 1, ({ phase }) => ({ phase })),
    ],
    [
      "table_rows_total",
      "Rows that the stream has given a table",
      (s) => samples(s.tables, (t) => t.rows),
    ],
    [
      "table_loaded_rows",
      "Rows that a table's present load has copied",
      (s) => samples(s.tables, (t) => t.loaded_rows),
    ],
    [
      "table_estimated_rows",
      "About how many it will copy",
      (s) => samples(s.tables, (t) => t.estimated_rows),
    ],
    [
      "table_failing",
      "1 while a fault keeps a table from being followed",
      (s) => samples(s.tables, (t) => t.failing ? 1 : 0),
    ],
    [
      "table_last_error_seconds",
      "The Unix time of a table's last fault",
      (s) => samples(s.tables, errorSeconds, (t) => ({ code: t.last_error!.code })),
    ],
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

/** A line of counts, and then one for each table. Those that are not streaming come first. */
function tableRows(tables: readonly TableStatus[]): StatusRow[] {
  const byPhase = Map.groupBy(tables, ({ phase }) => phase);
  const phases = TABLE_PHASES.filter((phase) => byPhase.has(phase));
  const counts = phases.map((phase) => `${byPhase.get(phase)!.length} ${phase}`);
  const hasSeveralDatabases = new Set(tables.map(({ database }) => database)).size > 1;
  const shown = phases.flatMap((phase) => byPhase.get(phase)!).slice(0, MAX_SHOWN);
  const lines = shown.map((each): StatusRow => {
    const name = hasSeveralDatabases ? `${each.database}.${each.table}` : each.table;
    return ["", `${name}: ${describe(each)}`];
  });
  const more = tables.length - shown.length;
  if (more > 0) lines.push(["", `and ${more} more, which --json lists`]);
  return tables.length > 0 ? [["Tables", counts.join(", ")], ...lines] : [];
}

function describe(table: TableStatus): string {
  const { phase, rows, loaded_rows, estimated_rows, waits_for, last_error: error } = table;
  return [
    waits_for ? `${phase} for ${waits_for}` : phase,
    loaded_rows !== undefined && `${loaded_rows} of about ${estimated_rows} rows loaded`,
    `${plural(rows, "row")} streamed`,
    error && `last error at ${error.time}, ${error.code}: ${error.message}`,
  ].filter(Boolean).join(", ");
}

function samples(
  tables: readonly TableStatus[] | undefined,
  read: (table: TableStatus) => number | undefined,
  labelsOf: (table: TableStatus) => Sample["labels"] = () => ({}),
): Sample[] | undefined {
  return tables?.flatMap((each) => {
    const [value, { database, table }] = [read(each), each];
    return value === undefined ? [] : { labels: { database, table, ...labelsOf(each) }, value };
  });
}

function errorSeconds({ last_error }: TableStatus): number | undefined {
  return last_error && Date.parse(last_error.time) / 1000;
}
