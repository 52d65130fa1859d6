// pglz, LZ4 and Zstandard, on the page images of the corpus. The first two are compared with the
// slow and obvious decoders below.

import assert from "node:assert/strict";
import { concat } from "../../../src/base/bytes.ts";
import { decompressLz4 } from "../../../src/wal/lz4.ts";
import { decompressPglz } from "../../../src/wal/pglz.ts";
import { ImageFlag, RecordReader } from "../../../src/wal/record.ts";
import { inflateDatum } from "../../../src/heap/varlena.ts";
import { decompressZstd } from "../../../src/wal/zstd.ts";
import { assertSameBytes } from "../../support/fixtures.ts";
import { words } from "../../support/wal_builder.ts";
import { PAGE } from "../../support/wal_format.ts";
import { WAL } from "../corpus.ts";
import type { Prepare } from "../harness.ts";
import { editedOnce, mutated } from "../mutate.ts";
import { ACCEPTED, attempt, HARMLESS } from "../outcome.ts";
import { batchesOf } from "../records.ts";

/** Returns false if the match starts outside the output. */
function repeat(out: number[], distance: number, length: number) {
  if (!(distance >= 1 && distance <= out.length && length > 0)) return false;
  while (length-- > 0) out.push(out[out.length - distance]);
  return true;
}

function plainPglz(source: Uint8Array, size: number) {
  const out: number[] = [];
  let at = 0;
  while (at < source.length && out.length < size) {
    const control = source[at++];
    for (let bit = 0; bit < 8 && at < source.length && out.length < size; bit++) {
      const first = source[at++];
      if (!(control >> bit & 1)) {
        out.push(first);
        continue;
      }
      const distance = (first >> 4) * 256 + source[at++];
      const length = 3 + (first & 15) + ((first & 15) === 15 ? source[at++] : 0);
      if (!repeat(out, distance, length)) return undefined;
    }
  }
  return at === source.length ? out : undefined;
}

function plainLz4(source: Uint8Array) {
  const out: number[] = [];
  let at = 0;
  const lengthFrom = (length: number) => {
    if (length === 15) { do length += source[at]; while (source[at++] === 255); }
    return length;
  };
  while (at < source.length) {
    const token = source[at++];
    const literals = lengthFrom(token >> 4);
    out.push(...source.subarray(at, at += literals));
    if (at === source.length) return out;
    if (!repeat(out, source[at++] + 256 * source[at++], 4 + lengthFrom(token & 15))) break;
  }
  return undefined;
}

const METHODS = [
  { flag: ImageFlag.pglz, decompress: decompressPglz, plain: plainPglz },
  { flag: ImageFlag.lz4, decompress: decompressLz4, plain: plainLz4 },
  { flag: ImageFlag.zstd, decompress: decompressZstd, plain: undefined },
];

/** Decompresses between guards, from between guards, into a target that holds `filler`. */
function guarded(
  decompress: typeof decompressLz4,
  source: Uint8Array,
  size: number,
  filler: number,
) {
  const guard = new Uint8Array(17).fill(filler);
  const whole = new Uint8Array(size + 34).fill(filler);
  const target = whole.subarray(17, 17 + size);
  const isSound = decompress(concat([guard, source, guard]).subarray(17, -17), target);
  for (const edge of [whole.subarray(0, 17), whole.subarray(-17)]) assertSameBytes(edge, guard);
  return isSound ? target : undefined;
}

export default (() => {
  const images = batchesOf(WAL).flatMap((batch) =>
    [...batch.offsets.keys()].flatMap((index) => {
      const { blocks, data, view } = new RecordReader().load(batch).read(index);
      return blocks.map(({ imageFlags, imageHeader, start, imageBytes }) => ({
        imageFlags,
        source: data.slice(start, start + imageBytes),
        size: PAGE - (imageFlags & ImageFlag.hole ? view.getUint16(imageHeader + 5, true) : 0),
      }));
    })
  ).toArray();
  const byMethod = METHODS.map(({ flag }) => images.filter(({ imageFlags }) => imageFlags & flag));
  return (random) => {
    const method = random.below(METHODS.length);
    const { decompress, plain } = METHODS[method];
    const image = random.pick(byMethod[method]);
    const isWhole = random.chance(2);
    const source = isWhole ? image.source : mutated(image.source, random);
    const size = isWhole || random.chance(90) ? image.size : random.below(2 * PAGE);
    const [first, second] = [0x00, 0xa5].map((filler) => guarded(decompress, source, size, filler));
    assert.deepEqual(first, second);
    if (plain) {
      const expected = plain(source, size);
      assert.deepEqual(first, expected?.length === size ? Uint8Array.from(expected) : undefined);
      const datum = concat([editedOnce(words(size | method << 30), random), source]);
      attempt(() => inflateDatum(datum, 0, datum.length));
    }
    assert(first || !isWhole);
    return isWhole ? HARMLESS : first ? ACCEPTED : "refused";
  };
}) satisfies Prepare;
