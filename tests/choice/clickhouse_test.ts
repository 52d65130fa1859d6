// What becomes of ClickHouse's tables and chunks as columns are left out, and brought back.

import assert from "node:assert/strict";
import { majorFor, Replica } from "../clickhouse/replica.ts";
import { assertClean, assertCleanFolder, LONG_SECRET, SECRET } from "./support.ts";

const table = (name: string) =>
  `CREATE TABLE ${name} (id int PRIMARY KEY, ssn text, body text);
  ALTER TABLE ${name} ALTER ssn SET STORAGE EXTERNAL, ALTER body SET STORAGE EXTERNAL;`;

Deno.test("ClickHouse follows a table with an excluded column through migrations", async (test) => {
  await using replica = await Replica.create(majorFor(0));
  const { engine } = replica;
  const after = async (script: string, ...more: string[]) => {
    await replica.sql(script);
    assertClean(await replica.catchUp(...more), "The log");
    assertCleanFolder(engine.folder);
  };
  await after(
    `${table("u")} INSERT INTO u VALUES (1, ${LONG_SECRET}, repeat('b', 3000));
    CREATE TABLE v (id int PRIMARY KEY, note text); INSERT INTO v VALUES (1, 'seen');
    CREATE TABLE p (id int PRIMARY KEY, ssn text NOT NULL) PARTITION BY LIST (id);
    CREATE TABLE p1 PARTITION OF p FOR VALUES IN (1, 2); CREATE TABLE p2 PARTITION OF p DEFAULT;
    INSERT INTO p VALUES (1, '${SECRET}'), (3, 'seen')`,
    "--exclude-table=*_tmp",
    "--exclude-column=u.ssn",
    "--exclude-column=p1.ssn",
  );

  await test.step("its other long values are whole, and one partition can lack a column", async () => {
    await after(`UPDATE u SET id = 2; INSERT INTO p VALUES (2, '${SECRET}');
      ${table("u_tmp")} INSERT INTO u_tmp VALUES (1, ${LONG_SECRET})`);
    assert.deepEqual(await replica.tableNames(), ["p", "u", "v"]);
    assert.equal(await replica.live("u", "id, length(body)"), "2,3000");
    assert.equal(await replica.live("p", "id, coalesce(ssn, '')"), "1, 2, 3,seen");
  });

  await test.step("a copy that takes its name in the same transaction gives no chunks", async () => {
    await after(`BEGIN; ${table("u2")} INSERT INTO u2 SELECT id, ssn || 'x', 'b' FROM u;
      DROP TABLE u; ALTER TABLE u2 RENAME TO u; COMMIT`);
    assert.equal(await replica.live("u"), "2,b");
  });

  await test.step("rows that only the excluded column tells apart are all kept", async () => {
    await after(
      `UPDATE u SET ssn = '${SECRET}'; ALTER TABLE u DROP CONSTRAINT u2_pkey, ADD PRIMARY KEY (id, ssn);
      INSERT INTO u SELECT 2, '${SECRET}' || g, 'b' FROM generate_series(1, 3) g;
      DELETE FROM u WHERE ssn LIKE '%3'`,
    );
    assert.equal(await replica.live("u"), "2,b 2,b 2,b");
  });

  await test.step("a new exclusion removes the column, and lifting it brings the values back", async () => {
    const kept = ["--exclude-column=u.ssn", "--exclude-column=p1.ssn"];
    await after("INSERT INTO v VALUES (2, 'later')", ...kept, "--exclude-column=v.note");
    assert.equal(await replica.live("v"), "1 2");
    await after("", ...kept);
    await replica.assertEqual(["v"]);
  });

  assertCleanFolder(replica.state);
  // ClickHouse compresses its files, so its tables are searched too.
  for (const name of (await engine.sql("SHOW TABLES FROM copy")).split("\n")) {
    assertClean(await engine.sql(`SELECT * FROM copy.${name}`), name);
  }
});
