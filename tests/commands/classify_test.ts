import assert from "node:assert/strict";
import { classify, type Grouping } from "../../src/commands/classify.ts";
import { fixtureFiles, fixtureFolder, joined, readFolder } from "../support/fixtures.ts";
import { newestMajor, testOnEachMajor } from "../support/majors.ts";
import { sieve } from "../support/sieve.ts";
import { assertFiltered, runWaldump } from "../support/waldump.ts";

const STATS_LINE = /^(\S+) +(\d+) \(.*?\) +\d+ \(.*?\) +(\d+) \(.*?\) +(\d+) \(/gm;
const report = (major: number, by: Grouping) => classify({ inputs: [fixtureFolder(major)], by });

testOnEachMajor("Counts by type are those of pg_waldump --stats", async (major) => {
  const wal = joined(fixtureFiles(major));
  for (const [by, option] of [["rmgr", "--stats"], ["record", "--stats=record"]] as const) {
    const lines = [...(await runWaldump(wal, [option])).matchAll(STATS_LINE)];
    const expected = lines.filter((line) => line[2] !== "0").map((line) => line.slice(1).join(" "));
    const { groups } = await report(major, by);
    const found = groups.map((g) => [g.name, g.records, g.image_bytes, g.bytes].join(" "));
    assert.deepEqual(found.sort(), expected.sort());
    assert.deepEqual(groups, groups.toSorted((a, b) => b.bytes - a.bytes));
  }
});

testOnEachMajor("Counts by class and relation agree with the filter", async (major) => {
  const wal = joined(fixtureFiles(major));
  const records = await assertFiltered(wal, (await sieve(wal)).output);
  const countsOf = (chosen: typeof records) => {
    const size = (some: typeof records) => some.reduce((sum, { length }) => sum + length, 0);
    const kept = chosen.filter(({ isKept }) => isKept);
    return {
      records: chosen.length,
      bytes: size(chosen),
      kept: kept.length,
      kept_bytes: size(kept),
    };
  };
  const assertCounts = (found: object | undefined, chosen: typeof records) =>
    assert.deepEqual(found, { ...found, ...countsOf(chosen) });
  const classes = Object.groupBy(
    records,
    ({ files, isKept }) =>
      files.length ? isKept ? "catalog" : "user" : isKept ? "special" : "empty",
  );
  const byClass = await report(major, "class");
  assert.equal(byClass.groups.length, 4);
  for (const group of byClass.groups) assertCounts(group, classes[group.name as "user"]!);
  const { total, groups } = await report(major, "relation");
  assertCounts(total, records);
  const named = (name: string) => groups.find((group) => group.name === name);
  assertCounts(named("(no relation)"), records.filter(({ files }) => files.length === 0));
  // The first user file to be written with heap inserts is the sample's table.
  const [table] = records.find(({ type, isKept }) => type === "INSERT+INIT" && !isKept)!.files;
  assertCounts(
    groups.find(({ name }) => /\.doc$/.test(name)),
    records.filter(({ files }) => files[0] === table),
  );
});

Deno.test("One segment among its siblings counts only its own records", async () => {
  const folder = fixtureFolder(newestMajor);
  let bytes = 0;
  for (const name in readFolder(folder)) {
    bytes += (await classify({ inputs: [`${folder}/${name}`], by: "class", siblings: true })).total
      .kept_bytes;
  }
  assert.equal(bytes, (await report(newestMajor, "class")).total.kept_bytes);
});
