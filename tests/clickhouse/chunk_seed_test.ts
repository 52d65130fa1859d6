// Where a seed and the stream meet.

import assert from "node:assert/strict";
import { range } from "../run/support.ts";
import { rows, table, TOUCH } from "../toast/support.ts";
import { ChunkRig, spreadFrom } from "./chunk_support.ts";

const test = spreadFrom(2);

test("A seed under writes and rewrites is cut short, and completed", async (major) => {
  await using rig = await ChunkRig.with(major, table() + rows(1, 300));
  const { site, engine } = rig;
  let isOver = false;
  const writing = (async () => {
    for (let round = 0; !isOver; round++) {
      const steps = range(1, 5).map((step) =>
        `UPDATE t SET body = big(500, '${round}' || id) WHERE id = ${step + round % 7};
         UPDATE t SET n = n + 1 WHERE id IN (${step}, ${100 + (5 * round + step) % 200});`
      );
      const rewrite = ["VACUUM t", "VACUUM t", "VACUUM FULL t"];
      await site.sql(`${steps.join("")} ${rewrite[round % 3]}; SELECT pg_sleep(0.2)`);
    }
  })();
  try {
    await engine.inject({ kind: "silence", match: "^INSERT.*_chunks_", skip: 1, isApplied: true });
    const killed = rig.start("--load-range-mb", "1");
    await killed.reaches("the insert", async () => (await engine.history()).injected > 0);
    await killed.kill();
    assert.notDeepEqual(await rig.storedChunks(), []);
    const daemon = rig.start("--load-range-mb", "1");
    await daemon.sees("load");
    await daemon.publishes(site.state, 2);
    await daemon.kill();
  } finally {
    isOver = true;
    await writing;
  }
  await rig.catchUp();
  await site.sql(TOUCH);
  await rig.catchUp();
  await rig.assertServed();
  await rig.assertReclaimedTo(["t"]);
});

test("A table that is chosen again is seeded again", async (major) => {
  await using rig = await ChunkRig.with(
    major,
    `${table()} ${rows(1, 4)} ${table("u")} ${rows(1, 2, "u")}`,
  );
  const only = (names: string) => ["-o", `tables=mark,${names}`];
  await rig.catchUp(...only("t"));
  // The store misses this rewrite, so `t` needs a new seed although no row of it has changed.
  await rig.site.sql("VACUUM FULL t");
  await rig.catchUp(...only("u"));
  await rig.catchUp(...only("t,u"));
  await rig.site.sql(TOUCH);
  await rig.catchUp();
  await rig.assertServed();
  await rig.assertReclaimedTo(["t", "u"]);
  await rig.assertReclaimedTo(["u"], ...only("u"));
});

test("A role needs pg_read_all_data, and a table that becomes logged needs no seed", async (major) => {
  await using rig = await ChunkRig.with(
    major,
    `${table()} ${rows(1, 2)} ALTER TABLE t SET UNLOGGED; ${table("u")} ${rows(1, 2, "u")}
      CREATE ROLE cdc LOGIN REPLICATION`,
  );
  const { site } = rig;
  site.conninfo += " user=cdc";
  const { message } = await rig.start().sees("SOURCE_NOT_READY");
  assert.match(message, /GRANT pg_read_all_data TO "?cdc/);
  await site.sql("GRANT pg_read_all_data TO cdc");
  const daemon = rig.start("--metrics", "127.0.0.1:0");
  await daemon.sees("ready");
  await site.sql("ALTER TABLE t SET LOGGED");
  await rig.counts(daemon);
  const [url] = /http:\S+metrics/.exec((await daemon.sees("metrics")).message)!;
  assert.match(await (await fetch(url)).text(), /^walsieve_toast_seeded_chunks_total 18$/m);
  await daemon.stop();
  await site.sql(TOUCH);
  await rig.catchUp();
  await rig.assertServed();
  const other = rig.start("--toast", "disabled");
  assert.equal(await other.exited, 1);
  assert.match(other.log, /made with --toast clickhouse/);
});
