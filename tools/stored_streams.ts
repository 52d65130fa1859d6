// A source, a stream to each destination and all that they have stored, as one archive.
// tests/stored_formats_test.ts unpacks it, and has each stream go on.

import { cpSync } from "node:fs";
import { follow } from "../mod.ts";
import { cursorIn } from "../src/run/state_folder.ts";
import { parseLsn } from "../src/wal/lsn.ts";
import { Engine } from "./clickhouse/engine.ts";
import { until } from "./poll.ts";
import { Cluster } from "./postgres/cluster.ts";
import { ensurePostgres } from "./postgres/install.ts";
import { run } from "./process.ts";
import { fromRoot } from "./root.ts";

const MAJOR = 17;

/** The arguments of each stream, by the name of its state folder. Its files lie beside the source's. */
export function streamsOf(cluster: Cluster, engine: Engine): Record<string, string[]> {
  const shadow = ["--toast", "shadow", "--pg-bin", cluster.bin, "--pg-user", "nobody"];
  const outputs = {
    lines: ["--file", `${cluster.folder}/lines.jsonl`, "--format", "json", ...shadow],
    clickhouse: ["--clickhouse", engine.url("copy")],
    parquet: ["--parquet", `${cluster.folder}/lake`],
  };
  return Object.fromEntries(
    Object.entries(outputs).map(([name, output]) => [name, [
      ...["stream", "--source", cluster.conninfo(), "--initial-load", "--slot", name],
      ...["--state", `${cluster.folder}/${name}`, ...output],
    ]]),
  );
}

/** Has the library follow the source up to now, and returns the ids of the rows that it gave. */
export async function followed(cluster: Cluster): Promise<unknown[]> {
  const ids = [];
  const [source, state] = [cluster.conninfo(), `${cluster.folder}/library`];
  for await (const batch of follow({ source, state, slot: "library", endLsn: "now" })) {
    for (const change of batch) if ("row" in change) ids.push(change.row.get("id"));
    await batch.ack();
  }
  return ids;
}

/** Row 1 is loaded, and has a long value. Row 2 is streamed, and Parquet's has no file yet. */
export async function storeStreams(archive: string): Promise<void> {
  await using cluster = await Cluster.create(MAJOR, { settings: { wal_level: "replica" } });
  await using engine = await Engine.create();
  await cluster.sql(`CREATE TABLE item (id int PRIMARY KEY, body text, n int);
    ALTER TABLE item ALTER body SET STORAGE EXTERNAL;
    INSERT INTO item VALUES (1, repeat('long', 5000))`);
  const main = ["run", "-A", fromRoot("cli/main.ts")];
  const catchUp = (args: string[]): Promise<unknown> =>
    run(Deno.execPath(), [...main, ...args, "--endpos", "now"]);
  const { lines, clickhouse, parquet } = streamsOf(cluster, engine);
  for (const args of [lines, clickhouse, parquet]) await catchUp(args);
  await followed(cluster);

  await cluster.sql("INSERT INTO item VALUES (2, 'streamed')");
  const end = parseLsn(await cluster.sql("SELECT pg_current_wal_flush_lsn()"))!;
  for (const args of [lines, clickhouse]) await catchUp(args);
  await followed(cluster);
  const child = new Deno.Command(Deno.execPath(), { args: [...main, ...parquet] }).spawn();
  await until("the cursor", () => cursorIn(`${cluster.folder}/parquet`)!.progress!.doneLsn >= end);
  child.kill("SIGKILL");
  await child.status;

  await cluster.stop();
  await engine.kill();
  cpSync(engine.folder, `${cluster.folder}/engine`, { recursive: true, verbatimSymlinks: true });
  await run("tar", ["-cf", archive, "-I", "xz -9", "--exclude=*log", "-C", cluster.folder, "."]);
}

/** Starts the source and ClickHouse of such an archive. */
export async function unpackStreams(archive: string): Promise<[Cluster, Engine]> {
  const cluster = new Cluster(MAJOR, await ensurePostgres(MAJOR));
  const engine = new Engine();
  await run("tar", ["-xpf", archive, "-C", cluster.folder]);
  const options = { recursive: true, verbatimSymlinks: true };
  cpSync(`${cluster.folder}/engine`, engine.folder, options);
  cluster.configure({});
  await Promise.all([cluster.start(), engine.start()]);
  return [cluster, engine];
}
