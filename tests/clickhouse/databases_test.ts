// Several source databases in one run, each in a ClickHouse database of its own.

import assert from "node:assert/strict";
import { parseAddress, urlFor } from "../../src/destinations/clickhouse/address.ts";
import { walsieve } from "../support/cli.ts";
import { majorFor, Replica } from "./replica.ts";

const LONG = "(SELECT string_agg(md5(current_database() || n), '') FROM generate_series(1, 400) n)";

const LOGS_SESSIONS = { log_connections: "on", log_disconnections: "on" };

/** The most sessions that were open at once in the followed databases, by the server's log. */
function mostSessionsIn(log: string) {
  let [open, most] = [0, 0];
  for (
    const [, kind] of log.matchAll(/(connection authorized|disconnection):.* database=[abc]\b/g)
  ) {
    most = Math.max(most, open += kind === "disconnection" ? -1 : 1);
  }
  return most;
}

Deno.test("each source database gets a ClickHouse database and a chunk store", async (test) => {
  await using replica = await Replica.create(majorFor(2), { settings: LOGS_SESSIONS });
  const { cluster, engine } = replica;
  await cluster.sql("CREATE DATABASE a");
  await cluster.sql("CREATE TABLE t (id int PRIMARY KEY, n int, body text)", "a");
  await cluster.sql("CREATE DATABASE b TEMPLATE a; CREATE DATABASE c TEMPLATE a");
  const inEach = async (script: string) => {
    for (const name of "abc") await cluster.sql(script, name);
  };
  const assertEqual = async (names: string) => {
    for (const name of names) {
      replica.database = `copy_${name}`;
      const rows = "SELECT string_agg(concat_ws(',', id, n, md5(body)), ' ' ORDER BY id) FROM t";
      const copied = await replica.live("t", "id, n, lower(hex(MD5(body)))");
      assert.equal(copied, await cluster.sql(rows, name));
    }
    replica.database = "copy";
  };
  const dbnames = (names: string) => [...names].flatMap((name) => ["--dbname", name]);
  await inEach(`INSERT INTO t VALUES (1, 0, ${LONG})`);

  await test.step("loads, unchanged values and DDL stay apart, across a kill", async () => {
    await using daemon = replica.start(...dbnames("abc"), "--load-jobs", "1");
    await daemon.sees("ready");
    // A job has two sessions, which may still be ending when the next job's begin.
    assert(mostSessionsIn(cluster.log()) <= 4, "the three databases share the one job");
    await inEach(`INSERT INTO t VALUES (2, 0, reverse(${LONG}))`);
    await cluster.sql("ALTER TABLE t ADD extra int", "b");
    await daemon.reaches("three transactions in the status", () => {
      const { changes } = JSON.parse(Deno.readTextFileSync(`${replica.state}/status`));
      return changes.transactions >= 3;
    });
    await daemon.kill();
    await inEach("UPDATE t SET n = ascii(current_database())");
    await replica.catchUp();
    await assertEqual("abc");
    const having = "SELECT database FROM system.columns WHERE name = 'extra' AND table = 't'";
    assert.equal(await engine.sql(having), "copy_b");
  });

  await test.step("a database that was left out is loaded when it is added again", async () => {
    await replica.catchUp(...dbnames("ab"));
    await inEach("DELETE FROM t WHERE id = 1; UPDATE t SET n = n + 1");
    await replica.catchUp(...dbnames("abc"));
    await assertEqual("abc");
  });

  await test.step("a drop or rename stops no other's load, and drop cleans up all", async () => {
    // This changes rows that the WAL does not repeat, so each database needs a load.
    await inEach("ALTER TABLE t SET UNLOGGED; UPDATE t SET n = 0; ALTER TABLE t SET LOGGED");
    await cluster.sql("DROP DATABASE a; ALTER DATABASE c RENAME TO a");
    await cluster.sql("UPDATE t SET n = 1", "a");
    assert.match(await replica.catchUp(), /DATABASE_DROPPED/);
    await cluster.sql("ALTER DATABASE a RENAME TO c");
    await assertEqual("bc");
    const stores = "SELECT count() FROM system.tables WHERE name LIKE '_walsieve_chunks_%'";
    assert.equal(await engine.sql(stores), "4");
    await walsieve(["drop", "--state", replica.state], { check: true });
    assert.equal(await engine.sql(stores), "0");
  });
});

Deno.test("a source database's name goes into the URL as text", () => {
  const address = (url: string, source: string) => parseAddress(urlFor(url, source));
  assert.deepEqual(address("https://m%40e@host:1/olap", "a/b?$&"), {
    origin: "https://host:1",
    user: "m@e",
    database: "olap_a/b?$&",
  });
  assert.equal(address("http://host/{database}_copy", "$&").database, "$&_copy");
});
