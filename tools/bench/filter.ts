// `filter` and `classify` beside `pg_waldump --stats`, which reads the same WAL and checks the same CRCs.

import type { Bench } from "./subjects.ts";
import { compare } from "./timing.ts";
import { benchWorkload, type Recipe, workload } from "./workloads.ts";

const SMALL_TRANSACTIONS: Recipe = {
  name: "pgbench",
  settings: { synchronous_commit: "off" },
  setUp: (cluster) => cluster.tool("pgbench", ["--initialize", "--scale=10"]),
  work: (cluster) =>
    cluster.tool("pgbench", [
      ...["--no-vacuum", "--protocol=prepared", "--random-seed=1"],
      ...["--client=4", "--transactions=200000"],
    ]),
};

/** The first change to a page after a checkpoint logs the whole page. */
const PAGE_IMAGES: Recipe = {
  name: "page-images",
  setUp: SMALL_TRANSACTIONS.setUp,
  work: (cluster) =>
    cluster.sql(`
      SELECT 'CHECKPOINT',
             format('UPDATE pgbench_accounts SET abalance = 1 WHERE aid %% 61 = %s', pass)
      FROM generate_series(1, 3) pass \\gexec`),
};

/** The main figures, on bench.sql. */
export async function benchFilter(bench: Bench): Promise<void> {
  const { wal, snapshot, label, waldump } = await benchWorkload();
  await compare(label, bench.rounds, [
    waldump,
    ...bench.inBothForms("filter", ["filter", wal]),
    ...bench.inBothForms("filter --catalog", ["filter", wal, "--catalog", snapshot]),
    ...bench.inBothForms("classify", ["classify", wal]),
  ]);
}

/** Other kinds of WAL, and output to a folder. */
export async function benchVariety(bench: Bench): Promise<void> {
  for (const recipe of [SMALL_TRANSACTIONS, PAGE_IMAGES]) {
    const { wal, label, waldump } = await workload(recipe);
    await compare(label, bench.rounds, [waldump, ...bench.inBothForms("filter", ["filter", wal])]);
  }
  const { wal, label, waldump } = await benchWorkload();
  const outDir = `${bench.scratch}/filtered`;
  const prepare = async (): Promise<void> => {
    await Deno.mkdir(outDir, { recursive: true });
    await Deno.remove(outDir, { recursive: true });
  };
  const args = ["filter", wal, "--out-dir", outDir];
  await compare(`${label}, to a folder`, Math.min(bench.rounds, 3), [
    waldump,
    ...bench.inBothForms("filter --out-dir", args, { prepare }),
    ...bench.inBothForms("filter --out-dir --no-manifest", [...args, "--no-manifest"], { prepare }),
  ]);
}

/** Memory must stay flat at ten times the input. */
export async function benchMemory(bench: Bench): Promise<void> {
  const { wal, snapshot, label, waldump } = await benchWorkload(10);
  await compare(label, 1, [
    waldump,
    ...bench.inBothForms("filter", ["filter", wal]),
    ...bench.inBothForms("filter --catalog", ["filter", wal, "--catalog", snapshot]),
  ]);
}
