// The command itself: the sink with either store.

import assert from "node:assert/strict";
import { clearShadow } from "../../src/destinations/shadow/shadow.ts";
import { walsieve } from "../support/cli.ts";
import { HIGH_OIDS } from "../support/counters.ts";
import { hostFlags } from "../toast/support.ts";
import { spreadFrom } from "./chunk_support.ts";
import { Replica } from "./replica.ts";

const test = spreadFrom(1);

const fill = (name: string, first: number, last: number) =>
  `INSERT INTO ${name} SELECT id, 0, (SELECT string_agg(md5(g || '/' || id), '')
    FROM generate_series(1, 300) g) FROM generate_series(${first}, ${last}) id;`;

test("The sink equals the source with the chunk store, its default, and with a shadow", async (major) => {
  await using replica = await Replica.create(major, HIGH_OIDS);
  await replica.sql(
    `CREATE TABLE t (id int PRIMARY KEY, n int, body text); ${fill("t", 1, 9)}
     CREATE TABLE p (LIKE t INCLUDING ALL) PARTITION BY RANGE (id); 
     CREATE TABLE p0 PARTITION OF p FOR VALUES FROM (-9) TO (0); CREATE TABLE p1 (LIKE t INCLUDING ALL)`,
  );
  const { state, cluster } = replica;
  const ways = {
    chunks: ["--toast-window", "1"],
    shadow: ["--toast", "shadow", ...hostFlags(cluster)],
    unloaded: ["--no-initial-load", "-o", "tables=p,p1"],
  };
  const follow = async () => {
    for (const [name, flags] of Object.entries(ways)) {
      [replica.database, replica.state] = [name, `${state}-${name}`];
      await replica.catchUp(...flags);
      await replica.assertEqual(name === "unloaded" ? ["p"] : ["t", "p"]);
      const own = await replica.engine.sql(`SHOW TABLES FROM ${name} LIKE '%chunks%'`);
      assert.equal(own !== "", name !== "shadow");
    }
  };
  try {
    await follow();
    // A partition keeps its chunks when it is attached, and no change after that may be lost.
    await replica.sql(
      `UPDATE t SET n = 1; DELETE FROM t WHERE id = 1; UPDATE t SET id = 10 WHERE id = 2;
       ALTER TABLE p ATTACH PARTITION p1 DEFAULT; ${fill("p", 1, 3)}
       VACUUM FULL t; UPDATE t SET n = 2 WHERE id > 5; UPDATE p SET n = 1`,
    );
    await follow();
  } finally {
    await clearShadow(`${state}-shadow/shadow`);
  }
  assert.equal((await walsieve(["drop", "--state", replica.state])).code, 0);
  assert.equal(await replica.engine.sql("SHOW TABLES FROM unloaded"), "_walsieve_journal\np");
  await replica.engine.inject({ kind: "unavailable", times: 9 });
  const { code, stderr } = await walsieve(["drop", "--state", `${state}-chunks`]);
  assert.match(stderr, /CHUNK_STORE_LEFT: .* _walsieve_chunks_\w+ and _walsieve_tombstones_\w+ /);
  assert.equal(code, 0);
});

Deno.test("The chunk store needs --clickhouse", async () => {
  const folder = Deno.makeTempDirSync();
  const place = ["--source", `host=${folder}`, "--state", `${folder}/state`];
  const { code, stderr } = await walsieve(["stream", ...place, "--toast", "clickhouse"]);
  Deno.removeSync(folder, { recursive: true });
  assert.match(stderr, /Pass --clickhouse, or use --toast shadow/);
  assert.equal(code, 2);
});
