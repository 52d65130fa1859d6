// What users add to the sink's tables, through every way in which the sink changes those.

import assert from "node:assert/strict";
import { testOnOneMajor } from "../support/majors.ts";
import { Replica } from "./replica.ts";
import { FATAL } from "./support.ts";

const ADDITIONS = [
  "ALTER TABLE copy.t MODIFY SETTING deduplicate_merge_projection_mode = 'rebuild'",
  "ALTER TABLE copy.t ADD INDEX by_n n TYPE minmax GRANULARITY 3",
  "ALTER TABLE copy.t ADD INDEX by_spare spare TYPE set(9) GRANULARITY 1",
  "ALTER TABLE copy.t ADD PROJECTION by_at (SELECT at, n ORDER BY at)",
  "ALTER TABLE copy.t ADD CONSTRAINT sane CHECK n < 1000",
  "ALTER TABLE copy.t ADD COLUMN `twice, (n)` Int64 MATERIALIZED n * 2 COMMENT 'a, \\'b\\' TTL'",
  "ALTER TABLE copy.t ADD COLUMN luck UInt64 DEFAULT rand64()",
  "ALTER TABLE copy.t MODIFY COLUMN n CODEC(ZSTD(3))",
  "ALTER TABLE copy.t MODIFY TTL toDateTime(at) + toIntervalYear(50) WHERE NOT _is_deleted",
  "ALTER TABLE copy.t MODIFY COMMENT 'mine'",
  "CREATE DATABASE theirs",
  "CREATE TABLE theirs.seen (v Int64) ORDER BY v",
  "CREATE MATERIALIZED VIEW theirs.feed TO theirs.seen AS SELECT t.v AS v FROM copy.t",
  "CREATE MATERIALIZED VIEW theirs.inner ORDER BY v AS SELECT v FROM (SELECT copy.t.v FROM copy.t)",
];

const definitionWith = (n: string) => [
  `\`${n}\` Int32 CODEC(ZSTD(3))`,
  `\`twice, (n)\` Int64 MATERIALIZED ${n} * 2 COMMENT 'a, \\'b\\' TTL'`,
  "`luck` UInt64 DEFAULT rand64()",
  `INDEX by_n ${n} TYPE minmax GRANULARITY 3`,
  `CONSTRAINT sane CHECK ${n} < 1000`,
  `PROJECTION by_at (SELECT at, ${n} ORDER BY at)`,
  "TTL toDateTime(at) + toIntervalYear(50) WHERE NOT _is_deleted",
  "deduplicate_merge_projection_mode = 'rebuild'",
  "fsync_after_insert = 1, fsync_part_directory = 1",
  "COMMENT 'mine'",
];

testOnOneMajor(1, "users' views, indexes, TTLs and columns outlive DDL", async (major, t) => {
  await using replica = await Replica.create(major);
  const { engine } = replica;
  await replica.sql(`CREATE TABLE t (id int PRIMARY KEY, n int NOT NULL DEFAULT 1, v int NOT NULL,
    spare int, at timestamp NOT NULL DEFAULT now())`);
  const follow = async (sql = "") => {
    if (sql) await replica.sql(sql);
    return await replica.streamHere();
  };
  await follow();
  for (const statement of ADDITIONS) await engine.sql(statement);
  let marker = 0;
  /** Applies DDL, and then a row must reach the table and both views. */
  const feeds = async (table: string, ddl = "") => {
    marker++;
    const log = await follow(`${ddl}; INSERT INTO ${table} (id, v) VALUES (${marker}, ${marker})`);
    const [ours, theirs] = await Promise.all([
      replica.live(table, "id, v"),
      replica.sql(`SELECT string_agg(id || ',' || v, ' ' ORDER BY id) FROM ${table}`),
    ]);
    assert.equal(ours, theirs);
    for (const view of ["seen", "inner"]) {
      assert.equal(await engine.sql(`SELECT max(v) FROM theirs.${view}`), `${marker}`, view);
    }
    return log;
  };
  const assertKept = async (table: string, n: string) => {
    const definition = await engine.sql(
      `SELECT create_table_query FROM system.tables WHERE database = 'copy' AND name = '${table}'`,
      "TSVRaw",
    );
    for (const part of definitionWith(n)) {
      assert(definition.includes(part), `${part}\n${definition}`);
    }
    assert.equal(await replica.live(table, `DISTINCT \`twice, (n)\` = ${n} * 2`), "1");
  };
  await feeds("t");

  await t.step("a rewrite that gives the key another type", async () => {
    await feeds("t", "ALTER TABLE t ALTER id TYPE bigint");
    await assertKept("t", "n");
  });

  await t.step("a rebuild, with a crash before and after each of its statements", async () => {
    const luck = await replica.live("t", "id, luck");
    await replica.sql("ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (id, v)");
    for (const match of ["^CREATE", "^INSERT.* SELECT ", "^ALTER", "^EXCHANGE"]) {
      for (const isApplied of [false, true]) {
        await engine.inject({ ...FATAL, isApplied, match });
        await assert.rejects(follow(), /Injected/);
      }
    }
    await engine.inject({ kind: "error", code: 1, isApplied: true, match: "^DROP" });
    assert.equal(await follow(), "");
    assert.equal((await engine.history()).injected, 1);
    assert.equal(await replica.live("t", "id, luck"), luck);
    await feeds("t");
    await assertKept("t", "n");
    assert.deepEqual(await replica.tableNames(), ["t"]);
  });

  await t.step("an exchange whose answer is lost is not made twice", async () => {
    await engine.inject({ kind: "unavailable", isApplied: true, match: "^EXCHANGE" });
    await feeds("t", "ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (id)");
    assert.equal((await engine.history()).injected, 1);
    assert.equal(
      await engine.sql("SELECT sorting_key FROM system.tables WHERE name = 't'"),
      "(id)",
    );
  });

  await t.step("indexes follow a renamed column, and go with a dropped one", async () => {
    const log = await feeds("t", "ALTER TABLE t RENAME n TO m; ALTER TABLE t DROP spare");
    assert.match(log, /^CLICKHOUSE_DEPENDENT: INDEX by_spare of ClickHouse's t is dropped/);
    await assertKept("t", "m");
  });

  await t.step("a truncation, and a renamed table", async () => {
    await feeds("t", "TRUNCATE t");
    await feeds("u", "ALTER TABLE t RENAME TO u");
    await assertKept("u", "m");
  });

  await t.step("a column of the source's that has the name of a user's", async () => {
    await assert.rejects(follow("ALTER TABLE u ADD luck text"), {
      code: "CLICKHOUSE_CLASH",
      remedy: /Rename or drop that column in ClickHouse/,
    });
    await engine.sql("ALTER TABLE copy.u RENAME COLUMN luck TO chance");
    await feeds("u");
  });

  await t.step("views stay with a name that another table takes", async () => {
    await feeds("u", "DROP TABLE u; CREATE TABLE u (id int PRIMARY KEY, v int NOT NULL)");
    await feeds(
      "u",
      `CREATE TABLE w (LIKE u INCLUDING ALL);
       BEGIN; ALTER TABLE u RENAME TO x; ALTER TABLE w RENAME TO u; COMMIT`,
    );
  });

  await t.step("views that an earlier rebuild cut off are fed again", async () => {
    await engine.sql("RENAME TABLE copy.u TO copy._walsieve_old");
    await engine.sql("CREATE TABLE copy.u CLONE AS copy._walsieve_old");
    await engine.sql("DROP TABLE copy._walsieve_old SYNC");
    await feeds("u");
  });

  await t.step("so are those that an earlier rename cut off, and no others change", async () => {
    await engine.sql("CREATE TABLE copy.wanted (v Int32) ORDER BY v");
    await engine.sql(`CREATE MATERIALIZED VIEW theirs.other ORDER BY v AS
      WITH few AS (SELECT v FROM copy.wanted) SELECT v FROM copy.u WHERE v IN (SELECT v FROM few)`);
    const definition = await engine.sql("SHOW CREATE theirs.other");
    await feeds("u");
    assert.equal(await engine.sql("SHOW CREATE theirs.other"), definition);
    await engine.sql("DROP VIEW theirs.other");
    await engine.sql("RENAME TABLE copy.u TO copy.earlier");
    await engine.sql("ALTER TABLE theirs.feed MODIFY QUERY SELECT v FROM copy.earlier");
    await engine.sql("RENAME TABLE copy.earlier TO copy.u");
    await feeds("u");
  });

  await t.step("a view that can get no more rows is not passed over in silence", async () => {
    const log = await follow(`CREATE TABLE p (LIKE u INCLUDING ALL) PARTITION BY LIST (id);
      ALTER TABLE p ATTACH PARTITION u DEFAULT`);
    assert.match(log, /CLICKHOUSE_DEPENDENT: Materialized view theirs.feed gets no more rows/);
  });
});
