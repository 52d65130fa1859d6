// Where a seed and the stream meet.

import assert from "node:assert/strict";
import { connect } from "../../src/pg/connection.ts";
import { range } from "../run/support.ts";
import { md5, rows, table, TOUCH } from "../toast/support.ts";
import { ChunkRig, spreadFrom } from "./chunk_support.ts";

const test = spreadFrom(2);

const SUMMED = `CREATE TABLE t (id int PRIMARY KEY, n int, body text,
  sum text GENERATED ALWAYS AS (md5(body)) STORED);`;

/** Each line has its own value, and the lines add up to the source's table. */
async function assertEqualToSource({ site }: ChunkRig) {
  const lines = site.takeRows().filter(({ _table }) => _table === "t");
  const state = new Map<string, string>();
  for (const { _action, id, n, body, sum } of lines) {
    if (_action === "delete") state.delete(id);
    else state.set(id, `${id}|${n}|${md5(body)}`);
    if (_action !== "delete") assert.equal(md5(body), sum);
  }
  const source = await site.sql("SELECT id, n, sum FROM t");
  assert.deepEqual([...state.values()].sort(), source.split("\n").sort());
}

test("A seed under writes and rewrites is cut short, and done again", async (major) => {
  await using rig = await ChunkRig.with(major, SUMMED + rows(1, 300));
  const { site, engine } = rig;
  let isOver = false;
  const writing = (async () => {
    for (let round = 0; !isOver; round++) {
      const steps = range(1, 5).map((step) =>
        `UPDATE t SET body = big(500, '${round}' || id) WHERE id = ${step + round % 7};
         UPDATE t SET n = n + 1 WHERE id IN (${step}, ${100 + (5 * round + step) % 200});`
      );
      const rewrite = ["VACUUM t", "VACUUM FULL t", "ALTER TABLE t ALTER n TYPE int USING n + 0"];
      await site.sql(`${steps.join("")} ${rewrite[round % 3]}; SELECT pg_sleep(0.2)`);
    }
  })();
  try {
    await engine.inject({ kind: "silence", match: "^INSERT", isApplied: true });
    const killed = rig.start("--initial-load");
    await killed.reaches("the insert", async () => (await engine.history()).injected > 0);
    await killed.kill();
    assert.notDeepEqual(await rig.storedChunks(), []);
    const daemon = rig.start("--initial-load");
    await daemon.sees("ready");
    await daemon.reaches("a read", () => site.published.toast?.fetched_values);
    await daemon.kill();
  } finally {
    isOver = true;
    await writing;
  }
  await site.sql(TOUCH);
  await rig.assertReclaimedTo(["t"]);
  await assertEqualToSource(rig);
});

test("A commit that the snapshot does not see is streamed, although it came first", async (major) => {
  await using rig = await ChunkRig.with(major, `${SUMMED} ${rows(1, 4)} ${table("u")}`);
  const { site } = rig;
  const only = (names: string) => ["--initial-load", "-o", `tables=mark,${names}`];
  await rig.catchUp(...only("t"));
  // The store misses this rewrite, so `t` needs a new seed although no row of it has changed.
  await site.sql(`${rows(1, 2, "u")} VACUUM FULL t`);
  await rig.catchUp(...only("none"));
  site.takeRows();
  const [older, locker, unseen] = await Promise.all(range(1, 3).map(() => connect(site.conninfo)));
  try {
    // The load waits for the older transaction, and then for the lock on `u`.
    await older.query("BEGIN; SELECT pg_current_xact_id()");
    const daemon = rig.start(...only("t,u"));
    await daemon.sees("waiting");
    await locker.query("BEGIN; LOCK public.u");
    await older.query("COMMIT");
    await site.cluster.waitFor("SELECT count(*) = 1 FROM pg_locks WHERE NOT granted");
    await site.sql(`UPDATE t SET body = big(500, 'seen') WHERE id = 1; DELETE FROM t WHERE id = 4;
      ALTER SYSTEM SET synchronous_commit = local;
      ALTER SYSTEM SET synchronous_standby_names = nobody; SELECT pg_reload_conf()`);
    await site.cluster.waitFor("SELECT current_setting('synchronous_standby_names') = 'nobody'");
    // Its commit is in the WAL, and nobody sees it while it waits for a standby.
    const waiters = "FROM pg_stat_activity WHERE wait_event = 'SyncRep'";
    await unseen.query(
      "SET search_path = public; SET synchronous_commit = on; SELECT pg_sleep(0.3)",
    );
    const committing = unseen.query(
      "UPDATE t SET n = 1 WHERE id < 3; UPDATE t SET body = big(500, 'unseen') WHERE id IN (2, 3)",
    );
    await site.cluster.waitFor(`SELECT count(*) = 1 ${waiters}`);
    await site.sql(rows(5));
    await locker.query("COMMIT");
    await daemon.sees("ready");
    await site.sql(`SELECT pg_cancel_backend(pid) ${waiters}`);
    await committing;
    // Two values of nine chunks are unseen. The seed has the others.
    assert.equal((await site.counts(daemon)).chunk_births, 18);
    await daemon.stop();
  } finally {
    for (const connection of [older, locker, unseen]) await connection.close();
  }
  await site.sql(TOUCH);
  await rig.assertReclaimedTo(["t", "u"], ...only("t,u"));
  await assertEqualToSource(rig);
  await rig.assertReclaimedTo(["u"], ...only("u"));
});

test("A role needs pg_read_all_data, and a table that becomes logged is loaded", async (major) => {
  await using rig = await ChunkRig.with(
    major,
    `${table()} ${rows(1, 2)} ALTER TABLE t SET UNLOGGED; CREATE ROLE cdc LOGIN REPLICATION`,
  );
  const { site } = rig;
  site.conninfo += " user=cdc";
  const { message } = await rig.start().sees("SOURCE_NOT_READY");
  assert.match(message, /GRANT pg_read_all_data TO "?cdc/);
  await site.sql("GRANT pg_read_all_data TO cdc");
  const daemon = rig.start("--metrics", "127.0.0.1:0");
  await daemon.sees("ready");
  await site.sql("ALTER TABLE t SET LOGGED");
  await daemon.sees("chunks", 2);
  await daemon.sees("loaded");
  await site.counts(daemon);
  const loaded = site.takeRows().filter(({ _table }) => _table === "t");
  assert.deepEqual(loaded.map(({ _action, id }) => `${_action} ${id}`), ["insert 1", "insert 2"]);
  await site.sql(TOUCH);
  assert.equal((await site.counts(daemon)).fetched_values, 2);
  await site.compare();
  const [url] = /http:\S+metrics/.exec((await daemon.sees("metrics")).message)!;
  assert.match(await (await fetch(url)).text(), /^walsieve_toast_seeded_chunks_total 18$/m);
  await daemon.stop();
  assert.match((await site.attempt()).stderr, /made with --toast clickhouse/);
});
