// The errors of the commands that read files, where causing or curing them takes a server.
// Those of timelines are in jobs/timelines_test.ts, and that of money in values/money_test.ts.

import assert from "node:assert/strict";
import { namesIn } from "../../src/fs/files.ts";
import { idsIn } from "../run/support.ts";
import { Source } from "../support/decoding.ts";
import { readFolder, Scratch, segmentsOf } from "../support/fixtures.ts";
import { newestMajor } from "../support/majors.ts";
import { fails, outputOf } from "./remedies.ts";

/** The segment in which a backup starts. */
const startOf = ({ data }: { data: string }) =>
  /\(file (\w+)\)/.exec(Deno.readTextFileSync(`${data}/backup_label`))![1];

Deno.test("Remedies that take a server", async (test) => {
  using scratch = new Scratch();
  await using source = await Source.create(newestMajor, { settings: { wal_level: "replica" } });
  const { cluster, snapshot, cluster: { archive } } = source;
  await source.sql("CREATE TABLE t (id int PRIMARY KEY)");
  const changes = (catalog: string, input = archive, ...more: string[]) =>
    ["changes", input, "--catalog", catalog, ...more].concat(
      more.includes("--dbname") ? [] : ["--dbname", "postgres"],
    );
  const ids = async (args: string[]) => idsIn(await outputOf(args));
  const commit = async (script: string) => {
    await source.sql(script);
    await cluster.switchWal();
  };
  const insert = (id: number) => commit(`INSERT INTO t VALUES (${id})`);
  const currentSegment = () => source.sql("SELECT pg_walfile_name(pg_current_wal_lsn() + 1)");
  const archiveFrom = (first: string) =>
    scratch.folder(Object.fromEntries(
      Object.entries(segmentsOf(readFolder(archive))).filter(([name]) => name >= first),
    ));

  await test.step("WAL_LEVEL_MINIMAL", async () => {
    const restartWith = async (settings: Record<string, string | number>) => {
      await cluster.stop();
      cluster.configure(settings);
      await cluster.start();
    };
    await source.takeSnapshot();
    await restartWith({ wal_level: "minimal", archive_mode: "off", max_wal_senders: 0 });
    await source.sql("INSERT INTO t VALUES (1)");
    await restartWith({ wal_level: "replica", archive_mode: "on", max_wal_senders: 10 });
    await cluster.switchWal();
    const remedy = /^Set wal_level=replica.* restart the source.* take a new snapshot/;
    await fails(changes(snapshot), "WAL_LEVEL_MINIMAL", remedy);
    await source.takeSnapshot();
    await insert(2);
    assert.deepEqual(await ids(changes(snapshot)), [2]);
  });

  await test.step("ARCHIVE_CONFLICT of snapshot, and CATALOG_INVALID for a running server", async () => {
    await fails(changes(cluster.data), "CATALOG_INVALID", /^Use `walsieve snapshot`/);
    const path = scratch.path();
    Deno.writeTextFileSync(path, "notes");
    const args = ["snapshot", "--source", cluster.conninfo(), "--out", path];
    await outputOf([...args, ...await fails(args, "ARCHIVE_CONFLICT", /or pass (\S+) to/)]);
    await insert(3);
    assert.deepEqual(await ids(changes(path)), [3]);
  });

  await test.step("CATALOG_WAL_MISSING for a backup without its WAL", async () => {
    await using backup = await cluster.backup(["-X", "none"]);
    const later = await currentSegment();
    await insert(4);
    const args = changes(backup.data, archiveFrom(later));
    await fails(args, "CATALOG_WAL_MISSING", /^Copy that WAL into its pg_wal, or give the archive/);
    assert.deepEqual(await ids(changes(backup.data)), [4]);
    const start = startOf(backup);
    Deno.copyFileSync(`${archive}/${start}`, `${backup.data}/pg_wal/${start}`);
    assert.deepEqual(await ids(args), [4]);
  });

  await test.step("CATALOG_UNSTABLE, and CATALOG_INVALID for a damaged backup", async () => {
    await commit(`SELECT pg_backup_start('by hand', true);
      CREATE DATABASE copied STRATEGY file_copy;
      \\! cp -r data by_hand
      \\o by_hand/backup_label
      SELECT labelfile FROM pg_backup_stop();`);
    await fails(changes(`${cluster.folder}/by_hand`), "CATALOG_UNSTABLE", /^Try again once/);
    await using backup = await cluster.backup();
    await insert(5);
    assert.deepEqual(await ids(changes(backup.data)), [5]);
    Deno.removeSync(`${backup.data}/base/5/1259`);
    await fails(changes(backup.data), "CATALOG_INVALID", /^Take the backup again/);
  });

  await test.step("CATALOG_INVALID for a tar file that is cut short", async () => {
    await using backup = await cluster.backup(["-Ft"]);
    await insert(50);
    const copy = scratch.folder(readFolder(backup.data));
    Deno.truncateSync(`${backup.data}/base.tar`, 100_000);
    await fails(changes(backup.data), "CATALOG_INVALID", /^Use another copy of the backup/);
    assert.deepEqual(await ids(changes(copy)), [50]);
  });

  // Earlier majors have no incremental backups.
  if (cluster.major >= 17) {
    await test.step("CATALOG_INVALID for an incremental backup", async () => {
      await source.sql("ALTER SYSTEM SET summarize_wal = on; SELECT pg_reload_conf()");
      await using full = await cluster.backup();
      await using increment = await cluster.backup(["-i", `${full.data}/backup_manifest`]);
      await insert(51);
      const [tool] = await fails(changes(increment.data), "CATALOG_INVALID", /with `(\w+) -o DIR/);
      await cluster.tool(tool, [full.data, increment.data, "--no-sync", "-o", "combined"]);
      assert.deepEqual(await ids(changes(`${cluster.folder}/combined`)), [51]);
    });
  }

  await test.step("CATALOG_TOO_NEW", async () => {
    await source.takeSnapshot();
    const older = scratch.path();
    Deno.copyFileSync(snapshot, older);
    const start = await source.sql("SELECT pg_current_wal_insert_lsn()");
    await insert(6);
    const end = await source.sql("SELECT pg_current_wal_insert_lsn()");
    const earlierWal = archiveFrom("");
    await source.takeSnapshot();
    await insert(7);
    const before = /^Use a snapshot or base backup from before/;
    await fails(changes(snapshot, earlierWal), "CATALOG_TOO_NEW", before);
    assert.deepEqual(await ids(changes(older, earlierWal)), [6]);
    const from = (catalog: string, lsn: string) => changes(catalog, archive, "--startpos", lsn);
    assert.deepEqual(await ids([...from(snapshot, start), "--endpos", end]), [6]);
    await source.sql("VACUUM FULL pg_type");
    await source.takeSnapshot();
    await insert(70);
    const [lsn] = await fails(from(snapshot, start), "CATALOG_TOO_NEW", /or start at (\S+)/);
    assert.deepEqual(await ids(from(older, start)), [6, 7, 70]);
    assert.deepEqual(await ids(from(snapshot, lsn)), [70]);
  });

  await test.step("TRANSACTION_INCOMPLETE", async () => {
    const older = scratch.path();
    Deno.copyFileSync(snapshot, older);
    const session = await source.session();
    await session.query("BEGIN; INSERT INTO t VALUES (8)");
    await source.takeSnapshot();
    const late = await currentSegment();
    await session.query("COMMIT");
    await insert(9);
    const args = changes(snapshot, archiveFrom(late));
    const earlier = /^Give the WAL from before segment \w+ too.* or pass (\S+) to/;
    const [skip] = await fails(args, "TRANSACTION_INCOMPLETE", earlier);
    assert.deepEqual(await ids([...args, skip]), [9]);
    assert.deepEqual(await ids(changes(snapshot)), [8, 9]);

    await session.query("BEGIN; CREATE TABLE u (id int); INSERT INTO u VALUES (10)");
    await source.takeSnapshot();
    await session.query("COMMIT");
    await insert(11);
    await fails(changes(snapshot), "TRANSACTION_INCOMPLETE", /^Use a catalog from before it began/);
    assert.deepEqual(await ids(changes(snapshot, archive, skip)), [11]);
    assert.deepEqual(await ids(changes(older)), [70, 8, 9, 10, 11]);
  });

  await test.step("VALUE_NO_CODEC and VALUE_ENCODING", async () => {
    await source.sql(`CREATE EXTENSION seg; CREATE TABLE odd (id int, s seg);
      CREATE DATABASE western ENCODING WIN1252 TEMPLATE template0`);
    await source.takeSnapshot();
    await source.sql("INSERT INTO odd VALUES (12, '1')");
    await cluster.sql("CREATE TABLE odd AS SELECT 14 AS id, E'\\x81' AS s", "western");
    await insert(13);
    const ways = /^Leave .*, or pass (\S+) to/;
    const [asHex] = await fails(changes(snapshot), "VALUE_NO_CODEC", ways);
    assert.deepEqual(await ids(changes(snapshot, archive, asHex)), [12, 13]);
    assert.deepEqual(await ids(changes(snapshot, archive, "-o", "tables=t")), [13]);
    const western = changes(snapshot, archive, "--dbname", "western");
    assert.deepEqual(await ids([...western, ...await fails(western, "VALUE_ENCODING", ways)]), [
      14,
    ]);
  });

  await test.step("DATABASE_DROPPED for a name that has gone to another database", async () => {
    await source.sql("CREATE DATABASE shop");
    await source.takeSnapshot();
    await cluster.sql("CREATE TABLE t AS SELECT 15 AS id", "shop");
    await source.sql("DROP DATABASE shop; CREATE DATABASE shop");
    await cluster.sql("CREATE TABLE t AS SELECT 16 AS id", "shop");
    await cluster.switchWal();
    const of = (database: string) => changes(snapshot, archive, "--dbname", database);
    const both = /^Pass --dbname (\d+) for the first, and --dbname (\d+)/;
    const [first, other] = await fails(of("shop"), "DATABASE_DROPPED", both);
    assert.deepEqual([await ids(of(first)), await ids(of(other))], [[15], [16]]);
  });

  await test.step("CATALOG_PAGES_DROPPED", async () => {
    await commit("VACUUM FULL pg_depend");
    const first = await currentSegment();
    await commit("CREATE TABLE v ()");
    await commit("CHECKPOINT; GRANT SELECT ON pg_depend TO postgres");
    const filter = (input: string) => ["filter", input, "--out-dir", scratch.path()];
    const remedy = /^Take a base backup.* filter the WAL from its start with --catalog naming it/;
    await fails(filter(archiveFrom(first)), "CATALOG_PAGES_DROPPED", remedy);
    await using backup = await cluster.backup();
    const next = await currentSegment();
    await commit("CREATE TABLE w (); CHECKPOINT; REVOKE SELECT ON pg_depend FROM postgres");
    const args = [...filter(archiveFrom(startOf(backup))), "--catalog", backup.data];
    await outputOf(args);
    assert(namesIn(args[3]).includes(next));
  });
});
