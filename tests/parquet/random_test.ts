// Random DML and DDL, with kills. The docs' queries must give what the source has, and what it had.

import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { pause } from "../../src/base/waiting.ts";
import { RUNS_ALL } from "../../tools/rotation.ts";
import { withLevel } from "../destinations/levels.ts";
import { Running, Site } from "../run/support.ts";
import { walsieve } from "../support/cli.ts";
import { testOnOneMajor } from "../support/majors.ts";
import { Random } from "../support/random.ts";
import {
  assertEachOnce,
  filesIn,
  type Question,
  type Row,
  statesOf,
  tableFolder,
} from "./support.ts";
import { SET_UP, Workload } from "./workload.ts";

const ROUNDS = RUNS_ALL ? 30 : 4;

interface Expectation extends Question {
  readonly rows: string[];
}

/** PostgreSQL and DuckDB spell an array with other brackets. No value here needs its exact text. */
function spelt(rows: Row[]) {
  return rows.map((row) => {
    const entries = Object.entries(row).filter(([name]) => !name.startsWith("_exact_"));
    return entries.map(([name, value]) => `${name}=${value?.replace(/^\{(.*)\}$/, "[$1]")}`).join();
  }).sort();
}

testOnOneMajor(1, "The state of each table, now and earlier, equals the source", async (major) => {
  await using site = await Site.create(major, withLevel(major));
  const lake = `${site.state}-lake`;
  const random = new Random(major);
  const workload = new Workload(random);
  const args = site.args("stream", "--parquet", lake, "--parquet-seconds", "1");
  const expectations: Expectation[] = [];

  /** Notes what the source has now. A table that is gone must have no rows. */
  async function look() {
    const moment = await site.sql("SELECT now()");
    for (const name of "abcde") {
      const table = workload.tables.get(name);
      const folder = tableFolder(lake, name);
      if (!table && !existsSync(folder)) continue;
      const text = table && await site.sql(`SELECT coalesce(json_agg(
        (SELECT json_object_agg(key, value) FROM json_each_text(row_to_json(r)))), '[]') FROM ${name} r`);
      const rows = spelt(JSON.parse(text ?? "[]"));
      expectations.push({ folder, moment, query: table?.hasKey ? "keyed" : "keyless", rows });
    }
  }

  async function assertHolds(expected: readonly Expectation[]) {
    const states = await statesOf(expected);
    for (const [index, { rows, folder, moment }] of expected.entries()) {
      assert.deepEqual(spelt(states[index]), rows, `${folder} at ${moment}`);
    }
  }

  /** A load is ahead of the stream, and may itself call for another once the stream has passed it. */
  async function catchUp() {
    while (/Loading/.test((await walsieve([...args, "--endpos", "now"], { check: true })).stderr));
  }

  const work = (count: number, ddlPercent: number) =>
    site.sql(Array.from({ length: count }, () => workload.transaction(ddlPercent)).join("\n"));

  await site.sql(SET_UP + workload.start());
  for (let round = 0; round < ROUNDS; round++) {
    await using daemon = new Running(args);
    await work(10, 35);
    if (round % 2 === 1) await daemon.sees("ready");
    for (let step = random.below(6); step >= 0; step--) {
      await work(5, 35);
      await pause(random.below(150));
    }
    await daemon.kill();
    await work(10, 10);
    await catchUp();
    const start = expectations.length;
    await look();
    await assertHolds(expectations.slice(start).map((each) => ({ ...each, moment: undefined })));
  }
  await assertHolds(expectations);
  await assertEachOnce(lake);
  assert.deepEqual(filesIn(lake).filter((path) => !/\.(parquet|json)$/.test(path)), []);
  assert(workload.counts.size >= 16, [...workload.counts.keys()].join());
});
