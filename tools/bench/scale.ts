// Each pair of workloads differs by a factor of ten in one thing, and in nothing else.

import type { Bench } from "./subjects.ts";
import { type Case, compare } from "./timing.ts";
import { benchWorkload, type Workload, workload } from "./workloads.ts";

const ROUNDS = 3;
const COLUMNS = "(id int, placed timestamptz, note text)";
const ROWS = "SELECT g, now(), md5(g::text) FROM generate_series";

/** 100,000 transactions go round the tables, and each inserts 20 rows into one. */
function manyTables(count: number): Promise<Workload> {
  return workload({
    name: `tables-in-turn-${count}`,
    setUp: (cluster) =>
      cluster.sql(`
        SELECT format('CREATE TABLE t%s ${COLUMNS}', n) FROM generate_series(1, ${count}) n \\gexec`),
    work: (cluster) =>
      cluster.sql(`
        SELECT format('INSERT INTO t%s ${ROWS}(1, 20) g', n)
        FROM generate_series(1, ${100_000 / count}) pass, generate_series(1, ${count}) n
        ORDER BY pass, n \\gexec`),
  });
}

/** 10,000 transactions insert 200 rows each. So many at a time are prepared before one commits. */
function manyTransactions(count: number): Promise<Workload> {
  return workload({
    name: `open-at-once-${count}`,
    settings: { max_prepared_transactions: count },
    setUp: (cluster) => cluster.sql(`CREATE TABLE t ${COLUMNS}`),
    work: (cluster) =>
      cluster.sql(`
        SELECT 'BEGIN', 'INSERT INTO t ${ROWS}(1, 200) g', format('PREPARE TRANSACTION %L', n)
        FROM generate_series(1, ${count}) n \\gexec
        SELECT format('COMMIT PREPARED %L', n) FROM generate_series(1, ${count}) n \\gexec
      `.repeat(10_000 / count)),
  });
}

const DIMENSIONS: Readonly<Record<string, (times: number) => Promise<Workload>>> = {
  "WAL": benchWorkload,
  "tables": (times) => manyTables(1000 * times),
  "open transactions": (times) => manyTransactions(1000 * times),
};

/** `filter` and `changes` at ten times the WAL, the tables written to and the open transactions. */
export async function benchScale(bench: Bench): Promise<void> {
  for (const [dimension, build] of Object.entries(DIMENSIONS)) {
    const pair = [await build(1), await build(10)];
    for (const verb of ["filter", "changes"]) {
      const cases = pair.map(({ wal, snapshot, label }): Case => ({
        name: label,
        command: [...bench.executable, verb, wal, "--catalog", snapshot],
      }));
      await compare(`${verb}, ten times the ${dimension}`, Math.min(bench.rounds, ROUNDS), cases);
    }
  }
}
