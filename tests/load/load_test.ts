// `stream --initial-load`: the rows that were there and the changes that follow meet exactly.

import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { pause } from "../../src/base/waiting.ts";
import { connect } from "../../src/pg/connection.ts";
import { fromRoot } from "../../tools/root.ts";
import { withLevel } from "../destinations/levels.ts";
import { range, Site, standbyOf } from "../run/support.ts";
import { walsieve } from "../support/cli.ts";
import { newestMajor, testOnOneMajor, variantFor } from "../support/majors.ts";
import { Random } from "../support/random.ts";

const LOAD = "--initial-load";
/** For lists that name tables which are yet to be made. */
const LENIENT = ["-o", "strict-names=off"];
const insert = (first: number, last = first, table = "t") =>
  `INSERT INTO public.${table} SELECT generate_series(${first}, ${last});`;

/** Applies the lines to tables keyed by their first column, and fails on a gap or a duplicate. */
function replay(text: string) {
  const tables: Record<string, Map<string, string>> = {};
  for (const line of text.split("\n").slice(0, -1)) {
    const [, table, , , , action, , key, , value] = line.split("\t");
    const rows = tables[table] ??= new Map();
    if (action !== "truncate") assert.equal(rows.has(key), action !== "insert", line);
    if (action === "truncate") rows.clear();
    else if (action === "delete") rows.delete(key);
    else rows.set(key, value);
  }
  return (table: string) =>
    Array.from(tables[table] ?? [], (row) => row.join("|")).sort().join("\n");
}

testOnOneMajor(
  2,
  "Loaded rows have the text of streamed ones, whatever the role's settings",
  async (major) => {
    await using site = await Site.create(major, withLevel(major));
    await site.sql(`CREATE DATABASE latin ENCODING LATIN1 TEMPLATE template0;
    ALTER ROLE postgres SET TimeZone = 'Asia/Tokyo'; ALTER ROLE postgres SET IntervalStyle = iso_8601;
    ALTER ROLE postgres SET bytea_output = escape; ALTER ROLE postgres SET extra_float_digits = -3`);
    const odd =
      `CREATE TABLE "é ""x""" (gone int, "ü" text, r regclass, g int GENERATED ALWAYS AS (2) STORED,
      ${major >= 18 ? "v int GENERATED ALWAYS AS (length(ü)) VIRTUAL," : ""} b bytea, n numeric);
    ALTER TABLE "é ""x""" DROP gone; CREATE TABLE bare (); INSERT INTO bare DEFAULT VALUES;
    INSERT INTO "é ""x""" (ü, r, b, n) VALUES (E'ÿ\\t\\\\N\\n\\r\\b\\f\\013\\001', 'bare', '\\x00ff', 'NaN'), ('', NULL, NULL, 1);
    CREATE MATERIALIZED VIEW empty AS SELECT 1 WITH NO DATA; CREATE UNLOGGED TABLE loose AS SELECT 1;`;
    const types = Deno.readTextFileSync(fromRoot("fixtures/workloads/types.sql"))
      // A load shows a value as it is now, and the stream as it was.
      .replace(/^ALTER TYPE mood RENAME.*$/m, "").replace("'blue'", "'sad'");
    for (
      const [database, script, format] of [
        ["postgres", odd + types, variantFor(major, ["deltaflood", "wal2json"])],
        ["latin", odd, variantFor(major, ["wal2json", "deltaflood"])],
      ]
    ) {
      const lines = async (state: string, ...more: string[]) => {
        const args = [
          "stream",
          "--source",
          site.cluster.conninfo(database),
          "--state",
          `${site.state}-${database}-${state}`,
        ];
        const options = format === "wal2json" ? "include-transaction=false" : "include-xids=false";
        const { code, stdout, stderr } = await walsieve([
          ...args,
          "--endpos",
          "now",
          "--format",
          format,
          "-o",
          options,
          ...more,
        ]);
        assert.equal(code, 0, stderr);
        return stdout.split("\n").filter((line) => !/\ttruncate$|"action":"T"/.test(line)).sort();
      };
      await lines("streamed");
      await site.cluster.sql(`SET client_encoding = UTF8; ${script}`, database);
      const streamed = await lines("streamed");
      assert(streamed.length > 3);
      assert.deepEqual(await lines("loaded", LOAD), streamed);
    }
  },
);

testOnOneMajor(
  3,
  "A load under writes, DDL and kills joins the stream with no gap and no duplicate",
  async (major) => {
    const random = new Random(major);
    await using site = await Site.create(major, withLevel(major));
    await site.sql(
      `CREATE TABLE a (id int PRIMARY KEY, n int, pad text); CREATE TABLE log (id serial PRIMARY KEY, n int);
    INSERT INTO a SELECT g, 0, repeat('x', 200) FROM generate_series(1, 150000) g`,
    );
    Deno.writeTextFileSync(
      `${site.cluster.folder}/work.sql`,
      `\\set id random(1, 150000)
    BEGIN; SAVEPOINT s; UPDATE a SET n = n + 1 WHERE id = :id; INSERT INTO log (n) VALUES (:id); RELEASE s;
    DELETE FROM a WHERE id = :id AND id % 5 = 0; SELECT pg_sleep(0.005); COMMIT;`,
    );
    let isOver = false;
    const repeat = async (work: (round: number) => Promise<unknown>) => {
      for (let round = 0; !isOver; round++) await work(round);
    };
    const working = Promise.all([
      repeat(() => site.cluster.tool("pgbench", ["-n", "-c", "3", "-T", "1", "-f", "work.sql"])),
      repeat((round) =>
        site.sql(`ALTER TABLE log ADD c${round} int DEFAULT 1; ALTER TABLE log DROP c${round};
      ALTER TABLE log ALTER n TYPE ${round % 2 ? "int" : "bigint"}; SELECT pg_sleep(0.1)`)
      ),
    ]);
    try {
      for (const signal of ["SIGKILL", "SIGTERM", "SIGKILL"] as const) {
        await using daemon = site.start(LOAD);
        await daemon.reaches("a load", () => /"(load|ready)"/.test(daemon.log));
        await pause(random.below(150));
        daemon.child.kill(signal);
        assert.equal(await daemon.exited === 0, signal === "SIGTERM", daemon.log);
      }
      await using daemon = site.start(LOAD);
      await daemon.sees("ready");
      const { size } = Deno.statSync(site.file);
      await daemon.reaches("changes after the load", () => Deno.statSync(site.file).size > size);
    } finally {
      isOver = true;
      await working;
    }
    // The option need not be given again.
    await site.catchUp();
    const rowsOf = replay(Deno.readTextFileSync(site.file));
    for (const table of ["a", "log"]) {
      const expected = (await site.sql(`SELECT id, n FROM ${table}`)).split("\n").sort().join("\n");
      assert(rowsOf(table) === expected, `${table} differs`);
    }
  },
);

testOnOneMajor(
  0,
  "The cut goes by what the snapshot sees, not by where a commit is",
  async (major) => {
    await using site = await Site.create(major, withLevel(major));
    await site.sql(`CREATE TABLE gate (); ${insert(1)}`);
    const [earlier, holder, hidden] = await Promise.all(
      range(1, 3).map(() => connect(site.conninfo)),
    );
    await site.catchUp(LOAD, "-o", "tables=none", ...LENIENT);
    // The load is held up twice: by an earlier transaction, and then at its locks by a later one.
    await earlier.query("BEGIN; SELECT pg_current_xact_id()");
    await using daemon = site.start(LOAD, "-o", "tables=t,gate");
    await daemon.sees("waiting");
    await holder.query("BEGIN; LOCK public.gate");
    await earlier.query("COMMIT").then(() => earlier.close());
    await site.cluster.waitFor("SELECT count(*) > 0 FROM pg_locks WHERE NOT granted");
    await site.sql(
      `${insert(2)} ALTER SYSTEM SET synchronous_standby_names = 'nobody'; SELECT pg_reload_conf()`,
    );
    await hidden.query("SET synchronous_commit = on");
    await site.sql("ALTER SYSTEM SET synchronous_commit = local; SELECT pg_reload_conf()");
    // Its commit record is written, and nobody sees its row until the wait for a standby is called off.
    const committing = hidden.query(insert(3));
    await site.cluster.waitFor(
      "SELECT count(*) > 0 FROM pg_stat_activity WHERE wait_event = 'SyncRep'",
    );
    await site.sql(`BEGIN; ${insert(5)} PREPARE TRANSACTION 'p'; ${insert(4)}`);
    await holder.query("ROLLBACK");
    await daemon.sees("ready");
    await site.sql(
      "SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE wait_event = 'SyncRep'; COMMIT PREPARED 'p'",
    );
    await committing;
    await Promise.all([holder.close(), hidden.close()]);
    await daemon.reaches("the last row", () => site.ids().includes(5));
    await daemon.stop();
    assert.deepEqual(site.ids(), [1, 2, 4, 3, 5]);
  },
);

Deno.test("A table that joins the selection later is loaded then, and a new one is not", async () => {
  await using site = await Site.create(newestMajor, withLevel(newestMajor));
  await site.sql(`CREATE TABLE p (id int PRIMARY KEY) PARTITION BY RANGE (id);
    CREATE TABLE p1 PARTITION OF p FOR VALUES FROM (10) TO (20); CREATE TABLE loose (id int PRIMARY KEY);
    CREATE TABLE old (id int PRIMARY KEY); CREATE MATERIALIZED VIEW m AS SELECT 50 AS id;
    ${insert(1, 2)} ${insert(10, 11, "p")} ${insert(20, 21, "loose")} ${insert(40, 41, "old")}`);
  await site.catchUp(LOAD, "-o", "tables=p");
  assert.deepEqual(site.ids(), [10, 11]);
  await site.sql(`${insert(3)} ${insert(12, 12, "p")}`);
  await using daemon = site.start(LOAD, "-o", "tables=p,t,renamed,m", ...LENIENT);
  await daemon.sees("ready");
  for (
    const [script, last] of [
      [
        `ALTER TABLE p ATTACH PARTITION loose FOR VALUES FROM (20) TO (30); ${insert(22, 22, "p")}`,
        22,
      ],
      [`BEGIN; CREATE TABLE p3 PARTITION OF p DEFAULT; ${insert(30, 30, "p")} COMMIT`, 30],
      [
        `BEGIN; ${insert(42, 42, "old")} ALTER TABLE old RENAME TO renamed; ${
          insert(43, 43, "renamed")
        } COMMIT`,
        43,
      ],
    ] as const
  ) {
    await site.sql(script);
    await daemon.reaches(`row ${last}`, () => site.ids().includes(last));
  }
  await daemon.stop();
  assert.equal(daemon.entries.filter(({ event }) => event === "load").length, 3);
  assert.deepEqual(site.ids().sort((a, b) => a - b), [
    1,
    2,
    3,
    10,
    11,
    12,
    20,
    21,
    22,
    30,
    ...range(40, 43),
    50,
  ]);
});

Deno.test("A load that cannot be right is refused, and goes through once that is mended", async () => {
  await using site = await Site.create(newestMajor, withLevel(newestMajor));
  await site.sql(
    `${insert(1, 2)} CREATE ROLE reader LOGIN REPLICATION; ALTER TABLE t ENABLE ROW LEVEL SECURITY`,
  );
  await using standby = await standbyOf(site.cluster);
  site.conninfo = standby.conninfo();
  assert.match((await site.attempt(LOAD)).stderr, /cannot be loaded from a standby/);
  assert(!existsSync(`${site.state}/cursor`));
  site.conninfo = `${site.cluster.conninfo()} user=reader`;
  assert.match(
    (await site.attempt(LOAD)).stderr,
    /permission denied for table t[^]*Grant this role SELECT/,
  );
  await site.sql("GRANT SELECT ON t TO reader");
  assert.match((await site.attempt(LOAD)).stderr, /row-level security[^]*BYPASSRLS/);
  await site.sql(`ALTER ROLE reader BYPASSRLS; ${insert(3)}`);
  await site.catchUp(LOAD);
  assert.deepEqual(site.ids(), [1, 2, 3]);
});

Deno.test("Tables that change their names or their logging have each row once", async () => {
  await using site = await Site.create(newestMajor, withLevel(newestMajor));
  const options = [LOAD, "-o", "tables=t,u,v,w", ...LENIENT];
  const create = (name: string) => `TABLE ${name} (id int PRIMARY KEY);`;
  await site.sql(`CREATE ${create("a")} ${insert(1)}`);
  await site.catchUp(...options);
  await site.sql(
    `BEGIN; CREATE UNLOGGED ${create("u")} ${insert(2, 2, "u")} ALTER TABLE u SET LOGGED; ${
      insert(3, 3, "u")
    } COMMIT;
    BEGIN; ALTER TABLE t RENAME TO x; ${insert(90, 90, "x")} ROLLBACK;
    BEGIN; SAVEPOINT s; ALTER TABLE t RENAME TO x; ${insert(91, 91, "x")} ROLLBACK TO s; ${
      insert(4)
    } COMMIT;
    CREATE ${create("v_new")} ${insert(5, 5, "v_new")} ALTER TABLE v_new RENAME TO v; ${
      insert(6, 6, "v")
    }
    BEGIN; CREATE ${create("w")} ${insert(7, 7, "w")} DROP TABLE w; COMMIT;
    BEGIN; ${insert(8, 8, "u")} PREPARE TRANSACTION 'p'`,
  );
  await using daemon = site.start(...options);
  await daemon.sees("waiting");
  await site.sql(`COMMIT PREPARED 'p'; ${insert(9, 9, "a")} ALTER TABLE a RENAME TO w`);
  await daemon.reaches(
    "the later load",
    async () => site.ids().includes(9) && (await site.status()).phase === "running",
  );
  await daemon.kill();
  await site.sql(insert(10, 10, "w"));
  await site.catchUp(...options);
  assert.deepEqual(site.ids().sort((a, b) => a - b), range(1, 10));
  await site.sql(
    `BEGIN; ALTER TABLE v SET UNLOGGED; ${insert(11, 11, "v")} ALTER TABLE v SET LOGGED; COMMIT`,
  );
  await site.catchUp(...options);
  assert.deepEqual(site.ids().slice(10), [5, 6, 11]);
});

Deno.test("A load can be on a timeline that the stream has yet to enter", async () => {
  await using site = await Site.create(
    newestMajor,
    withLevel(newestMajor, { settings: { wal_keep_size: "64MB" } }),
  );
  await using standby = await standbyOf(site.cluster);
  await site.sql(insert(1));
  await site.catchUp(LOAD, "-o", "tables=none", ...LENIENT);
  await site.cluster.stop();
  await standby.sql(`SELECT pg_promote(); ${insert(2)}`);
  site.conninfo = standby.conninfo();
  await site.catchUp("-o", "tables=t");
  await standby.sql(insert(3));
  await site.catchUp();
  assert.deepEqual(site.ids(), [1, 2, 3]);
});

testOnOneMajor(
  1,
  "A load that is cut short keeps the groups of tables that are done",
  async (major) => {
    await using site = await Site.create(major, withLevel(major));
    await site.sql(
      `SELECT format('CREATE TABLE n%s AS SELECT 1 AS id', n) FROM generate_series(1, 500) n \\gexec`,
    );
    await site.sql(
      "CREATE ROLE cdc LOGIN REPLICATION; GRANT SELECT ON ALL TABLES IN SCHEMA public TO cdc",
    );
    await site.sql("REVOKE SELECT ON n500 FROM cdc");
    const args = [
      "stream",
      "--source",
      `${site.conninfo} user=cdc`,
      "--state",
      site.state,
      "--file",
      site.file,
      LOAD,
      "--endpos",
      "now",
    ];
    const loaded = () => Deno.readTextFileSync(site.file).match(/\t_action\tinsert\t/g)?.length;
    assert.match((await walsieve(args)).stderr, /SOURCE_REFUSED.*n500/);
    assert.equal(loaded(), 499);
    await site.sql("GRANT SELECT ON n500 TO cdc");
    const { code, stderr } = await walsieve(args);
    assert.equal(code, 0, stderr);
    assert.match(stderr, /Loading 1 table\n/);
    assert.equal(loaded(), 500);
  },
);
