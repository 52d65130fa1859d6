// The short cuts for many similar rows and many similar tables, against test_decoding.

import assert from "node:assert/strict";
import { BIG, Source } from "../support/decoding.ts";
import { testOnOneMajor, testOnTwoMajors } from "../support/majors.ts";
import { Random } from "../support/random.ts";

const EACH_PART = "INSERT INTO parted SELECT g FROM generate_series(1, 60) g";

/** Each does something in the middle of a run that the kernel must not take for one more row. */
const INTERRUPTIONS = [
  "INSERT INTO twin VALUES (nextval('ids'), 0, 'another table')",
  "INSERT INTO t VALUES (nextval('ids'), 0, big(300))",
  "INSERT INTO t VALUES (currval('ids'), 1) ON CONFLICT (id) DO UPDATE SET n = 7",
  "INSERT INTO t VALUES (nextval('ids'), 1) ON CONFLICT DO NOTHING",
  "UPDATE t SET id = -id WHERE id = currval('ids')",
  "DELETE FROM t WHERE id = currval('ids')",
  "SELECT 1 FROM t WHERE id = currval('ids') FOR UPDATE",
  "SAVEPOINT s; INSERT INTO t SELECT nextval('ids') FROM generate_series(1, 40); ROLLBACK TO s",
  "SAVEPOINT s",
  "SELECT pg_logical_emit_message(true, 'p', 'between rows')",
  "ALTER TABLE t ADD extra int DEFAULT 3; INSERT INTO t VALUES (nextval('ids')); ALTER TABLE t DROP extra",
  "ALTER TABLE t REPLICA IDENTITY FULL",
  "ALTER TABLE t REPLICA IDENTITY DEFAULT",
  "CHECKPOINT",
  // Runs of one row each, in more tables than a transaction finds without a map.
  `SAVEPOINT s; ${EACH_PART}; ROLLBACK TO s; ${EACH_PART}`,
];

testOnTwoMajors(0, "runs of rows stop wherever a row needs more", async (major) => {
  const random = new Random(major);
  await using source = await Source.create(major);
  await source.sql(`${BIG} CREATE SEQUENCE ids;
    CREATE TABLE t (id int PRIMARY KEY, n int, body text) WITH (fillfactor = 70);
    CREATE TABLE twin (LIKE t INCLUDING ALL);
    CREATE TABLE parted (id int) PARTITION BY HASH (id);
    SELECT format('CREATE TABLE part%s PARTITION OF parted FOR VALUES WITH (MODULUS 12, REMAINDER %1$s)', n)
    FROM generate_series(0, 11) n \\gexec`);
  await source.attach();
  const [session, other] = [await source.session(), await source.session()];
  await other.query("BEGIN");
  for (let round = 0; round < 6; round++) {
    await session.query("BEGIN");
    for (const interruption of INTERRUPTIONS) {
      const length = 1 + random.below(150);
      await session.query(`
        INSERT INTO t SELECT nextval('ids'), g, repeat('x', g * ${random.below(9)})
        FROM generate_series(1, ${length}) g;
        UPDATE t SET n = n + 1 WHERE id > currval('ids') - ${random.below(60)}`);
      await session.query(interruption);
      // Two transactions take turns on one table, so only the xid tells their rows apart.
      const rows = "INSERT INTO twin SELECT nextval('ids') FROM generate_series(1, 30)";
      for (const writer of [session, other]) await writer.query(rows);
    }
    await session.query(round === 2 ? "ROLLBACK" : "COMMIT");
  }
  await other.query("COMMIT");
  const count = await source.assertEqualsTestDecoding();
  assert(count > 5000);
  assert.equal(await source.assertEqualsTestDecoding({ memoryBytes: 10_000 }), count);
});

testOnOneMajor(1, "tables with nearly the same columns each keep their own", async (major) => {
  await using source = await Source.create(major);
  const tables = {
    first: "a int PRIMARY KEY, b int, c varchar(3)",
    same: "a int PRIMARY KEY, b int, c varchar(3)",
    other_key: "a int NOT NULL, b int UNIQUE NOT NULL, c varchar(3)",
    both_keys: "a int, b int, c varchar(3), PRIMARY KEY (b, a)",
    longer: "a int PRIMARY KEY, b int, c varchar(4)",
  };
  const each = (sql: (name: string, index: number) => string) =>
    source.sql(Object.keys(tables).map(sql).join(";"));
  await each((name, index) => `CREATE TABLE ${name} (${Object.values(tables)[index]})`);
  await source.sql("ALTER TABLE other_key REPLICA IDENTITY USING INDEX other_key_b_key");
  await each((name) => `INSERT INTO ${name} VALUES (1, 2, 'x'), (5, 6, 'x')`);
  await each((name, index) => `ALTER TABLE ${name} ADD d int DEFAULT ${index >> 1}`);
  await source.attach();
  await each((name) => `UPDATE ${name} SET c = 'y' WHERE a = 1`);
  await each((name) => `INSERT INTO ${name} VALUES (3, 4)`);
  await each((name) => `DELETE FROM ${name} WHERE a = 3`);
  // The oldest rows lack the new column, whose value each table keeps in its catalog.
  await each((name) =>
    `ALTER TABLE ${name} REPLICA IDENTITY FULL; DELETE FROM ${name} WHERE a = 5`
  );
  assert.equal(await source.assertEqualsTestDecoding(), 20);

  const { lines } = await source.print({ "include-transaction": false }, { json: true });
  const updates = lines.slice(0, 5).map((line) => JSON.parse(line)).map((row) => [
    row.table,
    row.identity.map(({ name }: { name: string }) => name).join(),
    row.columns[2].type,
    row.columns[3].value,
  ]);
  assert.deepEqual(updates, [
    ["first", "a", "character varying(3)", 0],
    ["same", "a", "character varying(3)", 0],
    ["other_key", "b", "character varying(3)", 1],
    ["both_keys", "a,b", "character varying(3)", 1],
    ["longer", "a", "character varying(4)", 2],
  ]);
});

testOnOneMajor(2, "a built-in type has its name as each transaction sees it", async (major) => {
  await using source = await Source.create(major);
  await source.sql(
    "SELECT format('CREATE TABLE t%s (v inet)', n) FROM generate_series(1, 4) n \\gexec",
  );
  await source.attach();
  await source.sql(`
    INSERT INTO t1 VALUES ('::1');
    BEGIN; ALTER TYPE inet RENAME TO undone; INSERT INTO t2 VALUES ('::1'); ROLLBACK;
    INSERT INTO t2 VALUES ('::2');
    BEGIN; ALTER TYPE inet RENAME TO address; INSERT INTO t3 VALUES ('::3'); COMMIT;
    INSERT INTO t4 VALUES ('::4');
    INSERT INTO t1 VALUES ('::5');`);
  const { lines } = await source.print({ "include-transaction": false }, { json: true });
  assert.deepEqual(
    lines.filter(Boolean).map((line) => JSON.parse(line).columns[0].type),
    ["inet", "inet", "address", "address", "address"],
  );
});
