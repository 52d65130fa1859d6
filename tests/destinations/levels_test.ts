// Long values and old rows at wal_level=replica, and across a change of level.

import assert from "node:assert/strict";
import { clearShadow } from "../../src/destinations/shadow/shadow.ts";
import { Replica } from "../clickhouse/replica.ts";
import { Site } from "../run/support.ts";
import { walsieve } from "../support/cli.ts";
import { BIG } from "../support/decoding.ts";
import { testOnOneMajor } from "../support/majors.ts";
import { hostFlags } from "../toast/support.ts";
import { type Level, levelFor, REPLICA, restartAt } from "./levels.ts";

const TABLES = ["keyed", "whole", "keyless", "parted"];

async function drop(state: string) {
  await walsieve(["drop", "--state", state], { check: true });
}

testOnOneMajor(0, "Both stores of long values follow a change of wal_level", async (major) => {
  await using replica = await Replica.create(major);
  const { cluster, state } = replica;
  const each = (sql: (table: string) => string) => TABLES.map(sql).join("\n");
  const fill = (first: number) => (table: string) =>
    `INSERT INTO ${table} SELECT g, 0, big(300 + g) FROM generate_series(${first}, ${
      first + 5
    }) g;`;
  await replica.sql(`${BIG} CREATE TABLE keyed (id int PRIMARY KEY, n int, body text);
    CREATE TABLE whole (LIKE keyed INCLUDING ALL); ALTER TABLE whole REPLICA IDENTITY FULL;
    CREATE TABLE keyless (LIKE keyed); CREATE TABLE parted (LIKE keyed INCLUDING ALL) PARTITION BY HASH (id);
    CREATE TABLE part0 PARTITION OF parted FOR VALUES WITH (MODULUS 2, REMAINDER 0);
    CREATE TABLE part1 PARTITION OF parted FOR VALUES WITH (MODULUS 2, REMAINDER 1);
    ${each(fill(1))} ${fill(1)("keyless")}`);
  const ways = { chunks: [], shadow: ["--toast", "shadow", "--old-rows", ...hostFlags(cluster)] };
  const follow = () =>
    Promise.all(
      Object.entries(ways).map(async ([database, flags]) => {
        const one = Object.assign(new Replica(cluster, replica.engine), { database });
        one.state = `${state}-${database}`;
        const log = await one.catchUp("--initial-load", "--slot", database, ...flags);
        assert.doesNotMatch(log, /warning/);
        await one.assertEqual();
      }),
    );
  const touch = each((table) => `UPDATE ${table} SET n = n + 1;`);
  const first = levelFor(major);
  const levels: Level[] = [first === "replica" ? "logical" : "replica", first];
  try {
    await follow();
    for (const [round, level] of levels.entries()) {
      const id = 10 * (round + 1);
      // This transaction's rows are written at one level, and its commit at the other.
      await replica.sql(`${touch} BEGIN; SAVEPOINT a; ${each(fill(id))} SAVEPOINT b;
        DELETE FROM keyless; ROLLBACK TO b; ${touch} PREPARE TRANSACTION 'across'`);
      await restartAt(cluster, level);
      await replica.sql(`COMMIT PREPARED 'across'; ${touch} VACUUM FULL keyed, keyless;
        BEGIN; ALTER TABLE whole ALTER n TYPE int USING n + 1; CLUSTER whole USING whole_pkey; COMMIT;
        BEGIN; CLUSTER keyed USING keyed_pkey; ALTER TABLE keyed ALTER n TYPE int USING n + 1; COMMIT;
        TRUNCATE parted; ${fill(id)("parted")}
        ${each((table) => `UPDATE ${table} SET body = big(200) WHERE id = ${id};`)}
        ${each((table) => `DELETE FROM ${table} WHERE id = ${id + 1};`)} ${touch}`);
      await follow();
    }
  } finally {
    await clearShadow(`${state}-shadow/shadow`);
  }
});

testOnOneMajor(1, "At wal_level=replica, a long value is never guessed", async (major, t) => {
  await using replica = await Replica.create(major, REPLICA);
  const { cluster } = replica;
  const disabled = ["--toast", "disabled", "--initial-load", "-o", "tables=whole"];
  await replica.sql(`${BIG} CREATE TABLE whole (id int PRIMARY KEY, n int, body text);
    ALTER TABLE whole REPLICA IDENTITY FULL; INSERT INTO whole VALUES (1, 0, big(300));
    CREATE TABLE named (name text PRIMARY KEY, n int); ALTER TABLE named ALTER name SET STORAGE EXTERNAL;
    INSERT INTO named VALUES (big(75), 0)`);

  await t.step("KEY_MISSING, until the stream has a store of long values", async () => {
    const site = Object.assign(new Site(cluster), { state: `${replica.state}-lines` });
    const options = ["-o", "tables=named"];
    await site.catchUp(...options);
    await replica.sql("UPDATE named SET n = 1");
    const { code, stderr } = await site.attempt();
    assert.match(stderr, /KEY_MISSING: .* public\.named [^]*--toast shadow.* afresh/);
    assert.deepEqual([code, Deno.readTextFileSync(site.file)], [1, ""]);
    await drop(site.state);
    const shadow = [...options, "--initial-load", "--toast", "shadow", ...hostFlags(cluster)];
    try {
      await site.catchUp(...shadow);
      await replica.sql("UPDATE named SET n = 2");
      await site.catchUp(...shadow);
    } finally {
      await drop(site.state);
    }
    const name = await replica.sql("SELECT name FROM named");
    assert(Deno.readTextFileSync(site.file).endsWith(`\tupdate\tname\t${name}\tn\t2\n`));
  });

  await t.step("REPLICA IDENTITY FULL is no way round a store, and is not offered", async () => {
    const { stderr } = await replica.attempt(...disabled);
    assert.match(stderr, /CLICKHOUSE_UNCHANGED: .* public\.whole\n.*Use another --toast/);
    assert.doesNotMatch(stderr, /IDENTITY/);
  });

  await t.step(
    "it serves for as long as the level is logical, and then the run stops",
    async () => {
      await restartAt(cluster, "logical");
      await replica.catchUp(...disabled);
      await restartAt(cluster, "replica");
      await restartAt(cluster, "logical");
      await replica.sql("UPDATE whole SET n = 1");
      await restartAt(cluster, "replica");
      await replica.catchUp();
      await replica.sql("UPDATE whole SET n = 2");
      await replica.fails(
        /CLICKHOUSE_UNCHANGED: Table public\.whole, column body[^]*another --toast/,
      );
      assert.equal(await replica.live("whole", "n, length(body)"), "1,9600");
      await drop(replica.state);
      await replica.catchUp("--initial-load");
      await replica.sql("UPDATE whole SET n = 3; UPDATE named SET n = 3");
      await replica.catchUp();
      await replica.assertEqual();
    },
  );
});
