import assert from "node:assert/strict";
import { pathToFileURL } from "node:url";
import { Scratch } from "../support/fixtures.ts";
import { runRounds } from "./harness.ts";

/** Runs a target that does this in its third round. */
async function faultsOf(statement: string, deadlineSeconds?: number) {
  using scratch = new Scratch();
  const path = `${scratch.root}/target.js`;
  Deno.writeTextFileSync(
    path,
    `let count = 0; export default () => () => { if (++count === 3) { ${statement} } return "ok" }`,
  );
  const { faults } = await runRounds(pathToFileURL(path), {
    first: 10,
    rounds: 5,
    deadlineSeconds,
  });
  return faults.map(({ round, error }) => `${round} ${error}`).join();
}

Deno.test("the fuzzer names the round that throws, allocates too much, dies or hangs", async () => {
  assert.match(await faultsOf("null.field"), /^12 TypeError/);
  assert.match(await faultsOf("globalThis.kept = new Uint8Array(2 ** 29)"), /^12 .*It allocates/);
  assert.match(await faultsOf("console.error('dying'); Deno.exit(3)"), /^12 dying/);
  const sleep = "Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0)";
  assert.equal(await faultsOf(sleep, 3), "12 It hangs");
});
