// Taking a catalog from a server, a backup or a data directory, and joining it to the WAL.

import assert from "node:assert/strict";
import { openCatalog } from "../../mod.ts";
import { until } from "../../tools/poll.ts";
import { Cluster } from "../../tools/postgres/cluster.ts";
import { run } from "../../tools/process.ts";
import { walsieve } from "../support/cli.ts";
import { holdsText } from "../support/fixtures.ts";
import { newestMajor, testOnTwoMajors } from "../support/majors.ts";
import { faultOf, runFilter } from "../support/sieve.ts";
import { assertCatalogsServe, ORACLE } from "./probes.ts";
import { archivedFrom, openSession, snapshot, tablespaceFolder, withCatalog } from "./support.ts";

const as = (cluster: Cluster, role: string) => `${cluster.conninfo()} user=${role}`;

testOnTwoMajors(1, "Every kind of catalog serves, with transactions open", async (major) => {
  const settings = { wal_keep_size: "100MB" };
  await using cluster = await Cluster.create(major, { archive: true, settings });
  const location = tablespaceFolder(cluster, "ts");
  await cluster.sql(`
    CREATE TABLESPACE ts LOCATION '${location}'; CREATE DATABASE shop TABLESPACE ts;
    CREATE ROLE streamer LOGIN REPLICATION PASSWORD 'secret';
    \\c shop
    ${ORACLE}
    CREATE TYPE e AS ENUM ('a'); CREATE TABLE a (e e); CREATE TABLE b (); CREATE TABLE c ();
    CREATE TABLE d (); VACUUM FULL pg_class, pg_enum, pg_namespace, pg_authid, pg_database;
    BEGIN; SELECT FROM pg_class WHERE relname IN ('c', 'd') FOR KEY SHARE; PREPARE TRANSACTION 'k';
    BEGIN; ALTER TABLE a ADD n int DEFAULT 1; SAVEPOINT s; CREATE TABLE made (); PREPARE TRANSACTION 'a';
    BEGIN; ALTER TABLE b ADD n int DEFAULT 2; PREPARE TRANSACTION 'b';
    BEGIN; ALTER TABLE c REPLICA IDENTITY FULL; PREPARE TRANSACTION 'c';
    BEGIN; ALTER TABLE d REPLICA IDENTITY FULL; ROLLBACK;`);
  await cluster.stop();
  const stopped = `${cluster.folder}/stopped`;
  await run("cp", ["-RL", cluster.data, stopped]);
  await cluster.start();
  const mapped = (name: string) => ["-T", `${location}=${cluster.folder}/${name}`];
  await using withWal = await cluster.backup(mapped("ts1"));
  await using standby = await cluster.backup(["-R", ...mapped("ts2")]);
  await standby.start();
  await using open = await openSession(cluster, "shop");
  await open.sql("BEGIN; CREATE TABLE pending (e e); ALTER TYPE e ADD VALUE 'b'");
  await using withoutWal = await cluster.backup(["-X", "none", ...mapped("ts3")]);
  const compression = [["-z"], ["-Z", "server-lz4"], ["-Z", "zstd"], []][major % 4];
  await using packed = await cluster.backup(["-Ft", ...compression]);
  const taken = [];
  for (const source of [cluster, standby]) {
    for (const role of ["postgres", "streamer"]) {
      taken.push(await snapshot(source, as(source, role)));
    }
  }
  assert.deepEqual(taken.map(({ method }) => method), ["SQL", "BASE_BACKUP", "SQL", "BASE_BACKUP"]);
  const warnings = taken.flatMap(({ warnings }) => warnings.map(({ code }) => code));
  assert.deepEqual(warnings, ["SNAPSHOT_SLOW", "SNAPSHOT_SLOW"], "each took one pass");
  await standby.stop();
  await open.sql("COMMIT");
  await cluster.sql(
    `COMMIT PREPARED 'a'; ROLLBACK PREPARED 'b'; CHECKPOINT; CREATE TABLE next ();
    COMMIT PREPARED 'c'; ROLLBACK PREPARED 'k'; VACUUM FULL pg_class`,
    "shop",
  );
  const folders = [stopped, withWal.data, withoutWal.data, standby.data, packed.data];
  await assertCatalogsServe(cluster, [...folders, ...taken.map(({ path }) => path)], "shop");
  const hash = await cluster.sql("SELECT rolpassword FROM pg_authid WHERE rolname = 'streamer'");
  for (const { path } of taken) assert(!holdsText(Deno.readFileSync(path), hash.slice(20, 32)));
  await faultOf(openCatalog(withoutWal.data), "CATALOG_WAL_MISSING");
  await faultOf(openCatalog(cluster.data), "CATALOG_INVALID");
});

testOnTwoMajors(0, "Snapshots are exact under load, DDL and catalog rewrites", async (major) => {
  const settings = { full_page_writes: "off" };
  await using cluster = await Cluster.create(major, { archive: true, settings });
  await cluster.sql(`${ORACLE} CREATE ROLE streamer LOGIN REPLICATION; CREATE TABLE load (n int)`);
  await using session = await openSession(cluster);
  let isBusy = true;
  const catalogs = ["pg_class", "pg_namespace", "pg_type", "pg_enum", "pg_database", "pg_index"];
  const work = (async () => {
    for (let n = 0; isBusy; n++) {
      await session.sql(`CREATE TYPE e${n} AS ENUM ('a'); CREATE TABLE t${n} (e e${n} UNIQUE);
        INSERT INTO load SELECT generate_series(1, 50)`);
      await session.sql(`ALTER TABLE t${n} ADD n int DEFAULT ${n}`);
      if (n % 4) await session.sql(`DROP TABLE t${n}`);
      else await session.sql(`VACUUM FULL ${catalogs[n / 4 % catalogs.length]}`);
      await new Promise((resolve) => setTimeout(resolve, 15));
    }
  })();
  const paths = [];
  try {
    for (const role of ["postgres", "streamer", "postgres", "streamer", "postgres"]) {
      paths.push((await snapshot(cluster, as(cluster, role))).path);
    }
  } finally {
    isBusy = false;
    await work;
  }
  await assertCatalogsServe(cluster, paths);
});

Deno.test("The torn pages of a backup are taken from its WAL", async () => {
  await using cluster = await Cluster.create(newestMajor, { archive: true });
  await cluster.sql(`${ORACLE} CREATE TABLE a (n int)`);
  await using session = await openSession(cluster);
  const copy = `${cluster.folder}/copy`;
  await session.sql("SELECT pg_backup_start('torn', true)");
  await cluster.sql("ALTER TABLE a ADD m int DEFAULT 3");
  await run("cp", ["-R", cluster.data, copy]);
  Deno.writeTextFileSync(
    `${copy}/backup_label`,
    await session.sql("SELECT labelfile FROM pg_backup_stop()"),
  );
  const tear = async (catalog: string, test: string) => {
    const [path, block] = (await cluster.sql(`SELECT pg_relation_filepath(tableoid),
      (ctid::text::point)[0] FROM ${catalog} WHERE ${test}`)).split("|");
    const bytes = Deno.readFileSync(`${copy}/${path}`);
    Deno.writeFileSync(
      `${copy}/${path}`,
      bytes.fill(0xee, Number(block) * 8192, Number(block) * 8192 + 4096),
    );
  };
  await tear("pg_class", "relname = 'a'");
  await tear("pg_attribute", "attrelid = 'a'::regclass AND attname = 'm'");
  // The copy of pg_wal has the start of the backup's WAL, and only the archive has its end.
  await assertCatalogsServe(cluster, [copy]);
  // Any other page must be sound, down to a single bit.
  const types = Deno.readFileSync(`${copy}/base/5/1247`);
  Deno.writeFileSync(`${copy}/base/5/1247`, types.with(8000, types[8000] ^ 1));
  const error = await faultOf(
    openCatalog(copy, { walPaths: [cluster.archive] }),
    "CATALOG_INVALID",
  );
  assert.match(error.position.file!, /base\/5\/1247$/);
});

Deno.test("A role that may only replicate is told of grants that work", async () => {
  await using cluster = await Cluster.create(newestMajor, { archive: true });
  await cluster.sql(`${ORACLE} CREATE TABLE a (); VACUUM FULL pg_class, pg_namespace;
    CREATE ROLE "Odd'one" LOGIN REPLICATION; CREATE ROLE plain LOGIN;
    ALTER ROLE "Odd'one" SET statement_timeout = 1; ALTER ROLE "Odd'one" SET default_transaction_read_only = on`);
  const source = as(cluster, "'Odd\\'one'");
  const hba = `${cluster.data}/pg_hba.conf`;
  const admit = async (rules: string) => {
    Deno.writeTextFileSync(hba, `local all postgres trust\nlocal replication all trust\n${rules}`);
    await cluster.stop();
    await cluster.start();
  };
  await admit("");
  const replicating = await snapshot(cluster, source);
  assert.equal(replicating.method, "BASE_BACKUP");
  await admit("local all all trust\n");
  const take = (name: string, conninfo = source) =>
    walsieve(["snapshot", "--source", conninfo, "--out", `${cluster.folder}/${name}`]);
  const slow = await take("slow");
  assert.match(slow.stderr, /by BASE_BACKUP/);
  await cluster.sql(/GRANT .*/.exec(slow.stderr)![0]);
  assert.match((await take("quick")).stderr, /^Saved .* by SQL/);
  const refused = await take("none", as(cluster, "plain"));
  assert.equal(refused.code, 1);
  await cluster.sql(/GRANT .*/.exec(refused.stderr)![0]);
  assert.match((await take("plain", as(cluster, "plain"))).stderr, /^Saved .* by SQL/);
  assert.match((await take("log")).stderr, /ARCHIVE_CONFLICT/);
  await cluster.waitFor("SELECT count(*) = 0 FROM pg_replication_slots");
  const paths = ["slow", "quick", "plain"].map((name) => `${cluster.folder}/${name}`);
  await assertCatalogsServe(cluster, [replicating.path, ...paths]);
});

Deno.test("A snapshot can fall inside the rebuilding of a mapped index", async () => {
  await using cluster = await Cluster.create(newestMajor, { archive: true });
  await cluster.sql(`${ORACLE} CREATE ROLE streamer LOGIN REPLICATION`);
  const earlier = await snapshot(cluster);
  await using session = await openSession(cluster);
  await session.sql("BEGIN; REINDEX INDEX pg_type_typname_nsp_index");
  const inside = await snapshot(cluster, `${cluster.conninfo("template1")}`);
  await session.sql("CREATE TABLE a (); COMMIT");
  await assertCatalogsServe(cluster, [earlier.path, inside.path]);
});

Deno.test("A standby gives a snapshot after a change of timeline, and when idle", async () => {
  const settings = { wal_keep_size: "100MB" };
  await using cluster = await Cluster.create(newestMajor, { archive: true, settings });
  await cluster.sql(`${ORACLE} CREATE TABLE a ()`);
  await using standby = await cluster.backup(["-R"]);
  standby.configure({ wal_retrieve_retry_interval: 50 });
  await standby.start();
  const take = async () => {
    const lsn = await cluster.sql("SELECT pg_current_wal_flush_lsn()");
    await standby.waitFor(`SELECT pg_last_wal_replay_lsn() >= '${lsn}'`);
    const taken = await snapshot(standby);
    assert.deepEqual(taken.warnings, []);
    return taken.path;
  };
  const paths = [await take()];
  await cluster.stop();
  Deno.writeTextFileSync(`${cluster.data}/standby.signal`, "");
  await cluster.start();
  await cluster.sql("SELECT pg_promote(); ALTER TABLE a ADD n int; REINDEX TABLE pg_class");
  paths.push(await take());
  await cluster.switchWal();
  paths.push(await take());
  await assertCatalogsServe(cluster, paths);
});

Deno.test("A standby whose relation map is ahead of its pages is refused", async () => {
  const settings = { wal_keep_size: "100MB", shared_buffers: "64MB", bgwriter_lru_maxpages: 0 };
  await using cluster = await Cluster.create(newestMajor, { archive: true, settings });
  await cluster.sql(`${ORACLE} CREATE TABLE a (n int); CREATE DATABASE shop OID 20000`);
  await using standby = await cluster.backup(["-R"]);
  await standby.start();
  const setDelay = async (delay: string) => {
    await standby.sql(
      `ALTER SYSTEM SET recovery_min_apply_delay = '${delay}'; SELECT pg_reload_conf()`,
    );
    await standby.waitFor(`SELECT current_setting('recovery_min_apply_delay') = '${delay}'`);
  };
  const mapOf = ({ data }: Cluster) =>
    Deno.readFileSync(`${data}/base/20000/pg_filenode.map`).join();
  for (const catalog of ["pg_attribute", "pg_class"]) {
    await using session = await openSession(standby, "postgres");
    await session.sql("SELECT pg_backup_start('test', true)");
    // Replay waits at the commit, which follows the new map.
    await setDelay("1h");
    await cluster.sql(`VACUUM FULL ${catalog}`, "shop");
    await until("the new map", () => mapOf(standby) === mapOf(cluster));
    const copy = `${cluster.folder}/${catalog}`;
    await run("cp", ["-R", standby.data, copy]);
    const label = await session.sql("SELECT labelfile FROM pg_backup_stop(false)");
    Deno.writeTextFileSync(`${copy}/backup_label`, label);
    const lag = "SELECT min_recovery_end_lsn < pg_last_wal_replay_lsn() FROM pg_control_recovery()";
    assert.equal(await standby.sql(lag), "t");
    const fault = await faultOf(openCatalog(copy, { database: "shop" }), "CATALOG_UNSTABLE");
    assert.match(fault.remedy, /replay/);
    await setDelay("0");
    const lsn = await cluster.sql("CHECKPOINT; SELECT pg_current_wal_flush_lsn()");
    await standby.waitFor(`SELECT pg_last_wal_replay_lsn() >= '${lsn}'`);
  }
  await assertCatalogsServe(cluster, [(await snapshot(standby)).path]);
});

Deno.test("A catalog that does not belong to the WAL is refused", async () => {
  await using cluster = await Cluster.create(newestMajor, { archive: true });
  await using stranger = await Cluster.create(newestMajor);
  const early = await snapshot(cluster);
  await using fork = await cluster.backup();
  fork.configure({ archive_mode: "off" });
  await fork.start();
  await fork.sql("CREATE TABLE forked ()");
  const forked = await snapshot(fork);
  await fork.stop();
  await cluster.sql("CREATE TABLE a AS SELECT generate_series(1, 90000)");
  await cluster.switchWal();
  const filterWith = (path: string, inputs = [cluster.archive]) =>
    runFilter(inputs, { ...withCatalog(path), siblings: false });
  assert.deepEqual((await filterWith(early.path)).stats.guessed, 0);
  await faultOf(filterWith((await snapshot(stranger)).path), "WAL_OTHER_CLUSTER");
  await faultOf(filterWith(forked.path), "WAL_TIMELINE");
  await faultOf(filterWith(fork.data), "WAL_TIMELINE");
  const last = `${cluster.archive}/${Object.keys(archivedFrom(cluster)).at(-1)}`;
  await faultOf(filterWith(early.path, [last]), "CATALOG_WAL_MISSING");

  const bytes = Deno.readFileSync(early.path);
  const damaged = `${cluster.folder}/damaged`;
  for (const at of [0, 18, 21, 40, bytes.length >> 1, bytes.length - 9, bytes.length - 1]) {
    for (const variant of [bytes.subarray(0, at), bytes.with(at, bytes[at] ^ 4)]) {
      Deno.writeFileSync(damaged, variant);
      // A database that is yet to be made could be a copy of any, so this reads every frame.
      await faultOf(openCatalog(damaged, { database: "later" }), "CATALOG_INVALID");
    }
  }
  await faultOf(openCatalog(cluster.archive), "CATALOG_INVALID");
});
