// `--parquet`: speed on bench.sql, and memory at many tables and for one huge transaction.

import { rmSync } from "node:fs";
import type { Bench } from "./subjects.ts";
import { type Case, compare } from "./timing.ts";
import { benchWorkload, type Workload, workload } from "./workloads.ts";

const TABLES = 5000;
const COLUMNS = "(id bigint PRIMARY KEY, account int, note text, at timestamptz)";

function rowsUpTo(count: number): string {
  return `SELECT g, g % 1000, md5(g::text), now() FROM generate_series(1, ${count}) g`;
}

export async function benchParquet(bench: Bench): Promise<void> {
  const lake = `${bench.scratch}/lake`;
  const prepare = (): void => rmSync(lake, { recursive: true, force: true });
  const casesOf = ({ wal, snapshot }: Workload): Case[] => {
    const args = ["changes", wal, "--catalog", snapshot];
    return [
      { name: "deltaflood, executable", command: [...bench.executable, ...args] },
      ...bench.inBothForms("Parquet", [...args, "--parquet", lake], { prepare }),
    ];
  };
  const plain = await benchWorkload();
  await compare(`2,500,000 rows into Parquet: ${plain.label}`, bench.rounds, casesOf(plain));

  const forEachTable = (statement: string): string =>
    `SELECT format($$${statement}$$, n) FROM generate_series(1, ${TABLES}) n \\gexec`;
  const many = await workload({
    name: "parquet-tables",
    setUp: (cluster) => cluster.sql(forEachTable(`CREATE TABLE t%s ${COLUMNS}`)),
    work: (cluster) =>
      cluster.sql(forEachTable(`INSERT INTO t%s ${rowsUpTo(200).replace("%", "%%")}`)),
  });
  const huge = await workload({
    name: "parquet-transaction",
    setUp: (cluster) => cluster.sql(`CREATE TABLE t ${COLUMNS.replace(" PRIMARY KEY", "")}`),
    work: (cluster) => cluster.sql(`INSERT INTO t ${rowsUpTo(3_000_000)}`),
  });
  const rounds = Math.min(bench.rounds, 3);
  await compare(`200 rows each in ${TABLES} tables: ${many.label}`, rounds, casesOf(many));
  await compare(`One transaction of 3,000,000 rows: ${huge.label}`, rounds, casesOf(huge));
}
