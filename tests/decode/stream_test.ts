import assert from "node:assert/strict";
import { ChangeStream, openCatalog, Wal2jsonStream } from "../../mod.ts";
import { fromRoot } from "../../tools/root.ts";
import { chunked } from "../support/sieve.ts";

const [SNAPSHOT, WAL] = ["shop.snapshot", "shop.wal.gz"].map((name) =>
  fromRoot(`fixtures/demo/${name}`)
);
const wal = await new Response(
  (await Deno.open(WAL)).readable.pipeThrough(new DecompressionStream("gzip")),
).bytes();

async function changesOf(chunks: Iterable<Uint8Array> | AsyncIterable<Uint8Array>) {
  return ReadableStream.from(chunks).pipeThrough(
    new ChangeStream({ catalog: await openCatalog(SNAPSHOT) }),
  );
}

Deno.test("the lines are the same however the WAL is cut", async () => {
  const linesOf = async (step: number) => {
    const cuts = Array.from({ length: Math.floor(wal.length / step) }, (_, index) => index * step);
    const batches = await changesOf(chunked(wal, cuts));
    return new Response(batches.pipeThrough(new Wal2jsonStream({ "include-lsn": true }))).text();
  };
  const expected = await linesOf(wal.length);
  assert(expected.split("\n").length > 4000);
  for (const step of [8192, 1001]) assert.equal(await linesOf(step), expected);
});

Deno.test("batches stay valid, and say where their transaction starts and ends", async () => {
  const batches = await Array.fromAsync(await changesOf([wal]));
  const large = batches.filter((batch) =>
    [...batch].some((change) => "table" in change && change.table === "purchase")
  );
  assert(large.length > 1);
  assert.deepEqual(large.map(({ isFirst }) => isFirst), large.map((_, index) => index === 0));
  assert.deepEqual(
    large.map(({ isLast }) => isLast),
    large.map((_, index) => index === large.length - 1),
  );
  const totals = large.flatMap((batch) => [...batch]).map((change) =>
    change.action === "insert" && change.row.get("total")
  );
  assert.deepEqual(
    totals,
    Array.from({ length: 4000 }, (_, index) => ((index + 1) * 1.25).toFixed(2)),
  );
});

Deno.test("a stream takes no more WAL than its reader needs, and a cancel reaches the source", async () => {
  const pages = Array.from(
    { length: 128 },
    (_, page) => wal.subarray(page * 8192, (page + 1) * 8192),
  );
  const cancelled = Promise.withResolvers();
  const source = new ReadableStream({
    pull: (out) => out.enqueue(pages.shift()),
    cancel: cancelled.resolve,
  }, { highWaterMark: 0 });
  const reader = source.pipeThrough(new ChangeStream({ catalog: await openCatalog(SNAPSHOT) }))
    .getReader();
  await reader.read();
  await reader.cancel();
  await cancelled.promise;
  assert(pages.length > 64);
});

Deno.test("a cancel before the first read reaches the source too", async () => {
  const cancelled = Promise.withResolvers();
  const source = new ReadableStream({ pull: (out) => out.enqueue(wal), cancel: cancelled.resolve });
  await source.pipeThrough(new ChangeStream({ catalog: await openCatalog(SNAPSHOT) })).cancel("no");
  assert.equal(await cancelled.promise, "no");
});

Deno.test("a catalog without shapes is refused", async () => {
  const catalog = await openCatalog(SNAPSHOT, { shapes: false });
  assert.throws(() => new ChangeStream({ catalog }), { code: "USAGE" });
});
