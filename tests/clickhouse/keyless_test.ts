// Tables with no key. One that is loaded so is ordered by TID. One that loses its key is ordered by
// hashes, and its updates and deletes name a row by all its values.

import assert from "node:assert/strict";
import { run } from "../../tools/process.ts";
import { BIG } from "../support/decoding.ts";
import { newestMajor, testOnOneMajor } from "../support/majors.ts";
import { Random } from "../support/random.ts";
import { Replica } from "./replica.ts";
import { FATAL } from "./support.ts";

const oneOf = (table: string, where = "true") =>
  `WHERE (tableoid, ctid) = (SELECT tableoid, ctid FROM ${table} WHERE ${where} LIMIT 1)`;

/** Starts a stream, drops the columns named `key`, and starts another. */
async function streamsRoundLoss(
  hashed: Replica,
  tables: string[],
  run: (each: Replica) => unknown,
) {
  const byTid = new Replica(hashed.cluster, hashed.engine);
  [byTid.database, byTid.state] = ["tids", `${hashed.state}-tids`];
  await run(hashed);
  await hashed.sql(`${tables.map((name) => `ALTER TABLE ${name} DROP key;`).join("")} CHECKPOINT`);
  await run(byTid);
  return [hashed, byTid];
}

testOnOneMajor(1, "A table with no key equals its source", async (major, t) => {
  await using replica = await Replica.create(major);
  const { engine } = replica;
  const orderOf = (name: string, database = "copy") =>
    engine.sql(
      `SELECT sorting_key FROM system.tables WHERE database = '${database}' AND name = '${name}'`,
    );
  // Subtracting infinities gives a NaN with other bits than that of a load.
  await replica.sql(`${BIG} CREATE TYPE mood AS ENUM ('sad', 'glad');
    CREATE TABLE k (n int, f float8, fs float4[], price numeric(6, 2), m mood, doc json, body text,
      key serial PRIMARY KEY);
    INSERT INTO k SELECT g % 3, 'inf'::float8 - 'inf', ARRAY['inf'::float4 - 'inf', NULL], 1.5, 'sad',
      '{"a": 1}', big(300) FROM generate_series(1, 30) g;
    INSERT INTO k (n) VALUES (NULL), (NULL), (NULL);
    CREATE TABLE bare (key int PRIMARY KEY); INSERT INTO bare SELECT generate_series(1, 3);
    CREATE TABLE late (id int PRIMARY KEY DEFERRABLE); INSERT INTO late VALUES (1), (2);
    CREATE TABLE mute (id int PRIMARY KEY, n int); INSERT INTO mute VALUES (1, 0), (2, 0);
    CREATE TABLE p (a int, b text NOT NULL, key int, PRIMARY KEY (a, key)) PARTITION BY LIST (a);
    CREATE TABLE p1 PARTITION OF p FOR VALUES IN (1);
    CREATE TABLE p2 (b text NOT NULL, a int NOT NULL, key int NOT NULL);
    ALTER TABLE p ATTACH PARTITION p2 DEFAULT; INSERT INTO p SELECT g % 3, 'x', g FROM generate_series(1, 12) g;
    CREATE MATERIALIZED VIEW v AS SELECT n, count(*) FROM k GROUP BY n; CREATE UNIQUE INDEX ON v (n)`);
  const both = await streamsRoundLoss(replica, ["k", "bare", "p"], (each) => each.catchUp());
  /** Returns the log of the stream that has hashes. */
  const catchUp = async (sql: string) => {
    await replica.sql(sql);
    const logs = await Promise.all(both.map((each) => each.catchUp()));
    assert.doesNotMatch(logs.join(""), /warning/);
    for (const each of both) await each.assertEqual();
    return logs[0];
  };
  const follow = async (sql: string) => assert.doesNotMatch(await catchUp(sql), /loaded again/);

  await t.step("one of several equal rows is updated or deleted, loaded or not", async () => {
    await engine.sql("ALTER TABLE copy.k ADD INDEX by_n n TYPE minmax");
    await follow(`DELETE FROM k ${oneOf("k", "n = 0")}; UPDATE k SET n = 2 ${oneOf("k", "n = 1")};
      DELETE FROM k ${oneOf("k", "n IS NULL")}; INSERT INTO k SELECT * FROM k WHERE n = 2;
      UPDATE k SET n = n; UPDATE k SET body = big(400) ${oneOf("k", "n = 2")};
      DELETE FROM bare ${oneOf("bare")}; UPDATE late SET id = 3 - id; UPDATE late SET id = id + 1;
      ALTER TABLE mute REPLICA IDENTITY NOTHING; UPDATE mute SET id = 3 WHERE id = 1; DELETE FROM mute WHERE id = 2;
      UPDATE p SET a = 1 ${oneOf("p", "a = 2")}; DELETE FROM p ${oneOf("p", "a = 0")};
      REFRESH MATERIALIZED VIEW CONCURRENTLY v`);
    assert.equal(await orderOf("k"), "_walsieve_hash, _walsieve_id");
    assert.equal(await orderOf("k", "tids"), "(_walsieve_id)");
    assert.equal(await orderOf("mute"), "(id)");
    assert.match(await engine.sql("SHOW CREATE TABLE copy.k"), /INDEX by_n/);
  });

  await t.step("its rows are found after each change of definition", async () => {
    const changes = [
      "ALTER TABLE k ADD c int NOT NULL DEFAULT 7, ADD d text[], ADD e date[] DEFAULT '{2020-01-02}'",
      "ALTER TABLE k RENAME c TO cc",
      "ALTER TABLE k ALTER cc DROP NOT NULL, ALTER price TYPE numeric(20, 2)",
      "ALTER TABLE k ALTER price TYPE numeric",
      "ALTER TYPE mood RENAME VALUE 'sad' TO 'blue'",
      "ALTER TABLE k DROP doc",
      "ALTER TABLE k ALTER cc TYPE bigint",
      "VACUUM FULL k",
    ];
    await follow(`${changes.map((sql) => `${sql}; DELETE FROM k ${oneOf("k", "n = 2")};`).join("")}
      UPDATE k SET cc = 8; UPDATE p SET b = 'y' ${oneOf("p", "a = 2")};
      ALTER TABLE bare ADD id serial PRIMARY KEY; DELETE FROM bare WHERE id = 1;
      ALTER TABLE mute DROP CONSTRAINT mute_pkey; INSERT INTO mute TABLE mute;
      DELETE FROM mute ${oneOf("mute")}`);
    assert.equal(await orderOf("bare"), "(id)");
  });

  await t.step("a change that comes again takes no second row, even after a rebuild", async () => {
    await replica.sql("SELECT pg_create_physical_replication_slot('keep', true)");
    await replica.catchUp();
    // A state folder from before is what a crash leaves, if the cursor had not moved yet.
    const copies = ["a", "b"].map((name) => `${replica.state}-${name}`);
    for (const copy of copies) await run("cp", ["-a", replica.state, copy]);
    await follow(`DELETE FROM p ${oneOf("p", "a = 1")}; INSERT INTO p VALUES (1, 'x'), (5, 'z');
      UPDATE p SET b = 'w' ${oneOf("p", "a = 1")}; DELETE FROM p WHERE a = 5`);
    await engine.sql("OPTIMIZE TABLE copy.p FINAL");
    for (const [index, flags] of [["--batch-rows", "1"], ["--as-text", "p.a"]].entries()) {
      replica.state = copies[index];
      assert.doesNotMatch(await replica.catchUp(...flags), /warning/);
      await replica.assertEqual(["p"]);
    }
  });

  await t.step("rows that change with no trace in the WAL are loaded again", async () => {
    const log = await catchUp(
      `CREATE TABLE net (a cidr); INSERT INTO net VALUES ('10.0.0.1'), ('10.0.0.1');
      ALTER TABLE net ALTER a TYPE inet; DELETE FROM net ${oneOf("net")}`,
    );
    assert.match(log, /public\.net is loaded again/);
  });

  await t.step("so is a hashed partition that leaves and comes back", async () => {
    await catchUp(`ALTER TABLE p DETACH PARTITION p2; DELETE FROM p2 ${oneOf("p2")};
      ALTER TABLE p ATTACH PARTITION p2 DEFAULT; UPDATE p SET b = 'z' ${oneOf("p", "a = 2")}`);
  });

  await t.step("a hashed table that has lost a row is loaded again, with TIDs", async () => {
    await engine.sql("TRUNCATE TABLE copy.k");
    assert.match(await catchUp(`DELETE FROM k ${oneOf("k")}`), /because ClickHouse's k has no row/);
    assert.equal(await orderOf("k"), "(_walsieve_id)");
  });
});

testOnOneMajor(2, "Equal rows keep their count through random work and faults", async (major) => {
  await using replica = await Replica.create(major);
  const random = new Random();
  await replica.sql(
    `CREATE TABLE k (a int, b int, key int, PRIMARY KEY (a, key)) PARTITION BY LIST (a);
    CREATE TABLE k0 PARTITION OF k FOR VALUES IN (0); CREATE TABLE k1 PARTITION OF k DEFAULT`,
  );
  const both = await streamsRoundLoss(replica, ["k"], (each) => each.streamHere({}, true));
  const statement = () => {
    const [a, b] = [random.below(3), random.below(4)];
    const some = `WHERE (tableoid, ctid) IN
      (SELECT tableoid, ctid FROM k WHERE b = ${b} LIMIT ${random.pick([1, 3, 40, 700])})`;
    return random.pick([
      `INSERT INTO k SELECT ${a}, g % 4 FROM generate_series(1, ${random.below(600)}) g;`,
      `UPDATE k SET a = ${a}, b = ${random.below(4)} ${some};`,
      `DELETE FROM k ${some};`,
    ]);
  };
  let faults = 0;
  for (let round = 0; round < 4; round++) {
    await replica.sql(Array.from({ length: 40 }, statement).join("\n"));
    for (const each of both) {
      const [skip, isApplied] = [random.below(4), random.chance(50)];
      await replica.engine.inject({ ...FATAL, match: "^INSERT", skip, isApplied });
      await each.streamHere({}, true).catch(({ message }) => {
        assert.match(message, /Injected/);
        faults++;
      });
      await replica.engine.inject();
      assert.equal(await each.streamHere({}, true), "");
      await each.assertEqual();
    }
  }
  assert.match(await replica.engine.sql("SHOW CREATE copy.k"), /_walsieve_hash/);
  assert(faults > 0, "no fault has fired");
});

testOnOneMajor(3, "--old-rows and --no-old-rows are both followed", async (major, t) => {
  await using replica = await Replica.create(major);
  const log = () =>
    replica.engine.sql(
      "SELECT concat(_action, ifNull(id, 0), ifNull(n, 0)) FROM copy.log FINAL ORDER BY _version",
    );
  await replica.sql(
    `CREATE TABLE t (id int PRIMARY KEY, n int); CREATE TABLE log (LIKE t INCLUDING ALL);
    CREATE TABLE k (a int); CREATE TABLE p (id int, n int) PARTITION BY LIST (n);
    CREATE TABLE p1 PARTITION OF p (PRIMARY KEY (id)) FOR VALUES IN (1);
    CREATE TABLE p2 PARTITION OF p DEFAULT`,
  );
  replica.options = ["--append-only", "log"];

  await t.step("--old-rows gives a log each old row", async () => {
    await replica.catchUp("--old-rows");
    await replica.sql(`INSERT INTO p VALUES (1, 1), (2, 1), (1, 2), (1, 2);
      UPDATE p SET id = 3 WHERE id = 2; DELETE FROM p ${oneOf("p", "n = 2")};
      INSERT INTO t VALUES (1, 0), (2, 0); UPDATE t SET n = 1; UPDATE t SET id = 3 WHERE id = 2;
      INSERT INTO log VALUES (1, 2); UPDATE log SET n = 3; DELETE FROM log`);
    await replica.catchUp();
    await replica.assertEqual(["t", "p"]);
    assert.equal(await log(), "insert12\nreplace12\nupdate13\ndelete13");
  });

  await t.step("with --no-old-rows, only a table that loses its key is loaded again", async () => {
    await replica.sql(`INSERT INTO k VALUES (1), (1), (2); DELETE FROM k WHERE a = 2;
      DELETE FROM p WHERE n = 2; ALTER TABLE t REPLICA IDENTITY NOTHING; UPDATE t SET id = id + 10`);
    const log = await replica.catchUp("--no-old-rows");
    assert.deepEqual(log.match(/\S+(?= is set aside)/g), ["public.t"]);
    await replica.sql("UPDATE t SET id = id + 10");
    assert.doesNotMatch(await replica.catchUp(), /warning/);
    await replica.assertEqual(["t", "k", "p"]);
  });
});

// The newest releases name the visibility map's page in a record that clears its bits.
Deno.test(`Rows on all-visible pages have their own TIDs (PostgreSQL ${newestMajor})`, async () => {
  await using replica = await Replica.create(newestMajor);
  await replica.sql("CREATE TABLE twins AS SELECT n % 1000 AS n FROM generate_series(1, 3000) n");
  await replica.catchUp();
  await replica.sql(`VACUUM twins; DELETE FROM twins WHERE n % 100 = 7;
    VACUUM twins; UPDATE twins SET n = -n WHERE n % 50 = 9;
    VACUUM twins; INSERT INTO twins SELECT generate_series(1, 40); DELETE FROM twins WHERE n < 20`);
  await replica.catchUp();
  await replica.assertEqual();
});
