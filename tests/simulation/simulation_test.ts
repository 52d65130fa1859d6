import assert from "node:assert/strict";
import { rotated } from "../../tools/rotation.ts";
import { SEED } from "../support/random.ts";
import { simulate } from "./simulation.ts";
import { World } from "./world.ts";

/** One seed to replay, with its whole trace. */
const REPLAYED = Deno.env.get("WALSIEVE_SIMULATION_SEED");
const SEED_COUNT = Number(Deno.env.get("WALSIEVE_SIMULATION_SEEDS") ?? 200);
const FIRST_SEED = rotated("simulation", [...Array(65536).keys()]) * 10_000;

/** Each of these happens in a tenth of the seeds or more, so a run that lacks one tests too little. */
const EVENTS = [
  "kill",
  "stop",
  "power cut",
  "disk fault",
  "destination fault",
  "background fault",
  "stall",
  "commits lost",
  "repeat",
  "commit checkpoint",
  "maintenance",
  "end position",
  "timeline",
  "TIMELINE_REWOUND",
  "fork refused",
];

async function run(seed: number) {
  using world = new World(seed);
  try {
    await simulate(world);
  } catch (cause) {
    const command = `WALSIEVE_SEED=${SEED} WALSIEVE_SIMULATION_SEED=${seed} ` +
      "deno task test tests/simulation";
    const trace = world.trace.slice(REPLAYED ? 0 : -30).join("\n");
    throw new Error(`Seed ${seed}: ${cause.message}\n${trace}\nTo replay it: ${command}`, {
      cause,
    });
  }
  return world;
}

if (REPLAYED) {
  Deno.test(`Seed ${REPLAYED} keeps the checkpoint protocol`, async () => {
    console.log((await run(Number(REPLAYED))).trace.join("\n"));
  });
} else {
  Deno.test(`${SEED_COUNT} seeds from ${FIRST_SEED} on keep the checkpoint protocol`, async () => {
    const seen = new Set<string>();
    for (let seed = FIRST_SEED; seed < FIRST_SEED + SEED_COUNT; seed++) {
      for (const event of (await run(seed)).seen) seen.add(event);
    }
    assert.deepEqual(EVENTS.filter((event) => !seen.has(event)), []);
  });

  Deno.test("A seed gives the same trace each time, and another seed gives another", async () => {
    const traces = [];
    for (let seed = FIRST_SEED; seed < FIRST_SEED + 5; seed++) {
      const { trace } = await run(seed);
      assert.deepEqual((await run(seed)).trace, trace);
      traces.push(trace.join());
    }
    assert.equal(new Set(traces).size, traces.length);
  });
}
