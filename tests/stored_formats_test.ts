// What releases have stored must open in this one. tools/format_fixtures.ts made each folder.

import assert from "node:assert/strict";
import { cpSync, existsSync } from "node:fs";
import { clearShadow } from "../src/destinations/shadow/shadow.ts";
import { StateFolder } from "../src/run/state_folder.ts";
import { duckdb } from "../tools/duckdb.ts";
import { fromRoot } from "../tools/root.ts";
import { followed, streamsOf, unpackStreams } from "../tools/stored_streams.ts";
import { walsieve } from "./support/cli.ts";
import { assertSameBytes, Scratch } from "./support/fixtures.ts";

const STREAMED = "_table\titem\t_action\tinsert\tid\t2\tname\tstreamed\tprice\t5\n";
const LATER = "_table\titem\t_action\tupdate\tid\t1\tname\tlater\tprice\t5\n";

for (const { name } of Deno.readDirSync(fromRoot("fixtures/formats"))) {
  const test = (title: string, body) =>
    Deno.test(`formats ${name}: ${title}`, async () => {
      using scratch = new Scratch();
      const cwd = scratch.path();
      cpSync(fromRoot(`fixtures/formats/${name}`), cwd, { recursive: true });
      const names = Array.from(Deno.readDirSync(cwd), ({ name }) => name).sort();
      const [first, second] = names.filter((file) => file.endsWith(".gz"));
      const run = async (...args: string[]) => (await walsieve(args, { cwd, check: true })).stdout;
      const rows = (catalog: string) =>
        run("changes", first, second, "--catalog", catalog, "-o", "include-xids=off");
      await body({ cwd, first, second, run, rows });
    });

  test("the snapshot gives rows", async ({ rows }) => {
    assert.equal(await rows("snapshot"), STREAMED + LATER);
  });

  test("a stream's state tells its position, and its mirror goes on from there", async (given) => {
    const status = JSON.parse(await given.run("status", "--state", "stream-state", "--json"));
    const state = await StateFolder.open(`${given.cwd}/stream-state`);
    state.close();
    const { points: [{ lsn }], outputs } = state.cursor!.progress!;
    assert.equal(state.loadMirror(lsn).cluster.systemId, BigInt(status.system_id));
    assert.deepEqual([status.command, outputs.load?.copiesRows], ["stream", true]);
    const mirror = `stream-state/mirror-${lsn.toString(16).toUpperCase().padStart(16, "0")}`;
    assert.equal(await given.rows(mirror), LATER);
  });

  test("a filter's state takes the next segment", async ({ cwd, first, second, run }) => {
    await run("filter", second, "--state", "filter-state", "--out-dir", "resumed");
    await run("filter", first, second, "--catalog", "snapshot", "--out-dir", "whole");
    const output = (folder: string) => Deno.readFileSync(`${cwd}/${folder}/${second.slice(0, 24)}`);
    assertSameBytes(output("resumed"), output("whole"));
  });

  test("a manifest has today's fields and values", async ({ cwd, first, run }) => {
    await run("filter", first, "--catalog", "snapshot", "--out-dir", "out");
    const parse = (path: string) => JSON.parse(Deno.readTextFileSync(`${cwd}/${path}`));
    assert.partialDeepStrictEqual(parse(`out/${first.slice(0, 24)}.json`), parse("manifest.json"));
  });

  // Version 0.1.0 has no such archive. In upgrade_test.ts, its own code stores the same things.
  const streams = fromRoot(`fixtures/formats/${name}/streams.tar.xz`);
  if (existsSync(streams)) {
    Deno.test(`formats ${name}: each destination goes on`, () => assertStreamsGoOn(streams));
  }
}

async function assertStreamsGoOn(archive: string) {
  await using stack = new AsyncDisposableStack();
  const [cluster, engine] = (await unpackStreams(archive)).map((each) => stack.use(each));
  stack.defer(() => clearShadow(`${cluster.folder}/lines/shadow`));
  // The long value is not in this update's WAL, so it must come from the shadow or the chunk store.
  await cluster.sql("UPDATE item SET n = 1 WHERE id = 1");
  for (const args of Object.values(streamsOf(cluster, engine))) {
    const { stderr } = await walsieve([...args, "--endpos", "now"], { check: true });
    assert.doesNotMatch(stderr, /Loading/);
  }

  const lines = Deno.readTextFileSync(`${cluster.folder}/lines.jsonl`).trim().split("\n")
    .map((line) => JSON.parse(line).after).filter((row) => row?.id);
  const expected = ["1 20000 null", "2 8 null", "1 20000 1"];
  assert.deepEqual(lines.map(({ id, body, n }) => `${id} ${body.length} ${n}`), expected);
  assert.equal(
    await engine.sql("SELECT id, length(body), n FROM copy.item FINAL ORDER BY id"),
    "1\t20000\t1\n2\t8\t\\N",
  );
  const files = `'${cluster.folder}/lake/**/*.parquet'`;
  const logged = await duckdb(`SELECT id, n FROM ${files} WHERE id > 0 ORDER BY _position`);
  assert.deepEqual(logged.map(({ id, n }) => `${id} ${n}`), ["1 null", "2 null", "1 1"]);
  assert.deepEqual(await followed(cluster), ["1"]);
}
