// `walsieve shadow`, from the bootstrap on.

import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { run } from "../../tools/process.ts";
import { open, refuses } from "../pg/support.ts";
import { walsieve } from "../support/cli.ts";
import { newestMajor, testOnOneMajor } from "../support/majors.ts";
import {
  assertSameSchemas,
  caughtUp,
  inDatabase,
  isAlive,
  query,
  schemaOf,
  shadowArgs,
  startShadow,
} from "./shadow_support.ts";
import { Site, standbyOf } from "./support.ts";

/** The rows have it, and no statement does. */
const SECRET = "repeat(reverse('terces-wor'), 3)";
const CHECK_INDEXES = `SELECT count(bt_index_check(oid, true)) > 100 FROM pg_class
  WHERE relkind = 'i' AND (oid < 16384 OR relname ~ '^pg_toast_\\d{4}_')`;

async function holdersOfSecret(folder: string) {
  return (await run("grep", ["-rlD", "skip", "row-secret", folder], { check: false })).stdout;
}

/** Makes, fills, rewrites and drops things until it is told to stop. */
function churn(site: Site) {
  let isOver = false;
  const done = (async () => {
    for (let round = 2; !isOver; round++) {
      await site.sql(
        `CREATE TABLE c${round} AS SELECT g, ${SECRET} v FROM generate_series(1, 500) g;
        CREATE INDEX ON c${round} (v); DROP TABLE IF EXISTS c${round - 2};
        VACUUM FULL ${["pg_class", "pg_attribute", "pg_description", "pg_database"][round % 4]};
        REINDEX TABLE pg_proc; ALTER TABLE c${round} SET TABLESPACE extra`,
      );
    }
  })();
  return () => (isOver = true, done);
}

for (const how of ["SQL", "BASE_BACKUP from a standby"]) {
  testOnOneMajor(
    Number(how === "SQL"),
    `A shadow built by ${how} under DDL has every schema and no row`,
    async (major) => {
      await using site = await Site.create(major, {
        settings: { wal_keep_size: "256MB", allow_in_place_tablespaces: "on" },
      });
      await site.sql(`CREATE TABLESPACE extra LOCATION ''; CREATE ROLE reader LOGIN REPLICATION;
      \\c template1
      CREATE EXTENSION amcheck; CREATE TABLE kept AS SELECT ${SECRET} v; VACUUM FULL pg_type;
      \\c postgres
      CREATE EXTENSION amcheck; CREATE DATABASE other TABLESPACE extra;
      CREATE UNLOGGED TABLE loose AS SELECT ${SECRET} v; INSERT INTO t VALUES (1, ${SECRET})`);
      await using standby = how === "SQL" ? undefined : await standbyOf(site.cluster);
      if (standby) site.conninfo = `${standby.conninfo()} user=reader`;
      const stop = churn(site);
      await using daemon = startShadow(site);
      const leaks: string[] = [];
      await daemon.reaches("the shadow", async () => {
        leaks.push(await holdersOfSecret(site.state));
        return daemon.log.includes('"ready"');
      }).finally(stop);
      await site.sql("CREATE DATABASE later; CREATE DATABASE copied STRATEGY file_copy");
      const url = (await caughtUp(site, daemon)).replace("reader@", "postgres@");
      for (const database of ["postgres", "other", "later", "copied"]) {
        const [ours, theirs] = [inDatabase(url, database), site.cluster.conninfo(database)];
        assert.equal(await schemaOf(site.cluster, ours), await schemaOf(site.cluster, theirs));
        assert.equal(await query(site.cluster, ours, CHECK_INDEXES), "t");
      }
      assert.equal(leaks.join("") + await holdersOfSecret(site.state), "");
      await daemon.stop();
    },
  );
}

testOnOneMajor(
  2,
  "It restarts the shadow, raises its settings, prunes its WAL and stops it",
  async (major) => {
    await using site = await Site.create(major);
    site.state = `${site.cluster.folder}/a long, 'odd' ${"name".repeat(30)}/state`;
    Deno.mkdirSync(site.state.slice(0, -6), { mode: 0o755 });
    const pidOf = async (): Promise<number> => (await site.status()).shadow.pid;
    await using first = startShadow(site);
    await first.sees("ready");
    const orphan = await pidOf();
    await first.kill();
    assert(isAlive(orphan));
    await using daemon = startShadow(site);
    await daemon.sees("ready");
    assert(!isAlive(orphan));
    Deno.kill(await pidOf(), "SIGKILL");
    await site.cluster.stop();
    site.cluster.configure({ max_connections: 150, max_locks_per_transaction: 70 });
    await site.cluster.start();
    await site.sql("CREATE TABLE wide AS SELECT generate_series(1, 300000)");
    const url = await assertSameSchemas(site, daemon);
    assert.equal(await query(site.cluster, url, "SHOW max_connections"), "150");
    assert.doesNotMatch(
      Deno.readTextFileSync(`${site.state}/shadow/postgres.log`),
      /insufficient parameter/,
    );
    await daemon.reaches(
      "pruning",
      () => [...Deno.readDirSync(`${site.state}/shadow/archive`)].length <= 1,
    );
    await daemon.reaches("its status", async () => (await site.status()).healthy);
    const last = await pidOf();
    await daemon.stop();
    assert(
      !isAlive(last) && !existsSync(new URL(url.replace("@/", "@host/")).searchParams.get("host")!),
    );
    assert.equal((await site.status()).shadow.state, "stopped");
  },
);

Deno.test("A suspended shadow holds nothing up, and gets the last record with no segment switch", async () => {
  await using site = await Site.create(newestMajor);
  await using daemon = startShadow(site);
  const url = await caughtUp(site, daemon);
  const pids = (await query(
    site.cluster,
    url,
    "SELECT pid FROM pg_stat_activity WHERE backend_type IN ('startup', 'walreceiver')",
  )).split("\n").map(Number);
  assert.equal(pids.length, 2);
  for (const pid of pids) Deno.kill(pid, "SIGSTOP");
  try {
    await site.sql("INSERT INTO t SELECT generate_series(1, 200000); ALTER TABLE t ADD c int");
    await daemon.reaches("its lag", async () => {
      const { durable_lsn, source_lsn, shadow } = await site.status();
      return durable_lsn === source_lsn && shadow.lag_bytes > 10e6;
    });
  } finally {
    for (const pid of pids) Deno.kill(pid, "SIGCONT");
  }
  await assertSameSchemas(site, daemon);
});

Deno.test("pg_receivewal reads the daemon's walsender, and `drop` clears a killed run", async () => {
  await using site = await Site.create(newestMajor);
  await using daemon = startShadow(site);
  await caughtUp(site, daemon);
  const { walsender_url, pid } = (await site.status()).shadow;
  const folder = `${site.cluster.folder}/received`;
  Deno.mkdirSync(folder);
  const end = await site.sql("SELECT pg_current_wal_lsn() + 2000000");
  const receiving = run(`${site.cluster.bin}/pg_receivewal`, [
    "-d",
    walsender_url,
    "-D",
    folder,
    "-n",
    "-E",
    end,
  ]);
  await daemon.reaches("a file", async () => {
    await site.sql("INSERT INTO t SELECT coalesce(max(id), 0) + 1 FROM t");
    return [...Deno.readDirSync(folder)].length > 0;
  });
  await site.sql(`CREATE TABLE u AS SELECT ${SECRET} v FROM generate_series(1, 50000)`);
  await receiving;
  const { stdout } = await walsieve(["classify", folder, "--by", "record"]);
  assert.match(stdout, /NOOP/);
  assert.equal(await holdersOfSecret(folder), "");
  await daemon.kill();
  assert.equal((await walsieve(["drop", "--state", site.state])).code, 0);
  assert(!isAlive(pid) && !existsSync(site.state));
});

Deno.test("The preflight names what the host lacks along with what the source does", async () => {
  await using site = await Site.create(newestMajor, { settings: { max_replication_slots: 0 } });
  const { code, stderr } = await walsieve(shadowArgs(site, "--pg-bin", site.cluster.folder));
  assert.equal(code, 1);
  assert.match(stderr, /1\. .*max_replication_slots[^]*2\. [^]*--pg-bin/);
});

testOnOneMajor(3, "A query and replay that wait for each other are parted", async (major) => {
  await using site = await Site.create(major);
  await site.sql("CREATE TABLE gone ()");
  await using daemon = startShadow(site);
  const url = await caughtUp(site, daemon);
  await using reader = await open(url);
  await using bystander = await open(url);
  await using writer = await open(site.conninfo);
  await using elsewhere = await open(site.cluster.conninfo("template1"));
  for (const session of [reader, bystander]) {
    await session.query("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1");
  }
  await site.sql("DROP TABLE gone");
  await elsewhere.query("BEGIN; LOCK pg_class");
  await writer.query("BEGIN; ALTER TABLE public.t ADD c int; SELECT pg_switch_wal()");
  await caughtUp(site, daemon);
  // This is what pg_dump does. The commit that frees the lock comes after the vacuum.
  const lock = "LOCK public.t IN ACCESS SHARE MODE";
  const locking = refuses(reader.query(lock), "SOURCE_REFUSED", /canceling/);
  await site.sql("VACUUM pg_class");
  await writer.query("COMMIT");
  await daemon.sees("SHADOW_QUERY_CANCELLED");
  await locking;
  await elsewhere.query("COMMIT");
  // Replay is still waiting, so a login or a query that begins to wait only now is in the same trap.
  await assert.rejects(open(inDatabase(url, "template1")), /canceling statement/);
  await refuses(bystander.query(lock), "SOURCE_REFUSED", /canceling/);
  await assertSameSchemas(site, daemon);
  await daemon.stop();
});
