// Where DDL meets a load, a crash or another selection at the worst moment.

import assert from "node:assert/strict";
import { BIG } from "../support/decoding.ts";
import { ANY_NAME, majorFor, Replica } from "./replica.ts";
import { FATAL } from "./support.ts";

Deno.test(`DDL at the worst moment leaves no wrong row (PostgreSQL ${majorFor(2)})`, async (t) => {
  await using replica = await Replica.create(majorFor(2));
  const { engine, state } = replica;
  const choose = (names: string, ...more: string[]) =>
    replica.options = ["-o", `tables=${names}`, ...ANY_NAME, ...more];
  /** Each step has a stream and a database of its own. */
  const step = (name: string, database: string, work: () => Promise<void>) =>
    t.step(name, async () => {
      [replica.database, replica.state] = [database, `${state}-${database}`];
      await engine.inject();
      await work();
    });
  await replica.sql(BIG);

  await step("a crash inside a TRUNCATE of several tables, then fewer tables", "cut", async () => {
    for (const name of ["a", "b", "c"]) {
      await replica.sql(
        `CREATE TABLE ${name} (id int PRIMARY KEY); INSERT INTO ${name} VALUES (1)`,
      );
    }
    choose("a,b,c");
    await replica.catchUp();
    await replica.sql("BEGIN; TRUNCATE a, b, c; INSERT INTO c VALUES (2); COMMIT");
    await engine.inject({ ...FATAL, match: "^TRUNCATE TABLE .cut...b" });
    await replica.fails(/Injected/);
    choose("c");
    await replica.catchUp();
    await replica.assertEqual(["c"]);
  });

  await step("labels that swap names while a table is copied", "swap", async () => {
    await replica.sql(`CREATE TYPE side AS ENUM ('left', 'right');
      CREATE TABLE hand (id int PRIMARY KEY, s side[]);
      INSERT INTO hand SELECT generate_series(1, 50000), '{left}'`);
    choose("hand", "--load-range-mb", "1", "--load-jobs", "1");
    const rename = (from: string, to: string) =>
      `ALTER TYPE side RENAME VALUE '${from}' TO '${to}';`;
    await engine.inject({ ...FATAL, match: "^INSERT INTO .swap...hand", skip: 1, times: 99 });
    await replica.fails(/Injected/);
    await engine.inject();
    await replica.sql(
      `BEGIN; ${rename("left", "x")} ${rename("right", "left")} ${rename("x", "right")} COMMIT`,
    );
    await replica.catchUp();
    await replica.assertEqual(["hand"]);
  });

  await step("a table that is renamed in, updated and dropped at once", "passing", async () => {
    await replica.sql(`CREATE TABLE outside (id int PRIMARY KEY, n int, body text);
      INSERT INTO outside VALUES (1, 0, big(500))`);
    choose("c,inside");
    await replica.catchUp();
    await replica.sql(`BEGIN; ALTER TABLE outside RENAME TO inside; UPDATE inside SET n = 1;
      DROP TABLE inside; INSERT INTO c VALUES (3); COMMIT`);
    await replica.catchUp();
    await replica.assertEqual(["c"]);
    assert.deepEqual(await replica.tableNames(), ["c"]);
  });

  await step(
    "a partition that comes and goes while a load is ahead of the stream",
    "brief",
    async () => {
      await replica.sql(
        `CREATE TABLE p (id int PRIMARY KEY, old int NOT NULL) PARTITION BY LIST (id);
      CREATE TABLE p1 PARTITION OF p DEFAULT; INSERT INTO p VALUES (1, 1)`,
      );
      choose("p");
      await replica.catchUp();
      const attached = await replica.sql(`CREATE TABLE p9 (LIKE p); INSERT INTO p9 VALUES (9, 9);
      ALTER TABLE p ATTACH PARTITION p9 FOR VALUES IN (9); SELECT pg_current_wal_lsn()`);
      await replica.sql(`CREATE TABLE p3 PARTITION OF p FOR VALUES IN (3, 4);
      INSERT INTO p VALUES (3, 3), (4, 4); DELETE FROM p WHERE id = 4; DROP TABLE p3;
      ALTER TABLE p DROP old, ADD c int NOT NULL DEFAULT 5, DROP CONSTRAINT p_pkey, ADD PRIMARY KEY (id, c)`);
      await replica.catchUp("--endpos", attached);
      await replica.catchUp();
      await replica.assertEqual(["p"]);
    },
  );

  await t.step("a damaged entry of the journal is named", async () => {
    await engine.sql(`INSERT INTO brief._walsieve_journal SELECT key, '{}', serial + 1
      FROM brief._walsieve_journal FINAL WHERE key LIKE 'table %'`);
    await replica.fails(/CLICKHOUSE_STATE: Entry "table \d+" of .* is damaged: \$\.oid: /);
  });
});
