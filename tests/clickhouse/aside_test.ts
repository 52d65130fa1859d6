// What used to stop every table: each is followed, or else set aside and loaded again.

import assert from "node:assert/strict";
import { walsieve } from "../support/cli.ts";
import { BIG } from "../support/decoding.ts";
import { majorFor, Replica } from "./replica.ts";

Deno.test(`no table stops the others (PostgreSQL ${majorFor(3)})`, async (t) => {
  await using replica = await Replica.create(majorFor(3));
  const { engine } = replica;
  await replica.sql(`${BIG}
    CREATE TABLE beat (id serial PRIMARY KEY);
    CREATE TABLE city (id int PRIMARY KEY, name text);
    INSERT INTO city SELECT id, 'c' || id FROM generate_series(1, 600) id;
    CREATE TABLE k (id int PRIMARY KEY, state int NOT NULL); INSERT INTO k VALUES (1, 1), (2, 2);
    CREATE MATERIALIZED VIEW totals AS SELECT id % 3 AS part, count(*) FROM city GROUP BY 1;
    CREATE UNIQUE INDEX ON totals (part);
    CREATE TYPE pair AS (a int, b int);
    CREATE TABLE pairs (id int PRIMARY KEY, p pair, n int);
    INSERT INTO pairs VALUES (1, '(1,2)', 0), (2, '(3,4)', 0);
    CREATE TABLE doc (id int PRIMARY KEY, n int, body text); INSERT INTO doc VALUES (1, 0, big(500))`);
  await using stream = replica.start("--metrics", "0");
  await stream.sees("ready");
  const address = /http:\S+\//.exec((await stream.sees("metrics")).message)![0];
  const get = async (path: string) => await (await fetch(address + path)).text();
  const phaseOf = async (table: string) =>
    new RegExp(`table_phase.*table="public.${table}",phase="(.*)"`).exec(await get("metrics"))?.[1];
  /** Waits until the stream has taken all so far, which shows that other tables flow. */
  const beat = async () => {
    const id = await replica.sql("INSERT INTO beat DEFAULT VALUES RETURNING id");
    await stream.reaches("a row", async () => await replica.live("beat", "max(id)") === id);
  };
  const settle = async (...tables: string[]) => {
    await beat();
    for (const table of tables) {
      await stream.reaches(`${table} to stream`, async () => await phaseOf(table) === "streaming");
    }
    await beat();
    await replica.assertEqual(tables);
  };
  const reloads = () => stream.entries.filter(({ event }) => event === "reload").length;

  await t.step("tables with no usable key, and migrations, need no load", async () => {
    await replica.sql(`
      CREATE TABLE j (a int NOT NULL, b int NOT NULL); CREATE UNIQUE INDEX ON j (a, b);
      INSERT INTO j VALUES (1, 1), (1, 2); DELETE FROM j WHERE b = 2;
      CREATE TABLE twins AS SELECT 1 AS n FROM generate_series(1, 5);
      DELETE FROM twins WHERE ctid = '(0,2)'; UPDATE twins SET n = 2 WHERE ctid = '(0,3)';
      CREATE TABLE late (id int PRIMARY KEY DEFERRABLE, n int); INSERT INTO late VALUES (1, 1), (2, 2);
      UPDATE late SET id = id + 1;
      CREATE TABLE mixed (id int, n int) PARTITION BY LIST (id);
      CREATE TABLE mixed1 PARTITION OF mixed FOR VALUES IN (1); CREATE TABLE mixed2 PARTITION OF mixed DEFAULT;
      ALTER TABLE mixed2 ADD PRIMARY KEY (id); INSERT INTO mixed VALUES (1, 1), (1, 1), (2, 2), (3, 3);
      UPDATE mixed SET id = 1 WHERE id = 2; DELETE FROM mixed WHERE id = 3;
      DELETE FROM city WHERE id = 600; REFRESH MATERIALIZED VIEW CONCURRENTLY totals;
      REFRESH MATERIALIZED VIEW totals; DELETE FROM city WHERE id = 599;
      REFRESH MATERIALIZED VIEW CONCURRENTLY totals;
      BEGIN; ALTER TABLE k DROP CONSTRAINT k_pkey; DELETE FROM k WHERE id = 2;
        ALTER TABLE k ADD PRIMARY KEY (id, state); COMMIT`);
    await settle("j", "twins", "late", "mixed", "totals", "k");
    await replica.sql(`DROP MATERIALIZED VIEW totals;
      CREATE TABLE city2 AS TABLE city; UPDATE city2 SET name = upper(name) WHERE id < 5;
      ALTER TABLE city2 ADD PRIMARY KEY (id);
      BEGIN; DROP TABLE city; ALTER TABLE city2 RENAME TO city; COMMIT; DELETE FROM city WHERE id = 1`);
    await settle("city");
    assert.equal(reloads(), 0, stream.log);
  });

  await t.step("rows with no key that move to another file are loaded again", async () => {
    await replica.sql(`VACUUM FULL twins; DELETE FROM twins WHERE ctid = '(0,1)';
      BEGIN; TRUNCATE j; INSERT INTO j VALUES (3, 3), (2, 2), (1, 1); CLUSTER j USING j_a_b_idx;
        DELETE FROM j WHERE a = 1; COMMIT`);
    await settle("twins", "j");
    assert.equal(reloads(), 2, stream.log);
  });

  await t.step("readers and views keep the old table until the new one is whole", async () => {
    await engine.sql(`CREATE TABLE copy.seen (id Int32, p Nullable(String), _version UInt128)
      ENGINE = ReplacingMergeTree(_version) ORDER BY id`);
    await engine.sql(
      "CREATE MATERIALIZED VIEW copy.feed TO copy.seen AS SELECT id, p, _version FROM copy.pairs",
    );
    await engine.sql("ALTER TABLE copy.pairs ADD INDEX mine n TYPE minmax");
    await engine.inject({
      kind: "unavailable",
      match: "^INSERT INTO .copy..._walsieve_load",
      times: 1e6,
    });
    await replica.sql("ALTER TYPE pair ADD ATTRIBUTE c int");
    await stream.reaches("the load", async () => (await engine.history()).injected);
    await beat();
    assert.equal(await phaseOf("pairs"), "loading");
    assert.equal(await replica.live("pairs", "p"), "(1,2) (3,4)");
    await engine.inject();
    await settle("pairs");
    assert.equal(await engine.sql("SELECT p FROM copy.seen FINAL ORDER BY id"), "(1,2,)\n(3,4,)");
    assert.match(await engine.sql("SHOW CREATE copy.pairs"), /INDEX mine/);
  });

  await t.step("a long value that the store has lost is read from the source", async () => {
    const [store] = (await engine.sql("SHOW TABLES FROM copy LIKE '%chunks%'")).split("\n");
    await engine.sql(`TRUNCATE TABLE copy.${store}`);
    await replica.sql("UPDATE doc SET n = 1; UPDATE doc SET id = 2, n = 2");
    await settle("doc");
    assert.match(await get("metrics"), /refetched_rows_total 1\n/);
  });

  await t.step("a table that is dropped in ClickHouse comes back", async () => {
    await engine.sql("DROP TABLE copy.k SYNC");
    await replica.sql("INSERT INTO k VALUES (5, 5)");
    await stream.sees("TABLE_SET_ASIDE");
    await settle("k");
  });

  await t.step(
    "a view that a migration breaks holds up its own table, and misses no row",
    async () => {
      const asides = () => stream.entries.filter(({ code }) => code === "TABLE_SET_ASIDE").length;
      const before = asides();
      await replica.sql(
        `BEGIN; ALTER TABLE pairs RENAME p TO q; ALTER TABLE pairs RENAME TO couples; COMMIT;
      INSERT INTO couples VALUES (3, '(5,6,7)')`,
      );
      await stream.sees("TABLE_SET_ASIDE", before + 2);
      await beat();
      assert.equal(await phaseOf("couples"), "set aside");
      await engine.sql(
        "ALTER TABLE copy.feed MODIFY QUERY SELECT id, q AS p, _version FROM copy.couples",
      );
      const { code, stderr } = await walsieve(["reload", "--state", replica.state, "couples"]);
      assert.equal(code, 0, stderr);
      await settle("couples");
      assert.equal(await engine.sql("SELECT p FROM copy.seen FINAL WHERE id = 3"), "(5,6,7)");
    },
  );

  await t.step("a lasting fault shows everywhere, and is got past once it is mended", async () => {
    await engine.sql("ALTER TABLE copy.doc MODIFY TTL toDateTime(assumeNotNull(n) + 4000000000)");
    await replica.sql("ALTER TABLE doc DROP n; UPDATE doc SET id = 3");
    await stream.sees("TABLE_SET_ASIDE", 5);
    await beat();
    assert.equal(await phaseOf("doc"), "set aside");
    assert.match(await get("metrics"), /table_failing\{.*table="public.doc"\} 1/);
    assert.match(await get("health"), /A fault keeps 1 table from being followed/);
    await stream.publishes(replica.state, 1);
    const { stdout } = await walsieve(["status", "--state", replica.state]);
    assert.match(stdout, /public\.doc: set aside, .*CLICKHOUSE_REFUSED/);
    assert.equal(await replica.live("doc", "id"), "2");
    await stream.stop();
    await replica.fails(/error.*CLICKHOUSE_REFUSED/);
    await engine.sql("ALTER TABLE copy.doc REMOVE TTL");
    await replica.catchUp();
    await replica.assertEqual(["doc"]);
  });

  await t.step("partitions that come and go keep their rows, and leave none behind", async () => {
    const roots = ["a", "b", "c", "d", "e", "f", "g"];
    await replica.sql(`CREATE TABLE d1 (id int); CREATE TABLE e1 AS SELECT 1 AS id;
      SELECT format('CREATE TABLE %s (id int) PARTITION BY LIST (id);
        CREATE TABLE %1$s0 PARTITION OF %1$s FOR VALUES IN (0); INSERT INTO %1$s VALUES (0)', root)
      FROM unnest('{${roots}}'::text[]) root \\gexec`);
    await replica.catchUp();
    const attach = (root: string) =>
      `ALTER TABLE ${root} ATTACH PARTITION ${root}1 FOR VALUES IN (1)`;
    // The first two cannot take their rows along. VACUUM FULL sets the other roots aside.
    await replica.sql(`
      BEGIN; CREATE TABLE a1 (id int PRIMARY KEY); INSERT INTO a1 VALUES (1); ${
      attach("a")
    }; COMMIT;
      BEGIN; CREATE TABLE b1 AS SELECT 1 AS id; CREATE INDEX b1_id ON b1 (id); CLUSTER b1 USING b1_id;
        ${attach("b")}; COMMIT;
      VACUUM FULL c0, d0, e0, f0, g0;
      BEGIN; CREATE TABLE c1 PARTITION OF c DEFAULT; INSERT INTO c VALUES (1);
        ALTER TABLE c DETACH PARTITION c1; COMMIT;
      BEGIN; ${attach("d")}; INSERT INTO d VALUES (1); ALTER TABLE d DETACH PARTITION d1; COMMIT;
      ${attach("e")}; DROP TABLE f, g0`);
    assert.match(await replica.catchUp(), /f is kept and no longer followed/);
    await replica.assertEqual(["a", "b", "c", "c1", "d", "d1", "e", "g"]);
    assert.doesNotMatch(`${await replica.tableNames()}`, /[abe]1|_walsieve/);
  });
});
