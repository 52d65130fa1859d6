// A stream's choice of tables: which are refused, and which transactions hold its slot back.

import assert from "node:assert/strict";
import { connect } from "../../src/pg/connection.ts";
import { Site } from "../run/support.ts";
import { BIG } from "../support/decoding.ts";
import { testOnOneMajor } from "../support/majors.ts";
import { Consumer, selected } from "./consumer.ts";

const LOAD = "--initial-load";

async function assertMirrors(site: Site, names?: string[]) {
  const { contents } = new Consumer("deltaflood", Deno.readTextFileSync(site.file));
  assert.deepEqual(contents, await selected(site.cluster, false, names));
}

testOnOneMajor(
  0,
  "A stream refuses a new name that gives no rows, and loses nothing",
  async (major) => {
    await using site = await Site.create(major);
    await site.sql("CREATE UNLOGGED TABLE loose (id int PRIMARY KEY)");
    for (const [tables, code] of [["loose", "TABLE_WITHOUT_WAL"], ["public.*", "TABLE_UNKNOWN"]]) {
      const refused = await site.attempt("-o", `tables=${tables}`);
      assert.equal(refused.code, 1);
      assert.match(refused.stderr, new RegExp(`error ${code}`));
      assert.doesNotMatch(refused.stderr, /is ready/);
      assert.equal(await site.sql("SELECT count(*) FROM pg_replication_slots"), "0");
    }
    await site.catchUp("-o", "tables=t");

    // The catalog at the restart point does not have this table yet.
    await site.sql("INSERT INTO t VALUES (1); CREATE TABLE later AS SELECT 2 AS id");
    assert.match((await site.attempt("-o", "tables=tt,later")).stderr, /error TABLE_UNKNOWN.*"tt"/);
    assert.doesNotMatch(await site.catchUp("-o", "tables=t,later"), /warning/);
    assert.deepEqual(site.ids(), [1, 2]);

    // A name that was accepted once does not keep the stream from starting.
    await site.sql("DROP TABLE later; ALTER TABLE t SET UNLOGGED");
    assert.match(await site.catchUp("-o", "tables=t,later"), /warning TABLE_WITHOUT_WAL/);
    const log = await site.catchUp("-o", "tables=t,later");
    assert.match(log, /warning TABLE_WITHOUT_WAL[^]*warning TABLE_UNKNOWN/);
    await assertMirrors(site, ["t", "later"]);
  },
);

testOnOneMajor(
  1,
  "A load refuses two tables of one name until lines have schemas",
  async (major) => {
    await using site = await Site.create(major);
    await site.sql("INSERT INTO t VALUES (1); CREATE SCHEMA s; CREATE TABLE s.t AS SELECT 2 AS id");
    assert.match((await site.attempt(LOAD)).stderr, /error TABLE_AMBIGUOUS[^]*-o full-name/);
    await site.catchUp(LOAD, "-o", "full-name", "-o", "follow-ddl=off");
    assert.match(Deno.readTextFileSync(site.file), /^_table\tt\t.*\ttruncate\n/);
    const { contents } = new Consumer("deltaflood", Deno.readTextFileSync(site.file));
    assert.deepEqual(contents, ["public.t: id=1", "s.t: id=2"]);

    // A load is ahead of the stream, and here finds its table under the name of another.
    const other = Object.assign(new Site(site.cluster), {
      state: `${site.state}2`,
      file: `${site.file}2`,
    });
    await site.sql("ALTER TABLE s.t RENAME TO x");
    await other.catchUp(LOAD, "-o", "tables=public.t");
    await site.sql("ALTER TABLE s.x RENAME TO t");
    assert.match((await other.attempt("-o", "tables=t,x")).stderr, /error TABLE_AMBIGUOUS/);
    await other.catchUp("-o", "tables=public.t");
    assert.deepEqual(other.ids(), [1]);
  },
);

testOnOneMajor(2, "Only chosen rows hold the slot back", async (major) => {
  await using site = await Site.create(major);
  await site.sql(`${BIG} CREATE DATABASE other; CREATE TABLE unchosen (body text);
    CREATE TABLE away (id int PRIMARY KEY); CREATE TABLE doomed AS SELECT 9 AS id`);
  const names = ["t", "away", "doomed", "late"];
  // With old rows for its tables that have no key, the slot would stay at the last redo point.
  const options = [LOAD, "--no-old-rows", "-o", `tables=${names}`, "-o", "strict-names=off"];
  const begin = async (script: string, database = "postgres") => {
    const session = await connect(site.cluster.conninfo(database));
    await session.query(`SET search_path = public; BEGIN; ${script}`);
    return async (rest = "") =>
      void await session.query(`${rest}; COMMIT`).finally(() => session.close());
  };
  /** Whether the slot gets beyond the WAL that is written by now. */
  const slotMoves = async () => {
    const lsn = await site.sql("SELECT pg_current_wal_insert_lsn()");
    await site.sql("INSERT INTO unchosen VALUES ('flushes')");
    await site.catchUp(...options);
    return await site.sql(`SELECT restart_lsn >= '${lsn}' FROM pg_replication_slots`) === "t";
  };
  await site.catchUp(...options);

  const commits = [
    [
      await begin("SAVEPOINT s; INSERT INTO unchosen VALUES (big(500))"),
      "INSERT INTO t VALUES (1)",
    ],
    [await begin("CREATE TABLE elsewhere AS SELECT 1", "other"), ""],
    [await begin("CREATE TABLE early AS SELECT 2 AS id"), "ALTER TABLE early RENAME TO late"],
    [await begin("DROP TABLE doomed"), ""],
    [
      await begin("ALTER TABLE away RENAME TO x; INSERT INTO x VALUES (4)"),
      "ALTER TABLE x RENAME TO away",
    ],
  ] as const;
  assert(await slotMoves());
  for (const [commit, rest] of commits) await commit(rest);
  await site.catchUp(...options);
  await assertMirrors(site, names);

  const commit = await begin("INSERT INTO t VALUES (3)");
  assert(!await slotMoves());
  await commit();
  await site.catchUp(...options);
  await assertMirrors(site, names);
});

testOnOneMajor(3, "A restart inside a transaction changes none of its lines", async (major) => {
  await using site = await Site.create(major);
  await site.sql("CREATE TABLE u (id int PRIMARY KEY)");
  const options = ["--format", "wal2json", "-o", "add-tables=*.t,*.n", "-o", "strict-names=off"];
  const other = Object.assign(new Site(site.cluster), {
    state: `${site.state}2`,
    file: `${site.file}2`,
  });
  for (const each of [site, other]) await each.catchUp(...options);
  await site.sql(`BEGIN; INSERT INTO u VALUES (1); PREPARE TRANSACTION 'a';`);
  const session = await connect(site.conninfo);
  await session.query("BEGIN; CREATE TABLE public.n (id int); INSERT INTO public.u VALUES (2)");
  await site.sql("INSERT INTO t VALUES (1)");
  await site.catchUp();
  await session.query("INSERT INTO public.n VALUES (3); COMMIT").finally(() => session.close());
  await site.sql("COMMIT PREPARED 'a'");
  assert.doesNotMatch(await site.catchUp(), /ROWS_MISSING/);
  await other.catchUp();
  assert.equal(Deno.readTextFileSync(site.file), Deno.readTextFileSync(other.file));

  // With no load, nothing can make up for the part of a transaction from before a wider choice.
  await site.sql("BEGIN; INSERT INTO u VALUES (4); PREPARE TRANSACTION 'b'");
  await site.catchUp();
  assert.match(await site.catchUp("-o", "add-tables=*.t,*.u"), /ROWS_MISSING: Table public.u/);
});

testOnOneMajor(0, "A later load waits only for transactions on its own tables", async (major) => {
  await using site = await Site.create(major);
  await site.sql("CREATE DATABASE other; CREATE TABLE u AS SELECT 1 AS id");
  await site.catchUp(LOAD);
  await site.cluster.sql("BEGIN; CREATE TABLE far (); PREPARE TRANSACTION 'a'", "other");
  await site.sql(`BEGIN; INSERT INTO t VALUES (2); PREPARE TRANSACTION 'b';
    ALTER TABLE u ADD c int DEFAULT 1`);
  assert.match(await site.catchUp(), /Loading 1 table/);
  await assertMirrors(site);
  await site.sql("COMMIT PREPARED 'b'");
  await site.catchUp();
  await assertMirrors(site);
});
