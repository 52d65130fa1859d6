// Joins the ClickHouse sink to a run of `stream`.

import type { Mirror } from "../../catalog/mirror.ts";
import { loggedTables } from "../../catalog/tables.ts";
import { ClickHouseClient, type ClientOptions } from "./client.ts";
import { ClickHouseDestination, type SinkOptions, type SinkRun } from "./destination.ts";
import type { ChangeOptions } from "../../run/change_stage.ts";
import type { Flow } from "../../run/job.ts";

export type ClickHouseOptions =
  & Pick<ClientOptions, "address" | "password" | "timeoutMilliseconds">
  & Pick<SinkOptions, "choices" | "bounds" | "cluster" | "dropsTables">;

export async function reachClickHouse(
  options: ClickHouseOptions,
  signal: AbortSignal,
): Promise<void> {
  const client = new ClickHouseClient({ ...options, signal });
  try {
    await client.reach();
    await client.requireVersion();
  } finally {
    client.close();
  }
}

export function vetTables(mirror: Mirror, { choices }: ClickHouseOptions): void {
  const tables = [...loggedTables(mirror, mirror.database!)];
  choices.vet(tables.filter((table) => choices.selects(table)), "first");
}

export function openClickHouse(
  { mirror, progress: { outputs }, options: { log, signal } }: Flow,
  options: ClickHouseOptions,
  { unknownAsHex, rawEncoding, load }: Omit<ChangeOptions, "selection">,
  awaitsLoad: SinkOptions["awaitsLoad"],
): ClickHouseDestination {
  const isLoading = load?.copiesRows || outputs.load?.copiesRows;
  // Reaching the end position halts the run too, and the last batch must still be retried then.
  const client = new ClickHouseClient({ ...options, signal, onWarning: log.warn });
  const sink = { ...options, unknownAsHex, rawEncoding, isLoading, awaitsLoad };
  return new ClickHouseDestination(client, sink, {
    major: mirror.cluster.major,
    source: `system ${mirror.cluster.systemId}, database ${mirror.database}`,
    startLsn: mirror.lsn,
    saved: outputs.changes as SinkRun["saved"],
    onWarning: log.warn,
  });
}
