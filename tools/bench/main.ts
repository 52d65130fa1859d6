// `deno task bench [--rounds N] [GROUP...]`. With no group it runs them all. Workloads are built on
// first use and kept under the tools folder. docs/performance.md describes the method.

import { parseArgs } from "node:util";
import { fromRoot } from "../root.ts";
import {
  benchChanges,
  benchFormats,
  benchJson,
  benchPages,
  benchReplica,
  benchSpill,
} from "./changes.ts";
import { chartOf } from "./chart.ts";
import { benchClickHouse, benchPartitions, benchVisibility } from "./clickhouse.ts";
import { benchCompressed } from "./compressed.ts";
import { benchFilter, benchMemory, benchVariety } from "./filter.ts";
import { benchLargeValues } from "./large_values.ts";
import { benchLatency } from "./latency.ts";
import { benchCatchUp, benchShadowLag, benchSoak } from "./live.ts";
import { benchMirror } from "./mirror.ts";
import { benchRestore } from "./restore.ts";
import { benchS3 } from "./s3.ts";
import { benchParquet } from "./parquet.ts";
import { benchScale } from "./scale.ts";
import { benchSourceCost } from "./source_cost.ts";
import { type Bench, openBench } from "./subjects.ts";
import { benchToast } from "./toast.ts";
import { benchUndo } from "./undo.ts";
import { benchWal2json } from "./wal2json.ts";

const GROUPS: Readonly<Record<string, (bench: Bench) => Promise<void>>> = {
  filter: benchFilter,
  variety: benchVariety,
  compressed: benchCompressed,
  s3: benchS3,
  memory: benchMemory,
  "large-values": benchLargeValues,
  scale: benchScale,
  mirror: benchMirror,
  changes: benchChanges,
  wal2json: benchWal2json,
  formats: benchFormats,
  json: benchJson,
  spill: benchSpill,
  replica: benchReplica,
  pages: benchPages,
  undo: benchUndo,
  restore: benchRestore,
  latency: benchLatency,
  "source-cost": benchSourceCost,
  lag: benchShadowLag,
  "catch-up": benchCatchUp,
  soak: benchSoak,
  toast: benchToast,
  clickhouse: benchClickHouse,
  parquet: benchParquet,
  partitions: benchPartitions,
  visibility: benchVisibility,
};

/** A run that has all of these draws the chart again. */
const HEADLINE_GROUPS = ["changes", "clickhouse", "filter"];

const { values, positionals } = parseArgs({
  args: Deno.args,
  options: { rounds: { type: "string", default: "11" } },
  allowPositionals: true,
  strict: false,
});
const rounds = Number(values.rounds);
if (
  Object.keys(values).length > 1 || !Number.isInteger(rounds) || rounds < 1 ||
  positionals.some((name) => !Object.hasOwn(GROUPS, name))
) {
  console.error(`Usage: deno task bench [--rounds N] [${Object.keys(GROUPS).join("] [")}]`);
  Deno.exit(2);
}

await using bench = await openBench(rounds);
const names = positionals.length > 0 ? positionals : Object.keys(GROUPS);
for (const name of names) await GROUPS[name](bench);
if (HEADLINE_GROUPS.every((name) => names.includes(name))) {
  Deno.writeTextFileSync(fromRoot("docs/speed.svg"), chartOf(bench.headlines));
}
