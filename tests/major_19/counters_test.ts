// The control file's members have moved in PostgreSQL 19, and a multixact's offset has 64 bits.

import assert from "node:assert/strict";
import { viewOf } from "../../src/base/bytes.ts";
import { DataFolder } from "../../src/seed/data_folder.ts";
import { crc32c } from "../../src/wal/crc32c.ts";
import { parseLsn } from "../../src/wal/lsn.ts";
import { Cluster } from "../../tools/postgres/cluster.ts";
import { run } from "../../tools/process.ts";
import { assertCatalogsServe, ORACLE } from "../catalog/probes.ts";
import { snapshot } from "../catalog/support.ts";

const MEMBERS_PER_FILE = 52352;

/** Does the work of `pg_resetwal -O`, which the build lacks. */
function setNextOffset(cluster: Cluster, offset: number) {
  const path = `${cluster.data}/global/pg_control`;
  const control = Deno.readFileSync(path);
  const [nextMultiOffset, crc] = [88, 308];
  viewOf(control).setBigUint64(nextMultiOffset, BigInt(offset), true);
  viewOf(control).setUint32(crc, crc32c(control.subarray(0, crc)), true);
  Deno.writeFileSync(path, control);
  const name = Math.floor(offset / MEMBERS_PER_FILE).toString(16).toUpperCase().padStart(15, "0");
  const members = `${cluster.data}/pg_multixact/members/${name}`;
  Deno.writeFileSync(members, new Uint8Array(256 * 1024));
  cluster.own(members);
}

Deno.test("A snapshot finds the updaters of multixacts past 2^32 (PostgreSQL 19)", async () => {
  await using cluster = await Cluster.create(19, {
    archive: true,
    beforeStart: (cluster) => Promise.resolve(setNextOffset(cluster, 2 ** 32 - 3)),
  });
  const endings = {
    committed: "COMMIT",
    aborted: "ROLLBACK",
    commits: "PREPARE TRANSACTION 'commits'",
    aborts: "PREPARE TRANSACTION 'aborts'",
  };
  const each = (make: (name: string, ending: string) => string) =>
    Object.entries(endings).map(([name, ending]) => make(name, ending)).join("");
  // Each multixact has a locker and then an updater.
  await cluster.sql(`${ORACLE} CREATE ROLE streamer LOGIN REPLICATION;
    ${each((name) => `CREATE TABLE ${name} ();`)}
    BEGIN; SELECT FROM pg_class WHERE oid > 16383 FOR KEY SHARE; PREPARE TRANSACTION 'locker';
    ${each((name, ending) => `BEGIN; ALTER TABLE ${name} REPLICA IDENTITY FULL; ${ending};`)}`);
  await cluster.stop();
  const paths = [`${cluster.folder}/stopped`];
  await run("cp", ["-R", cluster.data, paths[0]]);
  await cluster.start();
  const nextOffset = await cluster.sql("SELECT next_multi_offset FROM pg_control_checkpoint()");
  assert(Number(nextOffset) > 2 ** 32, nextOffset);
  for (const role of ["postgres", "streamer"]) {
    paths.push((await snapshot(cluster, `${cluster.conninfo()} user=${role}`)).path);
  }
  // After the checkpoint, images bring the rows back with their multixacts, of which two are new.
  await cluster.sql(`BEGIN; ALTER TABLE aborted REPLICA IDENTITY FULL; ROLLBACK;
    BEGIN; ALTER TABLE committed REPLICA IDENTITY NOTHING; PREPARE TRANSACTION 'late';
    COMMIT PREPARED 'commits'; ROLLBACK PREPARED 'aborts'; CHECKPOINT; CREATE TABLE next ();
    ROLLBACK PREPARED 'late'; CREATE TABLE last ()`);
  await assertCatalogsServe(cluster, paths);
});

Deno.test("The control file reads as the server reads it (PostgreSQL 19)", async () => {
  for (const hasChecksums of [true, false]) {
    const settings = { wal_level: hasChecksums ? "logical" : "replica" };
    await using primary = await Cluster.create(19, { hasChecksums, settings });
    await using standby = await primary.backup(["-R"]);
    await standby.start();
    await standby.stop();
    await standby.start();
    const server = JSON.parse(
      await standby.sql(`SELECT to_json(r) FROM (SELECT *, system_identifier::text AS id
        FROM pg_control_system(), pg_control_checkpoint(), pg_control_recovery(), pg_control_init()) r`),
    );
    const { layout: _layout, state: _state, ...control } = new DataFolder(standby.data).control;
    assert.deepEqual(control, {
      ...control,
      cluster: {
        major: 19,
        systemId: BigInt(server.id),
        segmentBytes: server.bytes_per_wal_segment,
      },
      catalogVersion: server.catalog_version_no,
      checkpointLsn: parseLsn(server.checkpoint_lsn),
      redoLsn: parseLsn(server.redo_lsn),
      timeline: server.timeline_id,
      nextXid: Number(server.next_xid.split(":")[1]),
      walLevel: hasChecksums ? 2 : 1,
      minRecoveryLsn: parseLsn(server.min_recovery_end_lsn),
      minRecoveryTimeline: server.min_recovery_end_timeline,
      pageBytes: server.database_block_size,
      blocksPerFile: server.blocks_per_segment,
      hasChecksums,
    });
    assert(control.minRecoveryLsn > 0n);
  }
});
