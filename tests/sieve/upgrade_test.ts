// Shadows, states and output from version 0.1.0, which kept statistics and large objects.

import assert from "node:assert/strict";
import { readCursor, writeCursor } from "../../src/run/cursor.ts";
import { concat } from "../../src/base/bytes.ts";
import { Cluster } from "../../tools/postgres/cluster.ts";
import { run } from "../../tools/process.ts";
import { caughtUp, query, shadowArgs, startShadow } from "../run/shadow_support.ts";
import { Running, Site } from "../run/support.ts";
import { WALSIEVE, walsieve } from "../support/cli.ts";
import { assertSameFiles, joined, MEGABYTE, readFolder, segmentsOf } from "../support/fixtures.ts";
import { testOnOneMajor } from "../support/majors.ts";
import { installAmcheck, replay } from "../support/standby.ts";
import { extentsOf, waldump } from "../support/waldump.ts";
import { PEOPLE, SECRETS, valuesOn, WRITE_VALUES } from "./row_values.ts";
import { textsInFolder, textsInWal } from "./value_search.ts";

/** These flags give that version's output. Its states differ only in not storing them. */
const OLD = { program: WALSIEVE, flags: ["--keep-statistics", "--keep-large-objects"] };

/** Its records fill whole segments, and cross from each into the next. */
const BIG_OBJECT = `SELECT lo_from_bytea(0, string_agg(sha256(int4send(g)), ''))
  FROM generate_series(1, 110000) g;`;

function runOld(args: string[]) {
  return run(OLD.program[0], [...OLD.program.slice(1), ...args, ...OLD.flags]);
}

async function runNew(args: string[]) {
  const { code, stderr } = await walsieve(args);
  assert.equal(code, 0, stderr);
  return stderr;
}

async function forgetFlagsOfDaemon(state: string) {
  const cursor = readCursor(`${state}/cursor`);
  for (const output of Object.values(cursor.progress!.outputs)) delete output.keeps;
  await writeCursor(`${state}/cursor`, cursor);
}

async function forgetFlagsOfFilter(state: string) {
  const cursor = readCursor(`${state}/cursor`);
  const { held } = cursor.progress!.outputs;
  for (const name of ["keepStatistics", "keepLargeObjects", "heldAccess"]) delete held[name];
  await writeCursor(`${state}/cursor`, cursor);
}

testOnOneMajor(2, "Old output and new output fit together", async (major, t) => {
  await using source = await Cluster.create(major, { archive: true });
  const site = new Site(source);
  await installAmcheck(source);
  await source.sql(PEOPLE);
  await using standby = await source.backup(["-X", "none"]);
  const live = ["filter", "--source", site.conninfo, "--state", site.state];
  const piped = async (daemon: Running) => {
    const bytes = await new Response(daemon.child.stdout).bytes();
    assert.equal(await daemon.exited, 0, daemon.log);
    return bytes;
  };
  const start = await piped(new Running([...live, "--endpos", "now", ...OLD.flags], OLD.program));
  await source.sql(`ANALYZE people; ${BIG_OBJECT}`);
  const middle = await source.sql("SELECT pg_current_wal_lsn() - 1500000");
  await source.sql(`SELECT pg_switch_wal(); CHECKPOINT; ${WRITE_VALUES}`);
  const end = await source.switchWal();
  const names = Object.keys(segmentsOf(readFolder(source.archive)));
  const paths = names.map((name) => `${source.archive}/${name}`);
  const cut = names.indexOf(await source.sql(`SELECT pg_walfile_name('${middle}')`)) + 1;
  const outDir = `${source.folder}/out`;
  const last = () => readFolder(outDir)[names.at(-1)!];

  await t.step("with --state, a standby replays across the upgrade", async () => {
    const args = ["--out-dir", outDir, "--state", `${source.folder}/filter-state`];
    await runOld(["filter", ...paths.slice(0, cut), ...args]);
    await forgetFlagsOfFilter(args[3]);
    // The archiver may repeat the last call.
    for (const path of paths.slice(cut - 1)) await runNew(["filter", path, ...args]);
    assert.deepEqual(textsInWal(last(), SECRETS), []);
    await replay(standby, outDir, end);
    assert.deepEqual(await valuesOn((sql) => standby.sql(sql)), [0, 0, 0]);
  });

  await t.step("filtering again is no conflict, and --force drops the old values", async () => {
    const args = ["filter", source.archive, "--out-dir", outDir];
    const files = readFolder(outDir);
    assert.match(await runNew(args), /OUTPUT_HAS_VALUES.*--force/);
    assertSameFiles(readFolder(outDir), files);
    assert.notDeepEqual(textsInWal(joined(segmentsOf(files)), SECRETS), []);
    await runNew([...args, "--force"]);
    assert.deepEqual(textsInWal(joined(segmentsOf(readFolder(outDir))), SECRETS), []);
    assert.doesNotMatch(await runNew(args), /OUTPUT_HAS_VALUES/);
  });

  await t.step("with --source, a record that the upgrade splits stays whole", async () => {
    const args = [...live, "--endpos", middle, ...OLD.flags];
    const old = await piped(new Running(args, OLD.program));
    await forgetFlagsOfDaemon(site.state);
    const rest = await piped(new Running([...live, "--endpos", "now"]));
    // Each run starts with the segment that the one before it left unfinished.
    const output = concat([start.subarray(0, -MEGABYTE), old.subarray(0, -MEGABYTE), rest]);
    const records = extentsOf(await waldump(output));
    const originals = extentsOf(await waldump(joined(segmentsOf(readFolder(source.archive)))));
    assert(records.includes(originals.at(-1)!));
    assert.deepEqual(textsInWal(rest, SECRETS), []);
  });
});

testOnOneMajor(3, "An old shadow loses its statistics and large objects", async (major) => {
  await using site = await Site.create(major);
  const { cluster } = site;
  await installAmcheck(cluster);
  await site.sql(`${PEOPLE} ${WRITE_VALUES} VACUUM FULL pg_statistic`);
  await using old = new Running(shadowArgs(site, ...OLD.flags), OLD.program);
  await old.sees("ready");
  await site.sql(`${WRITE_VALUES} CLUSTER pg_largeobject USING pg_largeobject_loid_pn_index`);
  const oldUrl = await caughtUp(site, old);
  const onSource = await valuesOn((sql) => site.sql(sql));
  assert.deepEqual(await valuesOn((sql) => query(cluster, oldUrl, sql)), onSource);
  await old.stop();
  await forgetFlagsOfDaemon(site.state);
  const files = `${site.state}/shadow/data/base`;

  await using daemon = startShadow(site);
  await site.sql("ANALYZE people; CHECKPOINT");
  const url = await caughtUp(site, daemon);
  // The shadow's own timer would bring this restartpoint within half a minute.
  await query(cluster, url, "CHECKPOINT").catch(() => {});
  await daemon.sees("purged");
  await daemon.reaches("the restart", () => site.published.shadow!.restarts! > 0);
  await site.sql(`${WRITE_VALUES} VACUUM FULL pg_statistic_ext_data`);
  await site.crashShadow(daemon);
  await caughtUp(site, daemon);
  assert.deepEqual(await valuesOn((sql) => query(cluster, url, sql)), [0, 0, 0]);
  await daemon.stop();
  assert.deepEqual(textsInFolder(files, SECRETS), []);
  assert.doesNotMatch(await runNew(shadowArgs(site, "--endpos", "now")), /Removed/);
});
