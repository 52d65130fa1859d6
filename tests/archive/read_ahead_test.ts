// Whatever the threads do, the bytes and faults must be those of reading each file directly.

import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { ReadAhead, readAheadLimits } from "../../src/archive/ahead/read_ahead.ts";
import { hostBrotli } from "../../src/archive/ahead/whole_decoders.ts";
import { lz4Start } from "../../src/archive/codecs/lz4_start.ts";
import { readInput } from "../../src/archive/read_input.ts";
import { WalsieveError } from "../../src/base/errors.ts";
import { concat } from "../../src/base/bytes.ts";
import { aptInstall } from "../../tools/postgres/install.ts";
import { run } from "../../tools/process.ts";
import { compress, COMPRESSORS, flipBit, mixedBytes } from "../support/compression.ts";
import { assertSameBytes, MEGABYTE, Scratch } from "../support/fixtures.ts";
import { Random } from "../support/random.ts";
import { faultOf, runFilter } from "../support/sieve.ts";
import { WalBuilder } from "../support/wal_builder.ts";
import { splitSegments } from "../support/wal_format.ts";

// Each file is more than a thread can hold.
Object.assign(readAheadLimits, { minBytes: 0, parcelCount: 2, threadCount: 2 });
const HUGE_PAGE = 2 * MEGABYTE;
const SHELF = new Uint8Array(10 * MEGABYTE);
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

async function outcome(reader: AsyncIterable<Uint8Array>) {
  const hash = createHash("md5");
  let helper = "none";
  let fault;
  try {
    for await (const chunk of reader) {
      hash.update(Uint8Array.from(chunk));
      if (chunk.buffer instanceof SharedArrayBuffer) helper = "thread";
      if ([PLAIN.length + HUGE_PAGE, SHELF.length].includes(chunk.buffer.byteLength)) {
        helper = "library";
      }
    }
  } catch (error) {
    if (!(error instanceof WalsieveError)) throw error;
    fault = { ...error, message: error.message };
  }
  return { digest: hash.digest("hex"), fault, helper };
}

/** Returns, for each file read, what kind of helper gave any of it. */
async function assertAsDirect(planned: string[], read = planned, partial = false) {
  const ahead = new ReadAhead(planned, PLAIN.length, SHELF);
  const helpers = [];
  try {
    for (const path of read) {
      const { helper, ...found } = await outcome(ahead.read(path, { partial }));
      assert.deepEqual({ ...found, helper: "none" }, await outcome(readInput(path, { partial })));
      helpers.push(helper);
    }
  } finally {
    ahead.close();
  }
  return helpers;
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
    paths.map((_, index) => index < 2 ? "none" : "thread"),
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
    "none",
    "thread",
    "none",
  ]);
});

/** Only Linux's libraries are used. */
const BY_LIBRARY = Deno.build.os === "linux" ? "library" : "thread";
if (BY_LIBRARY === "library" && !hostBrotli()) await aptInstall(["libbrotli1"]);

async function saveCompressed(scratch: Scratch, suffix: string, commands: string[]) {
  const files = await Promise.all(commands.map((command) => compress(command, PLAIN)));
  return save(scratch, files.map((bytes) => [suffix, bytes]));
}

Deno.test("the host's libraries give lz4, zstd and brotli of every kind", async () => {
  using scratch = new Scratch();
  const variants = {
    ".lz4": ["lz4", "lz4 -B4 -BD", "lz4 -BX", "lz4 --no-frame-crc", "lz4 -BX --no-frame-crc"],
    ".zst": ["zstd", "zstd --no-check", "zstd --long=27", "zstd --fast=9"],
    ".br": ["brotli -q 0", "brotli -q 4", "brotli -q 4 -w 10", "brotli -q 5 -w 24"],
  };
  for (const [suffix, commands] of Object.entries(variants)) {
    const paths = await saveCompressed(scratch, suffix, commands);
    assert.deepEqual(await assertAsDirect(paths), paths.map(() => BY_LIBRARY));
    await assertAsDirect(paths, [0, 0, 2, 1].map((index) => paths[index]));
  }
});

Deno.test("liblz4 gives frames of any size, and libzstd leaves those to the threads", async () => {
  using scratch = new Scratch();
  const contents = [PLAIN, TEXT, new Uint8Array(8 * MEGABYTE), concat([PLAIN, PLAIN]), PLAIN];
  const expected = {
    "lz4": contents.map(() => BY_LIBRARY),
    "lz4 -BD": contents.map(() => BY_LIBRARY),
    "zstd": [BY_LIBRARY, "none", "thread", "thread", "thread"],
  };
  for (const [command, helpers] of Object.entries(expected)) {
    const files = await Promise.all(contents.map((bytes) => compress(command, bytes)));
    const paths = save(
      scratch,
      files.map((bytes) => [command === "zstd" ? ".zst" : ".lz4", bytes]),
    );
    assert.deepEqual(await assertAsDirect(paths), helpers);
  }
});

Deno.test("a look at the start of an lz4 file gives its content or nothing", async () => {
  const limit = 8216;
  const random = new Random(3);
  const noise = new Uint8Array(100_000).map(() => random.below(256));
  const cases: [string, Uint8Array, boolean][] = [
    ["lz4", PLAIN, true],
    ["lz4 -9 -B4 -BD --no-frame-crc", PLAIN, true],
    ["lz4", PLAIN.subarray(0, limit), true],
    ["lz4", PLAIN.subarray(0, limit - 1), false],
    ["lz4", noise, false],
    ["lz4 -BX", PLAIN, false],
    ["lz4 -l", PLAIN, false],
  ];
  for (const [command, content, isQuick] of cases) {
    const bytes = await compress(command, content);
    const wanted = content.subarray(0, limit);
    assert.deepEqual(lz4Start(bytes, limit), isQuick ? wanted : undefined, command);
    for (const size of [0, 4, 10, 11, 100, 5000]) {
      assert.deepEqual(lz4Start(bytes.subarray(0, size), limit) ?? wanted, wanted);
    }
  }
});

Deno.test("threads take over from a library at the first file that it cannot give", async () => {
  using scratch = new Scratch();
  const [whole, short] = [await compress("lz4", PLAIN), await compress("lz4", TEXT)];
  const odd = [
    await compress("lz4 -l", PLAIN),
    await compress("gzip -1", PLAIN),
    concat([whole, short]),
    concat([whole, Uint8Array.of(1)]),
    whole.subarray(0, -4),
    whole.subarray(0, 3),
    Uint8Array.of(0x50, 0x2a, 0x4d, 0x18, 0, 0, 0, 0),
    new Uint8Array(),
    new Uint8Array(18 * MEGABYTE),
  ];
  for (const bytes of odd) {
    const paths = save(scratch, [whole, bytes, whole, whole].map((file) => [".lz4", file]));
    const [before, , ...after] = await assertAsDirect(paths);
    assert.deepEqual([before, after[0]], [BY_LIBRARY, "thread"]);
  }
  const [path] = save(scratch, [[".lz4", whole]]);
  assert.deepEqual(await assertAsDirect([path, `${scratch.path()}.lz4`]), [BY_LIBRARY, "none"]);
});

Deno.test("libbrotlidec leaves all but one stream of a segment's size to the threads", async () => {
  using scratch = new Scratch();
  const brotli = (bytes: Uint8Array) => compress("brotli -q 4", bytes);
  const whole = await brotli(PLAIN);
  const odd = [
    concat([whole, await brotli(TEXT)]),
    concat([whole, Uint8Array.of(1)]),
    whole.subarray(0, -1),
    await brotli(PLAIN.subarray(0, -1)),
    await brotli(concat([PLAIN, Uint8Array.of(1)])),
    await compress("brotli -q 4 --large_window=30", PLAIN),
    await compress("gzip -1", PLAIN),
    new Uint8Array(),
  ];
  for (const bytes of odd) {
    const paths = save(scratch, [whole, bytes, whole, whole].map((file) => [".br", file]));
    const [before, , ...after] = await assertAsDirect(paths);
    assert.deepEqual([before, after[0]], [BY_LIBRARY, "thread"]);
  }
});

Deno.test("a library lets no damage pass that a checksum covers", async () => {
  using scratch = new Scratch();
  const random = new Random(2);
  for (const command of ["lz4", "lz4 -BX", "lz4 -BX --no-frame-crc", "zstd"]) {
    const bytes = await compress(command, PLAIN);
    const bits = Array.from({ length: 12 }, () => random.below(8 * bytes.length));
    for (const bit of [8 * 4 + 2, 8 * 4 + 4, 8 * bytes.length - 1, ...bits]) {
      const suffix = command === "zstd" ? ".zst" : ".lz4";
      await assertAsDirect(save(scratch, [[suffix, flipBit(bytes, bit)], [suffix, bytes]]));
    }
  }
});

Deno.test("files can be read out of turn, twice, or in part", async () => {
  using scratch = new Scratch();
  const lz4 = await saveCompressed(scratch, ".lz4", ["lz4", "lz4", "lz4"]);
  const early = new ReadAhead(lz4, PLAIN.length, SHELF);
  for await (const _ of early.read(lz4[0])) break;
  assert.deepEqual(await outcome(early.read(lz4[0])), await outcome(readInput(lz4[0])));
  early.close();

  const paths = save(scratch, compressed.slice(0, 4));
  const threaded = await assertAsDirect(paths, [2, 1, 1, 0].map((index) => paths[index]));
  assert.deepEqual(threaded, ["none", "thread", "none", "none"]);

  const ahead = new ReadAhead(paths, PLAIN.length, SHELF);
  for await (const _ of ahead.read(paths[0])) break;
  assert.deepEqual(await outcome(ahead.read(paths[2])), await outcome(readInput(paths[2])));
  ahead.close();
});

Deno.test("a run names the same damaged record with helpers as without", async () => {
  await assertSameDamage("zstd", ".zst");
  await assertSameDamage("lz4", ".lz4");
  await assertSameDamage("brotli -q 4", ".br");
});

async function assertSameDamage(command: string, suffix: string) {
  using scratch = new Scratch();
  const { wal, expected, records } = new WalBuilder().fillTo(3.5 * MEGABYTE, 700).switch();
  const archive = async (bytes: Uint8Array) =>
    scratch.folder(Object.fromEntries(
      await Promise.all(
        Object.entries(splitSegments(bytes))
          .map(async ([name, segment]) => [name + suffix, await compress(command, segment)]),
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
}

Deno.test("a process ends when it closes early, and needs no permission for threads", async () => {
  using scratch = new Scratch();
  const paths = save(scratch, [compressed[1], compressed[1], compressed[2]]);
  const module = import.meta.resolve("../../src/archive/ahead/read_ahead.ts");
  const [script] = save(scratch, [[
    ".js",
    new TextEncoder().encode(`
      import { ReadAhead, readAheadLimits } from "${module}";
      Object.assign(readAheadLimits, { parcelCount: 2, threadCount: 2 });
      const ahead = new ReadAhead(Deno.args, 2 ** 30, new Uint8Array());
      const { value } = await ahead.read(Deno.args[0]).next();
      ahead.close();
      console.log(value.buffer.constructor.name);`),
  ]]);
  for (const [flag, kind] of [["-R", "SharedArrayBuffer"], [`-R=${scratch.root}`, "ArrayBuffer"]]) {
    const { stdout, stderr } = await run(Deno.execPath(), ["run", flag, script, ...paths]);
    assert.deepEqual([stdout.trim(), stderr], [kind, ""]);
  }
});
