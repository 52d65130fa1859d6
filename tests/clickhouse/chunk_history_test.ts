// What the store keeps through kills, outages and forks, and what it lets go.

import assert from "node:assert/strict";
import { pause } from "../../src/base/waiting.ts";
import { range, replayed, standbyOf } from "../run/support.ts";
import { Random, SEED } from "../support/random.ts";
import { KEEPS_WAL, rows, table, TOUCH } from "../toast/support.ts";
import { ROWS, TABLES, Workload } from "../toast/workload.ts";
import { asLogs, ChunkRig, spreadFrom } from "./chunk_support.ts";

const test = spreadFrom(3);

const TOO_MANY_PARTS = 252;
const READS = "^SELECT value_id";

test("Under random work, kills and outages, no value is wrong and no chunk is left", async (major) => {
  const random = new Random(300 + major);
  const workload = new Workload(random);
  const script = TABLES.map((name) => table(name) + workload.fill(name));
  await using rig = await ChunkRig.with(major, script.join(""));
  const { site, engine } = rig;
  const flags = ["--toast-window", "1", "--memory", "1", ...asLogs(...TABLES)];
  let daemon = rig.start(...flags);
  await daemon.sees("ready");
  for (const round of range(1, Number(Deno.env.get("WALSIEVE_SOAK_ROUNDS") ?? 3))) {
    await engine.inject(
      { kind: "late error", code: 210, match: "^INSERT", skip: random.below(3), isApplied: true },
      { kind: "error", code: TOO_MANY_PARTS, match: "^INSERT", skip: random.below(3) },
      { kind: "unavailable", match: READS, skip: random.below(3) },
    );
    const working = site.sql(range(1, 40).map(() => workload.next()).join("\n"));
    working.catch(() => {});
    await pause(random.below(1000));
    assert.equal(daemon.code, undefined, `seed ${SEED}\n${daemon.log}`);
    if (round % 3 === 2) await engine.kill().then(() => engine.start());
    else {
      await daemon.kill();
      if (round % 3 === 0) await rig.catchUp(...flags);
      await (daemon = rig.start(...flags)).sees("ready");
    }
    await working;
  }
  const refill = TABLES.map((name) => `${workload.fill(name)} VACUUM FULL ${name};`).join("");
  await site.sql(
    `${workload.finish()} ALTER TABLE a REPLICA IDENTITY DEFAULT; ${refill} UPDATE a SET n = 0`,
  );
  assert((await rig.counts(daemon)).fetched_values >= ROWS);
  await daemon.stop();
  await rig.compare();
  await rig.assertReclaimedTo(TABLES);
});

test("The store keeps what a restart needs, and no more", async (major, t) => {
  const names = ["t", "cut", "packed", "altered", "emptied", "dropped", "unchosen"];
  await using rig = await ChunkRig.with(
    major,
    names.map((name) => table(name) + rows(1, 3, name)).join("") + "DROP TRIGGER note ON unchosen",
  );
  const { site, engine } = rig;
  const flags = ["--exclude-table", "unchosen", ...asLogs("t")];
  await rig.catchUp(...flags);

  await t.step("a seed has the chosen tables' chunks", async () => {
    assert.deepEqual(await rig.storedChunks(), await rig.sourceChunks(...names.slice(0, -1)));
  });

  await t.step(
    "the cursor waits for an insert, and merges spare what it has yet to pass",
    async () => {
      await site.sql(`${TOUCH} DELETE FROM t WHERE id < 3; VACUUM t; ${rows(4, 5)} ${TOUCH}
      ${rows(4, 4, "unchosen")} VACUUM FULL unchosen`);
      await engine.inject({ kind: "silence", match: "^INSERT.*tombstones", isApplied: true });
      const killed = rig.start(...flags);
      await killed.reaches("the insert", async () => (await engine.history()).injected > 0);
      await killed.kill();
      const first = BigInt(await engine.sql(`SELECT min(commit_lsn) FROM ${rig.tables[1]}`));
      assert(site.progress.doneLsn <= first);
      for (const name of rig.tables) await engine.sql(`OPTIMIZE TABLE ${name} FINAL`);
      await rig.catchUp(...flags);
      await rig.compare();
    },
  );

  await t.step(
    "deletes, truncations, rewrites and drops are reclaimed, despite a kill",
    async () => {
      await site.sql(`TRUNCATE cut; ${rows(7, 8, "cut")} DELETE FROM packed WHERE id = 1;
      VACUUM FULL packed; DELETE FROM packed WHERE id = 2; DROP TABLE dropped;
      ALTER TABLE emptied DROP body, ADD other text; VACUUM FULL emptied;
      BEGIN; ALTER TABLE altered ALTER n TYPE bigint; CLUSTER altered USING altered_pkey; COMMIT;
      BEGIN; SAVEPOINT s; TRUNCATE t; ROLLBACK TO s; DELETE FROM t WHERE id = 3; COMMIT;
      VACUUM t; ${rows(6, 7)}`);
      await engine.inject({ kind: "silence", match: "^DELETE[^]*JOIN", isApplied: true });
      const killed = rig.start(...flags, "--endpos", "now");
      await killed.reaches("the step", async () => (await engine.history()).injected > 0);
      await killed.kill();
      await rig.assertReclaimedTo(names.slice(0, -2), ...flags);
    },
  );

  await t.step(
    "a value that lacks a chunk is not used, and a lost table stops the run",
    async () => {
      await engine.sql(`DELETE FROM ${rig.tables[0]} WHERE sequence = 1`);
      await site.sql(TOUCH);
      assert.match((await rig.catchUp(...flags)).log, /public\.t is set aside/);
      assert.equal(await engine.sql("SELECT DISTINCT length(body) FROM db.t"), "16000");
      await engine.sql(`DROP TABLE ${rig.tables[1]}`);
      await rig.start(...flags).sees("CHUNK_STORE_MISSING");
    },
  );
});

test("A rewrite from beyond a fork is taken back", async (major) => {
  await using rig = await ChunkRig.with(
    major,
    `${table()} ALTER TABLE t ALTER body SET STORAGE EXTERNAL;
     INSERT INTO t VALUES (1, 0, squeezable(500)); ALTER TABLE t ALTER body SET STORAGE EXTENDED`,
    KEEPS_WAL,
  );
  const { site } = rig;
  await using standby = await standbyOf(site.cluster);
  site.conninfo = `host=${site.cluster.folder},${standby.folder} user=postgres dbname=shop`;
  await rig.catchUp("--no-slot", ...asLogs("t"));
  await site.sql(TOUCH);
  await rig.catchUp();
  await replayed(site.cluster, standby);
  await standby.promote();
  // This stores the value anew, compressed and under its old id, and prints nothing.
  await site.sql("VACUUM FULL t");
  await rig.catchUp();
  assert.equal(await rig.engine.sql(`SELECT uniqExact(commit_lsn) FROM ${rig.tables[0]}`), "2");
  await site.cluster.stop("immediate");
  site.writer.cluster = standby;
  await site.sql(`SELECT pg_switch_wal(); ${TOUCH}`);
  assert.match((await rig.catchUp()).log, /TIMELINE_REWOUND/);
  await rig.compare();
  assert.deepEqual(await rig.storedChunks(), await rig.sourceChunks("t"));
});
