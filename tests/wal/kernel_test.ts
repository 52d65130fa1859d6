// The kernel only speeds up what TypeScript can do, so each test compares the two.

import assert from "node:assert/strict";
import * as fc from "npm:fast-check@5.0.1";
import { Classifier } from "../../src/classify/classifier.ts";
import { ManifestWriter } from "../../src/sieve/manifest.ts";
import { Rewriter } from "../../src/sieve/rewriter.ts";
import { Tally } from "../../src/sieve/tally.ts";
import { type ClassifiedBatch, Route } from "../../src/classify/classified_batch.ts";
import { openMirror } from "../../src/backup/open_catalog.ts";
import { BATCH_BYTES, copyBatch, type WalBatch } from "../../src/wal/batch.ts";
import { areChecksumsRight } from "../../src/wal/batch_crc.ts";
import { concat, viewOf } from "../../src/base/bytes.ts";
import { Kernel, KernelFinder, PLAIN_COMMIT } from "../../src/wal/kernel/kernel.ts";
import { RecordReader } from "../../src/wal/record.ts";
import { hasValidCrc } from "../../src/wal/record_header.ts";
import { readOriginTimestamp, readXactEnd } from "../../src/wal/records/xact.ts";
import { Rmgr, XactOp } from "../../src/wal/rmgr.ts";
import { Walker } from "../../src/wal/walker.ts";
import { compileKernel, KERNELS } from "../../tools/kernel.ts";
import { fromRoot } from "../../tools/root.ts";
import { flipBit } from "../support/compression.ts";
import { assertSameBytes, fixtureFiles, joined, MEGABYTE } from "../support/fixtures.ts";
import { testOnEachMajor } from "../support/majors.ts";
import { Random, SEED } from "../support/random.ts";
import { faultOf, sieve } from "../support/sieve.ts";
import { dropped, heapWrite, kept, mainData, WalBuilder, words } from "../support/wal_builder.ts";
import { PAGE, sealed } from "../support/wal_format.ts";

/** Zeros that make a batch too large for any kernel. */
const TOO_MUCH = new Uint8Array(new Kernel().data.length + 8);

/** Commits with only a time, as at `wal_level=replica`, and with a database too. */
const PLAIN_COMMITS = [
  { rmid: Rmgr.transaction, info: 0, body: mainData(words(7, 7)), isKept: true },
  { rmid: Rmgr.transaction, info: 0x80, body: mainData(words(7, 7, 1, 5, 1663)), isKept: true },
];

/** Records of these lengths, with random bytes in them and in their padding. */
function randomRecords(lengths: number[], random: Random) {
  const offsets: number[] = [];
  let size = 0;
  const parts = lengths.map((length) => {
    const part = new Uint8Array(length + 7 & ~7).map(() => random.below(256));
    viewOf(part).setUint32(0, length, true);
    sealed(part.subarray(0, length));
    offsets.push(size);
    size += part.length;
    return part;
  });
  return { data: concat(parts), offsets: Int32Array.from(offsets), positions: new Int32Array() };
}

/** Pieces shorter than a page keep the walker from giving pages to the kernel. */
function* walk(wal: Uint8Array, pieceBytes: number) {
  const walker = new Walker();
  for (let at = 0; at < wal.length; at += pieceBytes) {
    yield* walker.push(wal.subarray(at, at + pieceBytes), at + pieceBytes < wal.length);
  }
  yield* walker.finish();
}

/** What each stage makes of the batches. */
function outcomeOf(batches: Iterable<WalBatch>, classifier = new Classifier()) {
  const rewriter = new Rewriter();
  const tally = new Tally();
  const verdicts: string[] = [];
  const parts: Uint8Array[] = [];
  const verdictOf = (batch: ClassifiedBatch, index: number) =>
    `${batch.startLsn + BigInt(batch.positions[index])} ${batch.classes[index]} ` +
    `${batch.routes[index]} ${batch.notes[index]} ${batch.shapes[index]?.oid}`;
  let decoded = 0;
  for (const each of batches) {
    const batch = classifier.classify(each);
    parts.push(rewriter.rewrite(batch).slice());
    const half = batch.offsets.length >> 1;
    tally.add(batch, 0, half);
    tally.add(batch, half, batch.offsets.length);
    batch.offsets.forEach((_, index) => verdicts.push(verdictOf(batch, index)));
    decoded += batch.routes.filter((route, at) => route & Route.decoder && batch.shapes[at]).length;
  }
  return { verdicts, decoded, stats: tally.stats(0), output: concat(parts) };
}

function assertPathsAgree(wal: Uint8Array, classifiers = [new Classifier(), new Classifier()]) {
  const { output, ...quick } = outcomeOf(walk(wal, wal.length), classifiers[0]);
  const padded = walk(wal, PAGE - 8)
    .map((batch) => ({ ...batch, data: concat([batch.data, TOO_MUCH]) }));
  const { output: expected, ...plain } = outcomeOf(padded, classifiers[1]);
  assert.deepEqual(quick, plain);
  assertSameBytes(output, expected);
  return { output, ...quick };
}

Deno.test("Each binary.ts is what its AssemblyScript compiles to", async () => {
  for (const kernel of KERNELS) {
    const committed = Deno.readTextFileSync(`${kernel.folder}/binary.ts`);
    assert(committed === await compileKernel(kernel), "Run `deno task kernel`");
  }
});

Deno.test("The fold catches every flipped bit of a record, and none of padding", () => {
  // The long record makes the fold pass bytes on, and the short ones span two of its groups.
  const lengths = [...Array.from({ length: 100 }, (_, index) => 24 + index % 17), 6001, 24, 27];
  const records = randomRecords(lengths, new Random());
  const kernel = new KernelFinder().find(records)!;
  assert(areChecksumsRight(kernel, lengths.length));
  for (const [index, offset] of records.offsets.entries()) {
    const length = lengths[index];
    // A wrong length never gets here: the next record would not link back.
    for (let bit = 32; bit < (length + 7 & ~7) * 8; bit++) {
      kernel.data[offset + (bit >> 3)] ^= 1 << bit % 8;
      assert.equal(areChecksumsRight(kernel, lengths.length), bit >= length * 8, `${index} ${bit}`);
      kernel.data[offset + (bit >> 3)] ^= 1 << bit % 8;
    }
  }
});

Deno.test("The fold agrees with the plain CRC, whatever the lengths and the damage", () => {
  const length = fc.oneof(
    { weight: 30, arbitrary: fc.integer({ min: 24, max: 90 }) },
    { weight: 1, arbitrary: fc.integer({ min: 24, max: 20_000 }) },
  );
  const lengths = fc.array(length, { minLength: 1, maxLength: 300, size: "max" });
  const finder = new KernelFinder();
  const property = fc.property(lengths, fc.nat(3), fc.nat(), (lengths, faults, salt) => {
    const random = new Random(salt);
    const records = randomRecords(lengths, random);
    for (let fault = 0; fault < faults; fault++) {
      const index = random.below(lengths.length);
      const at = records.offsets[index] + 4 + random.below(lengths[index] - 4);
      records.data[at] = random.below(256);
    }
    assert.equal(
      areChecksumsRight(finder.find(records)!, lengths.length),
      records.offsets.every((offset) => hasValidCrc(viewOf(records.data), offset)),
    );
  });
  fc.assert(property, { seed: SEED, numRuns: 200 });
});

Deno.test("A record gets a twin only if it is well formed and of that type and file", () => {
  const batch = copyBatch(walk(joined(fixtureFiles(17)), MEGABYTE).next().value!);
  const { twins } = new KernelFinder().find(batch)!;
  const kindOf = ({ rmid, info, topXid, blocks, blockCount }: RecordReader) => {
    const files = blocks.slice(0, blockCount)
      .map(({ tablespace, database, relNumber, fork }) =>
        [tablespace, database, relNumber, fork].join()
      );
    return [rmid, info, topXid, ...new Set(files)];
  };
  const random = new Random();
  const finder = new KernelFinder();
  const paired = [...batch.offsets.keys()].filter((index) => twins[index] >= 0);
  assert(paired.length > 100);
  for (let run = 0; run < 20; run++) {
    const index = random.pick(paired);
    const [twin, own] = [twins[index], index].map((at) => {
      const start = batch.offsets[at];
      return batch.data.subarray(
        start,
        start + (viewOf(batch.data).getInt32(start, true) + 7 & ~7),
      );
    });
    for (let bit = 0; bit < 56 * 8 && bit < own.length * 8; bit++) {
      // No batch in a kernel has a record of 16 MB.
      if (bit >= 24 && bit < 32) continue;
      const offsets = Int32Array.of(0, twin.length);
      const pair = {
        ...batch,
        data: concat([twin, flipBit(own, bit)]),
        offsets,
        positions: offsets,
      };
      if (finder.find(pair)!.twins[1] < 0) continue;
      const record = new RecordReader().load(pair);
      assert.deepEqual(kindOf(record.read(1)), kindOf(record.read(0)));
    }
  }
});

Deno.test("A commit is plain only if it is well formed and has nothing to act on", () => {
  const finder = new KernelFinder();
  for (const draft of PLAIN_COMMITS) {
    const batch = copyBatch(walk(new WalBuilder().add(draft).switch().wal, MEGABYTE).next().value!);
    assert.equal(finder.find(batch)!.twins[0], PLAIN_COMMIT);
    for (let bit = 0; bit < batch.data.length * 8; bit++) {
      // No batch in a kernel has a record of 16 MB.
      if (bit >= 24 && bit < 32) continue;
      const changed = { ...batch, data: flipBit(batch.data, bit) };
      if (finder.find(changed)!.twins[0] !== PLAIN_COMMIT) continue;
      const record = new RecordReader().load(changed).read(0);
      const { subxacts, xlocators, msgs, xid } = readXactEnd(record);
      assert(record.is(Rmgr.transaction, XactOp.commit));
      assert.deepEqual([subxacts, xlocators, msgs, xid], [[], [], [], record.xid]);
      assert.deepEqual([record.topXid, record.origin, readOriginTimestamp(record)], [
        0,
        0,
        undefined,
      ]);
    }
  }
});

Deno.test("The kernel and TypeScript write the same manifest, for any type and number", () => {
  const { cluster } = walk(new WalBuilder().add(kept(40)).switch().wal, MEGABYTE).next().value!;
  const random = new Random();
  const records = randomRecords(Array(4096).fill(24), random);
  const number = (): number => {
    const power = 10 ** random.below(10);
    return random.pick([power, Math.max(1, power - 1), 1 + random.below(power)]);
  };
  for (const offset of records.offsets) viewOf(records.data).setInt32(offset, number(), true);
  const verdicts = () => new Uint8Array(4096).map(() => random.below(4));
  const batch = {
    ...records,
    startLsn: 0n,
    positions: records.offsets.map(number),
    routes: verdicts(),
    classes: verdicts(),
    notes: verdicts(),
  } as ClassifiedBatch;
  const [quick, plain] = [batch.data, concat([batch.data, TOO_MUCH])].map((data) => {
    const parts: Uint8Array[] = [];
    const writer = new ManifestWriter((bytes) => parts.push(bytes.slice()), cluster, 0n);
    writer.add({ ...batch, data }, 0, 5);
    writer.add({ ...batch, data }, 5, 4096);
    return concat(parts);
  });
  assertSameBytes(quick, plain);
});

testOnEachMajor("The kernel and TypeScript agree on real WAL", (major) => {
  assertPathsAgree(joined(fixtureFiles(major)));
});

Deno.test("The kernel and TypeScript agree on routes and shapes for the decoder", async () => {
  const file = await Deno.open(fromRoot("fixtures/demo/shop.wal.gz"));
  const wal = await Array.fromAsync(file.readable.pipeThrough(new DecompressionStream("gzip")));
  const classifiers = await Promise.all([0, 1].map(async () => {
    const mirror = await openMirror(fromRoot("fixtures/demo/shop.snapshot"), {});
    return new Classifier({ mirrors: [mirror], database: "shop", keepToast: true });
  }));
  assert(assertPathsAgree(concat(wal), classifiers).decoded > 10);
});

Deno.test("The kernel and TypeScript agree on any mix of records", () => {
  const length = fc.oneof(fc.integer({ min: 26, max: 400 }), fc.integer({ min: 26, max: 40_000 }));
  const draft = fc.oneof(
    length.map(kept),
    length.map(dropped),
    fc.constantFrom(...PLAIN_COMMITS),
    fc.constantFrom(2608, 20_000, 20_001).map((file) => heapWrite(file, file < 16_384)),
  );
  const runs = fc.array(fc.tuple(draft, fc.integer({ min: 1, max: 20 })), {
    minLength: 10,
    maxLength: 60,
  });
  // The second start puts the 4 GiB boundary after the first segment.
  const start = fc.constantFrom(3n << 20n, (1n << 32n) - (1n << 20n));
  const property = fc.property(runs, start, (runs, startLsn) => {
    const builder = new WalBuilder({ startLsn });
    for (const [draft, count] of runs) builder.add(...Array(count).fill(draft));
    builder.switch();
    assertSameBytes(assertPathsAgree(builder.wal).output, builder.expected);
  });
  fc.assert(property, { seed: SEED, numRuns: 15 });
});

Deno.test("A route that changes after a stage has read the batch holds for the next stage", () => {
  const { wal } = new WalBuilder().add(kept(100), dropped(100), kept(100)).switch();
  const batch = new Classifier().classify(walk(wal, MEGABYTE).next().value!);
  new Tally().add(batch, 0, batch.offsets.length);
  batch.routes[0] = Route.none;
  const withoutKernel = { ...batch, data: concat([batch.data, TOO_MUCH]) };
  assertSameBytes(new Rewriter().rewrite(batch), new Rewriter().rewrite(withoutKernel));
});

Deno.test("Records near and past the kernel's size are checked and rewritten", async () => {
  const builder = new WalBuilder({ segmentBytes: 16 * MEGABYTE }).fillTo(BATCH_BYTES - 3 * PAGE);
  builder.add(
    dropped(BATCH_BYTES),
    kept(2 * BATCH_BYTES - PAGE),
    dropped(3 * BATCH_BYTES),
    kept(40),
  );
  const { wal, expected, records } = builder.switch();
  assertSameBytes((await sieve(wal)).output, expected);
  for (const { lsn } of records.slice(-5, -2)) {
    const damaged = flipBit(wal, (Number(lsn) % wal.length + 100 * PAGE + 4) * 8);
    assert.equal((await faultOf(sieve(damaged), "WAL_BAD_CRC")).position.lsn, lsn);
  }
});
