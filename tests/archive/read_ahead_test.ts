// Whatever the threads do, the bytes and faults must be those of reading each file directly.

import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { ReadAhead, readAheadLimits } from "../../src/archive/ahead/read_ahead.ts";
import { readInput } from "../../src/archive/read_input.ts";
import { WalsieveError } from "../../src/base/errors.ts";
import { concat } from "../../src/base/bytes.ts";
import { run } from "../../tools/process.ts";
import { compress, COMPRESSORS, flipBit, mixedBytes } from "../support/compression.ts";
import { assertSameBytes, MEGABYTE, Scratch } from "../support/fixtures.ts";
import { Random } from "../support/random.ts";
import { faultOf, runFilter } from "../support/sieve.ts";
import { WalBuilder } from "../support/wal_builder.ts";
import { splitSegments } from "../support/wal_format.ts";

// Each file is more than a thread can hold.
Object.assign(readAheadLimits, { minBytes: 0, bufferCount: 2, threadCount: 2 });
const TEXT = mixedBytes(new Random(1), 100_003);
const PLAIN = concat([
  Uint8Array.of(0x16, 0xd1, 0x02, 0x00),
  ...Array.from({ length: 5 }, (_, index) => [TEXT, new Uint8Array(MEGABYTE).fill(index)]).flat(),
]);
const compressed = await Promise.all(
  Object.entries(COMPRESSORS).map(async ([suffix, command]) =>
    [suffix, await compress(command, PLAIN)] as const
  ),
);

function save(scratch: Scratch, files: readonly (readonly [suffix: string, Uint8Array])[]) {
  return files.map(([suffix, bytes]) => {
    const path = scratch.path() + suffix;
    Deno.writeFileSync(path, bytes);
    return path;
  });
}

async function outcome(chunks: AsyncIterable<Uint8Array>) {
  const hash = createHash("md5");
  let reader = "direct";
  let fault;
  try {
    for await (const chunk of chunks) {
      hash.update(Uint8Array.from(chunk));
      if (chunk.buffer instanceof SharedArrayBuffer) reader = "thread";
    }
  } catch (error) {
    if (!(error instanceof WalsieveError)) throw error;
    fault = { ...error, message: error.message };
  }
  return { digest: hash.digest("hex"), fault, reader };
}

/** Returns, for each file read, whether a thread gave any of it. */
async function assertAsDirect(planned: string[], read = planned, partial = false) {
  const ahead = new ReadAhead(planned, PLAIN.length);
  const readers = [];
  try {
    for (const path of read) {
      const { reader, ...found } = await outcome(ahead.read(path, { partial }));
      assert.deepEqual({ ...found, reader: "direct" }, await outcome(readInput(path, { partial })));
      readers.push(reader);
    }
  } finally {
    ahead.close();
  }
  return readers;
}

Deno.test("threads give every format in order, among plain and empty files", async () => {
  using scratch = new Scratch();
  const paths = save(scratch, [
    ["", PLAIN],
    [".gz", new Uint8Array()],
    ...compressed,
    [".xz", PLAIN],
    [".lz4", await compress("lz4 -l", new Uint8Array(9 * MEGABYTE))],
  ]);
  assert.deepEqual(
    await assertAsDirect(paths),
    paths.map((_, index) => index < 2 ? "direct" : "thread"),
  );
});

Deno.test("a damaged, cut or missing file gives the same fault after the same bytes", async () => {
  using scratch = new Scratch();
  for (const [suffix, bytes] of compressed) {
    const paths = save(scratch, [
      [suffix, flipBit(bytes, 8 * (bytes.length - 5))],
      [suffix, bytes.subarray(0, -20)],
      [suffix, bytes],
    ]);
    await assertAsDirect(paths, paths, suffix === ".gz" || suffix === ".lz4");
    await assertAsDirect(paths.slice(1));
  }
  const paths = save(scratch, compressed.slice(0, 2));
  assert.deepEqual(await assertAsDirect([`${scratch.path()}.gz`, ...paths]), [
    "direct",
    "thread",
    "direct",
  ]);
});

Deno.test("files can be read out of turn, twice, or in part", async () => {
  using scratch = new Scratch();
  const paths = save(scratch, compressed.slice(0, 4));
  const threaded = await assertAsDirect(paths, [2, 1, 1, 0].map((index) => paths[index]));
  assert.deepEqual(threaded, ["direct", "thread", "direct", "direct"]);

  const ahead = new ReadAhead(paths, PLAIN.length);
  for await (const _ of ahead.read(paths[0])) break;
  assert.deepEqual(await outcome(ahead.read(paths[2])), await outcome(readInput(paths[2])));
  ahead.close();
});

Deno.test("a run names the same damaged record with threads as without", async () => {
  using scratch = new Scratch();
  const { wal, expected, records } = new WalBuilder().fillTo(3.5 * MEGABYTE, 700).switch();
  const archive = async (bytes: Uint8Array) =>
    scratch.folder(Object.fromEntries(
      await Promise.all(
        Object.entries(splitSegments(bytes))
          .map(async ([name, segment]) => [`${name}.lz4`, await compress("lz4", segment)]),
      ),
    ));
  assertSameBytes((await runFilter([await archive(wal)])).output, expected);

  const { lsn } = records[4000];
  const folder = await archive(flipBit(wal, 8 * (Number(lsn - records[0].lsn) + 44)));
  const results = [];
  for (const threadCount of [0, 2]) {
    readAheadLimits.threadCount = threadCount;
    let size = 0;
    const running = runFilter([folder], { write: ({ length }) => void (size += length) });
    results.push({ ...(await faultOf(running, "WAL_BAD_CRC")).position, size });
  }
  assert.deepEqual(results[0], results[1]);
  assert.equal(results[1].lsn, lsn);
});

Deno.test("a process ends when it closes early, and needs no permission for threads", async () => {
  using scratch = new Scratch();
  const paths = save(scratch, [compressed[1], compressed[1], compressed[2]]);
  const module = import.meta.resolve("../../src/archive/ahead/read_ahead.ts");
  const [script] = save(scratch, [[
    ".js",
    new TextEncoder().encode(`
      import { ReadAhead, readAheadLimits } from "${module}";
      Object.assign(readAheadLimits, { bufferCount: 2, threadCount: 2 });
      const ahead = new ReadAhead(Deno.args, 2 ** 30);
      const { value } = await ahead.read(Deno.args[0]).next();
      ahead.close();
      console.log(value.buffer.constructor.name);`),
  ]]);
  for (const [flag, kind] of [["-R", "SharedArrayBuffer"], [`-R=${scratch.root}`, "ArrayBuffer"]]) {
    const { stdout, stderr } = await run(Deno.execPath(), ["run", flag, script, ...paths]);
    assert.deepEqual([stdout.trim(), stderr], [kind, ""]);
  }
});
