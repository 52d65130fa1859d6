// The process that harness.ts watches. It writes each round's number to a file before starting it.

import assert from "node:assert/strict";
import { Random } from "../support/random.ts";
import type { Prepare, Report } from "./harness.ts";

/** What one round may add in buffers, which V8's limit on the heap does not count. */
const MAX_BUFFER_BYTES = 256 * 2 ** 20;

const [target, first, rounds, progressPath, folder] = Deno.args;
const progress = Deno.openSync(progressPath, { write: true });
const tryOne = await ((await import(target)).default as Prepare)(folder);
const outcomes: Report["outcomes"] = {};
const faults = new Map<string, Report["faults"][number]>();

for (let round = Number(first); round < Number(first) + Number(rounds); round++) {
  progress.seekSync(0, Deno.SeekMode.Start);
  progress.writeSync(new TextEncoder().encode(`${round}`));
  const random = new Random(round);
  // The first numbers from neighbouring salts are alike.
  for (let count = 0; count < 4; count++) random.below(1);
  try {
    const before = Deno.memoryUsage().external;
    const outcome = await tryOne(random);
    const allocated = Deno.memoryUsage().external - before;
    assert(allocated < MAX_BUFFER_BYTES, `It allocates ${allocated} bytes`);
    outcomes[outcome] = (outcomes[outcome] ?? 0) + 1;
  } catch (thrown) {
    const error = `${(thrown as Error).stack ?? thrown}`;
    const place = error.match(/file:\S+/g)?.slice(0, 2).join() ?? error;
    if (!faults.has(place)) faults.set(place, { round, error });
  }
}
console.log(JSON.stringify({ outcomes, faults: [...faults.values()] }));
Deno.exit(0);
