import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { concat } from "../../src/base/bytes.ts";
import { decompressLz4 } from "../../src/wal/lz4.ts";
import { decompressPglz } from "../../src/wal/pglz.ts";
import { decompressZstd } from "../../src/wal/zstd.ts";
import { Cluster } from "../../tools/postgres/cluster.ts";
import { compress, flipBit, mixedBytes, noise } from "../support/compression.ts";
import { newestMajor } from "../support/majors.ts";
import { Random } from "../support/random.ts";

type Decompress = typeof decompressPglz;

const GUARD = 0xa5;

/** Decompresses into the middle of a larger buffer, whose edges must come out untouched. */
function guarded(decompress: Decompress, source: Uint8Array, size: number) {
  const whole = new Uint8Array(size + 32).fill(GUARD);
  const target = whole.subarray(15, 15 + size);
  const sound = decompress(concat([Uint8Array.of(GUARD), source]).subarray(1), target);
  assert(concat([whole.subarray(0, 15), whole.subarray(15 + size)]).every((x) => x === GUARD));
  return sound ? target : undefined;
}

function checkContract(decompress: Decompress, source: Uint8Array, plain: Uint8Array) {
  const random = new Random(source.length);
  assert.deepEqual(guarded(decompress, source, plain.length), plain);
  assert.equal(guarded(decompress, source, plain.length + 1), undefined);
  assert.equal(guarded(decompress, source, plain.length - 1), undefined);
  assert.equal(guarded(decompress, concat([source, Uint8Array.of(0)]), plain.length), undefined);
  for (let round = 0; round < 100; round++) {
    const cut = source.subarray(0, random.below(source.length));
    assert.equal(guarded(decompress, cut, plain.length), undefined);
    guarded(decompress, flipBit(source, random.below(8 * source.length)), plain.length);
  }
}

function samples(random: Random) {
  return [
    new Uint8Array(8192),
    new Uint8Array(8192).map((_, at) => at % 3),
    new Uint8Array(8192).map(() => random.below(1 + random.below(12))),
    ...[2500, 5000, 8192, 8192].map((size) => mixedBytes(random, size)),
  ];
}

Deno.test("decompressPglz reads what PostgreSQL compressed, and nothing less or more", async () => {
  await using cluster = await Cluster.create(newestMajor);
  const plains = samples(new Random(1));
  const rows = await cluster.sql(`
    CREATE EXTENSION pageinspect;
    CREATE TABLE blobs (data bytea COMPRESSION pglz);
    ALTER TABLE blobs ALTER data SET STORAGE MAIN;
    ${
    plains.map((plain) => `
      TRUNCATE blobs;
      INSERT INTO blobs VALUES ('\\x${Buffer.from(plain).toString("hex")}');
      SELECT encode(t_data, 'hex') FROM heap_page_items(get_raw_page('blobs', 0));`).join("")
  }`);
  assert.equal(rows.split("\n").length, plains.length);
  for (const [index, row] of rows.split("\n").entries()) {
    // The varlena header and the size word come first.
    checkContract(
      decompressPglz,
      new Uint8Array(Buffer.from(row, "hex").subarray(8)),
      plains[index],
    );
  }
});

Deno.test("decompressLz4 reads what lz4 compressed, and nothing less or more", async () => {
  const random = new Random(2);
  for (const plain of [...samples(random), noise(random, 1), noise(random, 3000)]) {
    for (const level of ["-1", "-9"]) {
      // The legacy format is a magic number, a size and one raw block.
      checkContract(decompressLz4, (await compress(`lz4 -l ${level}`, plain)).subarray(8), plain);
    }
  }
});

Deno.test("decompressZstd reads what zstd compressed, and nothing less or more", async () => {
  const random = new Random(3);
  const small = [1, 40, 300].map((size) => mixedBytes(random, size));
  for (const plain of [...samples(random), ...small, noise(random, 3000)]) {
    for (const options of [`--stream-size=${plain.length}`, "--fast=3", "-12"]) {
      checkContract(decompressZstd, await compress(`zstd --no-check ${options}`, plain), plain);
    }
  }
});

Deno.test("a match that reaches before the output, or nowhere, is refused", () => {
  for (const distance of [0, 2]) {
    assert(!decompressPglz(Uint8Array.of(0b10, 65, 0x00, distance), new Uint8Array(4)));
    assert(!decompressLz4(Uint8Array.of(0x10, 65, distance, 0, 0), new Uint8Array(5)));
  }
  assert(decompressPglz(Uint8Array.of(0b10, 65, 0x00, 1), new Uint8Array(4)));
  assert(decompressLz4(Uint8Array.of(0x10, 65, 1, 0, 0), new Uint8Array(5)));
});
