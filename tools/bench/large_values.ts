// The peak of memory that one large value causes, on each way that it can take.

import { formatBytes, formatTable } from "../../src/base/wording.ts";
import { Engine } from "../clickhouse/engine.ts";
import { Cluster } from "../postgres/cluster.ts";
import type { Bench } from "./subjects.ts";
import { peakBytesOf } from "./timing.ts";
import { MAJOR } from "./workloads.ts";

const VALUE_BYTES = 300 * 2 ** 20;

/** SQL for text of this size that PostgreSQL cannot compress, since it repeats only after 1 MB. */
export function noisyText(bytes: number): string {
  const megabytes = bytes >> 20;
  return `(SELECT repeat(string_agg(md5(g::text), ''), ${megabytes}) FROM generate_series(1, 32768) g)`;
}

/** SQL for lines of about this size together, which shrink to a third and need escapes in both formats. */
function compressibleText(bytes: number): string {
  return `(SELECT repeat(string_agg(md5(g::text) || repeat(' "x"', 23) || E'end\\n', ''), ${
    bytes >> 20
  })
    FROM generate_series(1, 8192) g)`;
}

interface Case {
  readonly name: string;
  readonly script: string;
  readonly database?: string;
  /** Whether new streams then load the table as well. */
  readonly isLoaded?: boolean;
}

function cases(bytes: number): Case[] {
  const insert = (column: string, value: string): string =>
    `TRUNCATE chosen; INSERT INTO chosen (id, ${column}) VALUES (1, ${value})`;
  const text = noisyText(bytes);
  const message = `SELECT pg_logical_emit_message(true, 'large', ${text})`;
  return [
    { name: "a short value", script: insert("body", "'short'"), isLoaded: true },
    { name: "text", script: insert("body", text), isLoaded: true },
    { name: "an update that leaves it unchanged", script: "UPDATE chosen SET n = 1" },
    { name: "compressed text", script: insert("body", compressibleText(bytes)), isLoaded: true },
    { name: "bytea", script: insert("data", `convert_to(${text}, 'UTF8')`), isLoaded: true },
    {
      name: "text in a table that is not chosen",
      script: `TRUNCATE chosen; INSERT INTO other VALUES (${text}); TRUNCATE other`,
    },
    { name: "a message", script: message },
    { name: "a message in another database", script: message, database: "template1" },
  ];
}

export async function benchLargeValues(bench: Bench, bytes = VALUE_BYTES): Promise<void> {
  await using server = await Cluster.create(MAJOR, { segmentMegabytes: 16, archive: true });
  await using engine = await Engine.create();
  await server.sql(`CREATE TABLE chosen (id int PRIMARY KEY, n int, body text COMPRESSION lz4,
    data bytea COMPRESSION lz4); CREATE TABLE other (body text COMPRESSION lz4)`);
  const walsieve = (...args: string[]): string[] => [...bench.executable, ...args];
  const [file, snapshot] = [`${bench.scratch}/lines`, `${bench.scratch}/snapshot`];
  const stateOf = (name: string): string[] => ["--state", `${server.folder}/${name}`];
  const stream = (name: string, ...options: string[]): string[] =>
    walsieve(
      ...["stream", "--source", server.conninfo(), ...stateOf(name), "--slot", name],
      ...["--endpos", "now", "--initial-load", ...options],
    );
  const [deltaflood, wal2json] = ["tables=chosen", "add-tables=public.chosen"];
  const piped = (command: string[]): string[] => ["sh", "-c", '"$@" | cat', "sh", ...command];
  const streams = (prefix: string): string[][] => [
    stream(`${prefix}_file`, "-o", deltaflood, "--file", file),
    piped(stream(`${prefix}_pipe`, "-o", wal2json, "--format", "wal2json")),
    stream(`${prefix}_clickhouse`, "-o", deltaflood, "--clickhouse", engine.url(prefix)),
  ];
  const changes = walsieve("changes", server.archive, "--catalog", snapshot);
  const readers = [
    [...changes, "-o", deltaflood],
    [...changes, "-o", wal2json, "--format", "wal2json"],
    ...streams("live"),
  ];
  const peaksOf = async (commands: string[][]): Promise<string[]> => {
    const peaks = [];
    for (const command of commands) peaks.push(formatBytes(await peakBytesOf(command)));
    return peaks;
  };

  const rows: string[][] = [];
  await peaksOf(streams("live"));
  for (const { name, script, database, isLoaded } of cases(bytes)) {
    await server.switchWal();
    for (const { name } of Deno.readDirSync(server.archive)) {
      Deno.removeSync(`${server.archive}/${name}`);
    }
    await peaksOf([
      walsieve("snapshot", "--source", server.conninfo(), "--out", snapshot, "--force"),
    ]);
    await server.sql(script, database);
    await server.switchWal();
    rows.push([...await peaksOf(readers), name]);
    if (isLoaded) {
      Deno.removeSync(file);
      rows.push(["", "", ...await peaksOf(streams("load")), `${name}, loaded`]);
      for (const kind of ["file", "pipe", "clickhouse"]) {
        await peaksOf([walsieve("drop", ...stateOf(`load_${kind}`))]);
      }
      await engine.sql("DROP DATABASE IF EXISTS load SYNC");
    }
  }
  const heading = ["changes", "...wal2json", "stream --file", "...wal2json, pipe", "ClickHouse"];
  console.log(
    `One value of ${formatBytes(bytes)}\n${formatTable([[...heading, "Case"], ...rows])}`,
  );
}
