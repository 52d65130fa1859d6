import assert from "node:assert/strict";
import { classify } from "../../src/commands/classify.ts";
import { walsieve } from "../support/cli.ts";
import { flipBit } from "../support/compression.ts";
import { fixtureFiles, fixtureFolder, joined } from "../support/fixtures.ts";
import { newestMajor } from "../support/majors.ts";

const folder = fixtureFolder(newestMajor);

for (const by of ["class", "rmgr", "record", "relation"] as const) {
  Deno.test(`classify --by ${by} prints the same counts as JSON and as a table`, async () => {
    const { total, groups } = await classify({ inputs: [folder], by });
    const [json, table] = await Promise.all([
      walsieve(["classify", "--by", by, "--json"], { input: joined(fixtureFiles(newestMajor)) }),
      walsieve(["classify", folder, ...by === "class" ? [] : ["--by", by]]),
    ]);
    assert.deepEqual([json.code, json.stderr, table.code, table.stderr], [0, "", 0, ""]);
    const report = JSON.parse(json.stdout);
    assert.deepEqual(report, { ...report, major: newestMajor, by, total, groups });
    const [head, ...rows] = table.stdout.trimEnd().split("\n").map((line) => line.split(/ {2,}/));
    assert.deepEqual(head, [by, "records", "kept", "images", "bytes", "share"]);
    assert.deepEqual(
      rows.map((
        [name, ...counts],
      ) => [name, ...counts.slice(0, 2).map((n) => +n.replace(",", ""))]),
      [...groups, { name: "total", ...total }].map((row) => [row.name, row.records, row.kept]),
    );
    const share = groups[0].bytes / total.bytes;
    assert.equal(rows[0][5], `${(100 * share).toFixed(1)}%`);
    assert(Math.abs(rows[0][6].length - 20 * share) < 1, rows[0][6]);
  });
}

Deno.test("classify prints no counts for damaged WAL", async () => {
  const input = flipBit(joined(fixtureFiles(newestMajor)), 8 * 44);
  const { code, stdout, stderr } = await walsieve(["classify", "--json"], { input });
  assert.match(stderr, /WAL_BAD_CRC.*\n {2}at standard input, offset 40, LSN /);
  assert.deepEqual([code, stdout], [1, ""]);
});
