// `undo` of a million deleted rows: writing the script, and running it beside a COPY of the same rows.

import { formatLsn, openCatalog } from "../../mod.ts";
import { run } from "../process.ts";
import type { Bench } from "./subjects.ts";
import { compare } from "./timing.ts";
import { startServer, workload } from "./workloads.ts";

const ROWS = 1_000_000;

export async function benchUndo(bench: Bench): Promise<void> {
  const built = await workload({
    name: "undo-delete",
    settings: { wal_level: "replica" },
    keepsData: true,
    setUp: (cluster) =>
      cluster.sql(`
        CREATE TABLE customer (id bigint PRIMARY KEY, name text, email text, balance numeric(12, 2),
          created timestamptz);
        INSERT INTO customer SELECT g, 'Customer ' || g, md5(g::text) || '@example.com', g * 0.37,
          to_timestamp(1.7e9 + g) FROM generate_series(1, ${ROWS}) g;
        VACUUM customer; CHECKPOINT`),
    work: (cluster) => cluster.sql("DELETE FROM customer"),
  });
  const start = formatLsn((await openCatalog(built.snapshot)).lsn);
  const args = ["undo", built.wal, "--catalog", built.snapshot, "--startpos", start];
  await compare(built.label, Math.min(bench.rounds, 3), bench.inBothForms("undo", args));

  const [script, rows] = [`${bench.scratch}/undo.sql`, `${bench.scratch}/rows.csv`];
  for (const [path, format] of [[script, "sql"], [rows, "csv"]]) {
    const [program, ...all] = [...bench.executable, ...args, "--format", format];
    await Deno.writeFile(path, (await run(program, all)).bytes);
  }
  await using server = await startServer(built, { max_wal_size: "1GB" });
  const psql = [`${server.bin}/psql`, "-X", "-v", "ON_ERROR_STOP=1", server.conninfo()];
  const prepare = (): Promise<string> => server.sql("TRUNCATE customer; CHECKPOINT");
  await compare("Putting those rows back", Math.min(bench.rounds, 2), [
    {
      name: "COPY",
      prepare,
      command: [...psql, "-c", `\\copy customer FROM '${rows}' (FORMAT csv, HEADER)`],
    },
    { name: "the script of undo", prepare, command: [...psql, "-f", script] },
  ]);
  const count = await server.sql("SELECT count(*) FROM customer; TRUNCATE customer");
  if (Number(count) !== ROWS) throw new Error(`The script has put back ${count} rows`);
}
