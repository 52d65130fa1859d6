import assert from "node:assert/strict";
import { ensureDeno1, UNSTABLE_FLAGS } from "../tools/compile/deno1/build.ts";
import { run } from "../tools/process.ts";
import { fromRoot } from "../tools/root.ts";
import { Scratch } from "./support/fixtures.ts";

/** Deno's threads for blocking calls are all kept waiting, as those of an overloaded machine are. */
const SCRIPT = `import "./shim.js";
const open = (name) => Deno.openSync(name, { read: true, write: true, create: true });
const taken = open("taken");
taken.lockSync(true);
for (let count = 0; count < 100; count++) open("taken").lock(true);

const [first, second, third] = [open("free"), open("free"), open("free")];
second.writeSync(new Uint8Array(7));
const results = { free: await second.tryLock(true), taken: await first.tryLock(false) };
results.offset = second.seekSync(0, Deno.SeekMode.Current);
second.close();
results.shared = await first.tryLock(false) && await third.tryLock(false);
results.exclusive = await open("free").tryLock(true);
console.log(JSON.stringify(results));
Deno.exit();
`;

Deno.test("tryLock for Deno 1 tells a lock that is taken from a busy machine", async () => {
  using scratch = new Scratch();
  const cwd = scratch.root;
  Deno.copyFileSync(fromRoot("tools/compile/deno1/shim.js"), `${cwd}/shim.js`);
  Deno.writeTextFileSync(`${cwd}/main.js`, SCRIPT);
  const { stdout } = await run(await ensureDeno1(), ["run", "-A", ...UNSTABLE_FLAGS, "main.js"], {
    cwd,
    env: { DENO_DIR: `${cwd}/cache`, DENO_NO_UPDATE_CHECK: "1" },
  });
  const expected = { free: true, taken: false, offset: 7, shared: true, exclusive: false };
  assert.deepEqual(JSON.parse(stdout), expected);
});
