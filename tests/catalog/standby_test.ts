// Filtered WAL, replayed by an unmodified standby.

import assert from "node:assert/strict";
import { concat } from "../../src/base/bytes.ts";
import { advanceLsn } from "../../src/wal/page.ts";
import { Cluster } from "../../tools/postgres/cluster.ts";
import { tearRecord } from "../../tools/postgres/faults.ts";
import {
  assertSameFiles,
  holdsText,
  joined,
  MARKER,
  MEGABYTE,
  readFolder,
  segmentsOf,
} from "../support/fixtures.ts";
import { newestMajor, testOnOneMajor, twoMajors } from "../support/majors.ts";
import { faultOf, runFilter } from "../support/sieve.ts";
import { assertShadows, catalogsOnly, installAmcheck, replay } from "../support/standby.ts";
import { geometryOf } from "../support/wal_format.ts";
import { assertFiltered, waldump } from "../support/waldump.ts";
import {
  archivedFrom,
  CHURN,
  openSession,
  snapshot,
  tablespaceFolder,
  withCatalog,
} from "./support.ts";

const ROTATIONS = Deno.readTextFileSync(new URL("rotations.sql", import.meta.url));
const MARK = "'CANARY_IN' || '_THE_MINE123'";

const EVERY_INDEX = `
  CREATE TABLE item (id serial PRIMARY KEY, tag text, tags text[], at point) TABLESPACE ts;
  CREATE INDEX ON item USING hash (tag); CREATE INDEX ON item USING gin (tags);
  CREATE INDEX ON item USING gist (at); CREATE INDEX ON item USING spgist (tag);
  CREATE INDEX ON item USING brin (tag); CREATE INDEX CONCURRENTLY ON item (tag);
  CREATE EXTENSION bloom; CREATE INDEX ON item USING bloom (tag);
  INSERT INTO item (tag, tags, at)
  SELECT ${MARK} || g, ARRAY[${MARK}], point(g, g) FROM generate_series(1, 1000) g;
  ALTER TABLE item ADD n int DEFAULT 1; DELETE FROM item WHERE id > 300; VACUUM item;`;

testOnOneMajor(2, "A standby replays WAL that was filtered with no catalog", async (major) => {
  await using source = await Cluster.create(major, { archive: true });
  await installAmcheck(source);
  await source.tool("pgbench", ["-i", "-I", "dtp"]);
  await using standby = await catalogsOnly(source);
  await source.sql(`
    INSERT INTO pgbench_branches VALUES (1, 0, ${MARK});
    INSERT INTO pgbench_tellers SELECT g, 1, 0, ${MARK} FROM generate_series(1, 10) g;
    INSERT INTO pgbench_accounts SELECT g * 20, 1, 0, ${MARK} FROM generate_series(1, 5000) g;
    CREATE TABLESPACE ts LOCATION '${tablespaceFolder(source, "ts")}';`);
  await Promise.all([source.tool("pgbench", ["-n", "-c2", "-t300"]), source.sql(EVERY_INDEX)]);
  await tearRecord(source, MARKER);
  await source.sql(CHURN);
  // The source becomes a standby and is promoted, which starts a timeline.
  await source.stop();
  Deno.writeTextFileSync(`${source.data}/standby.signal`, "");
  await source.start();
  await source.sql(`SELECT pg_promote(); VACUUM FULL pg_class; CREATE TABLE late AS TABLE item`);
  const end = await source.switchWal();

  const outDir = `${source.folder}/filtered`;
  assert.equal((await runFilter([source.archive], { outDir })).stats.guessed, 0);
  const output = segmentsOf(readFolder(outDir));
  const wal = concat(
    Object.keys(output).map((name) => Deno.readFileSync(`${source.archive}/${name}`)),
  );
  assert(holdsText(wal, source.folder) && !holdsText(joined(output), source.folder));
  await adoptTablespaceRecord(wal, joined(output));
  await assertFiltered(wal, joined(output));
  await replay(standby, outDir, end);
  await assertShadows(source, standby);
  assert.match(standby.log(), /successfully skipped missing contrecord/);
  assert(Object.keys(output).at(-1)!.startsWith("00000002"));
  assert(Deno.lstatSync(`${standby.data}/pg_tblspc/${await tablespaceOid(source)}`).isDirectory);
});

/** The record that creates a tablespace is the only one that is neither kept whole nor a NOOP. */
async function adoptTablespaceRecord(wal: Uint8Array, output: Uint8Array) {
  const { lsn, length } = (await waldump(wal)).find(({ rmgr }) => rmgr === "Tablespace")!;
  const [start, end] = [lsn, advanceLsn(lsn, length, MEGABYTE)]
    .map((lsn) => Number(lsn - geometryOf(wal).startLsn));
  wal.set(output.subarray(start, end), start);
}

function tablespaceOid(cluster: Cluster) {
  return cluster.sql("SELECT oid FROM pg_tablespace WHERE spcname = 'ts'");
}

/** Gives a user table the file number that a catalog has just left. */
async function reuseFileNumber(source: Cluster) {
  const number = await source.sql(`
    VACUUM FULL pg_namespace; SELECT pg_relation_filenode('pg_namespace'); VACUUM FULL pg_namespace`);
  await source.stop();
  // pg_upgrade's mode lets a client choose numbers, as OID wraparound would by chance.
  await source.tool("pg_ctl", ["-D", source.data, "-l", "log", "-o", "-b", "-w", "start"]);
  await source.sql(`
    SELECT binary_upgrade_set_next_heap_pg_class_oid(900001),
      binary_upgrade_set_next_pg_type_oid(900002), binary_upgrade_set_next_array_pg_type_oid(900003),
      binary_upgrade_set_next_heap_relfilenode(${number});
    -- Newer minor releases, such as 15.20, want this too.
    SELECT format('SELECT %s(%L)', proname, '{0/1}') FROM pg_proc
      WHERE proname = 'binary_upgrade_set_next_attribute_versions' \\gexec
    CREATE TABLE heir (note name); INSERT INTO heir VALUES (${MARK})`);
  assert.equal(await source.sql("SELECT pg_relation_filenode('heir')"), number);
}

/** Both levels get both TOAST modes. Only some builds have lz4 and zstd. */
const VARIANTS: Record<number, { wal_level: string; wal_compression: string }> = {
  15: { wal_level: "replica", wal_compression: "pglz" },
  16: { wal_level: "logical", wal_compression: "off" },
  17: { wal_level: "replica", wal_compression: "lz4" },
  18: { wal_level: "logical", wal_compression: "zstd" },
  19: { wal_level: "replica", wal_compression: "off" },
};

for (const major of twoMajors(0)) {
  const settings = VARIANTS[major];
  const variant = `PostgreSQL ${major}, ${Object.values(settings).join(", ")}`;
  Deno.test(`A catalog routes through every change of file (${variant})`, async (t) => {
    await using source = await Cluster.create(major, { archive: true, settings });
    await installAmcheck(source);
    await source.sql(`
      CREATE TABLE early AS SELECT ${MARK} AS note, repeat(md5('a'), 9000) AS body;
      VACUUM FULL pg_class, pg_attribute, pg_namespace, pg_depend, pg_database, early;`);
    await using plain = await catalogsOnly(source);
    await using toasted = await catalogsOnly(source, true);
    // The standbys start from WAL that is older than the snapshot.
    await source.sql("INSERT INTO early TABLE early; CREATE SCHEMA before_snapshot");
    const { path } = await snapshot(source);
    await source.sql(`
      CREATE TABLESPACE ts LOCATION '${tablespaceFolder(source, "ts")}';
      CREATE TABLESPACE other LOCATION '${tablespaceFolder(source, "other")}';
      INSERT INTO early TABLE early; ${ROTATIONS} ${CHURN}`);
    await reuseFileNumber(source);
    const end = await source.switchWal();
    const label = Deno.readTextFileSync(`${plain.data}/backup_label`);
    const first = /\(file (\w+)\)/.exec(label)![1];
    const names = Object.keys(archivedFrom(source)).filter((name) => name >= first);
    const inputs = names.map((name) => `${source.archive}/${name}`);

    for (const [standby, keepToast] of [[plain, false], [toasted, true]] as const) {
      await t.step(keepToast ? "with TOAST" : "without TOAST", async () => {
        const outDir = `${standby.folder}/filtered`;
        const options = { ...withCatalog(path), outDir, keepToast, siblings: false };
        const { warnings, stats } = await runFilter(inputs, options);
        assert.deepEqual([warnings, stats.guessed], [[], 0]);
        const output = joined(segmentsOf(readFolder(outDir)));
        assert(!holdsText(output, keepToast ? `${MARKER}123` : MARKER));
        await replay(standby, outDir, end);
        await assertShadows(source, standby, keepToast);
      });
    }

    await t.step("a segment at a time", async () => {
      const [outDir, stateDir] = [`${source.folder}/out`, `${source.folder}/state`];
      const options = { ...withCatalog(path), outDir, stateDir, keepToast: true };
      for (const input of inputs) await runFilter([input], options);
      assertSameFiles(readFolder(outDir), readFolder(`${toasted.folder}/filtered`));
    });
  });
}

Deno.test("With no catalog, a copied user table is dropped and a loss stops the run", async () => {
  await using source = await Cluster.create(newestMajor, { archive: true });
  await source.sql(`CREATE TABLE u AS SELECT ${MARK} AS note; CREATE DATABASE origin;
    \\c origin
    CREATE TABLE u AS SELECT ${MARK} AS note`);
  const stretch = async (script: string) => {
    await source.switchWal();
    const before = archivedFrom(source);
    await source.sql(script);
    await source.switchWal();
    await source.sql("SELECT pg_create_restore_point('more')");
    await source.switchWal();
    return Object.keys(archivedFrom(source)).filter((name) => !(name in before))
      .map((name) => `${source.archive}/${name}`);
  };
  const copy = await stretch("CREATE DATABASE copy TEMPLATE origin STRATEGY wal_log");
  const { output, stats } = await runFilter(copy, { siblings: false });
  assert(!holdsText(output, MARKER));
  assert.equal(stats.guessed, 0);

  for (const catalog of ["pg_class", "pg_namespace"]) {
    await source.sql(`VACUUM FULL ${catalog}`, catalog === "pg_class" ? "origin" : "postgres");
    const inputs = await stretch(`\\c ${catalog === "pg_class" ? "origin" : "postgres"}
      CREATE SCHEMA lost CREATE VIEW v AS SELECT; SELECT pg_switch_wal(); CHECKPOINT;
      REINDEX INDEX pg_type_oid_index; GRANT SELECT ON pg_namespace TO pg_monitor`);
    const outDir = `${source.folder}/${catalog}`;
    await faultOf(runFilter(inputs, { siblings: false, outDir }), "CATALOG_PAGES_DROPPED");
    assert.deepEqual(Object.keys(segmentsOf(readFolder(outDir))), [inputs[0].slice(-24)]);
  }
});

Deno.test("What a crash undid does not mislead the routing of a second try", async () => {
  await using source = await Cluster.create(newestMajor, { archive: true });
  await source.sql(`CREATE TABLESPACE ts LOCATION '${tablespaceFolder(source, "ts")}';
    CREATE TABLE u AS SELECT string_agg(md5(g::text), '') FROM generate_series(1, 900) g`);
  const { path } = await snapshot(source);
  const move = "ALTER TABLE u SET TABLESPACE ts";
  await using session = await openSession(source);
  await session.sql(
    `BEGIN; ${move}; CLUSTER pg_class USING pg_class_oid_index; SELECT pg_switch_wal()`,
  );
  await source.stop("immediate");
  await source.start();
  const toast = await source.sql(
    `${move}; SELECT pg_relation_filenode(reltoastrelid) FROM pg_class WHERE relname = 'u'`,
  );
  await source.switchWal();
  const { output } = await runFilter([source.archive], { ...withCatalog(path), keepToast: true });
  const records = await waldump(output);
  assert(records.some(({ files }) => files[0]?.endsWith(`/${toast}`)));
});
