// The catalog mirror: its memory with many tables, and what must not grow with the cluster.

import { formatBytes, plural } from "../../src/base/wording.ts";
import type { Cluster } from "../postgres/cluster.ts";
import { type Bench, script } from "./subjects.ts";
import { type Case, compare } from "./timing.ts";
import { startServer, type Workload, workload } from "./workloads.ts";

const FEW_TABLES = 100;
const MANY_TABLES = 100_000;
const DDL_ROUNDS = 2000;
const LARGE_TABLE_ROWS = 10_000_000;

const COLUMNS = `id bigint PRIMARY KEY, account int, amount numeric(12,2), ok bool, note text,
  at timestamptz, day date, code uuid, score float8, rank smallint`;

function createTables(cluster: Cluster, count: number): Promise<string> {
  return cluster.sql(`DO $$ BEGIN
    FOR i IN 1..${count} LOOP
      EXECUTE format('CREATE TABLE t%s (${COLUMNS})', i);
      IF i % 100 = 0 THEN COMMIT; END IF;
    END LOOP;
  END $$`);
}

/** Each statement is a transaction, and each row needs a new shape. */
const DDL = `
  CREATE TABLE churn (${COLUMNS});
  INSERT INTO churn (id) VALUES (1);
  ALTER TABLE churn ADD COLUMN extra int DEFAULT 7;
  INSERT INTO churn (id) VALUES (2);
  CREATE INDEX ON churn (account);
  TRUNCATE churn;
  DROP TABLE churn;
`;

function tablesWorkload(count: number): Promise<Workload> {
  return workload({
    name: `tables-${count}`,
    setUp: (cluster) => createTables(cluster, count),
    work: (cluster) => cluster.sql(DDL.repeat(DDL_ROUNDS)),
    keepsData: true,
  });
}

function largeTableWorkload(): Promise<Workload> {
  return workload({
    name: "large-table",
    setUp: async (cluster) => {
      await createTables(cluster, FEW_TABLES);
      await cluster.sql(`INSERT INTO t1 (id, note)
        SELECT g, repeat('x', 100) FROM generate_series(1, ${LARGE_TABLE_ROWS}) g`);
    },
    work: (cluster) => cluster.sql("CHECKPOINT"),
    keepsData: true,
  });
}

export async function benchMirror(bench: Bench): Promise<void> {
  const few = { name: plural(FEW_TABLES, "table"), ...await tablesWorkload(FEW_TABLES) };
  const many = { name: plural(MANY_TABLES, "table"), ...await tablesWorkload(MANY_TABLES) };
  const large = {
    name: `${few.name}, one of ${plural(LARGE_TABLE_ROWS, "row")}`,
    ...await largeTableWorkload(),
  };
  const rounds = Math.min(bench.rounds, 3);
  const probe = script("tools/bench/mirror_probe.ts");
  await compare(
    "Loading a snapshot with shapes",
    rounds,
    [few, many].map(({ name, snapshot }) => ({
      name: `${name}, a snapshot of ${formatBytes(Deno.statSync(snapshot).size)}`,
      command: [...probe, snapshot],
    })),
  );
  await compare(
    `Classifying ${DDL_ROUNDS} rounds of DDL, once the snapshot is loaded`,
    rounds,
    [few, many].map(({ name, snapshot, wal }) => ({
      name,
      command: [...probe, snapshot, wal],
      timesItself: true,
    })),
  );
  await using servers = new AsyncDisposableStack();
  const cases: Case[] = [];
  for (const each of [few, large, many]) {
    const server = servers.use(await startServer(each));
    // Otherwise the next start would have to recover from a crash.
    servers.defer(() => server.stop());
    const args = ["snapshot", "--source", server.conninfo(), "--out", `${bench.scratch}/snapshot`];
    cases.push({ name: each.name, command: [...bench.source, ...args] });
  }
  await compare("walsieve snapshot", rounds, cases);
}
