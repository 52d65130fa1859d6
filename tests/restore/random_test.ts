// The judge is a real point-in-time recovery of the same backup, to the same target.

import assert from "node:assert/strict";
import { readdirSync } from "node:fs";
import { connect } from "../../src/pg/connection.ts";
import { parseTime } from "../../cli/times.ts";
import { parseLsn } from "../../src/wal/lsn.ts";
import { Cluster } from "../../tools/postgres/cluster.ts";
import { run } from "../../tools/process.ts";
import { testOnTwoMajors, variantFor } from "../support/majors.ts";
import { Random } from "../support/random.ts";
import { csvOf, recoverTo, restored } from "./support.ts";
import { SCHEMA, TABLES, Workload } from "./workload.ts";

const VARIANTS = [
  { hasChecksums: true, settings: { wal_level: "replica", wal_compression: "pglz" } },
  { hasChecksums: false, settings: { wal_level: "replica", full_page_writes: "off" } },
  { hasChecksums: true, settings: { wal_level: "logical", full_page_writes: "off" } },
  { hasChecksums: false, settings: { wal_level: "replica" } },
];

/** Copies the data directory piece by piece while the workload runs, so its files differ in age. */
async function backUpUnderLoad(cluster: Cluster, workload: Workload) {
  const backup = `${cluster.folder}/backup`;
  const session = await connect(cluster.conninfo());
  const [[start]] = await session.query("SELECT pg_backup_start('test', true)");
  await run("install", ["-d", "-m", "700", backup]);
  cluster.own(backup);
  const left = new Set(
    readdirSync(cluster.data).filter((name) => !/^postmaster|^pg_wal$/.test(name)),
  );
  const parts = ["pg_xact", "pg_multixact", "base", "pg_tblspc", "global"];
  while (parts.length > 0) {
    const [part] = parts.splice(workload.random.below(parts.length), 1);
    await workload.run(15);
    await session.query("CHECKPOINT");
    await run("cp", ["-Rp", `${cluster.data}/${part}`, backup]);
    left.delete(part);
  }
  await run("cp", ["-Rp", ...[...left].map((name) => `${cluster.data}/${name}`), backup]);
  const [[label]] = await session.query("SELECT labelfile FROM pg_backup_stop(false)");
  await session.close();
  Deno.writeTextFileSync(`${backup}/backup_label`, label!);
  Deno.mkdirSync(`${backup}/pg_wal`);
  cluster.own(`${backup}/pg_wal`);
  cluster.own(`${backup}/backup_label`);
  assert(tearPages(backup, parseLsn(start!)!) > 10);
  return backup;
}

/** Spoils the second half of each page of a user's relation that was written while the backup ran. */
function tearPages(backup: string, start: bigint) {
  let count = 0;
  for (const name of readdirSync(backup, { recursive: true, encoding: "utf8" })) {
    if (!(Number(/^(?:base|pg_tblspc)\/.*\/(\d+)$/.exec(name)?.[1]) >= 16384)) continue;
    if (Deno.statSync(`${backup}/${name}`).isDirectory) continue;
    const bytes = Deno.readFileSync(`${backup}/${name}`);
    const view = new DataView(bytes.buffer);
    for (let at = 0; at < bytes.length; at += 8192) {
      const lsn = BigInt(view.getUint32(at, true)) << 32n | BigInt(view.getUint32(at + 4, true));
      if (lsn <= start) continue;
      bytes.fill(0xa5, at + 4096, at + 8192);
      count++;
    }
    Deno.writeFileSync(`${backup}/${name}`, bytes);
  }
  return count;
}

testOnTwoMajors(0, "restore equals a point-in-time recovery", async (major, t) => {
  await using cluster = await Cluster.create(major, {
    archive: true,
    ...variantFor(major, VARIANTS),
  });
  await cluster.sql(SCHEMA);
  await using workload = await Workload.on(cluster, new Random(major));
  await workload.run(60);
  await workload.entangle();
  await workload.run(8, { ddl: false });
  const backup = await backUpUnderLoad(cluster, workload);
  const ask = async (query: string) => (await workload.sessions[0].query(query))[0][0]!;

  await workload.run(5, { ddl: false });
  const xid = await workload.mark();
  await workload.run(100);
  await workload.entangle();
  await workload.run(30, { ddl: false });
  const time = await ask("SELECT clock_timestamp()");
  await workload.run(150);
  // The restore point is a record that starts at this LSN, and changes nothing.
  const lsn = await ask(
    "SELECT pg_current_wal_insert_lsn() || left(pg_create_restore_point('a')::text, 0)",
  );
  await workload.run(20);
  await workload.mark();
  await cluster.switchWal();

  const targets = [
    [{ kind: "xid", xid }, { recovery_target_xid: `${xid}`, recovery_target_inclusive: "off" }],
    [{ kind: "time", time: parseTime(time) }, { recovery_target_time: time }],
    [{ kind: "lsn", lsn: parseLsn(lsn)! }, { recovery_target_lsn: lsn }],
  ] as const;
  for (const [index, [target, settings]] of targets.entries()) {
    await t.step(`to its ${target.kind}`, async () => {
      await using judge = await recoverTo(cluster, backup, settings);
      // With so little memory, pages and the index of long values spill.
      const options = { memoryBytes: index === 0 ? 2 ** 24 : 4096 };
      for (const table of TABLES) {
        const ours = await restored(backup, [cluster.archive], table, target, options);
        const theirs = await csvOf(judge, table);
        assert(theirs.length > 500);
        assert.deepEqual(ours.split("\n"), theirs.split("\n"));
      }
    });
  }
});
