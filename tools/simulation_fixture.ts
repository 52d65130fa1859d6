// Regenerates fixtures/simulation: `deno run -A tools/simulation_fixture.ts`.
//
// A primary runs a workload, and copies of it are promoted along the way. Each server leaves its WAL,
// and what test_decoding makes of it.

import { gzipSync } from "node:zlib";
import { readHistory } from "../src/archive/timelines.ts";
import { concat } from "../src/base/bytes.ts";
import { framed } from "../src/fs/frame_file.ts";
import { connect, type Connection } from "../src/pg/connection.ts";
import { seedMirror } from "../src/seed/seed.ts";
import { encodeMirror, SNAPSHOT_FORMAT } from "../src/seed/snapshot.ts";
import { parseLsn } from "../src/wal/lsn.ts";
import { segmentName, segmentStart } from "../src/wal/segment_name.ts";
import { Cluster } from "./postgres/cluster.ts";
import { run } from "./process.ts";
import { fromRoot } from "./root.ts";

/** A session's name and its statement. */
type Step = readonly [session: string, sql: string];

/** pg_proc, pg_operator and pg_collation. Their first pages have all that `int` and `text` need. */
const LARGE_CATALOGS = [1255, 2617, 3456];

const insert = (id: number): string => `INSERT INTO t VALUES (${id}, 'row ${id}')`;
/** The simulation does not choose this table. */
const QUIET: Step = ["main", "INSERT INTO quiet SELECT generate_series(1, 40)"];

/** A copy is promoted after each part but the last. The parts start with WAL that gives no output. */
const PARTS: readonly (readonly Step[])[] = [[
  ["main", insert(1)],
  ["older", `${insert(2)}; COMMIT`],
  ["main", "CHECKPOINT"],
  ["main", insert(3)],
  ["long", `BEGIN; ${insert(4)}`],
  ["main", "UPDATE t SET note = 'changed' WHERE id = 1"],
  ["late", "BEGIN; INSERT INTO quiet VALUES (0)"],
  ["main", insert(5)],
  ["long", `SAVEPOINT s; ${insert(6)}; ROLLBACK TO s; SAVEPOINT u; ${insert(7)}`],
  ["main", `BEGIN; ${insert(8)}; PREPARE TRANSACTION 'early'`],
  ["main", "DELETE FROM t WHERE id = 3"],
], [
  QUIET,
  ["main", "ROLLBACK PREPARED 'early'"],
  QUIET,
  ["late", insert(9)],
  QUIET,
  ["long", "COMMIT"],
  ["main", insert(10)],
  ["late", "COMMIT"],
  ["long", `BEGIN; ${insert(11)}; ALTER TABLE t ADD extra int DEFAULT 7`],
  QUIET,
  ["long", insert(12)],
  ["main", "SELECT pg_switch_wal()"],
  QUIET,
  ["long", "COMMIT"],
  ["main", insert(13)],
], [
  QUIET,
  ["main", "ALTER TABLE t RENAME note TO remark"],
  QUIET,
  ["main", "CHECKPOINT"],
  QUIET,
  ["main", insert(14)],
  ["long", `BEGIN; ${insert(15)}`],
  ["main", `BEGIN; ${insert(16)}; PREPARE TRANSACTION 'late'`],
  ["main", insert(17)],
], [
  ["long", "ROLLBACK"],
  QUIET,
  QUIET,
  QUIET,
  ["main", "COMMIT PREPARED 'late'"],
  ["main", "UPDATE t SET extra = id WHERE id > 10"],
  QUIET,
  ["main", insert(18)],
]];

const AFTER_PROMOTION: readonly Step[] = [
  ["main", insert(101)],
  ["long", `BEGIN; ${insert(102)}`],
  QUIET,
  ["main", insert(103)],
  ["long", "COMMIT"],
  ["main", `ALTER TABLE t ADD promoted int DEFAULT 1; ${insert(104)}`],
  ["main", insert(105)],
];

class Server implements AsyncDisposable {
  /** Where its WAL ended after each step. */
  readonly flushes: number[] = [];
  readonly #sessions = new Map<string, Connection>();

  constructor(readonly cluster: Cluster) {}

  async take(steps: readonly Step[]): Promise<void> {
    for (const [name, sql] of steps) {
      const session = this.#sessions.get(name) ?? await this.#connect(name);
      await session.query(sql);
      // A commit that has written WAL flushes that of the open transactions too.
      const lsn = await this.cluster.sql(
        "INSERT INTO quiet VALUES (0); SELECT pg_current_wal_flush_lsn()",
      );
      this.flushes.push(Number(parseLsn(lsn)));
    }
  }

  /** Each commit that changes `t`, as test_decoding has it. */
  async commits(): Promise<object[]> {
    const text = await this.cluster.sql(
      "SELECT lsn, xid, data FROM pg_logical_slot_peek_changes('oracle', NULL, NULL)",
    );
    const changes: string[] = [];
    return text.split("\n").flatMap((line) => {
      const [lsn, xid, data] = line.split("|");
      const [, change] = /^table public\.t: (.*)/.exec(data) ?? [];
      if (change) changes.push(change.replace(/\[\w+\]|'/g, ""));
      if (!data.startsWith("COMMIT") || changes.length === 0) return [];
      return { xid: Number(xid), endLsn: Number(parseLsn(lsn)), changes: changes.splice(0) };
    });
  }

  async [Symbol.asyncDispose](): Promise<void> {
    for (const session of this.#sessions.values()) await session.close();
    await this.cluster[Symbol.asyncDispose]();
  }

  async #connect(name: string): Promise<Connection> {
    const session = await connect(this.cluster.conninfo());
    this.#sessions.set(name, session);
    await session.query("SET search_path = public");
    return session;
  }
}

function save(name: string, bytes: Uint8Array | string): void {
  Deno.mkdirSync(fromRoot("fixtures/simulation"), { recursive: true });
  Deno.writeFileSync(fromRoot(`fixtures/simulation/${name}.gz`), gzipSync(bytes, { level: 9 }));
}

/** Saves the WAL from the snapshot's segment on, and returns the server's entry in servers.json. */
async function saveServer(name: string, server: Server, forkLsn?: bigint): Promise<object> {
  const { flushes, cluster } = server;
  const endLsn = BigInt(flushes.at(-1)!);
  const segments = [];
  for (let lsn = startLsn; lsn < endLsn; lsn += BigInt(segmentBytes)) {
    const timeline = forkLsn !== undefined && forkLsn < lsn + BigInt(segmentBytes) ? 2 : 1;
    const file = segmentName(timeline, lsn, segmentBytes);
    segments.push(Deno.readFileSync(`${cluster.data}/pg_wal/${file}`));
  }
  save(`${name}.wal`, concat(segments).subarray(0, Number(endLsn - startLsn)));
  return { name, forkLsn: forkLsn && Number(forkLsn), flushes, commits: await server.commits() };
}

/** The primary is idle, so a copy of its files is what a crash would leave, with the slot. */
async function promoteCopy(name: string): Promise<object> {
  const cluster = new Cluster(primary.cluster.major, primary.cluster.bin);
  await using server = new Server(cluster);
  await run("cp", ["-Rp", primary.cluster.data, cluster.data]);
  Deno.removeSync(`${cluster.data}/postmaster.pid`);
  Deno.writeTextFileSync(`${cluster.data}/standby.signal`, "");
  cluster.own(`${cluster.data}/standby.signal`);
  cluster.configure({});
  await cluster.start();
  await cluster.promote();
  const prepared = await cluster.sql("SELECT gid FROM pg_prepared_xacts");
  if (prepared) await server.take([QUIET, ["main", `COMMIT PREPARED '${prepared}'`]]);
  await server.take(AFTER_PROMOTION);
  const [, { fromLsn }] = await readHistory(`${cluster.data}/pg_wal/00000002.history`, 2);
  return await saveServer(name, server, fromLsn);
}

const settings = { wal_keep_size: "64MB", full_page_writes: "off", lc_monetary: "C" };
// With checksums, hint bits would fill the WAL with page images.
const initdbArgs = ["--no-data-checksums"];
await using primary = new Server(await Cluster.create(18, { settings, initdbArgs }));
await primary.cluster.sql(`DROP SCHEMA information_schema CASCADE;
  CREATE TABLE t (id int PRIMARY KEY, note text); CREATE TABLE quiet (id int);
  SELECT pg_create_logical_replication_slot('oracle', 'test_decoding')`);
await primary.take([["older", `BEGIN; ${insert(0)}`]]);
const oid = await primary.cluster.sql("SELECT oid FROM pg_database WHERE datname = 'postgres'");
const { mirror } = await seedMirror(primary.cluster.conninfo(), { narrow: () => Number(oid) });
// The simulation loads and saves the catalog thousands of times, so it keeps only what rows need.
for (const { database, files } of mirror.storage.directories()) {
  const isOther = database !== 0 && database !== Number(oid);
  for (const { heap, catalogOid } of files.values()) {
    if (isOther) heap?.truncate(0);
    else if (LARGE_CATALOGS.includes(catalogOid)) heap?.truncate(1);
  }
}
const { segmentBytes } = mirror.cluster;
const startLsn = segmentStart(mirror.lsn, segmentBytes);
primary.flushes.length = 0;

const promoted = [];
for (const [index, part] of PARTS.entries()) {
  if (index > 0) promoted.push(await promoteCopy(`promoted-${index}`));
  await primary.take(part);
}
save("snapshot", concat([...framed(SNAPSHOT_FORMAT, encodeMirror(mirror))]));
const servers = [await saveServer("primary", primary), ...promoted];
save("servers.json", JSON.stringify({ startLsn: Number(startLsn), servers }));
