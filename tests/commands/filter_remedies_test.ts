// Each remedy of `filter` and of the shadow, followed as it is printed.

import assert from "node:assert/strict";
import { Cluster } from "../../tools/postgres/cluster.ts";
import { shadowArgs } from "../run/shadow_support.ts";
import { Site } from "../run/support.ts";
import { walsieve } from "../support/cli.ts";
import { fixtureFiles, readFolder, Scratch, segmentsOf } from "../support/fixtures.ts";
import { newestMajor, testOnOneMajor } from "../support/majors.ts";
import { assertShadows, installAmcheck, replay } from "../support/standby.ts";

async function succeeds(args: string[]) {
  const { code, stderr } = await walsieve(args);
  assert.equal(code, 0, stderr);
}

async function advises(args: string[], remedy: RegExp) {
  const { code, stderr } = await walsieve(args);
  assert.notEqual(code, 0);
  assert.match(stderr, remedy);
}

Deno.test("The remedies for filter's options and output work", async () => {
  using scratch = new Scratch();
  const files = fixtureFiles(newestMajor);
  const input = scratch.folder(files);
  const [first, second] = Object.keys(files).map((name) => `${input}/${name}`);
  const history = `${scratch.folder({ "00000002.history": new Uint8Array() })}/00000002.history`;
  const taken = scratch.folder({ [Object.keys(files)[0]]: Uint8Array.of(1) });
  const out = () => ["--out-dir", scratch.path()];
  const withState = [...out(), "--state", scratch.path()];
  await succeeds(["filter", first, ...withState, "--keep-statistics"]);
  const cases: [failing: string[], remedy: RegExp, mended: string[]][] = [
    [[input, "--out-dir", taken], /pass --force/, [input, "--out-dir", taken, "--force"]],
    [[input, "--out-dir", input], /somewhere else/, [input, ...out()]],
    [[input, ...out(), "--manifest", scratch.path()], /Leave it out/, [input, ...out()]],
    [[history], /Pass --out-dir/, [history, ...out()]],
    [[second, ...withState], /Pass --keep-statistics/, [second, ...withState, "--keep-statistics"]],
  ];
  for (const [failing, remedy, mended] of cases) {
    await advises(["filter", ...failing], remedy);
    await succeeds(["filter", ...mended]);
  }
});

testOnOneMajor(0, "The remedies that need a new standby work", async (major, t) => {
  const source = await Cluster.create(major, { archive: true });
  await using site = new Site(source);
  const archived = () => Object.keys(segmentsOf(readFolder(source.archive)));
  const since = (before: string[]) =>
    archived().filter((name) => !before.includes(name)).map((name) => `${source.archive}/${name}`);

  await t.step("CATALOG_PAGES_DROPPED", async () => {
    await installAmcheck(source);
    await source.sql("VACUUM FULL pg_namespace");
    await source.switchWal();
    const before = archived();
    await source.sql(`CREATE SCHEMA lost; SELECT pg_switch_wal(); CHECKPOINT;
      GRANT SELECT ON pg_namespace TO pg_monitor`);
    await source.switchWal();
    await advises(
      ["filter", ...since(before), "--no-siblings", "--out-dir", `${source.folder}/lost`],
      /Take a base backup for a new standby, and filter the WAL from its start with --catalog/,
    );

    const beforeBackup = archived();
    await using standby = await source.backup(["-X", "none"]);
    await source.sql("CREATE SCHEMA found");
    const end = await source.switchWal();
    const outDir = `${standby.folder}/filtered`;
    const inputs = since(beforeBackup);
    await succeeds(["filter", ...inputs, "--catalog", standby.data, "--out-dir", outDir]);
    await replay(standby, outDir, end);
    await assertShadows(source, standby);
  });

  await t.step("SHADOW_FAILED", async () => {
    const args = shadowArgs(site, "--endpos", "now");
    await succeeds(args);
    Deno.removeSync(`${site.state}/shadow/data/standby.signal`);
    await advises(shadowArgs(site), /run `walsieve drop` with the same --state and start again/);
    await succeeds(["drop", "--state", site.state]);
    await succeeds(args);
  });
});
