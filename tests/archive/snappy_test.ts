// Framed snappy, as written by python-snappy, which is the library that Barman calls.

import assert from "node:assert/strict";
import { readInput } from "../../src/archive/read_input.ts";
import { concat } from "../../src/base/bytes.ts";
import { condaInstall } from "../../tools/postgres/install.ts";
import { run } from "../../tools/process.ts";
import { flipBit, mixedBytes, noise } from "../support/compression.ts";
import { assertSameBytes, Scratch } from "../support/fixtures.ts";
import { Random } from "../support/random.ts";

const SCRIPT = "import snappy, sys; snappy.stream_compress(sys.stdin.buffer, sys.stdout.buffer)";

Deno.test("snappy is read, and damage or a cut never gives wrong bytes", async () => {
  using scratch = new Scratch();
  const random = new Random(1);
  const plain = concat([
    mixedBytes(random, 150_000),
    noise(random, 140_000),
    new Uint8Array(99_000),
  ]);
  const python = `${await condaInstall("python-snappy", ["python-snappy"])}/python`;
  const { bytes: whole } = await run(python, ["-c", SCRIPT], { input: plain });
  const path = scratch.path();
  const read = async (bytes: Uint8Array) => {
    Deno.writeFileSync(path, bytes);
    const chunks = [];
    for await (const chunk of readInput(path)) chunks.push(chunk.slice());
    return concat(chunks);
  };
  assertSameBytes(await read(whole), plain);
  const padding = Uint8Array.of(0xfe, 2, 0, 0, 0, 0);
  assertSameBytes(await read(concat([whole, padding, whole])), concat([plain, plain]));
  const refused = { code: "ARCHIVE_BAD_COMPRESSION" };
  for (const size of [3, 12, 5000, whole.length - 1]) {
    await assert.rejects(read(whole.subarray(0, size)), refused);
  }
  for (let round = 0; round < 100; round++) {
    // The first chunk's type is at byte 10. The format has no defence against a change to that.
    const bit = 8 * 11 + random.below(8 * (round < 30 ? 12 : 20_000));
    const bytes = await read(flipBit(whole, bit)).catch(({ code }) =>
      assert.equal(code, refused.code)
    );
    if (bytes) assertSameBytes(bytes, plain);
  }
});
