// The counts and the bytes of each commit, at both levels of WAL.

import assert from "node:assert/strict";
import { parseLsn } from "../../src/wal/lsn.ts";
import { BIG, type Source } from "../support/decoding.ts";
import { testOnOneMajor } from "../support/majors.ts";
import { Random } from "../support/random.ts";
import { bytesOf, changesOf, dump, list, position, serverAt, summarize } from "./support.ts";

const SCHEMA = `${BIG}
  CREATE TABLE t (id int PRIMARY KEY, body text, spot point);
  CREATE TABLE keyless (id int);
  INSERT INTO keyless SELECT generate_series(1, 50);
  CREATE TABLE p (id int) PARTITION BY RANGE (id);
  CREATE TABLE p1 PARTITION OF p FOR VALUES FROM (0) TO (100);
  CREATE TABLE p2 PARTITION OF p FOR VALUES FROM (100) TO (200);
  CREATE MATERIALIZED VIEW m AS SELECT id FROM keyless;
  -- The first index gives an upsert a rival between its check and its entry in the unique index.
  CREATE TABLE raced (id int, is_rival bool);
  CREATE FUNCTION race(k int) RETURNS void LANGUAGE sql AS 'INSERT INTO raced VALUES (k, true)';
  CREATE FUNCTION racing(k int, is_rival bool) RETURNS int IMMUTABLE LANGUAGE plpgsql
    AS 'BEGIN IF NOT is_rival THEN PERFORM race(k); END IF; RETURN k; END';
  CREATE INDEX ON raced (racing(id, is_rival)); CREATE UNIQUE INDEX ON raced (id);`;

/** Each makes one commit. `hasRollback` marks those with a savepoint that only `logical` links. */
const CASES: { sql: string; changes: string[]; hasRollback?: boolean }[] = [
  {
    sql: "INSERT INTO t SELECT g, big(500) FROM generate_series(1, 10) g",
    changes: ["public.t inserts=10"],
  },
  { sql: "COPY t (id) FROM PROGRAM 'seq 1000 3999'", changes: ["public.t inserts=3000"] },
  { sql: "CHECKPOINT; DELETE FROM keyless WHERE id > 20", changes: ["public.keyless deletes=30"] },
  {
    sql: `BEGIN; UPDATE t SET body = big(600) WHERE id < 4; SELECT FROM t FOR UPDATE;
      DELETE FROM t WHERE id = 4; COMMIT`,
    changes: ["public.t updates=3 deletes=1"],
  },
  {
    sql: "INSERT INTO t SELECT generate_series(8, 12) ON CONFLICT (id) DO UPDATE SET body = 'x'",
    changes: ["public.t inserts=2 updates=3"],
  },
  {
    sql: "INSERT INTO raced VALUES (1, false) ON CONFLICT (id) DO NOTHING",
    changes: ["public.raced inserts=1"],
  },
  {
    sql: `BEGIN; SAVEPOINT a; INSERT INTO t VALUES (20); SAVEPOINT b; DELETE FROM t; SAVEPOINT c;
      TRUNCATE keyless; RELEASE c; ROLLBACK TO b; INSERT INTO t VALUES (21); COMMIT`,
    changes: ["public.t inserts=2"],
    hasRollback: true,
  },
  {
    // Two assignment records name all of its subtransactions, half of them after their abort.
    sql: `DO $$ BEGIN FOR k IN 1..128 LOOP BEGIN
      INSERT INTO keyless VALUES (k); IF k % 2 = 1 THEN RAISE 'no'; END IF;
      EXCEPTION WHEN OTHERS THEN NULL; END; END LOOP; END $$`,
    changes: ["public.keyless inserts=64"],
  },
  {
    sql: `BEGIN; SAVEPOINT a; DELETE FROM t WHERE id > 3000; PREPARE TRANSACTION 'a long name';
      CHECKPOINT; COMMIT PREPARED 'a long name'`,
    changes: ["public.t deletes=999"],
  },
  {
    sql: `BEGIN; INSERT INTO p SELECT generate_series(91, 105); UPDATE p SET id = 5 WHERE id = 100;
      COMMIT`,
    changes: ["public.p1 inserts=10", "public.p2 inserts=6 deletes=1"],
  },
  { sql: "TRUNCATE p", changes: ["public.p1 truncates=1", "public.p2 truncates=1"] },
  {
    sql: "BEGIN; TRUNCATE keyless; TRUNCATE keyless; INSERT INTO keyless VALUES (1), (2); COMMIT",
    changes: ["public.keyless inserts=2 truncates=2"],
  },
  { sql: "VACUUM FULL t", changes: ["public.t ddl=rewritten"] },
  {
    sql:
      `BEGIN; ALTER TABLE t ALTER id TYPE bigint; SAVEPOINT a; INSERT INTO t VALUES (30); COMMIT`,
    changes: ["public.t inserts=1 ddl=rewritten"],
  },
  { sql: "REFRESH MATERIALIZED VIEW m", changes: ["public.m ddl=rewritten"] },
  {
    sql: "BEGIN; SAVEPOINT a; CREATE TABLE c (id int); RELEASE a; INSERT INTO c VALUES (1); COMMIT",
    changes: ["public.c inserts=1 ddl=created"],
  },
  {
    sql: "BEGIN; DELETE FROM c; ALTER TABLE c RENAME TO d; INSERT INTO d VALUES (2); COMMIT",
    changes: ["public.d inserts=1 deletes=1 ddl=altered"],
  },
  {
    sql: "BEGIN; ALTER TABLE d RENAME TO e; UPDATE e SET id = 3; ROLLBACK; UPDATE d SET id = 4",
    changes: ["public.d updates=1"],
    hasRollback: true,
  },
  {
    sql: "BEGIN; DELETE FROM d; DROP TABLE d; COMMIT",
    changes: ["public.d deletes=1 ddl=dropped"],
  },
  { sql: "ANALYZE keyless", changes: [] },
];

for (const [offset, level] of ["replica", "logical"].entries()) {
  testOnOneMajor(offset, `commits have the right counts and bytes at ${level}`, async (major) => {
    await using source = await serverAt(major, level);
    await source.sql(SCHEMA);
    await source.takeSnapshot();
    const script = CASES.map(({ sql }) => `${sql};\nSELECT '@' || pg_current_wal_insert_lsn();`);
    const start = await position(source);
    const ends = (await source.sql(script.join("\n"))).match(/(?<=^@).*/gm)!;
    assert.equal(await source.sql("SELECT * FROM raced"), "1|t");
    await source.cluster.switchWal();
    const [commits, records] = [await list(source, "--startpos", start), await dump(source)];
    assert.deepEqual(commits.map(changesOf), CASES.map(({ changes }) => changes));
    assert(records.some(({ description }) => /^DELETE .*flags:? 0x08/.test(description)));

    const limits = [start, ...ends].map((lsn) => parseLsn(lsn)!);
    let unlinked = 0;
    for (const [index, listed] of commits.entries()) {
      const { sql, hasRollback } = CASES[index];
      const all = records.filter(({ lsn, xid, description }) =>
        lsn >= limits[index] && lsn < limits[index + 1] &&
        (xid !== 0 || /^(COMMIT_PREPARED|ASSIGNMENT)/.test(description))
      );
      const committed = [listed.xid, ...subxactsIn(all.at(-1)!.description)];
      const isLinked = !hasRollback || (level === "logical" && sql.includes("SAVEPOINT"));
      const own = isLinked ? all : all.filter(({ xid }) => committed.includes(xid));
      unlinked += bytesOf(all) - bytesOf(own);
      assert.deepEqual(
        [listed.wal_bytes, parseLsn(listed.first_lsn), parseLsn(listed.lsn), listed.partial],
        [bytesOf(own), own[0].lsn, own.at(-1)!.lsn, false],
        sql,
      );
    }
    const { wal_bytes, writers } = await summarize(source, "--startpos", start);
    assert.equal(wal_bytes, bytesOf(records.filter(({ lsn }) => lsn >= limits[0])));
    assert.equal(writers.find(({ outcome }) => outcome === "aborted")?.wal_bytes, unlinked);
  });
}

function subxactsIn(description: string) {
  return /subxacts:([ \d]+)/.exec(description)?.[1].trim().split(" ").map(Number) ?? [];
}

const SESSIONS = 3;

/** Interleaves sessions that each have their own tables, so that none waits for another. */
async function runAtRandom(source: Source) {
  const random = new Random();
  const sessions = [];
  for (let id = 0; id < SESSIONS; id++) {
    sessions.push({ id, connection: await source.session(), savepoints: -1 });
  }
  for (let step = 0; step < 900; step++) {
    const session = random.pick(sessions);
    const table = `${random.pick(["a", "b"])}${session.id}`;
    const key = random.below(40);
    const roll = random.below(100);
    let statements: string[];
    if (session.savepoints < 0) {
      statements = ["BEGIN"];
      session.savepoints = 0;
    } else if (roll < 10) {
      const prepare = `PREPARE TRANSACTION '${step}'`;
      const end = random.pick(["COMMIT", "COMMIT", "ROLLBACK"]);
      statements = random.chance(25) ? [prepare, `${end} PREPARED '${step}'`] : [end];
      session.savepoints = -1;
    } else if (roll < 28) statements = [`SAVEPOINT s${session.savepoints++}`];
    else if (roll < 42 && session.savepoints > 0) {
      const [depth, keeps] = [random.below(session.savepoints), random.chance(50)];
      statements = [`${keeps ? "RELEASE" : "ROLLBACK TO"} s${depth}`];
      session.savepoints = keeps ? depth : depth + 1;
    } else {
      statements = [random.pick([
        `INSERT INTO ${table} (id) SELECT generate_series(${key}, ${key} + 9) ON CONFLICT DO NOTHING`,
        `INSERT INTO ${table} VALUES (${key}, big(300)) ON CONFLICT (id) DO UPDATE SET body = ''`,
        `UPDATE ${table} SET body = '${step}' WHERE id < ${key}`,
        `DELETE FROM ${table} WHERE id > ${key}`,
        random.pick([
          `TRUNCATE ${table}`,
          `ALTER TABLE ${table} ADD c${step} int`,
          `ALTER TABLE ${table} ALTER body TYPE text USING body || ''`,
          "CHECKPOINT",
        ]),
      ])];
    }
    for (const statement of statements) await session.connection.query(statement);
  }
  await source.cluster.switchWal();
}

testOnOneMajor(2, "random transactions have the counts of test_decoding", async (major) => {
  await using logical = await serverAt(major, "logical");
  await using replica = await serverAt(major, "replica");
  const tables = ["a", "b"].flatMap((name) => Array.from({ length: SESSIONS }, (_, n) => name + n));
  for (const source of [logical, replica]) {
    const creates = tables.map((name) => `CREATE TABLE ${name} (id int PRIMARY KEY, body text);`);
    await source.sql(BIG + creates.join(""));
  }
  await logical.attach();
  await replica.takeSnapshot();
  const starts = [await position(logical), await position(replica)];
  await Promise.all([runAtRandom(logical), runAtRandom(replica)]);

  const expected: Record<string, number>[] = [];
  for (const line of await logical.pluginOutput()) {
    if (line.startsWith("BEGIN")) expected.push({});
    const [, table, action] = /^table (\S+): (\w+):/.exec(line) ?? [];
    if (!table) continue;
    const [counts, key] = [expected.at(-1)!, `${table} ${action.toLowerCase()}s`];
    counts[key] = (counts[key] ?? 0) + 1;
  }
  const withChanges = (all: object[]) => all.filter((counts) => Object.keys(counts).length > 0);
  assert(withChanges(expected).length > 25);
  for (const [index, source] of [logical, replica].entries()) {
    const found = (await list(source, "--startpos", starts[index])).map(({ tables }) =>
      Object.fromEntries(
        tables.flatMap(({ name, ddl: _, ...counts }) =>
          Object.entries(counts)
            .flatMap(([action, count]) => count ? [[`${name} ${action}`, count]] : [])
        ),
      )
    );
    assert.deepEqual(withChanges(found), withChanges(expected));
  }
});
