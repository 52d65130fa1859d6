// The output of `filter` is no more open than its input.

import assert from "node:assert/strict";
import { WALSIEVE, walsieve } from "../support/cli.ts";
import { run } from "../../tools/process.ts";
import { fixtureFiles, readFolder, Scratch } from "../support/fixtures.ts";
import { newestMajor } from "../support/majors.ts";
import { runFilter } from "../support/sieve.ts";

const SEGMENTS = fixtureFiles(newestMajor);
const NAMES = Object.keys(SEGMENTS);
const HISTORY = { "00000002.history": new TextEncoder().encode("1\tF/0\tno reason\n") };

function modeOf(path: string) {
  return (Deno.statSync(path).mode! & 0o777).toString(8);
}

/** The folder's mode, then each mode that a file in it has. */
function modesIn(folder: string) {
  const names = Object.keys(readFolder(folder));
  assert(names.length > 1);
  return [modeOf(folder), ...new Set(names.map((name) => modeOf(`${folder}/${name}`)))];
}

function inputWith(scratch: Scratch, mode: number) {
  const folder = scratch.folder({ ...SEGMENTS, ...HISTORY });
  for (const name of Object.keys(readFolder(folder))) Deno.chmodSync(`${folder}/${name}`, mode);
  return folder;
}

/** With this umask, only walsieve narrows the modes. */
function withOpenUmask() {
  const before = Deno.umask(0);
  return { [Symbol.dispose]: () => void Deno.umask(before) };
}

Deno.test("Segments, manifests, history files and new folders take the input's mode", async () => {
  using _ = withOpenUmask();
  using scratch = new Scratch();
  const cases = [[0o600, "700", "600"], [0o440, "750", "640"], [0o644, "755", "644"]] as const;
  for (const [mode, ...expected] of cases) {
    const parent = scratch.path();
    await runFilter([inputWith(scratch, mode)], { outDir: `${parent}/out/` });
    assert.deepEqual(modesIn(`${parent}/out`), expected);
    assert.equal(modeOf(parent), expected[0]);
    assert("00000002.history" in readFolder(`${parent}/out`));
  }
  const manifest = scratch.path();
  await runFilter([`${inputWith(scratch, 0o600)}/${NAMES[0]}`], { manifest });
  assert.equal(modeOf(manifest), "600");
});

Deno.test("What the input allows its own group, the output allows no other", async () => {
  using _ = withOpenUmask();
  using scratch = new Scratch();
  const input = inputWith(scratch, 0o640);
  // Root can give a file to any group. Another user needs a second group for this test.
  const groups = (await run("id", ["-G"])).stdout.trim().split(" ").map(Number);
  const other = Deno.uid() === 0 ? 65534 : groups.find((gid) => gid !== Deno.gid());
  assert(other !== undefined, "This test needs root, or a user with two groups");
  for (const name of Object.keys(readFolder(input))) {
    Deno.chownSync(`${input}/${name}`, null, other);
  }
  const outDir = scratch.path();
  await runFilter([input], { outDir });
  assert.deepEqual(modesIn(outDir), ["700", "600"]);
});

Deno.test("A segment that a state has held keeps its own input's mode", async () => {
  using _ = withOpenUmask();
  using scratch = new Scratch();
  const input = inputWith(scratch, 0o644);
  Deno.chmodSync(`${input}/${NAMES[0]}`, 0o600);
  const [outDir, stateDir] = [scratch.path(), scratch.path()];
  const { held } = await runFilter([`${input}/${NAMES[0]}`], { outDir, stateDir });
  assert.equal(held, NAMES[0]);
  for (const name of NAMES.slice(1)) await runFilter([`${input}/${name}`], { outDir, stateDir });
  assert.equal(modeOf(`${outDir}/${NAMES[0]}`), "600");
  assert.equal(modeOf(`${outDir}/${NAMES.at(-1)}`), "644");
  assert.deepEqual(modesIn(stateDir), ["700", "600"]);
});

Deno.test("Output from a pipe is private, unless --out-mode says otherwise", async () => {
  using _ = withOpenUmask();
  using scratch = new Scratch();
  const segment = `${inputWith(scratch, 0o644)}/${NAMES[0]}`;
  const cases = [[[], "700", "600"], [["--out-mode", "0640"], "750", "640"]] as const;
  for (const [options, ...expected] of cases) {
    const outDir = scratch.path();
    const command = [...WALSIEVE, "filter", "--out-dir", outDir, ...options];
    await run("sh", ["-c", 'cat "$0" | "$@"', segment, ...command]);
    assert.deepEqual(modesIn(outDir), expected);
  }
  const { code, stderr } = await walsieve(["filter", segment, "--out-mode", "rw"]);
  assert.equal(code, 2);
  assert.match(stderr, /Expected an octal mode/);
});
