// Names and statements that ClickHouse refuses, and the databases that format 1 left behind.

import assert from "node:assert/strict";
import { fitTableName } from "../../src/destinations/clickhouse/names.ts";
import { quoteName, quoteText } from "../../src/destinations/clickhouse/quote.ts";
import { LOGICAL } from "../destinations/levels.ts";
import { newestMajor, testOnOneMajor } from "../support/majors.ts";
import { Replica } from "./replica.ts";
import { FATAL } from "./support.ts";

const LONG = "ж".repeat(31);

testOnOneMajor(2, "nothing that ClickHouse refuses can wedge a database", async (major, t) => {
  await using replica = await Replica.create(major, LOGICAL);
  const { engine, state } = replica;
  let count = 0;
  /** Each step has a database and a state of its own. */
  const step = (name: string, body: () => Promise<void>) =>
    t.step(name, async () => {
      [replica.database, replica.state] = [`d${++count}`, `${state}${count}`];
      await replica.sql(`SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots;
        DROP SCHEMA IF EXISTS public, ${LONG}, s CASCADE; CREATE SCHEMA public`);
      await engine.inject();
      await body();
    });
  const follow = async (sql: string, tables?: string) => {
    await replica.sql(sql);
    return await replica.streamHere({ tables }, true);
  };
  const columnsOf = async (table: string) =>
    await engine.sql(`SELECT arrayStringConcat(groupArray(name), ' ') FROM system.columns
      WHERE database = '${replica.database}' AND table = '${table}'`);

  await step("reserved names of columns are mapped", async () => {
    await follow(`CREATE TABLE t (_row_exists int PRIMARY KEY, _block_number int, _version int,
      _version_ int, a int[], a_is_null int); ALTER TABLE t REPLICA IDENTITY FULL;
      INSERT INTO t VALUES (1, 2, 3, 4, NULL, 6)`);
    await follow(
      `ALTER TABLE t ADD _block_offset int DEFAULT 7; ALTER TABLE t RENAME _version TO _is_deleted;
      INSERT INTO t VALUES (2, 2, 3, 4, '{5}', 6, 8)`,
    );
    assert.equal(
      await columnsOf("t"),
      "_row_exists_ _block_number_ _is_deleted_ _version_ a a_is_null_ _exact_a a_is_null _block_offset_ " +
        "_version _is_deleted",
    );
    assert.equal(await replica.live("t"), "1,2,3,4,[],true,6,7 2,2,3,4,[5],false,6,8");
  });

  await step("reserved and long names of tables are mapped", async () => {
    const [first, second] = ["ж", "я"].map((last) => `${LONG}.${LONG.slice(1)}${last}`);
    const make = (name: string, id: number) =>
      `CREATE TABLE ${name} (id int PRIMARY KEY); INSERT INTO ${name} VALUES (${id});`;
    await follow(`CREATE SCHEMA ${LONG}; ${make(first, 1)} ${make("_walsieve_journal", 2)}`);
    await follow(`${make(second, 3)} DROP TABLE ${first}; ${make(first, 4)}`);
    const names = await replica.tableNames();
    const rows = await Promise.all(names.map((name) => replica.live(quoteName(name))));
    assert.deepEqual(rows.toSorted(), ["1", "2", "3", "4"]);
    assert.equal(names[rows.indexOf("2")], "__walsieve_journal");
    assert.match(names[rows.indexOf("1")], /^[ж_]+_[0-9a-f]{8}_old_\d+$/);
    const limit = await engine.sql(
      `SELECT getMaxTableNameLengthForDatabase('${replica.database}')`,
    );
    const longest = "x".repeat(Number(limit));
    assert.equal(fitTableName(replica.database, longest), longest);
    assert.equal(fitTableName(replica.database, `${longest}x`).length, longest.length);
  });

  for (const renamed of ["s.t", "s_t"]) {
    await step(`a second table for one name gets it once ${renamed} is renamed`, async () => {
      await follow("CREATE TABLE s_t (id int PRIMARY KEY); INSERT INTO s_t VALUES (1)");
      const log = await follow(
        "CREATE SCHEMA s; CREATE TABLE s.t (id int PRIMARY KEY); INSERT INTO s.t VALUES (2)",
      );
      const [, second] = /CLICKHOUSE_CLASH: Table s\.t is (s_t_\d+) .* Rename one/.exec(log)!;
      await engine.sql(`DROP TABLE ${replica.database}.${second} SYNC`);
      await follow("INSERT INTO s.t VALUES (3)");
      assert.deepEqual([await replica.live("s_t"), await replica.live(second)], ["1", "2 3"]);
      await follow(`INSERT INTO s.t VALUES (4); ALTER TABLE ${renamed} RENAME TO u`);
      await replica.assertEqual();
      assert.equal((await replica.tableNames()).length, 2);
    });
  }

  /** ClickHouse refuses to drop a column that a TTL uses. Another table changes in the same commit. */
  const getStuck = async () => {
    await follow(
      `CREATE TABLE t (id int PRIMARY KEY, at date NOT NULL); INSERT INTO t VALUES (1, now());
      CREATE TABLE u (id int PRIMARY KEY); INSERT INTO u VALUES (1)`,
    );
    await engine.sql(`ALTER TABLE ${replica.database}.t MODIFY TTL toDate(at) + toIntervalYear(9)`);
    await replica.sql(`BEGIN; ALTER TABLE t DROP at; ALTER TABLE u ADD n int DEFAULT 5; COMMIT;
      INSERT INTO t VALUES (2); INSERT INTO u VALUES (2, 6)`);
    for (let run = 0; run < 2; run++) {
      await assert.rejects(follow(""), { code: "CLICKHOUSE_REFUSED", remedy: /^Put right / });
    }
    await replica.assertEqual(["u"]);
  };
  const ways: [string, () => Promise<unknown>][] = [
    ["putting it right", () => engine.sql(`ALTER TABLE ${replica.database}.t REMOVE TTL`)],
    ["dropping the table", () => engine.sql(`DROP TABLE ${replica.database}.t SYNC`)],
  ];
  for (const [name, takeWay] of ways) {
    await step(`a refused statement is left behind by ${name}`, async () => {
      await getStuck();
      await takeWay();
      await follow("");
      await replica.assertEqual();
    });
  }

  await step("a refused statement is left behind by leaving its table out", async () => {
    await getStuck();
    await follow("", "u");
    await replica.assertEqual(["u"]);
  });

  await step("a view follows a rename that was refused at first", async () => {
    await follow("CREATE TABLE t (id int PRIMARY KEY)");
    const { database } = replica;
    await engine.sql(
      `CREATE MATERIALIZED VIEW ${database}.v ORDER BY id AS SELECT id FROM ${database}.t`,
    );
    await engine.inject({ kind: "error", code: 497, match: "^RENAME", times: 99 });
    await assert.rejects(follow("ALTER TABLE t RENAME TO u; INSERT INTO u VALUES (1)"), /Injected/);
    await engine.inject();
    await follow("");
    assert.equal(await engine.sql(`SELECT DISTINCT id FROM ${database}.v`), "1");
    await replica.assertEqual();
  });

  await step("a table that cannot be made is left out, or made later", async () => {
    await follow("CREATE TABLE u (id int PRIMARY KEY)");
    await engine.inject({ kind: "error", code: 497, match: "^CREATE TABLE.*`[tv]`", times: 99 });
    const make = (name: string) =>
      `CREATE TABLE ${name} (id int PRIMARY KEY); INSERT INTO ${name} VALUES (1);`;
    const refusal = { code: "CLICKHOUSE_REFUSED", message: /Injected/ };
    await assert.rejects(follow(`${make("t")} INSERT INTO u VALUES (1)`), refusal);
    await follow("", "u");
    await replica.assertEqual(["u"]);
    await assert.rejects(follow(make("v"), "u,v"), refusal);
    await assert.rejects(follow("", "u,v"), refusal);
    await engine.inject();
    await follow("", "u,v");
    await replica.assertEqual(["u", "v"]);
  });

  /** Has the stream stop after journalling some DDL, and puts the entries as format 1 had them. */
  const wedge = async (ddl: string, steps: string[], usable: string, refused: string) => {
    await follow("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)");
    const journal = `${replica.database}._walsieve_journal`;
    await engine.inject({ ...FATAL, match: "^(CREATE|ALTER|RENAME)" });
    await assert.rejects(follow(ddl), /Injected/);
    const head = JSON.parse(
      await engine.sql(`SELECT value FROM ${journal} FINAL WHERE key = 'head'`, "TSVRaw"),
    );
    const oldHead = quoteText(JSON.stringify({ ...head, format: 1, steps }));
    await engine.sql(`INSERT INTO ${journal} SELECT key, if(key = 'head', ${oldHead},
      replaceAll(value, ${quoteText(usable)}, ${
      quoteText(refused)
    })), serial + 1 FROM ${journal} FINAL`);
    await assert.rejects(engine.sql(steps[0]), /ILLEGAL_COLUMN|ARGUMENT_OUT_OF_BOUND/);
    assert.equal(await follow(""), "");
  };
  const table = (name: string) => `\`d${count}\`.\`${name}\``;
  const create = (name: string) =>
    `CREATE TABLE IF NOT EXISTS ${
      table(name)
    } (\`_row_exists\` Int32, _version UInt128, _is_deleted UInt8) ` +
    "ENGINE = ReplacingMergeTree(_version, _is_deleted) ORDER BY (`_row_exists`)";

  await step("format 1, stuck at a new table", async () => {
    const ddl = "CREATE TABLE u (_row_exists int PRIMARY KEY); INSERT INTO u VALUES (2)";
    await wedge(ddl, [create("u")], "_row_exists_", "_row_exists");
    assert.equal(await replica.live("u", "_row_exists_"), "2");
  });

  await step("format 1, stuck at a rebuild", async () => {
    const steps = [
      create("_walsieve_new"),
      `INSERT INTO ${table("_walsieve_new")} (\`_row_exists\`, _version, _is_deleted) ` +
      `SELECT \`id\`, _version, _is_deleted FROM ${table("t")} FINAL WHERE NOT _is_deleted`,
      `RENAME TABLE IF EXISTS ${table("t")} TO ${table("_walsieve_old")}`,
      `RENAME TABLE IF EXISTS ${table("_walsieve_new")} TO ${table("t")}`,
      `DROP TABLE IF EXISTS ${table("_walsieve_old")} SYNC`,
    ];
    const ddl = "ALTER TABLE t RENAME id TO _row_exists; INSERT INTO t VALUES (2)";
    await wedge(ddl, steps, "_row_exists_", "_row_exists");
    assert.equal(await replica.live("t", "_row_exists_"), "1 2");
  });

  await step("format 1, stuck at a long name", async () => {
    const ddl = `CREATE SCHEMA ${LONG}; BEGIN; ALTER TABLE t SET SCHEMA ${LONG};
      ALTER TABLE ${LONG}.t RENAME TO ${LONG}; COMMIT; INSERT INTO ${LONG}.${LONG} VALUES (2)`;
    const name = `${LONG}_${LONG}`;
    const steps = [`RENAME TABLE IF EXISTS ${table("t")} TO ${table(name)}`];
    await wedge(ddl, steps, fitTableName(replica.database, name), name);
    const [only, ...others] = await replica.tableNames();
    assert.deepEqual([await replica.live(quoteName(only)), others], ["1 2", []]);
  });

  await step("every table syncs its inserts, those of format 1 too", async () => {
    await replica.sql("CREATE TABLE t (id int PRIMARY KEY); CREATE TABLE u (LIKE t INCLUDING ALL)");
    await replica.catchUp();
    const synced = () =>
      engine.sql(
        `SELECT countIf(engine_full LIKE '%fsync_after_insert = 1%fsync_part_directory = 1%'), count()
        FROM system.tables WHERE database = '${replica.database}'`,
      );
    assert.equal(await synced(), "5\t5");
    for (const name of ["t", "_walsieve_journal"]) {
      await engine.sql(
        `ALTER TABLE ${table(name)} RESET SETTING fsync_after_insert, fsync_part_directory`,
      );
    }
    await engine.sql(`ALTER TABLE ${table("u")} MODIFY SETTING fsync_after_insert = 0`);
    await replica.catchUp();
    assert.equal(await synced(), "4\t5", "all but the one that the user has set otherwise");
  });
});

Deno.test({
  name: "NOT NULL ... NOT VALID over NULLs gives a Nullable column (PostgreSQL 18)",
  ignore: newestMajor < 18,
  async fn() {
    await using replica = await Replica.create(newestMajor);
    const constrain = (table: string, column: string) =>
      `ALTER TABLE ${table} ADD CONSTRAINT ${column}_set NOT NULL ${column} NOT VALID;`;
    await replica.sql(`CREATE TABLE t (id int PRIMARY KEY, n int, a int[], whole int NOT NULL);
      INSERT INTO t VALUES (1, 1, '{1}', 0), (2, NULL, NULL, 0), (3, 3, NULL, 0);
      ${constrain("t", "n")} ${constrain("t", "a")}
      CREATE TABLE p (id int PRIMARY KEY, n int) PARTITION BY LIST (id); ${constrain("p", "n")}
      CREATE TABLE p1 PARTITION OF p FOR VALUES IN (1); INSERT INTO p VALUES (1, 1);
      CREATE TABLE p2 (id int PRIMARY KEY, n int); INSERT INTO p2 VALUES (2, NULL)`);
    await replica.streamHere({ hasToast: true }, true);
    await replica.assertEqual();
    assert.equal(await replica.live("t", "DISTINCT toTypeName(whole)"), "Int32");

    // A column of the sorting key takes NULLs only by a rebuild, which the load must outlast.
    [replica.database, replica.state] = ["ordered", `${replica.state}-ordered`];
    await replica.streamHere({ tables: "t", rules: { t: { "order-by": ["n"] } } }, true);
    await replica.assertEqual(["t"]);

    // Without a load, NULLs first come with a rewrite, or with a partition.
    [replica.database, replica.state] = ["unloaded", `${replica.state}-unloaded`];
    await replica.streamHere({ hasToast: true });
    await replica.sql(`ALTER TABLE t ALTER whole TYPE bigint;
      TRUNCATE p, p2; INSERT INTO p2 VALUES (2, NULL); ${constrain("p2", "n")}
      ALTER TABLE p ATTACH PARTITION p2 FOR VALUES IN (2)`);
    await replica.streamHere({ hasToast: true });
    await replica.assertEqual();
  },
});
