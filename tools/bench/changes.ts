// `changes` beside logical decoding of the same WAL, on the server that wrote it.

import type { Cluster } from "../postgres/cluster.ts";
import { BULK, PGBENCH, pgbenchTransactions, withSlots } from "./main_workloads.ts";
import type { Bench } from "./subjects.ts";
import { type Case, compare } from "./timing.ts";
import { benchSql, type Recipe, startServer, type Workload, workload } from "./workloads.ts";

/** For groups that write or keep a workload more than once. */
export const SMALL_BULK: Recipe = {
  name: "changes-bench",
  work: (cluster) => cluster.sql(benchSql()),
};

const SMALL_PGBENCH: Recipe = {
  ...PGBENCH,
  name: "changes-pgbench",
  work: pgbenchTransactions(300_000),
};

const JSONB: Recipe = {
  name: "changes-jsonb",
  work: (cluster) =>
    cluster.sql(`
        CREATE TABLE doc (id int PRIMARY KEY, body jsonb);
        SELECT format($$
          INSERT INTO doc SELECT g, jsonb_build_object('id', g, 'name', md5(g::text), 'price', g * 0.37,
            'lines', (SELECT jsonb_agg(jsonb_build_object('sku', g %% 977 + n, 'ok', n > 2, 'note', 'a "b"'))
                      FROM generate_series(1, CASE WHEN g %% 100 = 0 THEN 2000 ELSE 8 END) n))
          FROM generate_series(%s, %s) g $$, first, first + 999)
        FROM generate_series(1, 200000, 1000) first \\gexec`),
};

/** The headline figures: large transactions, and small ones. */
export async function benchChanges(bench: Bench): Promise<void> {
  const recipes = { "bulk writes": BULK, "small transactions": PGBENCH };
  for (const [kind, recipe] of Object.entries(recipes)) {
    const built = await withSlots(recipe);
    await using server = await startServer(built);
    const ratios = await compare(built.label, bench.rounds, [
      inServer(server),
      ...bench.inBothForms("changes", ["changes", built.wal, "--catalog", built.snapshot]),
    ]);
    bench.headlines.push({ job: `Rows from ${kind}`, peer: "pgoutput in the server", ratios });
  }
}

/** json beside deltaflood on bench.sql. Its lines are longer, which counts where they are read. */
export async function benchJson(bench: Bench): Promise<void> {
  const { wal, snapshot, label } = await withSlots(BULK);
  for (
    const [form, program] of [["source", bench.source], ["executable", bench.executable]] as const
  ) {
    for (const output of ["> /dev/null", "| cat"]) {
      const caseOf = (format: string): Case => ({
        name: `changes --format ${format}`,
        command: [
          ...["sh", "-c", `"$@" ${output}`, "sh", ...program],
          ...["changes", wal, "--catalog", snapshot, "--format", format],
        ],
      });
      await compare(
        `${label}, ${form}, ${output}`,
        bench.rounds,
        ["deltaflood", "json"].map(caseOf),
      );
    }
  }
}

/** Every format on every workload. pg_recvlogical is too slow for many rounds. */
export async function benchFormats(bench: Bench): Promise<void> {
  for (const recipe of [BULK, PGBENCH, JSONB]) {
    const built = await withSlots(recipe);
    await using server = await startServer(built);
    const args = ["changes", built.wal, "--catalog", built.snapshot];
    await compare(built.label, Math.min(bench.rounds, 3), [
      inServer(server),
      await throughRecvlogical(server),
      ...bench.inBothForms("changes", args),
      ...bench.inBothForms("changes --format json", [...args, "--format", "json"]),
      ...bench.inBothForms("changes --format wal2json", [...args, "--format", "wal2json"]),
    ]);
  }
}

/** pgoutput with no client and no text sent anywhere: the least that logical decoding can cost. */
function inServer(server: Cluster): Case {
  const query = "SELECT count(*) FROM pg_logical_slot_peek_binary_changes(" +
    "'binary', NULL, NULL, 'proto_version', '1', 'publication_names', 'everything')";
  return {
    name: "pgoutput in the server",
    command: [`${server.bin}/psql`, "-Xc", query, server.conninfo()],
  };
}

/** pg_recvlogical consumes its slot, so each round gets a copy. */
async function throughRecvlogical(server: Cluster): Promise<Case> {
  const end = await server.sql("SELECT pg_current_wal_lsn()");
  return {
    name: "test_decoding through pg_recvlogical",
    prepare: async () => {
      await server.waitFor("SELECT NOT EXISTS (SELECT FROM pg_replication_slots WHERE active)");
      await server.sql(`
        SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE slot_name = 'copy';
        SELECT pg_copy_logical_replication_slot('text', 'copy')`);
    },
    command: [
      `${server.bin}/pg_recvlogical`,
      "-d",
      server.conninfo(),
      "-S",
      "copy",
      "--start",
      "-E",
      end,
      "-F",
      "0",
      "-f",
      "-",
    ],
  };
}

/** The same work at `replica`, where rows come from pages, and at `logical`. */
export async function benchReplica(bench: Bench): Promise<void> {
  for (const recipe of [SMALL_BULK, SMALL_PGBENCH]) {
    const logical = await withSlots(recipe);
    const settings = { ...recipe.settings, wal_level: "replica" };
    const replica = await workload({ ...recipe, name: `${recipe.name}-replica`, settings });
    const argsFor = (
      { wal, snapshot }: Workload,
    ): string[] => ["changes", wal, "--catalog", snapshot];
    await compare(`${logical.label} at logical; ${replica.label}`, bench.rounds, [
      ...bench.inBothForms("logical", argsFor(logical)),
      ...bench.inBothForms("replica", argsFor(replica)),
      ...bench.inBothForms("replica --old-rows", [...argsFor(replica), "--old-rows"]),
    ]);
  }
}

/** 5 GB of pages between two checkpoints must fit in a bounded memory. Each page gets two updates. */
export async function benchPages(bench: Bench): Promise<void> {
  const { wal, snapshot, label } = await workload({
    name: "many-pages",
    settings: { wal_level: "replica", wal_compression: "lz4" },
    setUp: (cluster) =>
      cluster.sql(`
        CREATE TABLE t (id int, n int, body text) WITH (fillfactor = 90);
        ALTER TABLE t ALTER body SET STORAGE PLAIN;
        INSERT INTO t SELECT g, 0, repeat('x', 1000) FROM generate_series(1, 7 * 655360) g`),
    work: (cluster) =>
      cluster.sql(`
        UPDATE t SET n = 1 WHERE id % 7 = 0; UPDATE t SET n = 2 WHERE id % 7 = 1`),
  });
  await compare(label, 1, bench.inBothForms("changes", ["changes", wal, "--catalog", snapshot]));
}

/** A transaction of over 1 GB must fit in a bounded memory, whichever way it ends. */
export async function benchSpill(bench: Bench): Promise<void> {
  for (const ending of ["COMMIT", "ROLLBACK"]) {
    const { wal, snapshot, label } = await workload({
      name: `huge-${ending.toLowerCase()}`,
      work: (cluster) =>
        cluster.sql(`
          CREATE TABLE t (id int, body text);
          BEGIN; INSERT INTO t SELECT g, repeat('x', 1000) FROM generate_series(1, 1100000) g; ${ending}`),
    });
    await compare(label, 1, bench.inBothForms("changes", ["changes", wal, "--catalog", snapshot]));
  }
}
