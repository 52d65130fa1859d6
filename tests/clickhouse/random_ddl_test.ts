// Seeded DDL, several statements to a transaction, with the stream behind it or crashing in it.

import assert from "node:assert/strict";
import { rotated } from "../../tools/rotation.ts";
import { Random, SEED } from "../support/random.ts";
import { FOLLOWED, script, SET_UP } from "./random_ddl.ts";
import { ANY_NAME, majorFor, Replica } from "./replica.ts";

const ROUNDS = 8;
const TRANSACTIONS = 20;
const WRITES = "^(CREATE|ALTER|RENAME|TRUNCATE|DROP|INSERT)";
const major = majorFor(SEED);
const losesKeys = rotated("keys", [true, false]);

Deno.test(`random DDL leaves ClickHouse equal to the source (PostgreSQL ${major})`, async () => {
  await using replica = await Replica.create(major);
  const { engine } = replica;
  const random = new Random();
  replica.options = ["--initial-load", ...random.chance(50) ? ["--drop-tables"] : []];
  if (losesKeys) replica.options.push("--old-rows");
  // With a selection, renames take tables in and out, and those that come are loaded.
  const chosen = random.chance(50) ? ["a", "b", "p"] : undefined;
  if (chosen) {
    replica.options.push(
      "-o",
      `tables=${chosen.map((name) => `public.${name}`)}`,
      ...ANY_NAME,
    );
  }
  await replica.sql(SET_UP);
  await replica.catchUp();
  let comparedRows = 0;
  for (let round = 0; round < ROUNDS; round++) {
    await replica.sql(script(random, round * TRANSACTIONS, TRANSACTIONS, losesKeys));
    if (random.chance(50)) {
      const [skip, isApplied] = [random.below(40), random.chance(50)];
      await engine.inject({ kind: "error", code: 1, match: WRITES, skip, isApplied });
      const { code, stderr } = await replica.attempt();
      assert(code === 0 || stderr.includes("Injected"), stderr);
      await engine.inject();
    }
    assert.doesNotMatch(await replica.catchUp(), /has no row with the values/);
    const names = (await replica.sql(FOLLOWED)).split("\n")
      .filter((name) => chosen?.includes(name) ?? name);
    await replica.assertEqual(names);
    for (const name of names) {
      comparedRows += Number(await replica.sql(`SELECT count(*) FROM ${name.replace("_", ".")}`));
    }
  }
  assert(comparedRows > 0, "every table was empty");
});
