// 100,000 updates that leave a 16 kB value unchanged, from the first update to the last line.

import { formatBytes, formatCount, formatTable } from "../../src/base/wording.ts";
import { buildModule } from "../../src/destinations/shadow/module/build.ts";
import { Cluster } from "../postgres/cluster.ts";
import { run } from "../process.ts";
import { daemon, Follower, recvlogical, shadowOptions } from "./follower.ts";
import type { Bench } from "./subjects.ts";
import { median } from "./timing.ts";
import { MAJOR } from "./workloads.ts";

const UPDATES = 100_000;
/** Each with its number of rows. */
const TABLES = [["cold", UPDATES], ["warm", 1000]] as const;
/** A round takes over a minute. */
const MAX_ROUNDS = 5;
const END = "the-end-of-it";

/** By table. */
type Measures = Record<string, { seconds: number; walBytes: number; diskBytes: number }>;

/** Hexadecimal text, which PostgreSQL does not manage to compress. */
function fill(table: string, rows: number): string {
  return `INSERT INTO ${table} SELECT g, 0, md5(g::text) || body FROM generate_series(1, ${rows}) g,
    (SELECT string_agg(md5(n::text), '') body FROM generate_series(1, 499) n) AS shared`;
}

/** A hundred rows a transaction. */
function updates(table: string, rows: number): string {
  return `DO $$ BEGIN FOR i IN 0..${UPDATES / 100 - 1} LOOP
      UPDATE ${table} SET n = n + 1 WHERE id BETWEEN i * 100 % ${rows} + 1 AND i * 100 % ${rows} + 100;
      COMMIT;
    END LOOP; END $$`;
}

/** Logical decoding pays mostly in extra WAL, so it matters whether the source flushes that to disk. */
export async function benchToast(bench: Bench): Promise<void> {
  for (const fsync of ["on", "off"]) await compareReaders(bench, fsync);
}

async function compareReaders(bench: Bench, fsync: string): Promise<void> {
  const settings = {
    fsync,
    shared_buffers: "512MB",
    max_wal_size: "32GB",
    checkpoint_timeout: "1d",
    synchronous_commit: "on",
  };
  await using server = await Cluster.create(MAJOR, { segmentMegabytes: 16, settings });
  await server.sql(
    `CREATE TABLE cold (id int PRIMARY KEY, n int, body text); ALTER TABLE cold ALTER body SET STORAGE EXTERNAL;
    CREATE TABLE warm (LIKE cold INCLUDING ALL); CREATE TABLE mark (text text);
    CREATE PUBLICATION everything FOR ALL TABLES; ${fill("cold", UPDATES)}; VACUUM cold`,
  );
  const { path } = await buildModule({ pgBin: server.bin, out: `${bench.scratch}/module.so` });
  const shadowed = (walsieve: readonly string[], ...options: string[]) => () =>
    daemon(walsieve, "stream", server, "--toast", "shadow", ...shadowOptions(server), ...options);
  const cases = {
    "REPLICA IDENTITY FULL, pgoutput": () =>
      recvlogical(
        server,
        "pgoutput",
        "-o",
        "proto_version=1",
        "-o",
        "publication_names=everything",
      ),
    "shadow and SQL, from source": shadowed(bench.source),
    "shadow and SQL, executable": shadowed(bench.executable),
    "shadow and module, executable": shadowed(
      bench.executable,
      "--toast-reader",
      "module",
      "--toast-module",
      path,
    ),
  };
  const samples = Object.keys(cases).map((): Measures[] => []);
  // The machine drifts, so each round runs every case, and a case is compared within its round.
  for (let round = 0; round < Math.min(bench.rounds, MAX_ROUNDS); round++) {
    for (const [index, command] of Object.values(cases).entries()) {
      samples[index].push(await measure(server, index === 0 ? "FULL" : "DEFAULT", command));
    }
  }
  const rows = Object.keys(cases).flatMap((name, index) =>
    TABLES.map(([table]) => {
      const own = samples[index].map((measures) => measures[table]);
      const ratios = own.map(({ seconds }, round) => seconds / samples[0][round][table].seconds);
      return [
        table,
        formatCount(Math.round(UPDATES / median(own.map(({ seconds }) => seconds)))),
        median(ratios).toFixed(2),
        `${Math.min(...ratios).toFixed(2)} to ${Math.max(...ratios).toFixed(2)}`,
        formatBytes(median(own.map(({ walBytes }) => walBytes))),
        index === 0 ? "" : formatBytes(median(own.map(({ diskBytes }) => diskBytes))),
        name,
      ];
    })
  );
  const heading = ["Values", "Rows a second", "Time ratio", "Range", "Source WAL", "Shadow disk"];
  console.log(`With fsync ${fsync}\n${formatTable([[...heading, "Case"], ...rows])}`);
}

/** Starts a reader from nothing, and takes it through the updates of each table. */
async function measure(
  server: Cluster,
  identity: "FULL" | "DEFAULT",
  command: () => Promise<string[]>,
): Promise<Measures> {
  await server.sql(`TRUNCATE warm; VACUUM cold; ALTER TABLE cold REPLICA IDENTITY ${identity};
    ALTER TABLE warm REPLICA IDENTITY ${identity}; CHECKPOINT`);
  let [tail, bytes] = ["", 0];
  await using follower = new Follower(await command(), (output) => {
    bytes += output.length;
    tail = tail.slice(-200) + String.fromCharCode(...output.subarray(-200));
  });
  const through = async (script: string): Promise<void> => {
    tail = "";
    await server.sql(`${script}; INSERT INTO mark VALUES ('${END}')`);
    await follower.until(() => tail.includes(END));
  };
  await follower.ready();
  const measures: Measures = {};
  for (const [table, count] of TABLES) {
    if (table === "warm") await through(fill(table, count));
    await run("sync", []);
    const lsn = await server.sql("SELECT pg_current_wal_insert_lsn()");
    const start = performance.now();
    bytes = 0;
    await through(updates(table, count));
    const seconds = (performance.now() - start) / 1000;
    if (bytes < UPDATES * 16_000) throw new Error(`The ${table} updates gave only ${bytes} bytes`);
    const walBytes = Number(await server.sql(`SELECT pg_current_wal_insert_lsn() - '${lsn}'`));
    const du = await run("du", ["-sk", `${server.folder}/state`], { check: false });
    measures[table] = { seconds, walBytes, diskBytes: parseInt(du.stdout) * 1024 };
  }
  return measures;
}
