// What the status says of each table.

import type { TableShape } from "../../../catalog/shape.ts";
import { NotYet } from "../../../load/range_session.ts";
import { labelOf, rootOf } from "../target.ts";
import type { AsideTables } from "./aside.ts";
import type { Task } from "./task.ts";

/** In the order in which a load goes through them. A partitioned table shows its partitions' earliest. */
export const TABLE_PHASES = [
  "set aside",
  "waiting",
  "seeding",
  "loading",
  "catching up",
  "streaming",
] as const;

export type TablePhase = typeof TABLE_PHASES[number];

/** The names are those of the JSON. */
export interface TableStatus {
  readonly database: string;
  /** That of the table, or of the root of its partitions. */
  readonly oid: number;
  readonly table: string;
  phase: TablePhase;
  /** The rows that the stream has given it since the run began, tombstones included. */
  readonly rows: number;
  /** While it is being loaded. */
  loaded_rows?: number;
  estimated_rows?: number;
  waits_for?: string;
  /** It stays after the fault has passed. */
  last_error?: { readonly time: string; readonly code: string; readonly message: string };
  /** Set while that fault keeps the table from being whole. */
  failing?: boolean;
}

export interface TableFacts {
  readonly database: string;
  readonly shapes: Iterable<TableShape>;
  /** By root OID. */
  readonly rowCounts: ReadonlyMap<number, { readonly rows: number }>;
  readonly hasTarget: (shape: TableShape) => boolean;
  readonly aside?: AsideTables;
  readonly tasks?: ReadonlyMap<number, Task>;
}

export function tableStatuses(facts: TableFacts): TableStatus[] {
  const byRoot = new Map<number, TableStatus>();
  for (const shape of facts.shapes) {
    const { oid } = rootOf(shape);
    if (!byRoot.has(oid)) byRoot.set(oid, statusOf(shape, facts));
    const task = facts.tasks?.get(shape.oid);
    if (task && !facts.aside?.has(oid)) addTask(byRoot.get(oid)!, task);
  }
  return [...byRoot.values()];
}

function statusOf(shape: TableShape, facts: TableFacts): TableStatus {
  const { database, rowCounts, aside, hasTarget } = facts;
  const root = rootOf(shape);
  const { oid } = root;
  const reason = aside?.reasons.get(oid);
  const fault = aside?.faultOf(oid);
  const { code, message } = fault?.error ?? reason ?? {};
  const time = (fault ?? reason)?.time;
  return {
    database,
    oid,
    table: labelOf(shape, root),
    phase: reason ? "set aside" : hasTarget(shape) ? "streaming" : "waiting",
    rows: rowCounts.get(oid)?.rows ?? 0,
    ...code !== undefined && { last_error: { time: time!, code, message: message! } },
    ...reason?.code !== undefined && { failing: true },
  };
}

function addTask(status: TableStatus, task: Task): void {
  const { error, fault, errorTime: time } = task;
  const phase = phaseOf(task);
  // A table is loading as long as any partition is, though others wait for a job.
  const isUnderWay = phase === "waiting" && !error && (status.loaded_rows ?? 0) > 0;
  if (!isUnderWay && TABLE_PHASES.indexOf(phase) < TABLE_PHASES.indexOf(status.phase)) {
    status.phase = phase;
  }
  status.loaded_rows = (status.loaded_rows ?? 0) + task.rowCount;
  status.estimated_rows = (status.estimated_rows ?? 0) +
    Math.max(task.rowCount, task.estimatedRows);
  if (error instanceof NotYet) status.waits_for = error.message;
  else if (error) status.last_error = { time, code: error.code, message: error.message };
  if (fault) status.failing = true;
}

function phaseOf({ isCopied, error, chunks, rows }: Task): TablePhase {
  if (isCopied) return "catching up";
  if (error || !rows.isMeasured) return "waiting";
  return chunks.isComplete ? "loading" : "seeding";
}
