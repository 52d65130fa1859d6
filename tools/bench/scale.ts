// Each pair of workloads differs by a factor of ten in one thing, and in the rows that come with it.
// A ratio of ten or less is linear time.

import type { Bench } from "./subjects.ts";
import { type Case, compare } from "./timing.ts";
import { benchWorkload, type Workload, workload } from "./workloads.ts";

const ROUNDS = 3;
const COLUMNS = "(id int, placed timestamptz, note text)";
const ROWS = "SELECT g, now(), md5(g::text) FROM generate_series";

/** Every table gets 20 rows in a transaction of its own, ten times over. */
function manyTables(count: number): Promise<Workload> {
  return workload({
    name: `written-tables-${count}`,
    setUp: (cluster) =>
      cluster.sql(`
        SELECT format('CREATE TABLE t%s ${COLUMNS}', n) FROM generate_series(1, ${count}) n \\gexec`),
    work: (cluster) =>
      cluster.sql(`
        SELECT format('INSERT INTO t%s ${ROWS}(1, 20) g', n)
        FROM generate_series(1, 10) pass, generate_series(1, ${count}) n ORDER BY pass, n \\gexec`),
  });
}

/** Every transaction inserts 200 rows and is prepared before the first one commits. */
function manyTransactions(count: number): Promise<Workload> {
  return workload({
    name: `open-transactions-${count}`,
    settings: { max_prepared_transactions: count },
    setUp: (cluster) => cluster.sql(`CREATE TABLE t ${COLUMNS}`),
    work: (cluster) =>
      cluster.sql(`
        SELECT 'BEGIN', 'INSERT INTO t ${ROWS}(1, 200) g', format('PREPARE TRANSACTION %L', n)
        FROM generate_series(1, ${count}) n \\gexec
        SELECT format('COMMIT PREPARED %L', n) FROM generate_series(1, ${count}) n \\gexec`),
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
