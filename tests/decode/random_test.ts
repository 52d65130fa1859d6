// Random interleaved transactions, against test_decoding, and below wal_level=logical against a twin.

import assert from "node:assert/strict";
import { Source } from "../support/decoding.ts";
import { testOnEachMajor, variantFor } from "../support/majors.ts";
import { assertSameChanges, assertSamePrinted } from "../support/twins.ts";
import { runRandomSessions } from "./random_sessions.ts";

testOnEachMajor("random interleaved transactions equal test_decoding's", async (major) => {
  const seed = Number(Deno.env.get("WALSIEVE_SEED") ?? major);
  await using source = await Source.create(major);
  await using twin = await Source.create(major, {
    settings: { wal_level: "replica" },
    hasChecksums: variantFor(major, [true, false]),
  });
  await Promise.all([
    runRandomSessions(source, seed, () => source.attach()),
    runRandomSessions(twin, seed, () => twin.takeSnapshot()),
  ]);
  const count = await source.assertEqualsTestDecoding();
  assert(count > 150, `only ${count} changes`);
  await source.assertEqualsTestDecoding({ memoryBytes: 6000 });
  await assertSamePrinted(twin, source);
  await assertSameChanges(twin, source, { oldRows: false });
  await assertSameChanges(twin, source, { oldRows: true, memoryBytes: 6000 });
});
