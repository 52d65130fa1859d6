import assert from "node:assert/strict";
import { connect } from "../../src/pg/connection.ts";
import { LOGICAL } from "../destinations/levels.ts";
import { walsieve } from "../support/cli.ts";
import { BIG } from "../support/decoding.ts";
import { ANY_NAME, majorFor, Replica } from "./replica.ts";

Deno.test(`keys, versions and partitions (PostgreSQL ${majorFor(1)})`, async (t) => {
  await using replica = await Replica.create(majorFor(1));
  await replica.sql("CREATE TABLE p (id int PRIMARY KEY) PARTITION BY LIST (id)");
  replica.options = ["-o", "tables=t,p,u,k,e,i", ...ANY_NAME, "--append-only", "k"];
  await replica.catchUp();
  const follow = async (sql: string) => {
    await replica.sql(sql);
    return await replica.catchUp();
  };

  await t.step(
    "an update of the key leaves no old row, and the table is ordered by that key",
    async () => {
      await follow(`CREATE TABLE t (id int PRIMARY KEY, n int, body text);
      INSERT INTO t VALUES (1, 7, 'a'); UPDATE t SET id = 2`);
      assert.equal(await replica.live("t"), "2,7,a");
      assert.equal(
        await replica.engine.sql("SELECT sorting_key FROM system.tables WHERE name = 't'"),
        "(id)",
      );
    },
  );

  await t.step(
    "a table is ordered by its replica identity, which is all that a delete has",
    async () => {
      await follow(`CREATE TABLE i (id int PRIMARY KEY, n int NOT NULL UNIQUE);
      ALTER TABLE i REPLICA IDENTITY USING INDEX i_n_key; INSERT INTO i VALUES (1, 7), (3, 8);
      UPDATE i SET id = 2 WHERE id = 1; UPDATE i SET n = 9 WHERE id = 2; DELETE FROM i WHERE id = 3`);
      assert.equal(await replica.live("i"), "2,9");
      assert.equal(
        await replica.engine.sql("SELECT sorting_key FROM system.tables WHERE name = 'i'"),
        "(n)",
      );
    },
  );

  await t.step(
    "each row has the shape of its time, and old rows have a new column's default",
    async () => {
      await follow(`DELETE FROM t; INSERT INTO t VALUES (1, 0, 'a');
      BEGIN; ALTER TABLE t ADD c int DEFAULT 9; INSERT INTO t VALUES (2, 0, 'b', 3); ALTER TABLE t RENAME n TO m;
      ALTER TABLE t DROP body; INSERT INTO t VALUES (3, 0, 4); COMMIT;`);
      assert.equal(await replica.live("t"), "1,0,9 2,0,3 3,0,4");
      await replica.assertEqual(["t"]);
    },
  );

  await t.step(
    "new partitions are followed, a row moves, and one partition is truncated",
    async () => {
      await follow(
        `CREATE TABLE p1 PARTITION OF p FOR VALUES IN (1, 4); CREATE TABLE p2 PARTITION OF p DEFAULT;
      INSERT INTO p VALUES (1), (3), (4); UPDATE p SET id = 2 WHERE id = 1; TRUNCATE p1;`,
      );
      assert.equal(await replica.live("p"), "2 3");
    },
  );

  await t.step(
    "a partition that brings rows from outside the selection is loaded",
    async () => {
      await follow(
        `ALTER TABLE p DETACH PARTITION p2; CREATE TABLE p9 (LIKE p); INSERT INTO p9 VALUES (9);
      ALTER TABLE p ATTACH PARTITION p9 FOR VALUES IN (9)`,
      );
      assert.equal(await replica.live("p"), "9");
    },
  );

  await t.step("of two transactions that meet on a key, the later commit wins", async () => {
    await replica.sql("CREATE TABLE u (id int PRIMARY KEY, who int); INSERT INTO u VALUES (1, 0)");
    const [first, second] = await Promise.all(
      [1, 2].map(() => connect(replica.cluster.conninfo())),
    );
    await first.query("BEGIN; UPDATE public.u SET who = 1");
    // The insert is in the WAL before it waits at the index, and so before the delete that lets it in.
    const inserted = second.query("INSERT INTO public.u VALUES (1, 2)");
    await replica.cluster.waitFor("SELECT EXISTS (SELECT FROM pg_locks WHERE NOT granted)");
    await first.query("DELETE FROM public.u; COMMIT");
    await inserted;
    await Promise.all([first.close(), second.close()]);
    await replica.catchUp();
    assert.equal(await replica.live("u"), "1,2");
  });

  await t.step(
    "types change beneath a table, one while its rows wait for their commit",
    async () => {
      await follow(`CREATE TYPE mood AS ENUM ('sad'); CREATE TYPE pair AS (a int);
      CREATE TABLE e (id int PRIMARY KEY, m mood, p pair, r regclass); INSERT INTO e VALUES (1, 'sad')`);
      const session = await connect(replica.cluster.conninfo());
      await session.query("BEGIN; INSERT INTO public.e VALUES (2, 'sad')");
      await replica.sql("ALTER TYPE mood RENAME VALUE 'sad' TO 'blue'");
      await session.query("COMMIT");
      await session.close();
      await follow(`ALTER TYPE pair ADD ATTRIBUTE b int; CREATE TABLE named ();
      INSERT INTO e VALUES (3, 'blue', (1, 2), 'named')`);
      await replica.assertEqual(["e"]);
    },
  );

  await t.step("a log has every change to twins", async () => {
    await follow(`CREATE TABLE k (a int);
      INSERT INTO k VALUES (5), (5); UPDATE k SET a = 6; DELETE FROM k; TRUNCATE k;
      ALTER TABLE k ALTER a TYPE uuid USING NULL; INSERT INTO k VALUES (NULL)`);
    const log = await replica.engine.sql(
      "SELECT concat(_action, ifNull(a, '')) FROM copy.k FINAL ORDER BY _version",
    );
    assert.equal(
      log.replaceAll("\n", " "),
      "insert5 insert5 replace5 update6 replace5 update6 delete6 delete6 truncate insert",
    );
  });

  await t.step("a dropped table is kept, unless it is asked to go", async () => {
    assert.match(await follow("DROP TABLE u"), /CLICKHOUSE_TABLE_KEPT/);
    assert.equal(await replica.live("u"), "1,2");
    replica.options.push("--drop-tables");
    await follow("DROP TABLE t, p, e, i");
    assert.deepEqual(await replica.tableNames(), ["k", "u"]);
  });
});

Deno.test(`no rows are lost or left behind by unusual DDL (PostgreSQL ${majorFor(0)})`, async () => {
  await using replica = await Replica.create(majorFor(0));
  await replica.catchUp();
  const parted = (name: string) =>
    `CREATE TABLE ${name} (id int PRIMARY KEY, n int NOT NULL, v text) PARTITION BY LIST (id);
     CREATE TABLE ${name}1 PARTITION OF ${name} DEFAULT; CREATE TABLE ${name}2 PARTITION OF ${name} FOR VALUES IN (2);
     INSERT INTO ${name} VALUES (1, 1, 'one'), (2, 2, 'two');`;
  const afterDetaching = Object.entries({
    a: "ALTER TABLE a DROP v; INSERT INTO a VALUES (3, 3)",
    b: "ALTER TABLE b ALTER n TYPE bigint",
    c: "ALTER TABLE c DROP CONSTRAINT c_pkey, ADD PRIMARY KEY (id, n); UPDATE c SET v = 'x'",
    d: "DROP TABLE d; ALTER TABLE d2 RENAME TO d",
  }).map(([name, sql]) =>
    `${parted(name)} BEGIN; ALTER TABLE ${name} DETACH PARTITION ${name}2; ${sql}; COMMIT;`
  );
  const longNames = Array.from({ length: 450 }, (_, index) => `${"ж".repeat(29)}${index} int`);
  await replica.sql(`${afterDetaching.join("")}
    CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1);
    BEGIN; ALTER TABLE t SET UNLOGGED; DELETE FROM t; ALTER TABLE t SET LOGGED; COMMIT;
    CREATE TABLE dots (id int PRIMARY KEY, "a.b" int[], "a.c" int[]); INSERT INTO dots VALUES (1, '{1}', '{1,2}');
    CREATE TABLE wide (id int PRIMARY KEY, ${longNames}); INSERT INTO wide VALUES (1, 2)`);
  assert.doesNotMatch(await replica.catchUp(), /loaded again/);
  await replica.assertEqual(["a", "a2", "b", "b2", "c", "c2", "d", "t", "dots"]);
  assert.equal(await replica.live("wide", `id, "${"ж".repeat(29)}0"`), "1,2");
  assert.match((await replica.tableNames()).join(" "), /^a a2 b b2 c c2 d d_old_\d+ dots t wide$/);
  await replica.sql(`${parted("e")} ALTER TABLE e1 SET UNLOGGED`);
  assert.match(
    await replica.catchUp(),
    /TABLE_WITHOUT_WAL: ClickHouse's e lacks a partition/,
  );
});

Deno.test(`with no store and no old rows, only a clash is refused (PostgreSQL ${majorFor(2)})`, async (t) => {
  await using replica = await Replica.create(majorFor(2), LOGICAL);
  replica.options = ["--toast", "disabled", "--no-old-rows"];

  await t.step("at the start, which leaves no slot", async () => {
    await replica.sql(
      `CREATE SCHEMA s; CREATE TABLE s.t (id int PRIMARY KEY); CREATE TABLE s_t (id int PRIMARY KEY);
      CREATE TABLE k (a int); CREATE TABLE d (a int PRIMARY KEY DEFERRABLE);
      CREATE TABLE long (id int PRIMARY KEY, n int, body text); ${BIG}`,
    );
    await replica.fails(/CLICKHOUSE_CLASH: .* s\.t, public\.s_t/);
    assert.equal(await replica.sql("SELECT count(*) FROM pg_replication_slots"), "0");
    await replica.sql("DROP TABLE s_t");
    await replica.catchUp();
  });

  await t.step("changes without a key", async () => {
    await replica.sql(`INSERT INTO k VALUES (5), (5); DELETE FROM k WHERE ctid = '(0,1)';
      INSERT INTO d VALUES (1), (2); UPDATE d SET a = a + 1`);
    assert.doesNotMatch(await replica.catchUp(), /warning|loaded again/);
    await replica.assertEqual();
  });

  await t.step("a table that is someone else's", async () => {
    await replica.engine.sql("CREATE TABLE copy.theirs (a Int8) ORDER BY a");
    await replica.sql("CREATE TABLE theirs (id int PRIMARY KEY); INSERT INTO theirs VALUES (1)");
    await replica.fails(/CLICKHOUSE_CLASH: Expected to make theirs/);
    await replica.engine.sql("DROP TABLE copy.theirs");
    await replica.catchUp();
    assert.equal(await replica.live("theirs"), "1");
  });

  await t.step("rows and changes from outside the selection are loaded", async () => {
    await replica.sql(`CREATE TABLE staged (id int PRIMARY KEY); INSERT INTO staged VALUES (1);
      ALTER TABLE staged RENAME TO joined;
      BEGIN; ALTER TABLE theirs RENAME TO away; DELETE FROM away; ALTER TABLE away RENAME TO theirs; COMMIT`);
    await replica.catchUp("-o", "tables=t,k,long,theirs,joined");
    await replica.assertEqual(["joined", "theirs"]);
  });

  await t.step("a long value that the WAL lacks is read from the source", async () => {
    await replica.sql("INSERT INTO long VALUES (1, 0, big(500)); UPDATE long SET n = 2");
    assert.doesNotMatch(await replica.catchUp(), /warning|loaded again/);
    await replica.assertEqual(["long"]);
  });

  await t.step("so is its table, if the key changes before the row's next update", async () => {
    await replica.sql(
      `UPDATE long SET n = 3; ALTER TABLE long DROP CONSTRAINT long_pkey, ADD PRIMARY KEY (id, n);
      UPDATE long SET body = 'short'`,
    );
    assert.match(await replica.catchUp(), /public\.long is loaded again, because its key/);
    await replica.assertEqual(["long"]);
  });

  await t.step("another database, or one that has lost its tables", async () => {
    await replica.engine.sql("DROP DATABASE copy");
    await replica.fails(/CLICKHOUSE_STATE: Database copy has lost/);
    replica.database = "other";
    await replica.fails(/with --clickhouse \.\.\.\/copy/);
  });
});

Deno.test(`a shadow supplies unchanged values, and tables are loaded as they come (PostgreSQL ${majorFor(3)})`, async () => {
  await using replica = await Replica.create(majorFor(3));
  const { bin } = replica.cluster;
  const asUser = Deno.uid() === 0 ? ["--pg-user", "nobody"] : [];
  replica.options = [
    "--toast",
    "shadow",
    "--pg-bin",
    bin,
    ...asUser,
    "-o",
    "tables=t,p",
  ];
  await replica.sql(`${BIG}
    CREATE TABLE t (id int PRIMARY KEY, n int, body text); INSERT INTO t VALUES (1, 0, big(500)), (2, 0, 'x');
    CREATE TABLE p (id int PRIMARY KEY) PARTITION BY LIST (id); CREATE TABLE p1 PARTITION OF p DEFAULT;
    CREATE TABLE p9 (LIKE p); INSERT INTO p VALUES (1); INSERT INTO p9 VALUES (9);`);
  await replica.catchUp();
  await replica.sql(`UPDATE t SET n = 1, id = id + 10; ALTER TABLE t ADD c int DEFAULT 3;
    ALTER TABLE p ATTACH PARTITION p9 FOR VALUES IN (8, 9); INSERT INTO p VALUES (2), (8);
    ALTER TABLE p ADD c int DEFAULT 4; INSERT INTO p VALUES (3, 5)`);
  assert.doesNotMatch(await replica.catchUp(), /warning CLICKHOUSE/);
  await replica.assertEqual(["t", "p"]);
});

Deno.test("options that do not go with the sink are usage errors", async () => {
  const url = ["--clickhouse", "http://127.0.0.1:1/d"];
  const cases: [string[], RegExp][] = [
    [[...url, "--file", "x"], /cannot be used with/],
    [[...url, "--format", "wal2json"], /cannot be used with/],
    [[...url, "-o", "include-lsn"], /no option "include-lsn"/],
    [[...url, "--batch-mb", "4096"], /--batch-mb.* from 1 to 1024/],
    [[...url, "--as-text", "t"], /TABLE\.COLUMN/],
    [["--cluster", "c"], /--cluster is for ClickHouse/],
  ];
  await Promise.all(cases.map(async ([args, expected]) => {
    const ends = ["--source", "host=/nonexistent", "--state", "/nonexistent/state"];
    const { code, stderr } = await walsieve(["stream", ...ends, ...args]);
    assert.match(stderr, expected);
    assert.equal(code, 2);
  }));
});
