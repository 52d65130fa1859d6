import assert from "node:assert/strict";
import { ChangeLog, LogStore } from "../../src/decode/change_log.ts";
import { concat } from "../../src/base/bytes.ts";
import { noise } from "../support/compression.ts";
import { assertSameBytes, Scratch } from "../support/fixtures.ts";
import { Random } from "../support/random.ts";

/** The sizes of this process's open files that lay in a folder. */
function openSizes(folder: string) {
  return [...Deno.readDirSync("/dev/fd")].flatMap(({ name }) => {
    try {
      const isThere = Deno.readLinkSync(`/dev/fd/${name}`).startsWith(folder);
      return isThere ? [Deno.statSync(`/dev/fd/${name}`).size] : [];
    } catch {
      return [];
    }
  });
}

Deno.test("many logs spill to one file, whose space is reused and given back", () => {
  using scratch = new Scratch();
  const random = new Random(1);
  const pool = noise(random, 400_000);
  const store = new LogStore({ memoryBytes: 400_000, spillDir: scratch.root });
  const logs = Array.from({ length: 300 }, () => ({
    log: new ChangeLog(store),
    entries: [] as Uint8Array[],
  }));
  for (let step = 0; step < 12_000; step++) {
    const { log, entries } = random.pick(logs);
    if (random.chance(80)) {
      const size = 1 + random.below(random.chance(1) ? 300_000 : 3000);
      const entry = pool.subarray(random.below(100_000)).subarray(0, size);
      const block = log.append(size);
      block.bytes.set(entry, block.length - size);
      entries.push(entry);
      continue;
    }
    const expected = concat(entries);
    const blocks = Array.from(log.blocks(), ({ bytes, length }) => bytes.slice(0, length));
    assert.equal(blocks.length, log.blockCount);
    assertSameBytes(concat(blocks), expected);
    const start = random.below(log.size);
    const end = start + random.below(log.size - start + 1);
    assertSameBytes(log.read(start, end), expected.subarray(start, end));
    entries.length = random.below(entries.length);
    log.cutTo(concat(entries).length);
  }
  const [size, ...others] = openSizes(scratch.root);
  assert(size < store.spilledBytes / 2, `${size} of ${store.spilledBytes}`);
  assert.deepEqual(others, []);
  for (const { log } of logs) log.close();
  assert.deepEqual(openSizes(scratch.root), []);
});
