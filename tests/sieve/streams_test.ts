import assert from "node:assert/strict";
import * as fc from "npm:fast-check@5.0.1";
import { ClassifyStream, FilterStream, RewriteStream, WalkStream } from "../../mod.ts";
import { concat } from "../../src/base/bytes.ts";
import { assertSameBytes, fixtureFiles, joined, MEGABYTE } from "../support/fixtures.ts";
import { newestMajor, testOnEachMajor } from "../support/majors.ts";
import { SEED } from "../support/random.ts";
import { chunked, faultOf, sieve } from "../support/sieve.ts";
import { kept, WalBuilder } from "../support/wal_builder.ts";
import { PAGE } from "../support/wal_format.ts";
import { assertFiltered } from "../support/waldump.ts";

const ALWAYS_KEPT = ["Transaction", "Storage", "Standby", "RelMap", "XLOG"];

testOnEachMajor("FilterStream keeps the catalogs and leaves no row behind", async (major) => {
  const wal = joined(fixtureFiles(major));
  const { output, warnings } = await sieve(wal);
  assert.deepEqual(warnings, []);
  const fateOfFile = new Map<string, boolean>();
  for (const { rmgr, type, files: [file], isKept } of await assertFiltered(wal, output)) {
    if (file === undefined) assert.equal(isKept, ALWAYS_KEPT.includes(rmgr), `${rmgr} ${type}`);
    else if (Number(file.split("/")[2]) < 16384) assert(isKept, file);
    else assert.equal(fateOfFile.get(file) ?? fateOfFile.set(file, isKept).get(file), isKept, file);
  }
  // The sample rewrites two catalogs, which have five indexes between them.
  assert([...fateOfFile.values()].filter(Boolean).length >= 7);
  assertSameBytes((await sieve(output)).output, output, "filtering twice");
});

testOnEachMajor("The three streams, piped, give the bytes of FilterStream", async (major) => {
  const wal = joined(fixtureFiles(major));
  // Each stage is read to its end first, which shows that no batch depends on a reused buffer.
  const walked = await Array.fromAsync(chunked(wal, [5, 70_001]).pipeThrough(new WalkStream()));
  const classified = await Array.fromAsync(
    ReadableStream.from(walked).pipeThrough(new ClassifyStream()),
  );
  const parts = ReadableStream.from(classified).pipeThrough(new RewriteStream());
  assertSameBytes(concat(await Array.fromAsync(parts)), (await sieve(wal)).output);
});

Deno.test("The output and the warnings are the same for every chunking", async () => {
  const segments = Object.values(fixtureFiles(newestMajor));
  // The second run starts and ends inside a record.
  for (const wal of [concat(segments), concat(segments.slice(1, -1))]) {
    const whole = await sieve(wal);
    const assertSame = async (cuts: number[]) => {
      const { output, warnings } = await sieve(wal, cuts);
      assertSameBytes(output, whole.output);
      assert.deepEqual(warnings, whole.warnings);
    };
    const pages = wal.length / PAGE;
    const nearEdge = fc.tuple(fc.nat(pages - 2), fc.nat(96)).map(([n, at]) => ++n * PAGE - 48 + at);
    const cuts = fc.array(fc.oneof(fc.nat(wal.length), nearEdge), { maxLength: 300, size: "max" });
    await fc.assert(fc.asyncProperty(cuts, assertSame), { seed: SEED, numRuns: 20 });
    await assertSame(Array.from({ length: pages }, (_, page) => page * PAGE));
    await assertSame(Array.from({ length: wal.length / 1021 }, (_, index) => index * 1021));
    const edges = Array.from({ length: pages / 16 }, (_, index) => index * 16 * PAGE);
    const bytewise = edges.flatMap((edge) =>
      Array.from({ length: 140 }, (_, at) => edge - 60 + at)
    );
    await assertSame(bytewise.filter((cut) => cut >= 0));
  }
});

Deno.test("A chunk may be overwritten once it has been taken, and need not be aligned", async () => {
  const wal = joined(fixtureFiles(newestMajor));
  const stream = new WalkStream();
  const parts = Array.fromAsync(
    stream.readable.pipeThrough(new ClassifyStream()).pipeThrough(new RewriteStream()),
  );
  const writer = stream.writable.getWriter();
  const buffer = new Uint8Array(1 + 16 * PAGE).subarray(1);
  for (let at = 0; at < wal.length; at += buffer.length) {
    buffer.set(wal.subarray(at, at + buffer.length));
    await writer.write(buffer);
  }
  await writer.close();
  assertSameBytes(concat(await parts), (await sieve(wal)).output);
});

Deno.test("FilterStream is a TransformStream", () => {
  assert(new FilterStream() instanceof TransformStream);
});

Deno.test("An error of the classifier has its offset in the stream", async () => {
  const builder = new WalBuilder().fillTo(MEGABYTE + 800).add({ ...kept(40), rmid: 100 });
  const { lsn } = builder.records.at(-1)!;
  const { position } = await faultOf(sieve(builder.switch().wal), "WAL_UNKNOWN_RECORD");
  assert.deepEqual(position, { lsn, offset: MEGABYTE + 800 });
});
