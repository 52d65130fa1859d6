import assert from "node:assert/strict";
import { WalkStream } from "../../mod.ts";
import { concat } from "../../src/base/bytes.ts";
import { assertSameBytes, fixtureFiles, joined, MEGABYTE } from "../support/fixtures.ts";
import { testOnEachMajor } from "../support/majors.ts";
import { assertSieves, chunked, faultOf, sieve } from "../support/sieve.ts";
import { dropped, kept, mainData, WalBuilder } from "../support/wal_builder.ts";
import { dataView, expectedOutput, PAGE, readRecord } from "../support/wal_format.ts";
import { extentsOf, waldump } from "../support/waldump.ts";

/** Every aligned place from well before an edge up to the edge. */
const placesBefore = (edge: number) => [48, 40, 32, 24, 16, 8, 0].map((gap) => edge - gap);
const EDGES = [PAGE, 2 * PAGE, MEGABYTE];
const bytewiseAround = (edge: number) => Array.from({ length: 160 }, (_, at) => edge - 80 + at);

testOnEachMajor("The walker finds the records that pg_waldump finds", async (major) => {
  const wal = joined(fixtureFiles(major));
  const found = [];
  let end;
  for await (const batch of chunked(wal).pipeThrough(new WalkStream())) {
    assert.equal(batch.cluster.major, major);
    assert.equal(batch.startLsn, end ?? batch.startLsn, "batches leave no gap");
    end = batch.startLsn + BigInt(batch.byteLength);
    for (const [index, offset] of batch.offsets.entries()) {
      const lsn = batch.startLsn + BigInt(batch.positions[index]);
      const length = dataView(batch.data).getUint32(offset, true);
      found.push({ lsn, length });
      assertSameBytes(batch.data.subarray(offset, offset + length), readRecord(wal, found.at(-1)!));
    }
  }
  const records = await waldump(wal);
  assert.deepEqual(extentsOf(found), extentsOf(records));
  assert(records.some(({ length }) => length > 2 * MEGABYTE));
  assert(records.some(({ type }) => type === "OVERWRITE_CONTRECORD"));
});

Deno.test("A switch may lie anywhere near the end of a page or a segment", async () => {
  for (const place of EDGES.flatMap(placesBefore)) {
    const builder = new WalBuilder().fillTo(place).switch().add(dropped(100), kept(50)).switch();
    await assertSieves(builder, `switch at ${place}`, bytewiseAround(place));
  }
});

Deno.test("A run may start with the tail of a split switch", async () => {
  for (const gap of [8, 16]) {
    const builder = new WalBuilder().fillTo(MEGABYTE - gap).switch().add(dropped(100)).switch();
    const expected = builder.expected.slice(MEGABYTE).fill(0, 40, PAGE);
    const { output, warnings } = await sieve(builder.wal.subarray(MEGABYTE));
    assertSameBytes(output, expected);
    assert.deepEqual(warnings, ["WAL_LEADING_FRAGMENT"]);
  }
});

Deno.test("A header may be split over pages and segments", async () => {
  for (const place of EDGES.flatMap(placesBefore)) {
    for (const draft of [dropped(24), dropped(29), dropped(300), kept(27), kept(300)]) {
      const builder = new WalBuilder().fillTo(place, 50_000).add(draft, dropped(40));
      await assertSieves(builder, `${draft.body.length} bytes of body at ${place}`);
    }
  }
});

Deno.test("Only the header of a torn record survives, however little there is of it", async () => {
  for (const edge of [2 * PAGE, MEGABYTE]) {
    for (const gap of [8, 16, 24, 32, 4000, PAGE + 4000]) {
      const builder = new WalBuilder().fillTo(edge - gap).tearAt(edge).add(dropped(99)).switch();
      await assertSieves(builder, `torn ${gap} before ${edge}`, bytewiseAround(edge));
    }
  }
  const twice = new WalBuilder().tearAt(PAGE).tearAt(2 * MEGABYTE + PAGE).add(kept(30));
  assertSameBytes((await sieve(twice.wal)).output, twice.expected);
});

Deno.test("The segment size comes from the header", async () => {
  for (const segmentBytes of [2 * MEGABYTE, 16 * MEGABYTE]) {
    const builder = new WalBuilder({ segmentBytes }).fillTo(segmentBytes - 16, 40_000);
    await assertSieves(builder.add(kept(9000), dropped(70)).switch());
  }
});

Deno.test("LSNs are exact across 4 GiB boundaries and above 2^53", async () => {
  for (const boundary of [2n ** 31n, 2n ** 32n, 2n ** 53n, 2n ** 63n, 2n ** 64n - 2n ** 32n]) {
    for (const gap of [0, 8, 1000]) {
      const builder = new WalBuilder({ startLsn: boundary - BigInt(MEGABYTE) });
      builder.fillTo(MEGABYTE - gap).fillTo(MEGABYTE + 3 * PAGE, 200);
      await assertSieves(builder, `${gap} before ${boundary}`);
    }
  }
});

Deno.test("A timeline may begin anywhere near the end of a page or a segment", async () => {
  const fullPageWritesChange = { rmid: 0, info: 0x80, body: mainData([1]), isKept: true };
  for (const place of [PAGE, MEGABYTE].flatMap(placesBefore)) {
    for (const first of [[], [fullPageWritesChange]]) {
      const builder = new WalBuilder().fillTo(place, 50_000).promote(...first);
      const announced = builder.records.at(-1)!.lsn;
      await assertSieves(builder.add(dropped(20_000), kept(40)), `promoted at ${place}`);
      for await (const batch of chunked(builder.wal).pipeThrough(new WalkStream())) {
        const first = batch.startLsn + BigInt(batch.positions[0] ?? 0);
        if (first >= announced) assert.equal(batch.timeline, 2);
      }
    }
  }
});

Deno.test("A recycled tail is a clean end, and none of it reaches the output", async () => {
  const old = new WalBuilder({ startLsn: BigInt(MEGABYTE) }).fillTo(MEGABYTE, 200).wal;
  for (const end of [...placesBefore(3 * PAGE), 5000, MEGABYTE]) {
    const builder = new WalBuilder().fillTo(end);
    // A primary writes whole pages. A standby writes only the bytes that it has been sent.
    for (const written of [Math.ceil(end / PAGE) * PAGE, end]) {
      const { output, warnings } = await sieve(
        concat([builder.wal.subarray(0, written), old.subarray(written)]),
      );
      assertSameBytes(output, builder.expected, `${written} bytes written`);
      assert.deepEqual(warnings, written % PAGE === 0 ? [] : ["WAL_TORN_END"]);
    }
  }
});

Deno.test("A file may be recycled from the same place on an abandoned timeline", async () => {
  const abandoned = new WalBuilder().fillTo(MEGABYTE, 200).wal;
  for (const end of [3 * PAGE, 3 * PAGE - 1000]) {
    const builder = new WalBuilder().fillTo(1000).promote().fillTo(end);
    const expected = builder.expected;
    const written = builder.add(dropped(5000)).wal.subarray(0, 3 * PAGE);
    const { output } = await sieve(concat([written, abandoned.subarray(3 * PAGE)]));
    assertSameBytes(output, expected);
  }
});

Deno.test("Fragments at both ends are zeroed, with a warning for each", async () => {
  const builder = new WalBuilder().fillTo(MEGABYTE - 800).add(kept(20_000));
  const { wal, fates } = builder.fillTo(2 * MEGABYTE - 9000).add(kept(20_000));
  const middle = wal.subarray(MEGABYTE, 2 * MEGABYTE);
  const whole = fates.filter(({ lsn }) => lsn > 4n * BigInt(MEGABYTE)).slice(0, -1);
  const { output, warnings } = await sieve(middle);
  assertSameBytes(output, expectedOutput(middle, whole));
  assert.deepEqual(warnings, ["WAL_LEADING_FRAGMENT", "WAL_TRAILING_FRAGMENT"]);
  assert.deepEqual(extentsOf(await waldump(output)), extentsOf(whole));
});

Deno.test("Input that stops in mid-segment needs allowPartial", async () => {
  const builder = new WalBuilder().fillTo(PAGE - 104).add(kept(60));
  const expected = builder.expected;
  const { wal } = builder.add(kept(500));
  for (let size = PAGE - 40; size < PAGE + 40; size++) {
    const cut = wal.subarray(0, size);
    assert.equal((await faultOf(sieve(cut), "WAL_TRUNCATED")).position.offset, size);
    const { output, warnings } = await sieve(cut, [], { allowPartial: true });
    assertSameBytes(output, expected.subarray(0, size));
    assert.deepEqual(warnings, size === PAGE - 40 ? [] : ["WAL_TRAILING_FRAGMENT"]);
  }
});
