// Seeded DDL, several statements to a transaction, with the stream beside it, behind it or failing in it.

import assert from "node:assert/strict";
import { rotated } from "../../tools/rotation.ts";
import { until } from "../run/support.ts";
import { walsieve } from "../support/cli.ts";
import { Random, SEED } from "../support/random.ts";
import { FOLLOWED, script, SET_UP } from "./random_ddl.ts";
import { ANY_NAME, majorFor, Replica } from "./replica.ts";
import { FATAL } from "./support.ts";

const ROUNDS = 8;
const TRANSACTIONS = 20;
const WRITES = "^(CREATE|ALTER|RENAME|EXCHANGE|TRUNCATE|DROP|INSERT)";
const RULES = `commit-time-column = "committed"
  [tables.p]
  order-by = ["e", "k"]
  partition-by = "k % 2"
  types = { k = "UInt8", e = "LowCardinality(String)" }`;
const major = majorFor(SEED);
const losesKeys = rotated("keys", [true, true, false], SEED);

Deno.test(`random DDL leaves ClickHouse equal to the source (PostgreSQL ${major})`, async () => {
  await using replica = await Replica.create(major);
  const { engine, state } = replica;
  const random = new Random();
  // With a selection, renames take tables in and out, and those that come are loaded.
  const chosen = random.chance(40) ? ["a", "b", "p", "v"] : undefined;
  replica.excluded = ["secret"];
  replica.options = [
    ...["--exclude-column", "*.secret", ...ANY_NAME],
    ...random.chance(50) ? ["--drop-tables"] : [],
    ...chosen?.flatMap((name) => ["--table", `public.${name}`]) ?? [],
  ];
  if (random.chance(50)) {
    const config = `${replica.cluster.folder}/rules.toml`;
    Deno.writeTextFileSync(config, RULES);
    replica.options.push("--config", config);
  }
  await replica.sql(SET_UP);
  await replica.catchUp();

  let serial = 0;
  let names: string[] = [];
  const write = (count = TRANSACTIONS) =>
    replica.sql(script(random, (serial += count) - count, count, losesKeys));
  const failAt = async (code: number) => {
    await write();
    const [skip, isApplied] = [random.below(40), random.chance(50)];
    await engine.inject({ kind: "error", code, match: WRITES, skip, isApplied });
    const { code: exitCode, stderr } = await replica.attempt();
    assert(exitCode === 0 || stderr.includes("Injected"), stderr);
  };
  const ways = [
    write,
    () => failAt(FATAL.code),
    () => failAt(1),
    async function besideDaemon() {
      await using daemon = replica.start();
      await daemon.sees("ready");
      for (let part = 0; part < 4; part++) {
        await write(TRANSACTIONS / 4);
        if (random.chance(50)) await daemon.publishes(state, 1);
      }
      assert.equal(daemon.code, undefined, daemon.log);
    },
    async function killedInLoad() {
      const labels = names.map((name) => name.replace("_", "."));
      if (labels.length > 0) {
        await walsieve(["reload", "--state", state, ...labels], { check: true });
      }
      const match = "^(INSERT INTO \\S*_walsieve_load|EXCHANGE)";
      await engine.inject({
        kind: "silence",
        match,
        skip: random.below(3),
        isApplied: random.chance(50),
      });
      await using run = replica.start("--endpos", "now");
      await until(
        "the load",
        async () => run.code !== undefined || (await engine.history()).injected,
      );
      assert(!run.code, run.log);
      await run.kill();
      await write();
    },
  ];
  const firstWay = random.below(ways.length);
  let comparedRows = 0;
  for (let round = 0; round < ROUNDS; round++) {
    await ways[(firstWay + round) % ways.length]();
    await engine.inject();
    assert.doesNotMatch(await replica.catchUp(), /has no row with the values/);
    names = (await replica.sql(FOLLOWED)).split("\n").filter((name) =>
      chosen?.includes(name) ?? name
    );
    await replica.assertEqual(names);
    for (const name of names) comparedRows += Number(await replica.live(name, "count()"));
  }
  assert(comparedRows > 0, "every table was empty");
  const { code, stdout, stderr } = await walsieve(["verify", "--state", state, "--json"]);
  assert.equal(code, 0, stdout + stderr);
  const results = JSON.parse(stdout).tables.map(({ result }) => result);
  // It also has the roots that have lost their last partition.
  assert(results.length >= names.length && results.every((each) => each === "equal"), stdout);
});
