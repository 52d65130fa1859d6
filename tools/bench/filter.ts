// `filter` and `classify` beside `pg_waldump --stats`, which reads the same WAL and checks the same CRCs.

import { BULK, PAGE_IMAGES, PGBENCH, withSlots } from "./main_workloads.ts";
import type { Bench } from "./subjects.ts";
import { compare } from "./timing.ts";
import { benchWorkload, workload } from "./workloads.ts";

/** The headline figures: three kinds of WAL, and output to a folder. */
export async function benchFilter(bench: Bench): Promise<void> {
  const bulk = await withSlots(BULK);
  const workloads = {
    "bulk writes": bulk,
    "small transactions": await withSlots(PGBENCH),
    "page images": await workload(PAGE_IMAGES),
  };
  for (const [kind, { wal, label, waldump }] of Object.entries(workloads)) {
    const cases = [waldump, ...bench.inBothForms("filter", ["filter", wal])];
    const ratios = await compare(label, bench.rounds, cases);
    bench.headlines.push({ job: `Sieving ${kind}`, peer: waldump.name, ratios });
  }
  const outDir = `${bench.scratch}/filtered`;
  const prepare = async (): Promise<void> => {
    await Deno.mkdir(outDir, { recursive: true });
    await Deno.remove(outDir, { recursive: true });
  };
  const args = ["filter", bulk.wal, "--out-dir", outDir];
  const ratios = await compare(`${bulk.label}, to a folder`, Math.min(bench.rounds, 5), [
    bulk.waldump,
    ...bench.inBothForms("filter --out-dir", args, { prepare }),
    ...bench.inBothForms("filter --out-dir --no-manifest", [...args, "--no-manifest"], { prepare }),
  ]);
  const job = "Sieving to disk, with manifests";
  bench.headlines.push({ job, peer: bulk.waldump.name, ratios: ratios.slice(0, 2) });
}

/** Filtering with a catalog, and `classify`. */
export async function benchVariety(bench: Bench): Promise<void> {
  const { wal, snapshot, label, waldump } = await withSlots(BULK);
  await compare(label, bench.rounds, [
    waldump,
    ...bench.inBothForms("filter --catalog", ["filter", wal, "--catalog", snapshot]),
    ...bench.inBothForms("classify", ["classify", wal]),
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
