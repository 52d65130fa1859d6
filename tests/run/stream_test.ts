// `stream` from its first run on: readiness, resuming, the file and the slot.

import assert from "node:assert/strict";
import { connect } from "../../src/pg/connection.ts";
import { walsieve } from "../support/cli.ts";
import { newestMajor, testOnOneMajor } from "../support/majors.ts";
import { account, assertLines, idsIn, ORACLE, range, Running, Site } from "./support.ts";

const insert = (first: number, last = first, body = "'x'") =>
  `INSERT INTO public.t SELECT g, ${body} FROM generate_series(${first}, ${last}) g;`;

function assertCounts(ids: number[], last: number) {
  assert.deepEqual([ids.findIndex((id, index) => id !== index + 1), ids.length], [-1, last]);
}

const SLOT = "(SELECT restart_lsn FROM pg_replication_slots WHERE slot_type = 'physical')";

testOnOneMajor(
  2,
  "Each run prints what has committed since the last, prepared or not",
  async (major) => {
    await using site = await Site.create(major);
    const run = async (end = "now") => {
      const { code, stdout, stderr } = await walsieve(site.args("stream", "--endpos", end));
      assert.equal(code, 0, stderr);
      return stdout;
    };
    await site.sql(insert(1));
    assert.equal(await run(), "");
    await site.sql(`${ORACLE};
    BEGIN; ${insert(2)} SAVEPOINT s; ALTER TABLE t ADD c int; ${
      insert(3)
    } ALTER TABLE t DROP c; COMMIT;
    BEGIN; ${insert(4)} SAVEPOINT s; ${insert(5)} PREPARE TRANSACTION 'kept';
    BEGIN; ${insert(6)} PREPARE TRANSACTION 'undone';
    SELECT pg_switch_wal(); ${insert(7)} SELECT pg_switch_wal(); ${insert(8)}`);
    const middle = await site.sql("SELECT pg_current_wal_insert_lsn()");
    await site.sql(`${insert(9)} CHECKPOINT; CHECKPOINT`);
    const parts = [await run(middle), await run(middle), await run(), await run()];
    await site.cluster.stop("immediate");
    await site.cluster.start();
    await site.sql(`COMMIT PREPARED 'kept'; ROLLBACK PREPARED 'undone'; ${insert(10)}`);
    parts.push(await run(), await run());
    assert.deepEqual(parts.map(idsIn), [[2, 3, 7, 8], [], [9], [], [4, 5, 10], []]);
    assertLines(parts.join(""), await account(site.cluster));
    assert.equal(await site.sql(`SELECT ${SLOT} - '${(await site.status()).durable_lsn}'`), "0");
  },
);

testOnOneMajor(
  3,
  "It is not ready until older transactions end, and prints none in part",
  async (major) => {
    await using site = await Site.create(major);
    const older = await connect(site.conninfo);
    await older.query(`BEGIN; ${insert(1)}`);
    await site.sql(
      `BEGIN; ${insert(2)} PREPARE TRANSACTION 'p'; SELECT pg_switch_wal(); CHECKPOINT`,
    );
    {
      await using first = site.start();
      assert.match((await first.sees("waiting")).message, /: \d+, \d+$/);
      await older.query(`${insert(3)} COMMIT`);
    }
    await using daemon = site.start();
    await daemon.sees("waiting");
    assert.equal((await site.status()).healthy, false);
    await older.query(`BEGIN; ${insert(4)}`);
    await site.sql("COMMIT PREPARED 'p'");
    await daemon.sees("ready");
    await older.query(`${insert(5)} COMMIT`);
    await older.close();
    await daemon.reaches("the rows", () => site.ids().includes(5));
    await daemon.stop();
    assert.deepEqual(site.ids(), [4, 5]);
  },
);

Deno.test("The slot moves while the chosen tables are quiet, and not past an open transaction", async () => {
  await using site = await Site.create(newestMajor);
  await using daemon = site.start("-o", "tables=t", "--slot", "mine");
  await daemon.sees("ready");
  const noise = async (name: string) => {
    await site.sql(`CREATE TABLE ${name} AS SELECT generate_series(1, 100000); CHECKPOINT`);
    return await site.sql("SELECT pg_current_wal_flush_lsn()");
  };
  await site.cluster.waitFor(`SELECT ${SLOT} >= '${await noise("a")}'`);
  const open = await connect(site.conninfo);
  const [[began]] = await open.query("SELECT pg_current_wal_insert_lsn()");
  await open.query(`BEGIN; ${insert(1)}`);
  const end = await noise("b");
  const isPast = async (lsn: string) =>
    await site.sql(`SELECT '${lsn}'::pg_lsn >= '${end}'`) === "t";
  await daemon.reaches("the cursor", async () => isPast((await site.status()).durable_lsn));
  // Restart points are two seconds apart. After one was due, the source must hear from us again.
  await daemon.publishes(site.state, 3);
  const due = await site.sql("SELECT now()");
  await site.cluster.waitFor(`SELECT bool_or(reply_time > '${due}') FROM pg_stat_replication`);
  assert.equal(await site.sql(`SELECT ${SLOT} <= '${began}'`), "t");
  await daemon.kill();
  await open.query("COMMIT");
  await open.close();
  await site.catchUp("-o", "tables=t");
  assert.deepEqual(site.ids(), [1]);
  assert.equal(await site.sql("SELECT slot_name FROM pg_replication_slots"), "mine");
  assert(await isPast(await site.sql(`SELECT ${SLOT}`)));
  const mirrors = [...Deno.readDirSync(site.state)].filter(({ name }) => name.startsWith("mirror"));
  assert(mirrors.length <= 3);
});

Deno.test("A rotated file and its successor have each line once, with or without a kill", async () => {
  await using site = await Site.create(newestMajor);
  await site.catchUp();
  const rotated = (number: number) => `${site.file}.${number}`;
  {
    await using daemon = site.start();
    await site.sql(insert(1));
    await daemon.reaches("a row", () => site.ids().length === 1);
    Deno.renameSync(site.file, rotated(1));
    daemon.child.kill("SIGHUP");
    await daemon.sees("reopened");
    await site.sql(insert(2, 3));
    await daemon.reaches("two rows", () => site.ids().length === 2);
  }
  Deno.renameSync(site.file, rotated(2));
  await site.sql(insert(4));
  await site.catchUp();
  await site.sql(insert(5));
  await site.catchUp();
  assert.deepEqual(
    [rotated(1), rotated(2), site.file].flatMap((path) => site.ids(path)),
    range(1, 5),
  );
  assert.deepEqual(site.ids(rotated(1)), [1]);
  assert.equal(site.ids().at(-1), 5);
});

Deno.test("A consumer that stalls holds the reader back, and the connection lasts", async () => {
  await using site = await Site.create(newestMajor, {
    segmentMegabytes: 16,
    settings: { wal_sender_timeout: "2s" },
  });
  await using daemon = new Running(site.args("stream"));
  await daemon.sees("ready");
  const pid = await site.sql("SELECT pid FROM pg_stat_replication ORDER BY backend_start LIMIT 1");
  await site.sql(
    range(0, 99).map((n) => insert(n * 1000 + 1, n * 1000 + 1000, "repeat('x', 900)")).join(""),
  );
  // The same walsender still gets replies after twice its timeout.
  const due = await site.sql("SELECT now() + '4s'");
  await site.cluster.waitFor(
    `SELECT reply_time > '${due}' FROM pg_stat_replication WHERE pid = ${pid}`,
  );
  const { lag_bytes, retained_bytes, changes } = await site.status();
  assert(lag_bytes > 80e6 && retained_bytes >= lag_bytes && changes.bytes < 5e6);
  // The backlog is long enough for the second thread.
  const output = new Response(daemon.child.stdout).text();
  await daemon.reaches("the end", async () => (await site.status()).changes.transactions === 100);
  await daemon.stop();
  assertCounts(idsIn(await output), 100_000);
  assert.doesNotMatch(daemon.log, /SOURCE_RETRY/);
});

Deno.test("A long backlog goes to the file once, through kills and rotations", async () => {
  await using site = await Site.create(newestMajor, { segmentMegabytes: 16 });
  await site.catchUp();
  await site.sql(
    range(0, 299).map((n) => insert(n * 1000 + 1, n * 1000 + 1000, "repeat('x', 900)")).join(""),
  );
  const size = () => Deno.statSync(site.file).size;
  for (const bytes of [70e6, 140e6]) {
    await using daemon = site.start();
    await daemon.reaches("more output", () => size() > bytes);
  }
  await using daemon = site.start();
  await daemon.sees("ready");
  Deno.renameSync(site.file, `${site.file}.1`);
  daemon.child.kill("SIGHUP");
  await daemon.sees("reopened");
  await daemon.stop();
  await site.catchUp();
  assertCounts([...site.ids(`${site.file}.1`), ...site.ids()], 300_000);
});

Deno.test("SIGTERM finishes the transaction that is being printed, and a kill repeats it whole", async () => {
  await using site = await Site.create(newestMajor);
  await site.catchUp();
  await site.sql(insert(1, 50_000));
  for (const signal of ["SIGKILL", "SIGTERM"] as const) {
    await using daemon = new Running(site.args("stream", "--file", "-"));
    let text = "";
    for await (const part of daemon.child.stdout.pipeThrough(new TextDecoderStream())) {
      if (text === "") daemon.child.kill(signal);
      text += part;
    }
    assert.equal(await daemon.exited === 0, signal === "SIGTERM");
    assert.equal(idsIn(text)[0], 1);
    assert.equal(idsIn(text).length === 50_000, signal === "SIGTERM");
  }
  assert.equal((await walsieve(site.args("stream", "--endpos", "now"))).stdout, "");
});

Deno.test("A fault in a row stops the run before it, and nothing is lost once it is mended", async () => {
  await using site = await Site.create(newestMajor);
  await site.sql("CREATE EXTENSION cube; CREATE TABLE odd (id int, c cube)");
  await site.catchUp();
  await site.sql(
    `${insert(1)} BEGIN; ${insert(2)} INSERT INTO odd VALUES (3, '(1)'); COMMIT; ${insert(4)}`,
  );
  const { code, stderr } = await site.attempt();
  assert.equal(code, 1);
  assert.match(stderr, /VALUE_NO_CODEC: Table public.odd, column c/);
  assert.deepEqual(site.ids(), [1]);
  assert.doesNotMatch(await site.catchUp("--unknown-as-hex"), /warning/);
  assert.deepEqual(site.ids(), [1, 2, 3, 4]);
});

Deno.test("It stops when its database is dropped, after the last of its rows", async () => {
  await using site = await Site.create(newestMajor);
  await site.sql("CREATE DATABASE shop;\n\\c shop\nCREATE TABLE t (id int, body text)");
  site.conninfo = site.cluster.conninfo("shop");
  await site.catchUp();
  await site.sql(
    `${insert(7)}\n\\c shop\n${insert(1)}\n\\c postgres\nDROP DATABASE shop; CREATE DATABASE shop`,
  );
  assert.match((await site.attempt()).stderr, /error DATABASE_DROPPED/);
  assert.deepEqual(site.ids(), [1]);
});
