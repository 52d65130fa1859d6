// What a standby does to a reader: it crashes, stalls, stays closed, and replays under its queries.

import assert from "node:assert/strict";
import { connect } from "../../src/pg/connection.ts";
import { parseLsn } from "../../src/wal/lsn.ts";
import { range, replayed, standbyOf, until } from "../run/support.ts";
import { KEEPS_WAL, rows, spreadFrom, suspending, table, ToastSite, TOUCH } from "./support.ts";

const test = spreadFrom(2);

const SUBTRANSACTIONS = `DO $$ BEGIN FOR i IN 1..80 LOOP
  BEGIN INSERT INTO mark VALUES (0); EXCEPTION WHEN others THEN NULL; END; END LOOP; END $$;`;
const FILL = `TRUNCATE t; ${rows(1, 20)} CLUSTER t USING t_pkey;`;

async function session(conninfo: string) {
  const connection = await connect(conninfo);
  await connection.query("SET search_path = public");
  return Object.assign(connection, { [Symbol.asyncDispose]: () => connection.close() });
}

test("Reads outlast what the shadow goes through", async (setting, t) => {
  await using site = await ToastSite.with(setting, table() + table("u"), KEEPS_WAL);
  await using daemon = site.start();
  await daemon.sees("ready");
  await using other = await session(site.conninfo);
  /** Each step starts with values that only the shadow has. */
  const step = (name: string, work: () => Promise<unknown>) =>
    t.step(name, async () => {
      await other.query("ROLLBACK");
      await site.sql(FILL);
      await work();
      await site.drain(daemon);
      await site.compare();
    });

  await step("rewrites and vacuums replay between fetches, never under one", async () => {
    await Promise.all([
      site.sql(`CLUSTER t USING t_pkey; ${TOUCH}`.repeat(40)),
      site.sql(`${rows(1, 5, "u")} DELETE FROM u; VACUUM u; VACUUM pg_class;`.repeat(20)),
    ]);
    const { fetched_values, fetch_errors, forced_checkpoints } = await site.counts(daemon);
    assert.deepEqual([fetched_values, fetch_errors], [800, 0]);
    assert(forced_checkpoints > 0);
  });

  await step("a vacuum waits for a query instead of cancelling it", async () => {
    await site.sql(rows(1, 5, "u"));
    await site.replayed(daemon);
    await using reader = await session(site.shadowUrl);
    await reader.query("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1");
    await site.sql(`DELETE FROM u; VACUUM u; ${TOUCH}`);
    const conflict = "SELECT count(*) FROM pg_stat_activity WHERE wait_event ~ '^RecoveryConflict'";
    await daemon.reaches("the conflict", async () => await site.shadowSql(conflict) === "1");
    assert.deepEqual(await reader.query("SHOW max_standby_streaming_delay"), [["-1"]]);
    await reader.query("COMMIT");
  });

  await step("it reopens although a checkpoint met too many subtransactions", async () => {
    await other.query(`BEGIN; ${SUBTRANSACTIONS} ${TOUCH} DELETE FROM t`);
    await site.sql("CHECKPOINT");
    await site.replayed(daemon);
    await site.shadowSql("CHECKPOINT");
    await site.crashShadow(daemon);
    await other.query("COMMIT");
    assert((await site.counts(daemon)).skipped_checkpoints > 0);
  });

  await step("it restarts while a prepared transaction has the table locked", async () => {
    await site.sql(`BEGIN; ${TOUCH} TRUNCATE t; PREPARE TRANSACTION 'p'; CHECKPOINT`);
    await site.replayed(daemon);
    await site.shadowSql("CHECKPOINT");
    await site.crashShadow(daemon);
    await site.sql("COMMIT PREPARED 'p'");
  });

  await step("it is suspended, and the rows come with no switch of segments", async () => {
    await site.replayed(daemon);
    const { replay_waits } = await site.counts(daemon);
    const pids = await site.shadowSql(
      "SELECT pid FROM pg_stat_activity WHERE backend_type IN ('startup', 'walreceiver')",
    );
    await suspending(pids.split("\n").map(Number), async () => {
      await site.sql(`${rows(21, 200)} ALTER TABLE t ADD c int; CLUSTER t USING t_pkey;
        INSERT INTO t VALUES (0, 0, 'a', 1); ${TOUCH}`);
      await daemon.reaches("the wait", () => site.published.toast!.replay_waits! > replay_waits);
    });
  });

  await step("a rewrite's chunks are read from page images", async () => {
    await site.sql(rows(21, 300));
    const start = await site.lsn();
    const isImageOnly = ({ text }: { text: string }) =>
      /^INSERT .*flags:? 0x0?0\b.* FPW/.test(text);
    await until("a chunk that only an image holds", async () => {
      let isOver = false;
      const rewriting = site.sql(`BEGIN; CLUSTER t USING t_pkey; ${TOUCH} COMMIT`)
        .finally(() => isOver = true);
      while (!isOver) await other.query("CHECKPOINT");
      await rewriting;
      return (await site.waldump(start, "-r", "Heap")).some(isImageOnly);
    });
  });

  await step("an upsert that loses a race takes its chunks back", async () => {
    // The older index is filled first, so the loser stops there with its row already written.
    await site.sql(`CREATE TABLE race (id int, n int, body text);
      CREATE FUNCTION stop(n int) RETURNS int IMMUTABLE LANGUAGE plpgsql
        AS $$ BEGIN IF n = 9 THEN PERFORM pg_advisory_xact_lock(1); END IF; RETURN n; END $$;
      CREATE INDEX ON race (stop(n)); ALTER TABLE race ADD PRIMARY KEY (id);
      CREATE TRIGGER note AFTER INSERT OR UPDATE ON race FOR EACH ROW EXECUTE FUNCTION note()`);
    const start = await site.lsn();
    await other.query("BEGIN; SELECT pg_advisory_xact_lock(1)");
    const loser = site.sql(
      "INSERT INTO race VALUES (1, 9, big(500, 'loser')) ON CONFLICT (id) DO UPDATE SET n = 1",
    );
    await site.cluster.waitFor("SELECT count(*) = 1 FROM pg_locks WHERE NOT granted");
    await other.query("INSERT INTO race VALUES (1, 0, big(500, 'winner')); COMMIT");
    await loser;
    const records = await site.waldump(start, "-r", "Heap");
    assert(records.some(({ text }) => /^DELETE .*flags:? 0x08/.test(text)));
  });

  await step("records of a TOAST heap and its index cross segments", async () => {
    const files = (await site.toastFiles()).map((path) => `${path.slice("base".length)} `);
    const start = await site.lsn();
    for (const step of range(0, 6)) {
      await site.sql(`CHECKPOINT; SELECT pg_switch_wal();
        SELECT pg_logical_emit_message(false, '', repeat('x', ${2 ** 20 - 4000 - 2000 * step}));
        ${rows(100 + step)}`);
    }
    const crossing = (await site.waldump(start))
      .filter(({ lsn, length }) => Number(lsn % 2n ** 20n) + length > 2 ** 20);
    for (const file of files) assert(crossing.some(({ text }) => text.includes(file)), file);
    await site.sql(`${rows(1, 1, "u")} CLUSTER u USING u_pkey; ${TOUCH}`);
  });
  await daemon.stop();
});

test("A shadow that reopens behind where it was is waited for", async (setting) => {
  await using site = await ToastSite.with(setting, table());
  await using daemon = site.startWith(["slow second life"], "0/0", "--toast-window", "1");
  await daemon.sees("ready");
  const before = await site.lsn();
  await site.sql(`${rows(1, 30)} UPDATE t SET n = 1 WHERE id = 1`);
  const { fetched_values, replay_waits } = await site.counts(daemon);
  assert.equal(fetched_values, 1);
  await site.crashShadow(daemon);
  await site.sql("UPDATE t SET n = 1 WHERE id = 2");
  await daemon.reaches("the wait", () => site.published.toast!.replay_waits! > replay_waits);
  assert.equal(await site.shadowSql(`SELECT pg_last_wal_replay_lsn() - '${before}' < 6e5`), "t");
  const progress = /Waiting for the shadow to open and replay past (\S+); it is at (\w+\/\w+)/;
  await daemon.reaches("word of its progress", () => progress.test(daemon.log));
  const [, wanted, reached] = progress.exec(daemon.log)!;
  assert.equal(await site.sql(`SELECT '${reached}'::pg_lsn <= '${wanted}'`), "t");
  site.hurryShadow();
  assert.equal((await site.counts(daemon)).fetched_values, 2);
  await site.compare();
});

test("A shadow that has yet to learn the database's new name is waited for", async (setting) => {
  await using site = await ToastSite.with(setting, table() + rows(1));
  await site.catchUp();
  await site.cluster.sql("ALTER DATABASE shop RENAME TO store");
  site.database = "store";
  await using first = site.startWith(["slow replay"], "0/0", "--endpos", "now");
  assert.equal(await first.exited, 0, first.log);
  await site.sql(TOUCH);
  await using daemon = site.startWith(["slow replay"]);
  const log = `${site.state}/shadow/postgres.log`;
  await daemon.reaches(
    "a refusal",
    () => /"store" does not exist/.test(Deno.readTextFileSync(log)),
  );
  await daemon.reaches("the read", () => {
    const { pid, shadow, toast } = site.published;
    return pid === daemon.child.pid && shadow?.pid && toast?.connections_busy;
  });
  site.hurryShadow();
  await site.drain(daemon);
  await site.compare();
});

test("The database is moved, and then the shadow crashes", async (setting) => {
  const settings = { allow_in_place_tablespaces: "on" };
  await using site = await ToastSite.with(setting, table() + rows(1, 4), { settings });
  await using daemon = site.start();
  await daemon.sees("ready");
  await site.cluster.sql("CREATE TABLESPACE ts LOCATION ''; ALTER DATABASE shop SET TABLESPACE ts");
  const lsn = parseLsn(await site.lsn())!;
  await site.sql("UPDATE t SET n = 1 WHERE id = 1");
  // Replay ends every session in that database: the reader's, and any that we would ask.
  await daemon.reaches(
    "the move",
    () => parseLsn(site.published.shadow?.replay_lsn ?? "0/0")! > lsn,
  );
  await site.sql("UPDATE t SET n = 1 WHERE id = 2");
  await site.drain(daemon);
  await site.crashShadow(daemon);
  await site.sql(TOUCH);
  await site.drain(daemon);
  await site.compare();
});

test("The source is replaced by its promoted standby", async (setting) => {
  await using site = await ToastSite.with(setting, table() + rows(1, 4), KEEPS_WAL);
  await using standby = await standbyOf(site.cluster);
  site.conninfo = `host=${site.cluster.folder},${standby.folder} user=postgres dbname=shop`;
  site.flags.push("--no-slot");
  await using daemon = site.start();
  await daemon.sees("ready");
  await site.sql(`BEGIN; UPDATE t SET n = 1 WHERE id = 1; ${rows(5)} PREPARE TRANSACTION 'p'`);
  await site.drain(daemon);
  await replayed(site.cluster, standby);
  await site.cluster.stop();
  await standby.promote();
  site.writer.cluster = standby;
  await site.sql(`COMMIT PREPARED 'p'; ${TOUCH} VACUUM FULL t; SELECT pg_switch_wal(); ${TOUCH}`);
  await site.drain(daemon);
  await site.compare();
  await daemon.kill();
  await site.sql(`${TOUCH} DELETE FROM t; VACUUM t`);
  await site.catchUp();
  await site.compare();
  assert.equal((await site.status()).timeline, 2);
});
