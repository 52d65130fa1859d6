// Users' views and columns that cannot simply be written again: those with a secret, which ClickHouse
// masks, those whose values would not come out the same, and views that no longer fit their table.

import assert from "node:assert/strict";
import { testOnOneMajor } from "../support/majors.ts";
import { Replica } from "./replica.ts";

const signed = (value: string) => `hex(HMAC('sha256', toString(${value}), 'my key'))`;
const encrypted = (value: string) =>
  `hex(encrypt('aes-128-ecb', toString(${value}), '1234567890123456'))`;

testOnOneMajor(3, "users' secrets, computed values and broken views", async (major, t) => {
  await using replica = await Replica.create(major);
  const { engine, state } = replica;
  const follow = async (sql = "", tables?: string) => {
    if (sql) await replica.sql(sql);
    return await replica.streamHere({ tables }, true);
  };
  /** Runs a statement in ClickHouse, with the step's database for `db`. */
  const run = (sql: string) => engine.sql(sql.replaceAll("db.", `${replica.database}.`), "TSVRaw");
  let count = 0;
  /** Each step has a database and a state of its own. */
  const step = (name: string, body: () => Promise<void>) =>
    t.step(name, async () => {
      [replica.database, replica.state] = [`d${++count}`, `${state}${count}`];
      await engine.inject();
      await follow(`SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots;
        DROP SCHEMA public CASCADE; CREATE SCHEMA public;
        CREATE TABLE t (id int PRIMARY KEY, v int); INSERT INTO t VALUES (1, 7)`);
      await body();
    });

  await step("secrets in columns, indexes and constraints outlive rebuilds", async () => {
    await follow("ALTER TABLE t ADD a int DEFAULT 3, ADD b text, ADD gone int");
    await run(`ALTER TABLE db.t ADD COLUMN h Nullable(String) MATERIALIZED ${signed("v")},
      ADD COLUMN e Nullable(String) DEFAULT ${encrypted("v")},
      ADD INDEX by_hash ${signed("id")} TYPE set(9), ADD INDEX by_id id TYPE minmax,
      ADD CONSTRAINT not_13 CHECK ${signed("id")} != '${await run(`SELECT ${signed("13")}`)}',
      MODIFY COLUMN b DEFAULT ${signed("id")}`);
    await run("ALTER TABLE db.t MODIFY TTL toDate('2100-01-01') + id");
    await run(`CREATE MATERIALIZED VIEW db.mv ORDER BY n AS
      SELECT _version AS n, ${encrypted("'x'")} AS e FROM db.t`);
    await follow(`ALTER TABLE t ALTER id TYPE bigint, ALTER a DROP DEFAULT,
        ALTER a TYPE uuid USING gen_random_uuid(), DROP gone, ADD c int[];
      BEGIN; ALTER TABLE t RENAME id TO x; ALTER TABLE t RENAME v TO id;
        ALTER TABLE t RENAME x TO v; COMMIT;
      ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (v, id); INSERT INTO t VALUES (2, 8)`);
    const areRight = `h = ${signed("id")}, e = ${encrypted("id")}`;
    assert.equal(await replica.live("t", `v, id, ${areRight}`), "1,7,1,1 2,8,1,1");
    assert.equal(await run(`SELECT DISTINCT e = ${encrypted("'x'")} FROM db.mv`), "1");
    await run("INSERT INTO db.t (v, id) VALUES (3, 3)");
    assert.equal(await run(`SELECT b = ${signed("3")} FROM db.t WHERE v = 3`), "1");
    await assert.rejects(run("INSERT INTO db.t (v, id) VALUES (13, 0)"), /not_13/);
    const definition = await run("SHOW CREATE db.t");
    for (
      const part of [/by_hash .*toString\(v\)/, /by_id v /, /ORDER BY \(v, id\)/, /TTL .* \+ v/]
    ) {
      assert.match(definition, part);
    }
    assert.doesNotMatch((await replica.tableNames()).join(), /_walsieve/);
  });

  await step("a secret that cannot be copied stops the rebuild until it is removed", async () => {
    await run(`ALTER TABLE db.t MODIFY TTL toDate('2100-01-01') + id WHERE ${signed("id")} = ''`);
    await run(`ALTER TABLE db.t MODIFY SETTING deduplicate_merge_projection_mode = 'rebuild'`);
    await run(`ALTER TABLE db.t ADD PROJECTION p (SELECT id, ${signed("id")} ORDER BY id)`);
    await assert.rejects(follow("ALTER TABLE t RENAME id TO k"), { remedy: /^Remove TTL from t / });
    await run("ALTER TABLE db.t REMOVE TTL");
    await assert.rejects(follow(), { remedy: /^Remove PROJECTION p from t / });
    await run("ALTER TABLE db.t DROP PROJECTION p");
    await follow();
    await replica.assertEqual();
    assert.deepEqual(await replica.tableNames(), ["t"]);
  });

  await step("a view with a secret stays with a name, and holds up a rename", async () => {
    const query = (table: string) => `SELECT id, ${signed("id")} AS h FROM db.${table}`;
    await run(`CREATE MATERIALIZED VIEW db.mv ORDER BY id AS ${query("t")} COMMENT 'mine'`);
    await follow("DROP TABLE t; CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (2)");
    await assert.rejects(follow("ALTER TABLE t RENAME TO u; INSERT INTO u VALUES (3)"), {
      message: /view \w+\.mv would get no more rows\. Its query has a secret/,
      remedy: /^Run ALTER TABLE `\w+`\.`mv` MODIFY QUERY with a query that fits `\w+`\.`u`/,
    });
    await run(`ALTER TABLE db.mv MODIFY QUERY ${query("u")}`);
    assert.equal(await follow(), "");
    assert.equal(
      await run(`SELECT DISTINCT id FROM db.mv WHERE h = ${signed("id")} ORDER BY id`),
      "2\n3",
    );
    assert.match(await run("SHOW CREATE db.mv"), /COMMENT 'mine'/);
  });

  await step("a rebuild keeps computed values and defaults", async () => {
    await follow(`CREATE TYPE mood AS ENUM ('sad');
      ALTER TABLE t ADD m mood NOT NULL DEFAULT 'sad', ADD s text DEFAULT 'text'`);
    await run(`ALTER TABLE db.t MODIFY COLUMN v DEFAULT id + 5,
      ADD COLUMN luck UInt64 MATERIALIZED if(id > 0, rand64(), 0),
      ADD COLUMN loud String ALIAS upper(m), ADD COLUMN louder String MATERIALIZED loud || '!'`);
    await follow("UPDATE t SET v = 8");
    const luck = await replica.live("t", "luck");
    await follow("ALTER TABLE t RENAME id TO k; ALTER TYPE mood RENAME VALUE 'sad' TO 'glad'");
    assert.equal(await replica.live("t", "luck, louder"), `${luck},GLAD!`);
    await follow(`ALTER TABLE t ALTER v TYPE bigint, ALTER s DROP DEFAULT, ALTER s TYPE int USING 1;
      INSERT INTO t VALUES (2, NULL, 'glad')`);
    assert.equal(await replica.live("t", "k, v, s"), "1,8,1 2,\\N,\\N");
    assert.match(await run("SHOW CREATE db.t"), /`v` Nullable\(Int64\) DEFAULT k \+ 5/);
  });

  const WARNING = /^CLICKHOUSE_DEPENDENT: Materialized view \w+\.mv gets no rows.* MODIFY QUERY /gm;
  const assertWarns = (log: string) => assert.equal(log.match(WARNING)?.length, 1, log);
  const breakView = async () => {
    await run("CREATE MATERIALIZED VIEW db.mv ORDER BY k AS SELECT id AS k FROM db.t");
    await replica.sql(`BEGIN; ALTER TABLE t RENAME id TO id2; ALTER TABLE t RENAME TO u; COMMIT;
      INSERT INTO u VALUES (2); CREATE TABLE o (id int PRIMARY KEY); INSERT INTO o VALUES (1)`);
    await assert.rejects(follow(), { remedy: /^Run ALTER TABLE `\w+`\.`mv` MODIFY QUERY/ });
  };

  await step("a view that holds up its table is left behind with it", async () => {
    await breakView();
    await assert.rejects(follow(), { code: "CLICKHOUSE_REFUSED" });
    assertWarns(await follow("", "o"));
    assertWarns(await follow("", "o"));
    await replica.assertEqual(["o"]);
  });

  await step("it holds up no other table, and gets every row once it is mended", async () => {
    await breakView();
    await replica.assertEqual(["o"]);
    await run("ALTER TABLE db.mv MODIFY QUERY SELECT toInt32(id2) AS k FROM db.u");
    await follow("INSERT INTO u VALUES (3)");
    await replica.assertEqual();
    assert.equal(await run("SELECT DISTINCT k FROM db.mv ORDER BY k"), "1\n2\n3");
  });

  await step(
    "a view that was cut off earlier and no longer fits does not stop a start",
    async () => {
      await run("ALTER TABLE db.t ADD COLUMN old Int32");
      await run("CREATE MATERIALIZED VIEW db.mv ORDER BY old AS SELECT old FROM db.t");
      await run("RENAME TABLE db.t TO db._walsieve_old");
      await run("CREATE TABLE db.t CLONE AS db._walsieve_old");
      await run("DROP TABLE db._walsieve_old SYNC");
      await run("ALTER TABLE db.t DROP COLUMN old");
      assertWarns(await follow("INSERT INTO t VALUES (2)"));
      await replica.assertEqual();
    },
  );
});
