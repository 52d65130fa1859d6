import assert from "node:assert/strict";
import { pageStoreLimits, RowPageStore, spillCatalogs } from "../../src/catalog/page_store.ts";
import { run } from "../../tools/process.ts";
import { Scratch } from "../support/fixtures.ts";
import { Random } from "../support/random.ts";

pageStoreLimits.heldPages = 4;

/** Two stores share the file, and take pages from each other, from a reused frame and whole. */
function assertAsMaps() {
  const random = new Random();
  const pairs = [0, 1].map(() => [new RowPageStore(), new Map<number, Uint32Array>()] as const);
  const frame = new Uint32Array(3000);
  const lent = [];
  for (let step = 0; step < 4000; step++) {
    const [store, model] = random.pick(pairs);
    const block = random.below(30);
    const size = random.chance(20) ? 0 : random.below(random.pick([4, 2500]));
    const page = random.pick([
      () => random.pick(pairs)[0].peek(random.below(30)),
      () => frame.fill(step).subarray(2, 2 + size),
      () => new Uint32Array(size).map((_, at) => step * at),
    ])();
    if (page.length === 0) model.delete(block);
    else model.set(block, page.slice());
    store.set(block, page);
    const other = random.below(30);
    const expected = model.get(other) ?? new Uint32Array();
    assert.deepEqual(store.peek(other), expected);
    if (step % 50 === 0) lent.push([store.get(other), expected]);
  }
  for (const [page, expected] of lent) assert.deepEqual(page, expected);
  for (const [store, model] of pairs) {
    assert.deepEqual([store.size, ...store.blocks()], [model.size, ...model.keys()]);
    for (const block of model.keys()) store.set(block, new Uint32Array());
  }
}

const PAGE_STORE = import.meta.resolve("../../src/catalog/page_store.ts");

/** What a program prints in a process of its own, where it gets a scratch folder as its argument. */
async function printedBy(flags: string[], program: string): Promise<string> {
  using scratch = new Scratch();
  const script = `${scratch.path()}.js`;
  const imports = `import { RowPageStore, spillCatalogs } from "${PAGE_STORE}";`;
  Deno.writeTextFileSync(script, imports + program);
  return (await run(Deno.execPath(), ["run", ...flags, script, scratch.root])).stdout;
}

Deno.test("a page store gives back what it got, whether or not it can spill", () => {
  using scratch = new Scratch();
  assertAsMaps();
  for (const folder of [scratch.root, `${scratch.root}/missing`]) {
    spillCatalogs(folder);
    assertAsMaps();
  }
  assert.deepEqual([...Deno.readDirSync(scratch.root)], []);
});

Deno.test("the spill file is open only while a store that needs it is alive", async () => {
  const program = `
    const openFiles = () => [...Deno.readDirSync("/dev/fd")].length;
    const pause = () => new Promise((resolve) => setTimeout(resolve, 1));
    await pause();
    const before = openFiles();
    spillCatalogs(Deno.args[0]);
    for (const pageCount of [128, 129]) {
      (() => {
        const store = new RowPageStore();
        for (let block = 0; block < pageCount; block++) store.set(block, Uint32Array.of(1, 2));
        console.log(openFiles() - before);
      })();
    }
    for (let round = 0; round < 100 && openFiles() > before; round++) gc(), await pause();
    console.log(openFiles() - before);`;
  assert.equal(await printedBy(["-A", "--v8-flags=--expose-gc"], program), "0\n1\n0\n");
});

Deno.test("without the permission to write, pages stay in memory", async () => {
  const program = `
    spillCatalogs();
    const store = new RowPageStore();
    for (let block = 0; block < 200; block++) store.set(block, Uint32Array.of(block, 7));
    console.log(store.get(150).join(), store.get(199).join());`;
  assert.equal(await printedBy(["--allow-read"], program), "150,7 199,7\n");
});
