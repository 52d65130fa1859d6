import assert from "node:assert/strict";
import { ClassifyStream, DecodeStream, WalkStream } from "../../mod.ts";
import type { DecodeStreamOptions } from "../../src/decode/decode_stream.ts";
import type { DecodedEvent } from "../../src/decode/events.ts";
import { freshMirror, WAL } from "../fuzz/corpus.ts";
import { chunked } from "../support/sieve.ts";

const CUTS = Array.from({ length: 40 }, (_, index) => (index + 1) * 10_000);

function chunksOf(options: Partial<DecodeStreamOptions> = {}, wal = WAL) {
  const catalog = freshMirror();
  return chunked(wal, CUTS)
    .pipeThrough(new WalkStream())
    .pipeThrough(new ClassifyStream({ catalog }))
    .pipeThrough(new DecodeStream({ catalog, ...options }));
}

/** An event with nothing left in it that is lent. */
function plain(event: DecodedEvent) {
  const { kind, database, transaction } = event;
  const content = event.kind === "schema"
    ? [event.isInRange, ...event.definitions.tables.keys()]
    : Array.from(event, (change) => ({ ...change, shape: undefined }));
  return { kind, database: database.name, transaction, content };
}

/** Reads all chunks before it looks into any. */
async function keptEvents(options: Partial<DecodeStreamOptions> = {}) {
  return (await Array.fromAsync(chunksOf(options))).flatMap((events) => [...events]);
}

Deno.test("events name their database, and a schema change comes just before its rows", async () => {
  const events = await keptEvents();
  assert.deepEqual(new Set(events.map(({ kind }) => kind)), new Set(["rows", "schema", "message"]));
  for (const [index, event] of events.entries()) {
    assert.deepEqual([event.database.oid, event.database.name], [5, "postgres"]);
    if (event.kind !== "schema") continue;
    assert.equal(events[index + 1].transaction, event.transaction);
    assert.equal(events[index + 1].kind, "rows");
  }
  const differences = events.flatMap((event) => event.kind === "schema" ? event.differences() : []);
  const altered = differences.find(({ dropped }) => dropped.length > 0)!;
  assert.deepEqual([altered.after?.name, altered.added[0].name], ["whole", "added"]);
  const changes = events.flatMap((event) => event.kind === "schema" ? [] : [...event]);
  assert(changes.every(({ database }) => database.name === "postgres"));
});

Deno.test("a schema change before the range is reported, without its rows", async () => {
  const all = await keptEvents();
  const startLsn = all.at(-1)!.transaction.commitLsn;
  const before = (event: DecodedEvent) => event.transaction.commitLsn < startLsn;
  const early = (await keptEvents({ startLsn })).filter(before);
  assert(early.length > 3 && early.every((event) => event.kind === "schema" && !event.isInRange));
  assert.equal(
    early.length,
    all.filter((event) => before(event) && event.kind === "schema").length,
  );
});

Deno.test("lent events equal kept ones, even after chunks that were read only in part", async () => {
  const kept = (await keptEvents()).map(plain);
  const lent = [];
  for await (const events of chunksOf({ lendsBuffers: true })) lent.push(Array.from(events, plain));
  assert.deepEqual(lent.flat(), kept);
  assert(lent.filter((events) => events.length > 1).length > 3);
  const firsts = [];
  for await (const [first] of chunksOf({ lendsBuffers: true })) firsts.push(first && plain(first));
  assert.deepEqual(firsts, lent.map(([first]) => first));
});

Deno.test("the stream ends at endLsn, whatever follows", async () => {
  const all = await keptEvents();
  const endLsn = all[8].transaction.commitLsn;
  const wal = WAL.slice();
  wal[Number(all.at(-1)!.transaction.commitLsn) % wal.length + 20] ^= 1;
  const events = (await Array.fromAsync(chunksOf({ endLsn }, wal))).flatMap((each) => [...each]);
  assert.equal(events.findLast(({ kind }) => kind === "rows")!.transaction.commitLsn, endLsn);
  await assert.rejects(Array.fromAsync(chunksOf({}, wal)), { code: "WAL_BAD_CRC" });
});
