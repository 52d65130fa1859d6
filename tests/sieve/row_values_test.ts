// Statistics and large objects reach neither filtered WAL nor the shadow, and standbys still plan.

import assert from "node:assert/strict";
import { openCatalog } from "../../mod.ts";
import { emptyIndexRecord } from "../../src/wal/empty_index.ts";
import { Cluster } from "../../tools/postgres/cluster.ts";
import { snapshot, tablespaceFolder, withCatalog } from "../catalog/support.ts";
import { caughtUp, inDatabase, query, shadowArgs, startShadow } from "../run/shadow_support.ts";
import { Running, Site } from "../run/support.ts";
import { walsieve } from "../support/cli.ts";
import { assertSameBytes, holdsText, joined, readFolder, segmentsOf } from "../support/fixtures.ts";
import { testOnOneMajor, testOnTwoMajors } from "../support/majors.ts";
import { runFilter, sieve } from "../support/sieve.ts";
import { installAmcheck, replay } from "../support/standby.ts";
import { hasValidCrc } from "../../src/wal/record_header.ts";
import { RecordReader } from "../../src/wal/record.ts";
import { restoreImage } from "../../src/wal/image.ts";
import {
  LARGE_OBJECTS,
  PEOPLE,
  SECRETS,
  STATISTICS,
  valuesOn,
  WRITE_VALUES,
} from "./row_values.ts";
import { textsInFolder, textsInWal } from "./value_search.ts";

const ALL = "pg_statistic, pg_statistic_ext_data, pg_largeobject";
const FORGET = `SELECT lo_unlink(oid) FROM pg_largeobject_metadata;
  DELETE FROM pg_statistic; DELETE FROM pg_statistic_ext_data;`;

/** The first two meet the rows that a standby has from its backup. */
const REWRITES = [
  "REINDEX INDEX pg_toast.pg_toast_2619_index; ANALYZE people; SELECT lo_from_bytea(0, 'x')",
  `${FORGET} VACUUM ${ALL}`,
  // The image of an empty index is the shortest record that must be replaced.
  "REINDEX TABLE pg_largeobject; REINDEX TABLE pg_statistic_ext_data",
  `${WRITE_VALUES} VACUUM FULL ${ALL}; ${WRITE_VALUES} VACUUM FULL pg_toast.pg_toast_2619`,
  `CLUSTER pg_statistic USING pg_statistic_relid_att_inh_index; CHECKPOINT; ${WRITE_VALUES}
   BEGIN; REINDEX TABLE pg_statistic; ROLLBACK;
   BEGIN; REINDEX TABLE pg_largeobject; SAVEPOINT a; REINDEX TABLE pg_largeobject; COMMIT`,
  `SET allow_system_table_mods = on; TRUNCATE pg_largeobject; ${WRITE_VALUES}
   ALTER TABLE pg_statistic SET TABLESPACE ts; ALTER TABLE pg_largeobject SET TABLESPACE ts;
   ALTER INDEX pg_largeobject_loid_pn_index SET TABLESPACE ts; ${WRITE_VALUES}`,
  `\\c template1
   CREATE DATABASE logged TEMPLATE postgres STRATEGY wal_log;
   CREATE DATABASE copied TEMPLATE postgres STRATEGY file_copy;
   \\c logged
   ${WRITE_VALUES}
   \\c copied
   ${WRITE_VALUES}`,
];

/** Only some builds have lz4 and zstd. Without page images, more must be inferred. */
const VARIANTS: Record<number, Record<string, string>> = {
  15: { wal_compression: "pglz" },
  16: { wal_compression: "off", full_page_writes: "off", wal_level: "replica" },
  17: { wal_compression: "lz4", default_toast_compression: "lz4" },
  18: { wal_compression: "zstd", default_toast_compression: "lz4" },
};

testOnTwoMajors(0, "Standbys get no statistics or large objects, and plan", async (major, t) => {
  const source = await Cluster.create(major, { archive: true, settings: VARIANTS[major] });
  await using site = new Site(source);
  await installAmcheck(source);
  await source.sql(`${PEOPLE} ${WRITE_VALUES}`);
  await using daemon = startShadow(site);
  const url = await caughtUp(site, daemon);
  const { path } = await snapshot(source);
  await using standby = await source.backup(["-X", "none"]);
  await using other = await source.backup(["-X", "none"]);
  const hasImages = VARIANTS[major].full_page_writes !== "off";
  let end = "";
  await source.sql(`CREATE TABLESPACE ts LOCATION '${tablespaceFolder(source, "ts")}'`);
  const outDir = `${source.folder}/filtered`;

  await t.step("the shadow, and a standby from a full backup, through each rewrite", async () => {
    assert.deepEqual(await valuesOn((script) => query(source, url, script)), [0, 0, 0]);
    for (const script of REWRITES) {
      await source.sql(script);
      end = await source.switchWal();
      await runFilter([source.archive], { ...withCatalog(path), outDir });
      await replay(standby, outDir, end);
      await caughtUp(site, daemon);
      for (const name of script.includes("DATABASE") ? ["logged", "copied"] : ["postgres"]) {
        const onShadow = await valuesOn((sql) => query(source, inDatabase(url, name), sql));
        assert.deepEqual(onShadow, [0, 0, 0], script);
        await standby.sql("EXPLAIN SELECT FROM people WHERE note > 'S' AND pair || n = ''", name);
        const onStandby = await valuesOn((sql) => standby.sql(sql, name));
        // Only an image of a page makes the standby give up the rows that it has from its backup.
        const mayBeStale = REWRITES.indexOf(script) < (hasImages ? 1 : 2);
        if (!mayBeStale) assert.deepEqual(onStandby, [0, 0, 0], script);
      }
      await standby.stop();
    }
    await daemon.stop();
    assert.doesNotMatch(daemon.log, /SHADOW_RESTART/);
    assert.deepEqual(textsInFolder(site.state, SECRETS), []);
  });

  const wal = joined(segmentsOf(readFolder(source.archive)));
  const output = joined(segmentsOf(readFolder(outDir)));

  await t.step("no value is in the output, compressed or not", async () => {
    assert.deepEqual(textsInWal(output, SECRETS), []);
    const piped = await sieve(wal, [], { catalog: await openCatalog(path) });
    assertSameBytes(piped.output, output);
  });

  await t.step("the same holds with no catalog", async () => {
    const outDir = `${other.folder}/filtered`;
    const first = /\(file (\w+)\)/.exec(Deno.readTextFileSync(`${other.data}/backup_label`))![1];
    const names = Object.keys(segmentsOf(readFolder(source.archive))).filter((n) => n >= first);
    await runFilter(names.map((name) => `${source.archive}/${name}`), { outDir, siblings: false });
    assert.deepEqual(textsInWal(joined(segmentsOf(readFolder(outDir))), SECRETS), []);
    await replay(other, outDir, end);
    for (const name of ["postgres", "logged", "copied"]) {
      assert.deepEqual(await valuesOn((sql) => other.sql(sql, name)), [0, 0, 0]);
    }
  });

  await t.step("each option keeps its own values", async () => {
    // With no images and no catalog, a moved catalog cannot be told from a moved table.
    const catalog = async () => hasImages ? undefined : await openCatalog(path);
    const statistics = await sieve(wal, [], { keepStatistics: true, catalog: await catalog() });
    assert.deepEqual(textsInWal(statistics.output, SECRETS), STATISTICS);
    const objects = await sieve(wal, [], { keepLargeObjects: true, catalog: await catalog() });
    assert.deepEqual(textsInWal(objects.output, SECRETS), LARGE_OBJECTS);
    assert(!holdsText(objects.output, LARGE_OBJECTS[1]), "a plain search would miss it");
  });
});

testOnOneMajor(1, "The live commands sieve too, and keep what they are told", async (major, t) => {
  await using site = await Site.create(major);
  const { cluster } = site;
  await installAmcheck(cluster);
  await site.sql(`${PEOPLE} ${WRITE_VALUES}`);
  const onSource = await valuesOn((script) => site.sql(script));

  await t.step("stream --toast shadow", async () => {
    const host = ["--pg-bin", cluster.bin, "--pg-user", "nobody"];
    await using daemon = site.start("--toast", "shadow", ...host, "--keep-large-objects");
    await daemon.sees("ready");
    await site.sql(`VACUUM FULL ${ALL}; ANALYZE people`);
    const url = await caughtUp(site, daemon);
    assert.deepEqual(await valuesOn((sql) => query(cluster, url, sql)), [0, 0, onSource[2]]);
    await daemon.stop();
    assert.deepEqual(textsInFolder(site.state, SECRETS), LARGE_OBJECTS);
    assert.equal((await walsieve(["drop", "--state", site.state])).code, 0);
  });

  await t.step("shadow", async () => {
    await using daemon = startShadow(site, "--keep-statistics");
    const url = await caughtUp(site, daemon);
    const expected = await valuesOn((script) => site.sql(script));
    assert.deepEqual(await valuesOn((sql) => query(cluster, url, sql)), expected.with(2, 0));
    await daemon.stop();
    const forgotten = await walsieve(shadowArgs(site, "--endpos", "now"));
    assert.match(forgotten.stderr, /made with --keep-statistics[^]*Pass --keep-statistics/);
    const mended = await walsieve(shadowArgs(site, "--endpos", "now", "--keep-statistics"));
    assert.equal(mended.code, 0, mended.stderr);
    assert.equal((await walsieve(["drop", "--state", site.state])).code, 0);
  });

  await t.step("filter --source", async () => {
    const outDir = `${cluster.folder}/live`;
    const args = site.args("filter", "--out-dir", outDir);
    await using daemon = new Running(args);
    await daemon.sees("ready");
    const last = await site.sql(`${WRITE_VALUES} SELECT pg_walfile_name(pg_switch_wal())`);
    await daemon.reaches("the segment", () => last.slice(-24) in readFolder(outDir));
    await daemon.stop();
    assert.deepEqual(textsInWal(joined(segmentsOf(readFolder(outDir))), SECRETS), []);
    for (const name of Object.keys(readFolder(outDir))) {
      assert.equal(Deno.statSync(`${outDir}/${name}`).mode! & 0o777, 0o600);
    }
    assert.equal(Deno.statSync(outDir).mode! & 0o777, 0o700);
    const widened = await walsieve([...args, "--endpos", "now", "--keep-large-objects"]);
    assert.match(widened.stderr, /Leave out --keep-large-objects/);
  });
});

Deno.test("A record that empties indexes can have any length", () => {
  const index = { tablespace: 1663, database: 5, relNumber: 2696 };
  for (const indexes of [[index], [index, index]]) {
    for (let length = 24 + 58 * indexes.length; length < 420; length++) {
      const data = emptyIndexRecord(new Uint8Array(length).fill(7), indexes);
      assert(hasValidCrc(new DataView(data.buffer), 0));
      const batch = { data, offsets: Int32Array.of(0), startLsn: 0n } as Parameters<
        RecordReader["load"]
      >[0];
      const record = new RecordReader().load(batch).read(0);
      assert.equal(record.blockCount, indexes.length);
      for (const block of record.blocks) {
        assert.equal(new DataView(restoreImage(record, block).buffer).getUint32(24, true), 0x53162);
      }
    }
  }
});
