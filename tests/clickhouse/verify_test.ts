import assert from "node:assert/strict";
import { copyOptions } from "../../cli/copy_options.ts";
import { verify } from "../../src/commands/verify.ts";
import { run } from "../../tools/process.ts";
import { replayed } from "../run/support.ts";
import { walsieve } from "../support/cli.ts";
import { fullBuildMajor } from "../support/majors.ts";
import { Replica } from "./replica.ts";

const SCHEMA = `
  CREATE TYPE mood AS ENUM ('sad', 'glad');
  CREATE TABLE item (id int PRIMARY KEY, name text, price numeric(8, 2), tags int[], secret text,
    seen timestamptz, ratio float8, how mood, raw bytea, doc jsonb, free numeric, cash money, day date);
  INSERT INTO item SELECT g, 'n' || g, g / 4.0, CASE WHEN g % 3 > 0 THEN ARRAY[g, NULL] END, 's', now(),
    CASE WHEN g = 1 THEN 'NaN' ELSE g / 7.0::float8 END, 'glad', '\\x00ff', '{"a": "\\t"}', g / 3.0, g, '2020-01-01'
    FROM generate_series(1, 5000) g;
  UPDATE item SET seen = 'infinity', price = 'NaN', tags = '{{1},{2}}', free = 1e80 WHERE id = 2;
  CREATE TABLE era (day date PRIMARY KEY);
  INSERT INTO era VALUES ('0001-01-01'), ('0002-01-01'), ('infinity');
  CREATE SCHEMA s;
  CREATE TABLE s.word (w text COLLATE "und-x-icu", u uuid, n int, PRIMARY KEY (w, u));
  INSERT INTO s.word SELECT w, md5(w)::uuid, 1 FROM unnest('{a,B,é,Z,"it''s",""}'::text[]) w;
  CREATE TABLE heap (a int, b text);
  INSERT INTO heap VALUES (1, 'x'), (1, 'x'), (1, 'x'), (2, NULL), (3, 'z');
  CREATE TABLE part (id int PRIMARY KEY, v text) PARTITION BY RANGE (id);
  CREATE TABLE part_a PARTITION OF part FOR VALUES FROM (0) TO (10);
  CREATE TABLE part_b (v text, id int NOT NULL);
  ALTER TABLE part ATTACH PARTITION part_b FOR VALUES FROM (10) TO (20);
  INSERT INTO part SELECT g, 'v' FROM generate_series(1, 19) g;
  CREATE MATERIALIZED VIEW total AS SELECT a, count(*) FROM heap GROUP BY a;
  CREATE MATERIALIZED VIEW unfilled AS SELECT 1 AS a WITH NO DATA;
  CREATE TABLE bare (); INSERT INTO bare DEFAULT VALUES;
  CREATE TABLE events (id int PRIMARY KEY);
  CREATE TABLE unchosen (id int PRIMARY KEY);`;

Deno.test("verify and reload", async (t) => {
  await using replica = await Replica.create(fullBuildMajor(1));
  const { cluster, engine, state } = replica;
  await replica.sql(SCHEMA);
  await cluster.tool("pgbench", ["-i", "-I", "dtp", cluster.conninfo()]);
  await replica.sql(`INSERT INTO pgbench_branches VALUES (1, 0);
    INSERT INTO pgbench_tellers SELECT g, 1, 0 FROM generate_series(1, 10) g;
    INSERT INTO pgbench_accounts SELECT g, 1, 0 FROM generate_series(1, 100000, 10) g`);
  replica.options = [
    ...["--append-only", "events", "--as-text", "item.day"],
    ...["--exclude-column", "item.secret", "--exclude-table", "unchosen"],
  ];
  await replica.catchUp();

  const check = async (
    tables: string[] = [],
    { source = cluster.conninfo(), limit = 20, progress = () => {} } = {},
  ) => {
    const options = await copyOptions(tables, { state, source });
    const reports = await verify(
      { ...options, limit, log: { ...options.log, progress } },
      () => {},
    );
    return Object.fromEntries(reports.map((report) => [report.table.split(".")[1], report]));
  };
  /** The tables that are not equal. */
  const others = async (...args: Parameters<typeof check>) =>
    Object.entries(await check(...args)).filter(([, { result }]) => result !== "equal")
      .map(([name, { result }]) => `${name} ${result}`);
  const alter = (table: string, action: string) =>
    engine.sql(`ALTER TABLE copy.${table} ${action} SETTINGS mutations_sync = 2`);

  await t.step("every kind of table is equal after its load, and a log is skipped", async () => {
    const found = await check();
    const lines = Object.entries(found).filter(([name]) => !name.startsWith("pgbench"))
      .map(([name, { result, rows, changed_rows }]) => [name, result, rows, changed_rows].join());
    assert.deepEqual(lines, [
      "bare,equal,1,0",
      "era,equal,3,0",
      "events,skipped,,",
      "heap,equal,5,0",
      "item,equal,5000,0",
      "part,equal,19,0",
      "total,equal,3,0",
      "unfilled,equal,0,0",
      "word,equal,6,0",
    ]);
  });

  await t.step("with the stream stopped, later changes are no differences", async () => {
    await replica.sql(`
      UPDATE item SET name = 'new' WHERE id = 10; UPDATE item SET id = -11 WHERE id = 11;
      DELETE FROM item WHERE id = 12; INSERT INTO item (id) VALUES (6000);
      UPDATE s.word SET w = 'b' WHERE w = 'B';
      DELETE FROM heap WHERE ctid = '(0,1)'; UPDATE heap SET b = 'y' WHERE a = 2;
      UPDATE part SET id = 0 WHERE id = 19;
      CREATE TABLE part_c PARTITION OF part FOR VALUES FROM (20) TO (30); INSERT INTO part VALUES (20);
      REFRESH MATERIALIZED VIEW total; CREATE TABLE late AS SELECT 1 AS a;
      BEGIN; DELETE FROM item WHERE id = 14; ROLLBACK; ANALYZE item;`);
    await alter("item", "DELETE WHERE id = 14");
    const found = await check();
    assert.deepEqual(found.item.differences, [{ kind: "missing", key: { id: "14" } }]);
    assert.equal(found.item.changed_rows, 5);
    const results = ["word", "heap", "part", "total", "late"].map((name) => found[name].result);
    assert.deepEqual(results, ["equal", "equal", "equal", "skipped", "skipped"]);
    await replica.sql("UPDATE item SET name = 'back' WHERE id = 14");
  });

  await using daemon = replica.start();
  await daemon.sees("ready");

  await t.step("under pgbench and DDL, it finds the one quiet row that differs", async () => {
    await alter("pgbench_accounts", "UPDATE abalance = 7 WHERE aid = 11");
    const script = `${cluster.folder}/script.sql`;
    Deno.writeTextFileSync(
      script,
      `\\set aid 10 * random(2, 9999) + 1
      BEGIN; UPDATE pgbench_accounts SET abalance = abalance + 1 WHERE aid = :aid;
      UPDATE pgbench_tellers SET tbalance = tbalance + 1 WHERE tid = :aid % 9 + 1;
      DELETE FROM pgbench_accounts WHERE aid = :aid + 1 OR aid = :aid - 9;
      INSERT INTO pgbench_accounts VALUES (:aid + 1, 1, 0) ON CONFLICT DO NOTHING;
      DELETE FROM pgbench_history WHERE aid % 50 = :aid % 50; SET LOCAL synchronous_commit = off;
      INSERT INTO pgbench_history (aid) VALUES (:aid), (:aid); END;`,
    );
    const writer = new Deno.Command(`${cluster.bin}/pgbench`, {
      args: ["-n", "-R", "200", "-T", "600", "-f", script, cluster.conninfo()],
      stdout: "null",
    }).spawn();
    try {
      await cluster.waitFor("SELECT count(*) > 4 FROM pgbench_history");
      await replica.sql("ALTER TABLE pgbench_tellers ADD extra int DEFAULT 7; TRUNCATE bare");
      const found = await check();
      const { pgbench_accounts: accounts, events: _, ...rest } = found;
      assert.deepEqual(accounts.differences, [
        { kind: "different", key: { aid: "11" }, columns: ["abalance"] },
      ]);
      assert(accounts.changed_rows! > 0);
      assert.deepEqual(Object.values(rest).filter(({ result }) => result !== "equal"), []);
    } finally {
      writer.kill();
      await writer.status;
    }
  });

  await t.step("it names rows by key, partition and ctid, and no more than the limit", async () => {
    await alter("item", "UPDATE tags = [0], name = NULL WHERE id = 1");
    await alter("s_word", "DELETE WHERE w = 'it''s'");
    await alter("era", "DELETE WHERE _exact_day = '0002-01-01'");
    await alter("item", "UPDATE _exact_seen = '' WHERE id = 2");
    await alter("part", "UPDATE v = 'w' WHERE id = 12");
    await alter("heap", "UPDATE b = 'q' WHERE a = 3");
    // A version from the future must not pass for a change that came meanwhile.
    await engine.sql(
      "INSERT INTO copy.item (id, _version) SELECT 7000, bitShiftLeft(toUInt128(1), 127)",
    );
    const found = await check(["item", "s_word", "public.part", "heap", "era"]);
    assert.deepEqual(found.item.differences, [
      { kind: "different", key: { id: "1" }, columns: ["name", "tags"] },
      { kind: "different", key: { id: "2" }, columns: ["seen"] },
      { kind: "extra", key: { id: "7000" } },
    ]);
    assert.deepEqual(found.era.differences, [{ kind: "missing", key: { day: "0002-01-01" } }]);
    const u = await replica.sql("SELECT md5('it''s')::uuid");
    assert.deepEqual(found.word.differences, [{ kind: "missing", key: { w: "it's", u } }]);
    assert.deepEqual(found.part.differences, [
      { kind: "different", key: { id: "12", tableoid: "public.part_b" }, columns: ["v"] },
    ]);
    assert.deepEqual(found.heap.differences, [
      { kind: "different", key: { ctid: "(0,5)" }, columns: ["b"] },
    ]);
    await alter("item", "DELETE WHERE id BETWEEN 100 AND 199");
    const { item } = await check(["item"], { limit: 3 });
    assert.deepEqual([item.differing_rows, item.differences!.length], [103, 3]);
  });

  await t.step("a standby serves as the source", async () => {
    // verify reads WAL from the stream's restart point on, which may be from before the backup.
    await using standby = await cluster.backup(["-R"]);
    await run("sh", ["-c", 'cp -pn "$0"/pg_wal/0* "$1"/pg_wal', cluster.data, standby.data]);
    await standby.start();
    await replica.sql("UPDATE pgbench_branches SET bbalance = 1");
    await replayed(cluster, standby);
    const source = standby.conninfo();
    assert.deepEqual(await others(["pgbench_branches", "part"], { source }), ["part differs"]);
  });

  await t.step("a TTL, and a table and a column that have been dropped in ClickHouse", async () => {
    await alter("pgbench_tellers", "MODIFY TTL toDateTime(tid) DELETE WHERE tid = 10");
    await engine.sql("DROP TABLE copy.unfilled");
    await engine.sql("ALTER TABLE copy.pgbench_branches DROP COLUMN filler");
    assert.deepEqual(await others(["pgbench_branches", "pgbench_tellers", "unfilled"]), [
      "pgbench_branches differs",
      "pgbench_tellers skipped",
      "unfilled differs",
    ]);
  });

  await t.step("the command's report, and its refusals", async () => {
    const [differs, unknown, stateless] = await Promise.all([
      walsieve(["verify", "--state", state, "word", "total"]),
      walsieve(["reload", "--state", state, "iten"]),
      walsieve(["verify", "--state", cluster.folder]),
    ]);
    assert.match(
      differs.stdout,
      /^differs +s\.word: 1 row; 6 rows read\n +missing +w = 'it''s', u/m,
    );
    assert.match(
      differs.stderr,
      /VERIFY_DIFFERS.*\n +remedy: walsieve reload --state \S+ s\.word$/m,
    );
    assert.match(unknown.stderr, /TABLE_UNKNOWN.*\n.*Did you mean item\?/);
    assert.match(stateless.stderr, /STATE_INVALID/);
    assert.deepEqual([differs.code, unknown.code, stateless.code], [1, 1, 1]);
  });

  await t.step("the remedy mends every table, while the stream runs", async () => {
    const { stdout, code } = await walsieve(["verify", "--state", state, "--json"]);
    const { result, remedy } = JSON.parse(stdout);
    assert.deepEqual([result, code], ["differs", 1]);
    const reloaded = await walsieve(remedy.split(" ").slice(1));
    assert.equal(reloaded.code, 0, reloaded.stderr);
    assert.match(reloaded.stderr, /Table public\.item is loaded, and streams again/);
    assert.deepEqual(await others(), ["events skipped", "pgbench_tellers skipped"]);
    await replica.assertEqual(["heap", "part"]);
  });

  await t.step("DDL in the middle makes it start again, and is never passed as equal", async () => {
    const rewrite = (times: number) => () => {
      if (times-- <= 0) return;
      const args = ["-Xqc", "TRUNCATE bare; INSERT INTO bare DEFAULT VALUES", cluster.conninfo()];
      assert(new Deno.Command(`${cluster.bin}/psql`, { args }).outputSync().success);
    };
    assert.deepEqual(await others(["bare"], { progress: rewrite(1) }), []);
    assert.deepEqual(await others(["bare"], { progress: rewrite(9) }), ["bare unverified"]);
  });

  await t.step("a commit that waits for a synchronous standby is no difference", async () => {
    await replica.sql(
      "ALTER SYSTEM SET synchronous_standby_names = 'none'; SELECT pg_reload_conf()",
    );
    await cluster.waitFor("SELECT current_setting('synchronous_standby_names') <> ''");
    const commit = replica.sql("UPDATE part SET v = 'unseen' WHERE id = 1");
    await daemon.reaches("the commit", async () => /unseen/.test(await replica.live("part")));
    const found = await others(["part"]);
    await replica.sql("ALTER SYSTEM RESET synchronous_standby_names; SELECT pg_reload_conf()");
    await commit;
    assert.deepEqual(found, ["part unverified"]);
  });
  await daemon.stop();

  await t.step("a stopped stream reloads at its next start, and a load is not equal", async () => {
    await alter("part", "DELETE WHERE id = 2");
    const { code, stderr } = await walsieve(["reload", "--state", state, "part"]);
    assert.equal(code, 0, stderr);
    assert.match(stderr, /next run will load public\.part again/);
    await engine.inject({ kind: "unavailable", match: "INSERT INTO .*_walsieve_load", times: 1e6 });
    await using again = replica.start();
    await again.sees("CLICKHOUSE_RETRY");
    await again.kill();
    await engine.inject();
    assert.equal((await check(["part"])).part.reason, "it is being loaded");
    await replica.catchUp();
    assert.deepEqual(await others(["part"]), []);
  });
});
