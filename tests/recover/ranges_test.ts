// How far back a later catalog is taken, and what the user is told where it cannot go.

import assert from "node:assert/strict";
import { readdirSync } from "node:fs";
import type { WalsieveError } from "../../src/base/errors.ts";
import type { CommitRange } from "../../src/decode/decode_options.ts";
import { gatherEvidence } from "../../src/recover/gather.ts";
import { formatLsn, parseLsn } from "../../src/wal/lsn.ts";
import { segmentName } from "../../src/wal/segment_name.ts";
import { Cluster } from "../../tools/postgres/cluster.ts";
import { openSession, snapshot } from "../catalog/support.ts";
import { walsieve } from "../support/cli.ts";
import { testOnOneMajor } from "../support/majors.ts";

async function gather(archive: string, catalog: string, range: CommitRange, xids?: number[]) {
  const notes: string[] = [];
  const log = { info: (_: string, text: string) => void notes.push(text), warn() {} };
  const request = { input: { inputs: [archive] }, catalog, range, xids, log };
  const [evidence] = await Array.fromAsync(gatherEvidence(request));
  return { ...evidence, notes };
}

async function printed(args: string[]) {
  const { code, stdout, stderr } = await walsieve(["changes", ...args, "--format", "wal2json"]);
  assert.equal(code, 0, stderr);
  return stdout.match(/(?<=")v\d(?=")/g);
}

/** Takes a snapshot with which the archive ends, and stops the server. */
async function lastSnapshot(cluster: Cluster) {
  const taken = await snapshot(cluster);
  await cluster.switchWal();
  await cluster.stop("immediate");
  for (const name of readdirSync(cluster.archive)) {
    if (name >= segmentName(1, taken.lsn, 2 ** 20)) Deno.removeSync(`${cluster.archive}/${name}`);
  }
  return taken;
}

/** Returns the redo point of a checkpoint in a new segment. */
async function checkpoint(cluster: Cluster) {
  await cluster.sql("SELECT pg_switch_wal(); CHECKPOINT");
  return parseLsn(await cluster.sql("SELECT redo_lsn FROM pg_control_checkpoint()"))!;
}

testOnOneMajor(
  2,
  "A catalog goes back as far as the range needs, and no further",
  async (major) => {
    const settings = { wal_level: "replica" };
    await using cluster = await Cluster.create(major, { archive: true, settings });
    const { archive } = cluster;
    await using session = await openSession(cluster);
    await using long = await openSession(cluster);
    const insert = async (value: string) =>
      Number(await session.sql(`INSERT INTO t VALUES ('${value}') RETURNING pg_current_xact_id()`));
    await session.sql("CREATE TABLE t (a text); CREATE TABLE u (a text)");
    const oldest = await checkpoint(cluster);
    await insert("v1");
    const beforeLong = await checkpoint(cluster);
    await long.sql("BEGIN; INSERT INTO u VALUES ('v3'); ALTER TABLE u RENAME a TO b");
    const duringLong = await checkpoint(cluster);
    await insert("v2");
    await long.sql("COMMIT");
    const afterLong = await checkpoint(cluster);
    await session.sql("SELECT pg_sleep(2.1)");
    const time = await session.sql(
      "SELECT (extract(epoch FROM now() - '2000-01-01Z') * 1e6)::int8",
    );
    const lastXid = await insert("v4");
    await session.sql("DROP TABLE t, u");
    await checkpoint(cluster);
    const { path, lsn } = await lastSnapshot(cluster);

    const pointFor = async (range: CommitRange, xids?: number[]) =>
      (await gather(archive, path, range, xids)).catalog.lsn;
    assert.equal(await pointFor({ startLsn: lsn }), lsn);
    assert.equal(await pointFor({ startLsn: afterLong + 1n }), afterLong);
    assert.equal(await pointFor({ startTime: BigInt(time) }), afterLong);
    assert.equal(await pointFor({}, [lastXid]), afterLong);
    assert.equal(await pointFor({ startLsn: duringLong + 1n }), beforeLong);
    assert(await pointFor({}) < oldest);
    assert.deepEqual(await printed([archive, "--catalog", path]), ["v1", "v2", "v3", "v4"]);

    // A segment before the range is not even opened, unless it is the first.
    const fileOf = (lsn: bigint) => `${archive}/${segmentName(1, lsn, 2 ** 20)}`;
    Deno.truncateSync(fileOf(oldest), 100);
    const start = ["--catalog", path, "--startpos", formatLsn(duringLong)];
    assert.deepEqual(await printed([archive, ...start]), ["v2", "v3", "v4"]);

    for (const name of readdirSync(archive)) {
      if (`${archive}/${name}` < fileOf(duringLong)) Deno.removeSync(`${archive}/${name}`);
    }
    const { notes, catalog } = await gather(archive, path, {});
    assert(catalog.lsn > duringLong && catalog.lsn < afterLong);
    assert.match(notes.join(), /covered from .* changed definitions, and began before/);
    const fault: WalsieveError = await gather(archive, path, { startLsn: duringLong }).then(
      () => assert.fail("no fault"),
      (error) => error,
    );
    assert.equal(fault.code, "CATALOG_TOO_NEW");
    const [, later] = /start at (\S+)/.exec(fault.remedy)!;
    assert.deepEqual(await printed([archive, "--catalog", path, "--startpos", later]), ["v4"]);
  },
);

testOnOneMajor(3, "A catalog is not taken back past what the WAL lacks", async (major) => {
  await using cluster = await Cluster.create(major, { archive: true });
  const { archive } = cluster;
  const sql = (script: string) => cluster.sql(script, "shop");
  const notesOf = async () => {
    const { path, lsn } = await snapshot(cluster, cluster.conninfo("shop"));
    await cluster.switchWal();
    const args = [archive, "--catalog", path, "--endpos", formatLsn(lsn - 1n)];
    return { args, notes: (await gather(archive, path, {})).notes.join() };
  };
  await cluster.sql("CREATE DATABASE shop STRATEGY file_copy");
  await sql("CREATE TABLE t (a text); INSERT INTO t VALUES ('v1')");
  const created = await notesOf();
  assert.equal(created.notes, "");
  assert.deepEqual(await printed([...created.args, "--startpos", "0/1"]), [
    "v1",
  ]);

  const setFullPageWrites = async (value: string) => {
    await sql(`ALTER SYSTEM SET full_page_writes = ${value}; SELECT pg_reload_conf()`);
    await cluster.waitFor(
      `CHECKPOINT; SELECT full_page_writes = '${value}' FROM pg_control_checkpoint()`,
    );
  };
  await setFullPageWrites("off");
  await sql("CREATE SCHEMA s; ALTER TABLE t ADD b int; INSERT INTO t VALUES ('v2')");
  await setFullPageWrites("on");
  await sql("INSERT INTO t VALUES ('v3'); ALTER TABLE t DROP b");
  const imageless = await notesOf();
  assert.match(imageless.notes, /full_page_writes=off/);
  assert.deepEqual(await printed(imageless.args), ["v3"]);

  await cluster.sql(`SET allow_in_place_tablespaces = on; CREATE TABLESPACE ts LOCATION '';
    ALTER DATABASE shop SET TABLESPACE ts`);
  await sql("INSERT INTO t VALUES ('v4'); DROP TABLE t");
  const moved = await notesOf();
  assert.match(moved.notes, /moved to another tablespace/);
  assert.deepEqual(await printed(moved.args), ["v4"]);
});
