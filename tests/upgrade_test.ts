// What a release has stored goes on where it stopped. The release's own code stores it, and is killed.
// Each archive in fixtures/releases is `git archive COMMIT deno.json deno.lock src cli | gzip -9n`.

import assert from "node:assert/strict";
import { clearShadow } from "../src/destinations/shadow/shadow.ts";
import { cursorIn } from "../src/run/state_folder.ts";
import { parseLsn } from "../src/wal/lsn.ts";
import { run } from "../tools/process.ts";
import { fromRoot } from "../tools/root.ts";
import { Replica } from "./clickhouse/replica.ts";
import { LOGICAL } from "./destinations/levels.ts";
import { assertSameSchemas, shadowArgs } from "./run/shadow_support.ts";
import { account, assertLines, idsIn, ORACLE, range, Running, Site } from "./run/support.ts";
import { WALSIEVE, walsieve } from "./support/cli.ts";
import { Scratch } from "./support/fixtures.ts";
import { testOnOneMajor } from "./support/majors.ts";

const LOADED_ROWS = 20_000;
const LONG = "repeat('long', 5000)";

async function unpackRelease(scratch: Scratch) {
  const folder = scratch.folder({});
  await run("tar", ["-xzf", fromRoot("fixtures/releases/0.1.0.tar.gz"), "-C", folder]);
  const program = WALSIEVE.with(-1, `${folder}/cli/main.ts`);
  return (args: string[]) => new Running(args, program);
}

const progressOf = (state: string) => cursorIn(state)!.progress!;
const versionOf = (state: string) => Deno.readTextFileSync(`${state}/cursor`).split("\n")[0];

/** Kills a daemon once its cursor has passed all that the server has written. */
async function killAtEnd(daemon: Running, state: string, lsn: string) {
  await daemon.reaches("the cursor", () => progressOf(state).doneLsn >= parseLsn(lsn)!);
  await daemon.kill();
  assert.equal(versionOf(state), "walsieve cursor 1");
}

testOnOneMajor(0, "Version 0.1.0's states go on in the middle of a transaction", async (major) => {
  using scratch = new Scratch();
  const startOld = await unpackRelease(scratch);
  await using replica = await Replica.create(major, LOGICAL);
  const { cluster } = replica;
  const sites = ["lines", "toast", "shadow"].map((name) =>
    Object.assign(new Site(cluster), {
      state: `${cluster.folder}/${name}`,
      file: `${cluster.folder}/${name}.tsv`,
    })
  );
  const [lines, toast, shadow] = sites;
  await cluster.sql(`CREATE TABLE t (id int PRIMARY KEY, body text, n int);
    ALTER TABLE t ALTER body SET STORAGE EXTERNAL; INSERT INTO t VALUES (1, ${LONG})`);
  const withShadow = ["--toast", "shadow", ...shadowArgs(toast).slice(5)];
  await using stack = new AsyncDisposableStack();
  for (const { state } of sites) stack.defer(() => clearShadow(`${state}/shadow`));
  const old = [
    [lines.state, lines.args("stream", "--file", lines.file)],
    [toast.state, toast.args("stream", "--file", toast.file, ...withShadow)],
    [shadow.state, shadowArgs(shadow)],
    [replica.state, replica.args("--initial-load")],
  ].map(([state, args]) => ({
    state,
    daemon: stack.use(startOld([...args, "--slot", state.replace(/.*\//, "")])),
  }));
  for (const { daemon } of old) await daemon.sees("ready");
  await cluster.sql(
    `${ORACLE}; BEGIN; INSERT INTO t VALUES (2, 'open'); CREATE TABLE u (id int PRIMARY KEY);
    INSERT INTO u VALUES (1); PREPARE TRANSACTION 'open'; INSERT INTO t VALUES (3, 'before')`,
  );
  const lsn = await cluster.sql("SELECT pg_current_wal_flush_lsn()");
  for (const { state, daemon } of old) await killAtEnd(daemon, state, lsn);
  assert.deepEqual(lines.ids(), [3]);

  await cluster.sql("COMMIT PREPARED 'open'; UPDATE t SET n = 1 WHERE id = 1");
  await lines.catchUp("-o", "include-unchanged=off");
  assertLines(Deno.readTextFileSync(lines.file), await account(cluster));
  await toast.catchUp(...withShadow);
  assert.deepEqual(toast.ids(), [3, 2, 1, 1]);
  assert(Deno.readTextFileSync(toast.file).endsWith(`${"long".repeat(5000)}\tn\t1\n`));
  assert.doesNotMatch(await replica.catchUp("--initial-load"), /Loading/);
  await replica.assertEqual();
  const standby = stack.use(new Running(shadowArgs(shadow)));
  await standby.sees("ready");
  assert.doesNotMatch(standby.log, /"bootstrap"/);
  await assertSameSchemas(shadow, standby);
  await standby.stop();
  for (const { state } of old) assert.equal(versionOf(state), "walsieve cursor 2");
});

testOnOneMajor(1, "Version 0.1.0's states go on in the middle of a load", async (major) => {
  using scratch = new Scratch();
  const startOld = await unpackRelease(scratch);
  await using replica = await Replica.create(major, LOGICAL);
  const piped = Object.assign(new Site(replica.cluster), { state: `${replica.state}-piped` });
  await replica.sql(`CREATE TABLE t (id int PRIMARY KEY, body text, amount numeric);
    INSERT INTO t SELECT g, repeat('x', 200), g FROM generate_series(1, ${LOADED_ROWS}) g`);
  const pipedArgs = piped.args("stream", "--initial-load", "--slot", "piped");

  // A pipe that is read once, and inserts of a few rows each, keep the loads from ending.
  await using printer = startOld(pipedArgs);
  const reader = printer.child.stdout.getReader();
  assert((await reader.read()).value!.length > 0);
  reader.releaseLock();
  await printer.kill();
  await using loader = startOld(replica.args("--initial-load", "--batch-rows", "20"));
  const count = async () => Number(await replica.engine.sql("SELECT count() FROM copy.t"));
  await loader.reaches("some rows", () => count().then((rows) => rows > 0, () => false));
  await loader.kill();
  assert(await count() < LOADED_ROWS);
  for (const state of [piped.state, replica.state]) {
    assert.equal(progressOf(state).outputs.load.isDue, true);
  }

  await replica.sql("DELETE FROM t WHERE id = 1");
  const { stdout } = await walsieve([...pipedArgs, "--endpos", "now"], { check: true });
  assert.match(stdout, /^_table\tt\t.*truncate\n/);
  assert.deepEqual(idsIn(stdout), range(2, LOADED_ROWS));
  await replica.catchUp();
  await replica.assertEqual();
  assert.equal(await replica.live("t", "DISTINCT toTypeName(amount)"), "Nullable(String)");
});

testOnOneMajor(3, "Version 0.1.0's ClickHouse tables are loaded as they need", async (major, t) => {
  using scratch = new Scratch();
  const startOld = await unpackRelease(scratch);
  await using replica = await Replica.create(major, LOGICAL);
  const { state } = replica;
  const runOld = async (database: string, ...more: string[]) => {
    [replica.database, replica.state] = [database, `${state}-${database}`];
    await using old = startOld(replica.args("--slot", database, "--endpos", "now", ...more));
    assert.equal(await old.exited, 0, old.log);
  };
  const assertEqualWithOldTypes = async () => {
    await replica.assertEqual(["p"]);
    assert.equal(await replica.live("p", "DISTINCT toTypeName(amount)"), "Nullable(String)");
  };
  await replica.sql(`CREATE TABLE p (id int PRIMARY KEY, amount numeric) PARTITION BY LIST (id);
    CREATE TABLE p1 PARTITION OF p DEFAULT; INSERT INTO p VALUES (1, 1.50);
    CREATE TABLE p9 (LIKE p); INSERT INTO p9 VALUES (9, 9)`);

  await t.step("a load that is ahead of its cursor", async () => {
    await runOld("ahead", "--initial-load", "-o", "tables=p");
    const attached = await replica.sql(
      "ALTER TABLE p ATTACH PARTITION p9 FOR VALUES IN (8, 9); SELECT pg_current_wal_lsn()",
    );
    const deleted = await replica.sql(`INSERT INTO p VALUES (2, 2), (8, 8);
      DELETE FROM p WHERE id = 9; SELECT pg_current_wal_lsn();
      ALTER TABLE p ADD c int DEFAULT 3; UPDATE p SET c = 4 WHERE id = 8`);
    await runOld("ahead", "--initial-load", "-o", "tables=p", "--endpos", attached);
    assert.equal(await replica.live("p", "max(c)"), "4");
    assert(progressOf(replica.state).doneLsn < parseLsn(deleted)!);
    await replica.sql("UPDATE p SET id = 9 WHERE id = 8");
    await replica.catchUp("-o", "tables=p");
    await assertEqualWithOldTypes();
  });

  await t.step("one that never loaded, and does so only once it is asked", async () => {
    await runOld("never");
    await replica.sql("INSERT INTO p VALUES (5, 5.0)");
    assert.doesNotMatch(await replica.catchUp(), /Loading|loaded again|warning/);
    assert.equal(await replica.live("p"), "5,5.0,3");
    await replica.catchUp("--initial-load");
    await assertEqualWithOldTypes();
  });
});

testOnOneMajor(2, "Version 0.1.0's ClickHouse tables with no key take updates", async (major) => {
  using scratch = new Scratch();
  const startOld = await unpackRelease(scratch);
  await using replica = await Replica.create(major, LOGICAL);
  replica.options = ["--initial-load", "--append-only", "log"];
  await replica.sql("CREATE TABLE log (a int)");
  await using old = startOld(replica.args());
  await old.sees("ready");
  // That version takes such tables only if they are made later. It stores a NaN's own bits.
  await replica.sql(`CREATE TABLE k AS SELECT g % 2 AS a, 'inf'::float8 - 'inf' AS f, 'x' AS b
      FROM generate_series(1, 6) g;
    CREATE TABLE idle AS TABLE k; INSERT INTO log VALUES (1);
    BEGIN; CREATE TABLE mute (id int PRIMARY KEY); ALTER TABLE mute REPLICA IDENTITY NOTHING;
    INSERT INTO mute VALUES (1), (2); COMMIT`);
  await killAtEnd(old, replica.state, await replica.sql("SELECT pg_current_wal_flush_lsn()"));
  const definitionOf = (name: string) => replica.engine.sql(`SHOW CREATE TABLE copy.${name}`);
  const columnsOf = async (name: string) => (await definitionOf(name)).split("SETTINGS")[0];
  const before = await columnsOf("idle");

  await replica.sql(`DELETE FROM k WHERE ctid = '(0,1)'; UPDATE k SET b = 'y' WHERE ctid = '(0,2)';
    INSERT INTO idle TABLE k; UPDATE log SET a = 2; UPDATE mute SET id = 3 WHERE id = 1`);
  assert.doesNotMatch(await replica.catchUp(), /Loading|warning/);
  await replica.assertEqual(["k", "idle", "mute"]);
  assert.equal(await columnsOf("idle"), before);
  assert.equal(
    await replica.engine.sql("SELECT concat(_action, a) FROM copy.log FINAL ORDER BY _version"),
    "insert1\nreplace1\nupdate2",
  );
});
