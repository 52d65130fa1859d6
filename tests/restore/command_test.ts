import assert from "node:assert/strict";
import { parseTime } from "../../cli/times.ts";
import { WalsieveError } from "../../src/base/errors.ts";
import { writeCsv } from "../../src/recover/restore/csv.ts";
import { RestoredTables } from "../../src/recover/restore/restored_tables.ts";
import { chooseTables } from "../../src/recover/restore/tables.ts";
import { Recovery } from "../../src/restore/recovery.ts";
import { parseLsn } from "../../src/wal/lsn.ts";
import { Cluster } from "../../tools/postgres/cluster.ts";
import { run } from "../../tools/process.ts";
import { replayed, standbyOf } from "../run/support.ts";
import { walsieve } from "../support/cli.ts";
import { testOnOneMajor } from "../support/majors.ts";
import { Random } from "../support/random.ts";
import { csvOf, restored, xidOf } from "./support.ts";

const LATEST = { kind: "latest" } as const;
const before = (xid: number) => ({ kind: "xid", xid }) as const;

testOnOneMajor(1, "restore", async (major, t) => {
  await using cluster = await Cluster.create(major, {
    archive: true,
    settings: { wal_level: "replica" },
  });
  const { archive, folder } = cluster;
  Deno.mkdirSync(`${folder}/far`);
  cluster.own(`${folder}/far`);
  await cluster.sql(`CREATE TABLESPACE far LOCATION '${folder}/far'; CREATE DATABASE shop`);
  const inShop = (sql: string) => cluster.sql(sql, "shop");
  await inShop(`CREATE TABLE item (id int PRIMARY KEY, name text) TABLESPACE far;
    INSERT INTO item SELECT g, 'n' || g FROM generate_series(1, 3000) g;
    CREATE TABLE doc (id int, body text, raw bytea);
    ALTER TABLE doc ALTER body SET STORAGE external;
    INSERT INTO doc VALUES (1, repeat(E'a"\\t,', 2200000), decode(repeat('00ff', 4300000), 'hex')), (2, '', NULL);
    CREATE TABLE quiet AS SELECT generate_series(1, 500) AS id;
    CREATE TABLE quiet_child (extra text) INHERITS (quiet);
    CREATE UNLOGGED TABLE scratch (id int)`);
  const early = await xidOf(cluster, "UPDATE item SET name = 'early' WHERE id = 1", "shop");
  const earlyTime = await cluster.sql("SELECT now() - interval '1 s'");
  const [backup, tar] = [`${folder}/backup`, `${folder}/tar`];
  const take = ["-c", "fast", "--no-sync", "-D"];
  await cluster.tool("pg_basebackup", [...take, backup, "-T", `${folder}/far=${folder}/far-copy`]);
  await cluster.tool("pg_basebackup", [...take, tar, "-Ft", "-Z1", "-X", "none"]);
  await inShop("DELETE FROM item WHERE id % 3 = 0; ALTER TABLE item ADD tag text DEFAULT 'none'");
  const items = await csvOf(cluster, "item", "shop");
  const drop = await xidOf(cluster, "DROP TABLE item", "shop");
  const command = (...more: string[]) =>
    walsieve(["restore", "--backup", backup, "--dbname", "shop", ...more]);
  const dropped = ["--table", "item", "--before-xid", `${drop}`, "--format", "csv"];
  const of = (table: string, target: Parameters<typeof restored>[3], options = {}, from = backup) =>
    restored(from, [archive], table, target, { database: "shop", ...options });

  await t.step("WAL that is not archived yet is missed, and --source has it", async () => {
    const missed = await command(archive, ...dropped);
    assert.match(missed.stderr, /TARGET_NOT_REACHED[^]*--source/);
    assert.deepEqual([missed.code, missed.stdout], [1, ""]);
    const source = ["--source", cluster.conninfo("shop"), "--copy-dir", `${folder}/copy`];
    const { stdout, stderr } = await command(archive, ...dropped, ...source);
    assert.equal(stdout, items);
    assert.match(stderr, new RegExp(`just before transaction ${drop} ended[^]*public.item +2,000`));
    await cluster.switchWal();
  });

  await t.step(
    "a compressed tar with a tablespace gives the same, and leaves no file",
    async () => {
      const spillDir = Deno.makeTempDirSync({ dir: folder });
      assert.equal(await of("item", before(drop), { spillDir }, tar), items);
      assert.deepEqual([...Deno.readDirSync(spillDir)], []);
    },
  );

  await t.step("large values come whole in CSV and JSON", async () => {
    const sums = "SELECT string_agg(md5(row(id, body, raw)::text), ' ' ORDER BY id) FROM";
    Deno.writeTextFileSync(`${folder}/doc.csv`, await of("doc", LATEST));
    const copied = await inShop(`CREATE TEMP TABLE back (LIKE doc);
      \\copy back FROM '${folder}/doc.csv' (FORMAT csv, HEADER MATCH)
      ${sums} back`);
    assert.equal(copied, await inShop(`${sums} doc`));
    const lines = (await of("doc", LATEST, { format: "json" })).trimEnd().split("\n");
    const rows = [{ id: 1, body: 'a"\t,'.repeat(2200000), raw: `\\x${"00ff".repeat(4300000)}` }, {
      id: 2,
      body: "",
      raw: null,
    }];
    assert(
      lines.join() ===
        rows.map((row) => JSON.stringify({ schema: "public", table: "doc", row })).join(),
    );
  });

  await t.step("what cannot be restored is refused", async () => {
    const tooNew = { code: "BACKUP_TOO_NEW" };
    await assert.rejects(of("item", before(early)), tooNew);
    await assert.rejects(of("item", { kind: "time", time: parseTime(earlyTime) }), tooNew);
    await assert.rejects(of("item", { kind: "lsn", lsn: parseLsn("0/100")! }), tooNew);
    await assert.rejects(of("item", { kind: "time", time: parseTime("2100-01-01Z") }), {
      code: "TARGET_NOT_REACHED",
    });
    await assert.rejects(of("item", LATEST), /No table matches "item" at the end of the WAL/);
    await assert.rejects(of("scratch", LATEST), /scratch is unlogged/);
    await assert.rejects(of("quiet", LATEST), /A CSV file holds one table/);
    await assert.rejects(of("item", LATEST, { database: undefined }), /not clear which database/);
    await assert.rejects(restored(tar, [], "item", LATEST), { code: "CATALOG_WAL_MISSING" });
    const [none, two] = await Promise.all([
      command("--table", "item"),
      command(...dropped, "--latest"),
    ]);
    assert.deepEqual([none.code, two.code], [2, 2]);
  });

  const quiet = await csvOf(cluster, "ONLY quiet", "shop");
  const alone = { excludeTablePatterns: ["quiet_child"] };

  await t.step("a damaged, short or missing file is named", async () => {
    const copy = `${folder}/damaged`;
    await run("cp", ["-Rp", backup, copy]);
    const file = `${copy}/${await inShop("SELECT pg_relation_filepath('quiet')")}`;
    const isNamed =
      (expected: RegExp) => (error: { message: string; position: { file: string } }) =>
        expected.test(error.message) && error.position.file === file;
    const bytes = Deno.readFileSync(file);
    assert.equal(await of("quiet", LATEST, alone, copy), quiet);
    Deno.truncateSync(file, 8192);
    await assert.rejects(of("quiet", LATEST, alone, copy), isNamed(/8192/));
    Deno.removeSync(`${copy}/backup_manifest`);
    Deno.writeFileSync(file, bytes.with(16000, bytes[16000] ^ 1));
    await assert.rejects(of("quiet", LATEST, alone, copy), isNamed(/checksum on block 1/));
    Deno.removeSync(file);
    await assert.rejects(of("quiet", LATEST, alone, copy), isNamed(/missing/));
  });

  await t.step("a database that is copied, moved, swapped and dropped", async () => {
    await cluster.sql(`CREATE DATABASE twin TEMPLATE shop STRATEGY file_copy;
      CREATE DATABASE logged TEMPLATE shop STRATEGY wal_log`);
    await cluster.sql("DELETE FROM quiet WHERE id > 400", "twin");
    await cluster.sql("ALTER DATABASE twin SET TABLESPACE far");
    await cluster.sql("DELETE FROM quiet WHERE id < 100", "twin");
    await inShop("DELETE FROM quiet WHERE id = 200");
    const twin = await csvOf(cluster, "ONLY quiet", "twin");
    await cluster.sql("ALTER DATABASE shop RENAME TO old; ALTER DATABASE twin RENAME TO shop");
    const xid = Number(await cluster.sql("SELECT pg_current_xact_id()")) + 1;
    const time = parseTime(await cluster.sql("SELECT now()"));
    await cluster.sql("DROP DATABASE shop");
    await cluster.switchWal();
    assert.equal(await of("quiet", before(xid), alone), twin);
    // The next commit after this time is the DROP's, which comes after its files are removed.
    assert.equal(await of("quiet", { kind: "time", time }, alone), twin);
    await assert.rejects(of("quiet", LATEST, alone), /Pass --dbname with one of|no database/i);
    assert.equal(await of("quiet", LATEST, { ...alone, database: "logged" }), quiet);
  });

  await t.step("a backup that a database was copied into calls for an earlier one", async () => {
    const busy = `${folder}/busy`;
    await cluster.sql(`SELECT pg_backup_start('busy', true);
      CREATE DATABASE meanwhile STRATEGY file_copy;
      \\! cp -Rp ${cluster.data} ${busy}
      SELECT labelfile FROM pg_backup_stop(false) \\g ${busy}/backup_label`);
    await cluster.switchWal();
    await assert.rejects(of("quiet", LATEST, { ...alone, database: "old" }, busy), {
      code: "CATALOG_UNSTABLE",
      remedy: /an earlier backup/,
    });
    assert.equal(await of("quiet", LATEST, { ...alone, database: "logged" }), quiet);
  });

  await t.step("a standby's backup is followed through its promotion", async () => {
    await cluster.sql(
      "DROP TABLESPACE far; CREATE TABLE moving AS SELECT generate_series(1, 900) AS id",
    );
    await using standby = await standbyOf(cluster);
    await cluster.sql("DELETE FROM moving WHERE id % 2 = 0");
    await replayed(cluster, standby);
    await using copy = await standby.backup();
    await standby.promote();
    await cluster.sql("DELETE FROM moving");
    await standby.sql("UPDATE moving SET id = -id WHERE id < 50");
    await standby.switchWal();
    await cluster.switchWal();
    const input = { inputs: [archive, standby.archive], timeline: 2 };
    assert.equal(
      await restored(copy.data, [], "moving", LATEST, { input }),
      await csvOf(standby, "moving"),
    );
  });
});

testOnOneMajor(
  2,
  "restore redoes freezing, after which the commit log may be gone",
  async (major) => {
    const settings = { wal_level: "replica", full_page_writes: "off" };
    await using cluster = await Cluster.create(major, {
      archive: true,
      hasChecksums: false,
      settings,
    });
    await cluster.sql(`CREATE TABLE t (id int); VACUUM FREEZE;
    INSERT INTO t SELECT generate_series(1, 400); INSERT INTO t SELECT generate_series(401, 800)`);
    await using backup = await cluster.backup(["--no-manifest"]);
    const xid = Number(await cluster.sql("SELECT pg_current_xact_id()"));
    await cluster.sql("BEGIN; DELETE FROM t WHERE id % 3 = 0; ROLLBACK; VACUUM FREEZE t");
    await cluster.switchWal();
    Deno.removeSync(`${backup.data}/pg_xact/0000`);
    assert.equal(
      await restored(backup.data, [cluster.archive], "t", LATEST),
      await csvOf(cluster, "t"),
    );
    await assert.rejects(restored(backup.data, [cluster.archive], "t", before(xid)), /commit log/);
  },
);

testOnOneMajor(0, "restore reads a table of several segment files", async (major, t) => {
  await using cluster = await Cluster.create(major, { archive: true });
  const fill = (from: number) =>
    `INSERT INTO wide SELECT g, repeat('x', 900) FROM generate_series(${from}, ${from + 59}) g`;
  await cluster.sql(`CREATE TABLE wide (id int, pad text); ${fill(0)}`);
  const file = await cluster.sql("SELECT pg_relation_filepath('wide')");
  const backup = `${cluster.folder}/backup`;
  const segmentBytes = 2 ** 30;
  await cluster.stop();
  // Blank pages take no room on disk. With no free space map, new rows go to the last page.
  Deno.truncateSync(`${cluster.data}/${file}`, segmentBytes - 2 * 8192);
  Deno.removeSync(`${cluster.data}/${file}_fsm`);
  await cluster.start();
  await cluster.sql(fill(100));
  await cluster.stop();
  await run("cp", ["-Rp", cluster.data, backup]);
  await cluster.start();
  const ends = ["ctid < '(50,0)'", "ctid > '(131000,0)'"];
  await cluster.sql(`${fill(200)}; DELETE FROM wide WHERE ${ends[1]} AND id IN (100, 159, 259)`);
  await cluster.switchWal();
  const restoreWide = () => restored(backup, [cluster.archive], "wide", LATEST);

  await t.step("from the backup and from the WAL", async () => {
    assert(Deno.statSync(`${backup}/${file}.1`).size > 3 * 8192);
    const all = `(${ends.map((end) => `SELECT * FROM wide WHERE ${end}`).join(" UNION ALL ")}) w`;
    assert.equal(await restoreWide(), await csvOf(cluster, all));
  });

  await t.step("and misses one that is not the last, with no manifest", async () => {
    const isNamed = (path: string) => (error: WalsieveError) =>
      error.code === "BACKUP_DAMAGED" && error.position.file === path;
    const stopped = () => restored(backup, [], "wide", LATEST);
    Deno.renameSync(`${backup}/${file}.1`, `${backup}/${file}.3`);
    await assert.rejects(stopped(), isNamed(`${backup}/${file}.1`));
    Deno.renameSync(`${backup}/${file}.3`, `${backup}/${file}.1`);
    Deno.truncateSync(`${backup}/${file}`, 8192);
    await assert.rejects(stopped(), isNamed(`${backup}/${file}`));
  });
});

testOnOneMajor(3, "damaged pages with no checksums give rows or a clear error", async (major) => {
  await using cluster = await Cluster.create(major, { hasChecksums: false });
  await cluster.sql(`CREATE TABLE t AS SELECT g, repeat(md5(g::text), g % 4 * g % 300) AS packed,
      (SELECT string_agg(md5(g || '.' || h), '') FROM generate_series(1, g % 5 * 40) h) AS long
      FROM generate_series(1, 60) g;
    BEGIN; SELECT FROM t FOR KEY SHARE; SAVEPOINT s; UPDATE t SET g = -g WHERE g % 3 = 0; COMMIT`);
  const [oid, ...files] = (await cluster.sql(`SELECT oid, pg_relation_filepath(oid),
    pg_relation_filepath(reltoastrelid) FROM pg_class WHERE relname = 't'`)).split("|");
  await cluster.stop();
  await using recovery = await Recovery.open({
    backup: cluster.data,
    input: { inputs: [] },
    target: LATEST,
    expectedTables: () => [Number(oid)],
    memoryBytes: 2 ** 20,
    log: { info() {}, warn() {} },
  });
  const tables = chooseTables(recovery.mirror, recovery.database.oid, { tablePatterns: ["t"] }, "");
  const random = new Random();
  const outcomes = new Set<string>();
  for (let round = 0; round < 300; round++) {
    const path = `${cluster.data}/${random.pick(files)}`;
    const sound = Deno.readFileSync(path);
    const damaged = sound.slice();
    // The page header and the line pointers decide the most.
    const page = 8192 * random.below(sound.length / 8192);
    for (let count = random.pick([1, 4, 40]); count > 0; count--) {
      damaged[page + random.below(random.pick([24, 120, 8192]))] = random.below(256);
    }
    Deno.writeFileSync(path, damaged);
    await writeCsv(new RestoredTables(recovery, tables, {}), () => {}).then(
      () => outcomes.add("rows"),
      (error) => outcomes.add(error instanceof WalsieveError ? error.code : assert.fail(error)),
    );
    Deno.writeFileSync(path, sound);
  }
  for (const expected of ["rows", "BACKUP_DAMAGED", "VALUE_CORRUPT"]) {
    assert(outcomes.has(expected));
  }
});
