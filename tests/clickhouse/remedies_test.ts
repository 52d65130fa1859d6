// Follows the remedies of the sink and the chunk store as they are printed.

import assert from "node:assert/strict";
import { Cluster } from "../../tools/postgres/cluster.ts";
import { LOGICAL, restartAt } from "../destinations/levels.ts";
import { walsieve } from "../support/cli.ts";
import { BIG } from "../support/decoding.ts";
import { majors, newestMajor, testOnOneMajor } from "../support/majors.ts";
import { Replica } from "./replica.ts";

const DOC = `${BIG} CREATE TABLE doc (id int PRIMARY KEY, gone int, n int, body text);
  ALTER TABLE doc DROP gone; INSERT INTO doc VALUES (1, 0, big(400)), (2, 0, 'short');`;

const olderMajor = majors.includes(newestMajor - 1) ? newestMajor - 1 : newestMajor;

async function drop({ state }: Replica, ...more: string[]) {
  const { code, stderr } = await walsieve(["drop", "--state", state, ...more]);
  assert.equal(code, 0, stderr);
}

/** Runs `walsieve drop` and a new stream, whose chunk store must then serve an update. */
async function startAfresh(replica: Replica) {
  await drop(replica);
  await replica.catchUp();
  await replica.sql("UPDATE doc SET n = n + 1");
  await replica.catchUp();
  await replica.assertEqual();
}

Deno.test(`starting afresh after pg_upgrade (PostgreSQL ${olderMajor} to ${newestMajor})`, async () => {
  await using replica = await Replica.create(olderMajor);
  const { cluster: old, engine } = replica;
  await replica.sql(`${DOC} CREATE TABLE dropped (id int PRIMARY KEY)`);
  await replica.catchUp();
  await engine.sql("ALTER TABLE copy.doc ADD INDEX by_n n TYPE minmax");
  await engine.sql("CREATE MATERIALIZED VIEW copy.seen ORDER BY id AS SELECT id FROM copy.doc");
  const lost = new Replica(old, engine);
  [lost.database, lost.state] = ["lost", `${replica.state}-lost`];
  await lost.catchUp("--initial-load");

  await replica.sql("DELETE FROM doc WHERE id = 2; DROP TABLE dropped");
  await old.stop();
  await using upgraded = await Cluster.create(newestMajor, {
    // An initdb of its own gives it another system identifier, even in the same major.
    initdbArgs: ["--no-instructions"],
    async beforeStart(fresh) {
      const args = ["-N", "-b", old.bin, "-d", old.data, "-D", fresh.data];
      const { code, stdout } = await fresh.tool("pg_upgrade", args, { check: false });
      assert.equal(code, 0, stdout);
    },
  });
  const [after, lostAfter] = [replica, lost].map(({ database, state }) =>
    Object.assign(new Replica(upgraded, engine), { database, state })
  );

  await drop(after, "--keep-slot");
  await after.fails(
    /CLICKHOUSE_STATE: .* another source[^]*a new stream with --initial-load/,
    "--no-initial-load",
  );
  await after.catchUp("--initial-load");
  await after.sql("UPDATE doc SET n = 1; INSERT INTO doc VALUES (3)");
  await after.catchUp();
  await after.assertEqual();
  assert.equal(await engine.sql("SELECT max(id) FROM copy.seen"), "3");
  assert.match(await engine.sql("SHOW CREATE TABLE copy.doc"), /INDEX by_n/);
  assert.deepEqual((await after.tableNames()).filter((name) => name[0] !== "."), [
    "doc",
    "dropped",
    "seen",
  ]);

  // With its state lost, nothing says that the old stream has ended.
  lostAfter.state += "-new";
  const { code, stderr } = await lostAfter.attempt("--initial-load");
  assert.equal(code, 1, stderr);
  assert.equal(await lost.live("doc", "id"), "1 2");
  await engine.sql(/INSERT INTO .*_walsieve_journal`/.exec(stderr)![0]);
  await lostAfter.catchUp("--initial-load");
  await lostAfter.assertEqual();
});

testOnOneMajor(3, "starting afresh after each fault that asks for it", async (major, t) => {
  await using replica = await Replica.create(major, { settings: { wal_keep_size: "64MB" } });
  const { cluster, engine } = replica;
  const chunks = async () => `copy.${await engine.sql("SHOW TABLES FROM copy LIKE '%chunks%'")}`;
  await replica.sql(DOC);
  await replica.catchUp();
  const faults: [RegExp, () => Promise<unknown>][] = [
    [/WAL_LEVEL_MINIMAL/, async () => {
      // A server with a slot does not start at this level, so the stream must do without one.
      await drop(replica);
      replica.options = ["--no-slot"];
      await replica.catchUp();
      await restartAt(cluster, "minimal", { max_wal_senders: 0 });
      await replica.sql("DELETE FROM doc WHERE id = 2; ALTER TABLE doc ADD extra int DEFAULT 3");
      await restartAt(cluster, "replica", { max_wal_senders: 10 });
    }],
    [/CHUNK_STORE_MISSING/, async () => await engine.sql(`DROP TABLE ${await chunks()}`)],
    [/CLICKHOUSE_STATE/, () => engine.sql("DROP TABLE copy._walsieve_journal, copy.doc")],
  ];
  for (const [code, cause] of faults) {
    await t.step(code.source, async () => {
      await cause();
      await replica.fails(new RegExp(`${code.source}[^]*afresh`, "i"));
      await startAfresh(replica);
    });
  }

  await t.step("but not while the stream that has the database is only stopped", async () => {
    await drop(replica);
    replica.options = [];
    await replica.catchUp("--exclude-column", "doc.n");
    const second = Object.assign(new Replica(cluster, engine), { state: `${replica.state}-2` });
    const refused = /CLICKHOUSE_STATE: .* belongs to another stream .* slot is walsieve_/;
    assert.match((await walsieve(["check", ...second.args().slice(1)])).stdout, refused);
    assert.equal((await walsieve(["check", ...replica.args().slice(1)])).code, 0);
    const { stderr } = await second.attempt();
    assert.match(stderr, refused);
    assert.doesNotMatch(await engine.sql("DESCRIBE copy.doc"), /^n\t/m);

    await engine.sql(/INSERT INTO .*_walsieve_journal`/.exec(stderr)![0]);
    await second.catchUp();
    await replica.fails(refused);
    await second.assertEqual();
  });
});

testOnOneMajor(0, "the sink's other remedies work on a stream that has begun", async (major, t) => {
  await using replica = await Replica.create(major, LOGICAL);
  const follow = async (sql: string, choices: Parameters<Replica["streamHere"]>[0]) => {
    await replica.sql(sql);
    return await replica.streamHere(choices, true);
  };
  await follow(`${DOC} CREATE TABLE t (id int PRIMARY KEY)`, { appendOnly: "doc" });

  await t.step("CLICKHOUSE_UNCHANGED in a log, which starts anew beside the old one", async () => {
    const log = await follow("UPDATE doc SET n = 1", { appendOnly: "doc" });
    assert.match(log, /^TABLE_SET_ASIDE: .*CLICKHOUSE_UNCHANGED/);
    const [, old] = /The log doc starts anew\. The old one is (\w+)/.exec(log)!;
    const rowsOf = (name: string) =>
      replica.engine.sql(`SELECT n, length(body) FROM copy.${name} FINAL ORDER BY id`);
    assert.deepEqual([await rowsOf(old), await rowsOf("doc")], [
      "0\t12800\n0\t5",
      "1\t12800\n1\t5",
    ]);
  });

  await t.step("CLICKHOUSE_STATE for a --cluster that the database was not made for", async () => {
    const args = ["--toast", "disabled", "-o", "tables=t"];
    await replica.fails(/Pass --unset cluster in place of --cluster/, ...args, "--cluster", "main");
    await replica.catchUp(...args, "--unset", "cluster");
  });

  await t.step("CLICKHOUSE_REFUSED for a view that uses a renamed column", async () => {
    const { engine } = replica;
    await engine.sql("CREATE MATERIALIZED VIEW copy.v ORDER BY id AS SELECT id FROM copy.t");
    const sql = "ALTER TABLE t RENAME id TO code; INSERT INTO t VALUES (9)";
    await assert.rejects(follow(sql, { tables: "t" }), {
      remedy: /ALTER TABLE `copy`\.`v` MODIFY QUERY/,
    });
    await engine.sql("ALTER TABLE copy.v MODIFY QUERY SELECT code AS id FROM copy.t");
    await follow("", { tables: "t" });
    assert.equal(await engine.sql("SELECT DISTINCT id FROM copy.v"), "9");
  });
});
