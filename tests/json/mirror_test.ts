// Whoever applies the lines of `stream --format json --initial-load` holds what the source holds.

import assert from "node:assert/strict";
import { walsieve } from "../support/cli.ts";
import { randomTransaction, REPLENISH, SET_UP } from "../lines/random_workload.ts";
import { Site } from "../run/support.ts";
import { testOnOneMajor } from "../support/majors.ts";
import { Random } from "../support/random.ts";
import { applied, linesOf, selected } from "./support.ts";

const ROUNDS = Number(Deno.env.get("WALSIEVE_ROUNDS") ?? 4);
const TRANSACTIONS = 30;

/** The random workload's tables all have keys, and its roots seldom change. */
const MORE = `INSERT INTO keyless SELECT g % 3, big(200 + g % 2) FROM generate_series(1, 9) g;
  UPDATE keyless SET n = n + 1 WHERE ctid = (SELECT min(ctid) FROM keyless);
  DELETE FROM keyless WHERE n > 1;
  INSERT INTO leaf SELECT max(id) + 1 FROM leaf;`;
const MOVES = [
  "ALTER TABLE tree ATTACH PARTITION leaf DEFAULT",
  "ALTER TABLE tree RENAME TO bush",
  "ALTER TABLE bush DETACH PARTITION leaf; ALTER TABLE bush RENAME TO tree",
];

testOnOneMajor(3, "json lines mirror random DML and DDL", async (major) => {
  const random = new Random(major);
  await using site = await Site.create(major);
  await site.sql(`${SET_UP} CREATE TABLE keyless (n int, body text);
    CREATE TABLE tree (id int) PARTITION BY RANGE (id); CREATE TABLE leaf AS SELECT 1 AS id`);
  await site.sql(REPLENISH);
  const args = ["--initial-load", "--format", "json"];
  let moves = 0;
  const work = () => {
    const transactions = Array.from({ length: TRANSACTIONS }, () => randomTransaction(random));
    const move = `${MOVES[moves++ % MOVES.length]};`;
    return site.sql([REPLENISH, MORE, move, ...transactions, MORE].join("\n"));
  };
  await site.catchUp(...args);
  for (let round = 0; round < ROUNDS; round++) {
    await work();
    if (round % 2 === 1) {
      await using daemon = site.start(...args);
      await daemon.sees("connected");
      await work();
      await daemon.kill();
    }
    await site.catchUp(...args);
    const held = applied(linesOf(Deno.readFileSync(site.file)));
    assert.deepEqual(held, await selected(site.cluster), `round ${round}`);
  }
  const { code, stderr } = await walsieve(site.args("stream", "--endpos=now", "--format=wal2json"));
  assert.equal(code, 2);
  assert.match(stderr, /Expected lines in the format wal2json in .*, found json/);
});
