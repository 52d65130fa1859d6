// Whoever applies the default lines of `stream --initial-load` holds what the source holds.

import assert from "node:assert/strict";
import { Site } from "../run/support.ts";
import { testOnOneMajor } from "../support/majors.ts";
import { Random } from "../support/random.ts";
import { Consumer, selected } from "./consumer.ts";
import { randomTransaction, REPLENISH, SET_UP } from "./random_workload.ts";

const ROUNDS = Number(Deno.env.get("WALSIEVE_ROUNDS") ?? 6);
const TRANSACTIONS = 20;
const NAMES = ["a", "c", "p", "p2", "m"];

const CASES = [
  { format: "deltaflood", options: [] },
  { format: "wal2json", options: [] },
  { format: "deltaflood", options: [`tables=${NAMES}`, "full-name"], names: NAMES },
  {
    format: "wal2json",
    options: [
      `add-tables=${NAMES.map((name) => `*.${name}`)}`,
      "format-version=1",
      "include-default",
    ],
    names: NAMES,
  },
];

for (const [turn, { format, options, names }] of CASES.entries()) {
  const title = `${format} lines of ${names ? "some" : "all"} tables mirror random DML and DDL`;
  testOnOneMajor(turn, title, async (major) => {
    const random = new Random(major * 10 + turn);
    await using site = await Site.create(major);
    await site.sql(SET_UP);
    await site.sql(REPLENISH);
    const args = ["--initial-load", "--format", format, ...options.flatMap((each) => ["-o", each])];
    const work = () => {
      const transactions = Array.from({ length: TRANSACTIONS }, () => randomTransaction(random));
      return site.sql([REPLENISH, ...transactions].join("\n"));
    };
    await site.catchUp(...args);
    let rowCount = 0;
    for (let round = 0; round < ROUNDS; round++) {
      // Loads meet the DDL in two ways: far ahead of a stream that is behind, and while it runs.
      await work();
      if (round % 2 === 1) {
        await using daemon = site.start(...args);
        await daemon.sees("connected");
        await work();
        await (random.chance(50) ? daemon.kill() : daemon.stop());
      }
      await site.catchUp(...args);
      const { contents } = new Consumer(format, Deno.readTextFileSync(site.file));
      const hasSchemas = format === "wal2json" || options.includes("full-name");
      assert.deepEqual(contents, await selected(site.cluster, hasSchemas, names), `round ${round}`);
      rowCount += contents.length;
    }
    assert(rowCount > 0, "The workload left no rows to compare");
  });
}
