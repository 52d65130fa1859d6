// Stores one of each file that users keep, in today's formats, in a new folder of fixtures/formats:
// `deno run -A tools/format_fixtures.ts NAME`. The folders that are there are never made again, since
// they stand for what earlier releases wrote.

import { gzipSync } from "node:zlib";
import { Cluster } from "./postgres/cluster.ts";
import { MAJORS } from "./postgres/install.ts";
import { run } from "./process.ts";
import { fromRoot } from "./root.ts";
import { storeStreams } from "./stored_streams.ts";

/** For the socket and the lines, whose paths the cursor records. */
const SCRATCH = "/tmp/shop";

if (Deno.args.length !== 1) throw new Error("Name the new folder");
const folder = fromRoot(`fixtures/formats/${Deno.args[0]}`);
Deno.mkdirSync(folder);
Deno.mkdirSync(SCRATCH);

await using cluster = await Cluster.create(MAJORS.at(-1)!, { archive: true });
Deno.symlinkSync(`${cluster.folder}/.s.PGSQL.5432`, `${SCRATCH}/.s.PGSQL.5432`);
const walsieve = (...args: string[]): Promise<unknown> =>
  run(Deno.execPath(), ["run", "-A", fromRoot("cli/main.ts"), ...args], {
    cwd: folder,
    env: { PGHOST: SCRATCH, PGUSER: "postgres" },
  });

/** Runs the statements in a segment of their own, and returns its name. */
async function inSegment(statements: string): Promise<string> {
  await cluster.sql(statements, "shop");
  const name = await cluster.sql("SELECT pg_walfile_name(pg_current_wal_insert_lsn())");
  await cluster.switchWal();
  Deno.writeFileSync(
    `${folder}/${name}.gz`,
    gzipSync(Deno.readFileSync(`${cluster.archive}/${name}`)),
  );
  return name;
}

await cluster.sql("CREATE DATABASE shop");
await cluster.sql(
  "CREATE TABLE item (id int PRIMARY KEY, name text); INSERT INTO item VALUES (1, 'loaded')",
  "shop",
);
await cluster.switchWal();
const source = ["--source", "dbname=shop"];
const stream = [
  "stream",
  ...source,
  "--state",
  "stream-state",
  "--file",
  `${SCRATCH}/lines`,
  "--initial-load",
];
await walsieve(...stream, "--endpos", "now");
await walsieve("snapshot", ...source, "--out", "snapshot");
const first = await inSegment(
  "ALTER TABLE item ADD price int DEFAULT 5; INSERT INTO item VALUES (2, 'streamed')",
);
await walsieve(...stream, "--endpos", "now");
const out = `${SCRATCH}/filtered`;
await walsieve(
  "filter",
  `${first}.gz`,
  "--catalog",
  "snapshot",
  "--state",
  "filter-state",
  "--out-dir",
  out,
);
await inSegment("UPDATE item SET name = 'later' WHERE id = 1");

Deno.copyFileSync(`${out}/${first}.json`, `${folder}/manifest.json`);
for (const path of [SCRATCH, `${folder}/stream-state/status`]) {
  Deno.removeSync(path, { recursive: true });
}
await storeStreams(`${folder}/streams.tar.xz`);
