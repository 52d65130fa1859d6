// With no catalog, a file that cannot be told stops the run, and none of its row values get out.

import assert from "node:assert/strict";
import { Cluster } from "../../tools/postgres/cluster.ts";
import { archivedFrom, openSession } from "../catalog/support.ts";
import { walsieve } from "../support/cli.ts";
import { joined, MEGABYTE, readFolder, segmentsOf } from "../support/fixtures.ts";
import { testOnOneMajor } from "../support/majors.ts";
import { faultOf, runFilter, sieve } from "../support/sieve.ts";
import { installAmcheck, replay } from "../support/standby.ts";
import { PEOPLE, SECRETS, valuesOn, WRITE_VALUES } from "./row_values.ts";
import { textsInWal } from "./value_search.ts";

const CODE = "CATALOG_PAGES_DROPPED";

/** The paths of the segments that some work writes. */
async function walOf(source: Cluster, work: () => Promise<unknown>) {
  await source.switchWal();
  const before = archivedFrom(source);
  await work();
  await source.switchWal();
  const names = Object.keys(archivedFrom(source)).filter((name) => !(name in before));
  return names.map((name) => `${source.archive}/${name}`);
}

/** Checks that a run stops, and that one segment alone, which only gets a warning, has no value. */
async function assertStops(inputs: string[], message: RegExp) {
  const wal = joined(Object.fromEntries(inputs.map((path) => [path, Deno.readFileSync(path)])));
  assert.match((await faultOf(sieve(wal), CODE)).message, message);
  assert.equal(wal.length, MEGABYTE);
  const { output, warnings } = await runFilter(inputs, { siblings: false });
  assert(JSON.stringify(warnings).includes(CODE));
  assert.deepEqual(textsInWal(output, SECRETS), []);
}

testOnOneMajor(
  2,
  "With no catalog, an earlier rewrite stops a run",
  async (major, t) => {
    await using source = await Cluster.create(major, { archive: true });
    await installAmcheck(source);
    await source.sql(`${PEOPLE} ${WRITE_VALUES} VACUUM FULL pg_class`);
    await using standby = await source.backup(["-X", "none"]);
    const moved = /catalog of database 5 was rewritten before this WAL/;
    const unknown = /could be a system catalog's or hold row values/;
    const cases: [string, RegExp][] = [
      ["VACUUM FULL pg_statistic", unknown],
      ["VACUUM FULL pg_statistic_ext_data", unknown],
      ["VACUUM FULL pg_largeobject", unknown],
      ["REINDEX TABLE pg_statistic", moved],
      ["VACUUM FULL people", moved],
      ["BEGIN; SAVEPOINT a; CREATE TABLE empty (); COMMIT", moved],
    ];
    for (const [script, message] of cases) {
      await t.step(script, async () => {
        await assertStops(await walOf(source, () => source.sql(script)), message);
      });
    }

    await t.step("work that a standby can follow does not stop it", async () => {
      const script = `BEGIN; CREATE TABLE undone (); ROLLBACK; INSERT INTO people TABLE people;
      \\c template1
      CREATE TABLE elsewhere ()`;
      const inputs = await walOf(source, () => source.sql(script));
      assert.deepEqual((await runFilter(inputs, { siblings: false })).warnings, []);
    });

    await t.step("a state remembers the new file until the commit", async () => {
      const script = "BEGIN; CREATE TABLE late (); SELECT pg_switch_wal(); COMMIT";
      const [first, second] = await walOf(source, () => source.sql(script));
      const [outDir, stateDir] = [`${source.folder}/out`, `${source.folder}/state`];
      await runFilter([first], { outDir, stateDir, siblings: false });
      await faultOf(runFilter([second], { outDir, stateDir, siblings: false }), CODE);
    });

    for (const [n, rewrite] of ["VACUUM FULL pg_attribute", "REINDEX TABLE pg_class"].entries()) {
      await t.step(`a new table after ${rewrite}`, async () => {
        await source.sql(`CREATE DATABASE d${n} STRATEGY file_copy;\n\\c d${n}\n${rewrite}`);
        const inputs = await walOf(source, () => source.sql("CREATE TABLE fresh ()", `d${n}`));
        await assertStops(inputs, /was rewritten before this WAL/);
      });
    }

    await t.step("the remedy works", async () => {
      await source.sql(WRITE_VALUES);
      const end = await source.switchWal();
      const outDir = `${standby.folder}/filtered`;
      const label = Deno.readTextFileSync(`${standby.data}/backup_label`);
      const first = /\(file (\w+)\)/.exec(label)![1];
      const inputs = Object.keys(archivedFrom(source)).filter((name) => name >= first)
        .map((name) => `${source.archive}/${name}`);
      const args = ["filter", ...inputs, "--catalog", standby.data, "--out-dir", outDir];
      const { code, stderr } = await walsieve(args);
      assert.equal(code, 0, stderr);
      assert.deepEqual(textsInWal(joined(segmentsOf(readFolder(outDir))), SECRETS), []);
      await replay(standby, outDir, end);
      assert.deepEqual(await valuesOn((sql) => standby.sql(sql)), [0, 0, 0]);
    });
  },
);

testOnOneMajor(3, "With no catalog, an unreadable pg_class update passes no row", async (major) => {
  const settings = { full_page_writes: "off", wal_log_hints: "off" };
  await using source = await Cluster.create(major, { archive: true, settings });
  // Each update must fit on its old row's page, or the WAL has the whole row.
  await source.sql(`CREATE TABLE taxes (tax text); CREATE TABLE keyed (tax text PRIMARY KEY);
    INSERT INTO keyed VALUES ('SECRET_' || 'TAX_NUMBER'); VACUUM pg_class`);

  const refilled = await walOf(source, () =>
    source.sql(`BEGIN; TRUNCATE taxes; LOCK pg_description;
      INSERT INTO taxes TABLE keyed; COMMIT`));
  const { output } = await runFilter(refilled, { siblings: false });
  assert.deepEqual(textsInWal(output, SECRETS), []);

  await using session = await openSession(source);
  const rebuilt = await walOf(source, async () => {
    await session.sql("BEGIN; LOCK pg_seclabel");
    await source.sql("REINDEX TABLE keyed");
    await session.sql("COMMIT");
  });
  await assertStops(rebuilt, /could be a system catalog's or hold row values/);
});
