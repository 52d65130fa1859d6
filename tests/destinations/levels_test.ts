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
        const log = await one.catchUp("--slot", database, ...flags);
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
  const disabled = ["--toast", "disabled", "-o", "tables=whole,named"];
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

  /** Returns the tables that the run has set aside, each with the code of its fault. */
  const follow = async (sql: string) => {
    await replica.sql(sql);
    const log = await replica.catchUp(...disabled);
    await replica.assertEqual();
    return Array.from(
      log.matchAll(/public\.(\w+) is set aside.*?([A-Z_]+):/g),
      ([, a, b]) => `${a} ${b}`,
    );
  };

  await t.step(
    "with no store, ClickHouse gets a value or a whole table from the source",
    async () => {
      await follow("");
      assert.deepEqual(await follow("UPDATE whole SET n = 1"), []);
      assert.deepEqual(await follow("UPDATE named SET n = 3; UPDATE whole SET n = 2"), [
        "named KEY_MISSING",
      ]);
    },
  );

  await t.step("PAGE_MISSING sets only its own table aside", async () => {
    const setPageWrites = async (value: string) => {
      await replica.sql(`ALTER SYSTEM SET full_page_writes = ${value}; SELECT pg_reload_conf()`);
      // The checkpointer makes the change.
      await cluster.waitFor(
        `CHECKPOINT; SELECT full_page_writes = '${value}' FROM pg_control_checkpoint()`,
      );
    };
    await setPageWrites("off");
    await replica.sql(`CHECKPOINT; BEGIN; INSERT INTO named VALUES ('short'); DELETE FROM whole;
      INSERT INTO whole VALUES (2); COMMIT`);
    await setPageWrites("on");
    assert.deepEqual(await follow("INSERT INTO whole VALUES (3)"), ["whole PAGE_MISSING"]);
  });
});
