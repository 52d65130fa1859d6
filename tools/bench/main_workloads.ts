// The workloads of the headline figures. Each has over 1 GB of WAL, so that start-up does not decide
// a ratio.

import type { Cluster } from "../postgres/cluster.ts";
import { benchSql, type Recipe, type Workload, workload } from "./workloads.ts";

const SLOTS = `
  CREATE PUBLICATION everything FOR ALL TABLES;
  SELECT pg_create_logical_replication_slot('binary', 'pgoutput');
  SELECT pg_create_logical_replication_slot('text', 'test_decoding');`;

/** 5 million inserts and 1.25 million updates, 1,000 to a transaction. */
export const BULK: Recipe = { name: "bulk", work: (cluster) => cluster.sql(benchSql(2.5)) };

/** Two million transactions of three updates and an insert. */
export const PGBENCH: Recipe = {
  name: "pgbench-2m",
  settings: { synchronous_commit: "off" },
  setUp: (cluster) => cluster.tool("pgbench", ["--initialize", "--scale=10"]),
  work: pgbenchTransactions(2_000_000),
};

/** Runs this many of pgbench's transactions, over four connections. */
export function pgbenchTransactions(count: number): Recipe["work"] {
  return (cluster) =>
    cluster.tool("pgbench", [
      ...["--no-vacuum", "--protocol=prepared", "--random-seed=1"],
      ...["--client=4", `--transactions=${count / 4}`],
    ]);
}

/** The first change to a page after a checkpoint logs the whole page. */
export const PAGE_IMAGES: Recipe = {
  name: "page-images-9",
  setUp: PGBENCH.setUp,
  work: (cluster) =>
    cluster.sql(`
      SELECT 'CHECKPOINT',
             format('UPDATE pgbench_accounts SET abalance = 1 WHERE aid %% 61 = %s', pass)
      FROM generate_series(1, 9) pass \\gexec`),
};

/** The workload with its server's data, and logical slots from before the work. */
export function withSlots(recipe: Recipe): Promise<Workload> {
  const setUp = async (cluster: Cluster): Promise<void> => {
    await recipe.setUp?.(cluster);
    await cluster.sql(SLOTS);
  };
  return workload({ ...recipe, setUp, keepsData: true });
}
