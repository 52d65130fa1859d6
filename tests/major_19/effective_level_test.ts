// At wal_level=replica, PostgreSQL 19 writes the records of `logical` while it has a logical slot. Each
// transaction keeps the level that it began with.

import assert from "node:assert/strict";
import { pause } from "../../src/base/waiting.ts";
import { runRandomSessions } from "../decode/random_sessions.ts";
import { Source } from "../support/decoding.ts";
import { assertSameChanges, assertSamePrinted } from "../support/twins.ts";

/**
 * A slot holds back pruning, so the twins' rows come to lie in different places. With these settings, an
 * update of several rows still takes them in the same order on both.
 */
const IN_KEY_ORDER = { enable_seqscan: "off", enable_bitmapscan: "off" };

/** Asking for a slot raises the level at once, even if the slot then waits for open transactions. */
async function switchLevels({ cluster }: Source, isDone: () => boolean) {
  while (!isDone()) {
    await cluster.tool("psql", [
      ...["-Xq", "-c", "SET statement_timeout = 100"],
      ...["-c", "SELECT pg_create_logical_replication_slot('brief', 'test_decoding', true)"],
    ], { check: false });
    await cluster.waitFor("SELECT current_setting('effective_wal_level') = 'replica'");
    await pause(100);
  }
}

Deno.test("random transactions equal a twin's while slots come and go (PostgreSQL 19)", async () => {
  const seed = Number(Deno.env.get("WALSIEVE_SEED") ?? 7);
  await using twin = await Source.create(19, { settings: IN_KEY_ORDER });
  await using source = await Source.create(19, {
    settings: { ...IN_KEY_ORDER, wal_level: "replica" },
  });
  let isDone = false;
  await Promise.all([
    runRandomSessions(twin, seed, () => twin.attach()),
    runRandomSessions(source, seed, () => source.takeSnapshot()).finally(() => isDone = true),
    switchLevels(source, () => isDone),
  ]);
  assert.match(source.cluster.log(), /logical decoding is enabled.*is disabled.*is enabled/s);
  assert(await twin.assertEqualsTestDecoding() > 150);
  await assertSamePrinted(source, twin);
  await assertSameChanges(source, twin, { oldRows: false });
  await assertSameChanges(source, twin, { oldRows: true, memoryBytes: 6000 });
});

Deno.test("a truncate comes once, whatever level it began at (PostgreSQL 19)", async () => {
  await using source = await Source.create(19, { settings: { wal_level: "replica" } });
  await source.sql("CREATE TABLE a (id int PRIMARY KEY); CREATE TABLE b (id int PRIMARY KEY)");
  await source.takeSnapshot();
  const [early, late, slot] = await Promise.all([1, 2, 3].map(() => source.session()));
  await early.query("BEGIN; INSERT INTO a VALUES (1)");
  const made = slot.query("SELECT pg_create_logical_replication_slot('s', 'test_decoding')");
  await source.cluster.waitFor("SELECT current_setting('effective_wal_level') = 'logical'");
  await early.query("TRUNCATE a; COMMIT");
  await made;
  await late.query("BEGIN; INSERT INTO b VALUES (2); TRUNCATE b");
  await slot.query("SELECT pg_drop_replication_slot('s')");
  await source.cluster.waitFor("SELECT current_setting('effective_wal_level') = 'replica'");
  await late.query("INSERT INTO b VALUES (3); TRUNCATE b; COMMIT");
  assert.deepEqual(
    (await source.changes()).map((change) => `${change.action} ${change["table"]}`),
    ["insert a", "truncate a", "insert b", "truncate b", "insert b", "truncate b"],
  );
});
