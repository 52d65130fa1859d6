// REPACK CONCURRENTLY fills a new file with ordinary inserts, updates and deletes, none of which is a change.

import assert from "node:assert/strict";
import { connect } from "../../src/pg/connection.ts";
import type { Cluster } from "../../tools/postgres/cluster.ts";
import { shareOf } from "../../tools/rotation.ts";
import { Replica } from "../clickhouse/replica.ts";
import { Site } from "../run/support.ts";
import { BIG, Source } from "../support/decoding.ts";
import { wordedChanges } from "../support/twins.ts";
import { hostFlags } from "../toast/support.ts";
import { changesOf, list } from "../transactions/support.ts";

const TABLE = `${BIG} CREATE TABLE doc (id int PRIMARY KEY, gone int, n int, body text);
  ALTER TABLE doc DROP gone; INSERT INTO doc SELECT g, 0, big(100 + g) FROM generate_series(1, 5) g`;
const WRITES =
  `INSERT INTO doc VALUES (6, 0, big(200)); UPDATE doc SET body = big(201) WHERE id = 1;
  UPDATE doc SET n = 1 WHERE id = 2; DELETE FROM doc WHERE id = 3`;

/** Holds a REPACK up after its copy, and meanwhile commits writes, which it must repeat on the copy. */
async function repackUnderWrites(cluster: Cluster, meanwhile?: () => Promise<unknown>) {
  const writer = await connect(cluster.conninfo());
  await writer.query("SET search_path = public; BEGIN; LOCK doc IN ACCESS SHARE MODE");
  const repacking = cluster.sql("REPACK (CONCURRENTLY) doc");
  // If a step below fails, that is the fault to report.
  repacking.catch(() => {});
  await cluster.waitFor(
    "SELECT count(*) = 1 FROM pg_locks WHERE relation = 'doc'::regclass AND NOT granted",
  );
  await cluster.sql("CHECKPOINT");
  await meanwhile?.();
  await writer.query(`${WRITES}; COMMIT`);
  await writer.close();
  await repacking;
}

for (const wal_level of ["replica", "logical"]) {
  Deno.test(`a REPACK gives no changes at ${wal_level} (PostgreSQL 19)`, async () => {
    await using source = await Source.create(19, { settings: { wal_level } });
    await using twin = await Source.create(19);
    for (const each of [source, twin]) await each.sql(TABLE);
    await Promise.all([source.takeSnapshot(), twin.attach()]);
    await Promise.all([repackUnderWrites(source.cluster), twin.sql(`BEGIN; ${WRITES}; COMMIT`)]);
    // A rewrite that changes the rows must still give them.
    const later = (repack: string) =>
      `UPDATE doc SET n = 2 WHERE id = 4; DELETE FROM doc WHERE id = 1; ${repack}
      DELETE FROM doc WHERE id = 2; SELECT pg_create_logical_replication_slot('s', 'test_decoding');
      ALTER TABLE doc ALTER n TYPE int8`;
    await Promise.all([source.sql(later("REPACK doc;")), twin.sql(later(""))]);
    await twin.assertEqualsTestDecoding();
    for (const options of [{}, { oldRows: true }]) {
      assert.deepEqual(await wordedChanges(source, options), await wordedChanges(twin, options));
    }
    assert.deepEqual((await list(source)).flatMap(changesOf).slice(-7, -5), [
      "public.doc inserts=1 updates=2 deletes=1",
      "public.doc ddl=rewritten",
    ]);
  });
}

Deno.test("a stream that restarts amid a REPACK gives no rows of it (PostgreSQL 19)", async () => {
  await using site = await Site.create(19, { settings: { wal_level: "replica" } });
  await site.sql(TABLE);
  const catchUp = () => site.catchUp("--toast", "shadow", ...hostFlags(site.cluster));
  await catchUp();
  await repackUnderWrites(site.cluster, catchUp);
  await catchUp();
  await site.sql("UPDATE doc SET n = 7 WHERE id = 5");
  await catchUp();
  assert.deepEqual(site.ids(), [6, 1, 2, 3, 5]);
  const lines = Deno.readTextFileSync(site.file);
  assert(lines.endsWith(`\tbody\t${await site.sql("SELECT body FROM doc WHERE id = 5")}\n`));
});

for (const wal_level of shareOf("level", ["replica", "logical"])) {
  Deno.test(`long values in ClickHouse outlive a REPACK at ${wal_level} (PostgreSQL 19)`, async () => {
    await using replica = await Replica.create(19, { settings: { wal_level } });
    await replica.sql(TABLE);
    await replica.catchUp();
    await repackUnderWrites(replica.cluster, () => replica.catchUp());
    assert.doesNotMatch(await replica.catchUp(), /Loading|warning/);
    // A new process has no recent values in memory, so each must come from the store.
    await replica.sql("UPDATE doc SET n = n + 1");
    assert.doesNotMatch(await replica.catchUp(), /Loading|warning/);
    await replica.assertEqual(["doc"]);
  });
}
