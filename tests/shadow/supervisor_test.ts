import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { namesIn } from "../../src/fs/files.ts";
import { type Limits, readParameterChange } from "../../src/destinations/shadow/limits.ts";
import { MAX_LOG_BYTES, ServerLog } from "../../src/destinations/shadow/server_log.ts";
import { findSockets, openSockets, removeSockets } from "../../src/destinations/shadow/sockets.ts";
import { formatLsn, parseLsn } from "../../src/wal/lsn.ts";
import { RecordReader } from "../../src/wal/record.ts";
import { segmentStart } from "../../src/wal/segment_name.ts";
import { Walker } from "../../src/wal/walker.ts";
import { open, refuses } from "../pg/support.ts";
import { newestMajor, testOnEachMajor } from "../support/majors.ts";
import {
  account,
  createRig,
  createSource,
  promote,
  readWal,
  SEGMENT,
  stateFolder,
  until,
} from "./support.ts";

const COUNT = "SELECT count(*) FROM t";
const GROW = "INSERT INTO t VALUES (1); SELECT pg_switch_wal();";

function parameterChanges(wal: Uint8Array) {
  const found: Limits[] = [];
  const walker = new Walker({ allowPartial: true });
  for (const batches of [walker.push(wal), walker.finish()]) {
    for (const batch of batches) {
      const record = new RecordReader().load(batch);
      for (const index of batch.offsets.keys()) {
        const limits = readParameterChange(record.read(index));
        if (limits) found.push(limits);
      }
    }
  }
  return found;
}

testOnEachMajor("the shadow outlives kills, pruning, promotion and new limits", async (major) => {
  await using source = await createSource(major, { max_connections: 30 });
  await source.sql("CREATE TABLE t (n int)");
  await using rig = await createRig(source, { name: `it's "a\\ %p` });
  const { store, supervisor } = rig;
  assert(rig.sockets.shadowHost.startsWith(rig.folder));
  assert.deepEqual([supervisor.state, supervisor.limits.max_connections], ["stopped", 30]);
  const archive = async () => {
    await rig.feed();
    await store.sync();
    await store.publish();
  };
  const restartedBy = async (action: () => unknown) => {
    const { restarts } = supervisor;
    await action();
    await until(() => supervisor.restarts > restarts && supervisor.state === "ready", rig.log);
  };

  // Some segments are restored and some streamed, and the source never checkpoints.
  await source.sql(GROW.repeat(3));
  await archive();
  supervisor.start();
  assert.equal(supervisor.state, "starting");
  await rig.shows(COUNT, "3");
  assert.match(rig.log(), /restored log file/);
  await source.sql(`${GROW.repeat(3)} INSERT INTO t VALUES (1)`);
  await archive();
  await until(() => supervisor.neededLsn() === segmentStart(store.releasedLsn, SEGMENT), rig.log);
  assert.equal(supervisor.redoLsn(), rig.copy.start.lsn);
  store.prune(supervisor.neededLsn());
  assert.deepEqual(namesIn(`${rig.folder}/archive`), []);

  // A busy backend does not notice that its postmaster has gone.
  await using busy = await open(supervisor.url("postgres", "postgres"));
  const spinning = assert.rejects(busy.query("DO $$BEGIN LOOP END LOOP; END$$"));
  await rig.shows("SELECT count(*) FROM pg_stat_activity WHERE query LIKE 'DO%'", "1");
  await restartedBy(() => Deno.kill(supervisor.pid!, "SIGKILL"));
  await spinning;
  await rig.shows(COUNT, "7");

  await restartedBy(() => rig.sql("SELECT pg_promote(false)").catch(() => {}));
  assert.equal(await rig.sql("SELECT pg_is_in_recovery()"), "t");

  const raised = {
    max_connections: 41,
    max_worker_processes: 12,
    max_wal_senders: 13,
    max_prepared_transactions: 14,
    max_locks_per_transaction: 175,
  };
  await source.stop();
  source.configure(raised);
  await source.start();
  await source.sql(`${GROW} CHECKPOINT`);
  const [limits] = parameterChanges(await readWal(source, store.startLsn));
  assert.deepEqual(limits, raised);
  await supervisor.require(limits);
  await rig.feed();
  await rig.shows(COUNT, "8");
  assert.doesNotMatch(rig.log(), /insufficient parameter/);
  const { pid } = supervisor;
  await supervisor.require({ ...raised, max_connections: 20 });
  assert.deepEqual([supervisor.pid, supervisor.restarts, supervisor.limits], [pid, 3, raised]);

  await until(() => rig.sender.applyLsn === store.releasedLsn, rig.log);
  await supervisor.stop();
  assert.deepEqual([supervisor.state, supervisor.pid], ["stopped", undefined]);
  assert(!existsSync(`${rig.data}/postmaster.pid`));
  assert(supervisor.redoLsn() > rig.copy.start.lsn);
  await rig.supervise().require({ ...raised, max_connections: 50 });
  assert.equal(rig.supervise().limits.max_connections, 50);
});

Deno.test("a run cleans up after a killed one, and signals no stranger", async (t) => {
  await using source = await createSource(newestMajor);
  await using rig = await createRig(source, { name: `a,b ${"long".repeat(40)}` });
  await rig.feed();

  await t.step("a leftover postmaster is shut down", async () => {
    await rig.supervisor.require({ ...rig.supervisor.limits, max_connections: 101 });
    const { dev, ino } = Deno.statSync(rig.data);
    const leftover = new Deno.Command(rig.programs.postgres, {
      args: ["-c", `cluster_name=walsieve-${dev}-${ino}`, "-D", rig.data]
        .concat("-c", `config_file=${rig.folder}/config/postgresql.conf`),
      ...{ uid: account?.uid, gid: account?.gid, cwd: "/", stderr: "null" },
    }).spawn();
    await rig.shows("SELECT 1", "1");
    rig.supervisor.start();
    assert((await leftover.status).success);
    await until(() => rig.supervisor.state === "ready", rig.log);
    assert.equal(await rig.sql("SHOW listen_addresses"), "");
  });

  await t.step("a SIGINT from a terminal only restarts it", async () => {
    Deno.kill(rig.supervisor.pid!, "SIGINT");
    await until(() => rig.supervisor.restarts === 1 && rig.supervisor.state === "ready", rig.log);
    await rig.supervisor.stop();
  });

  await t.step("a lock file that names another server is dropped", async () => {
    Deno.copyFileSync(`${source.data}/postmaster.pid`, `${rig.data}/postmaster.pid`);
    rig.supervisor = rig.supervise({ stopMilliseconds: 100 });
    rig.supervisor.start();
    await rig.shows("SELECT 1", "1");
    assert.equal(await source.sql("SELECT 2"), "2");
  });

  await t.step("a postmaster that does not answer is stopped by force", async () => {
    const pid = rig.supervisor.pid!;
    Deno.kill(pid, "SIGSTOP");
    await rig.supervisor.stop();
    assert.throws(() => Deno.kill(pid, "SIGCONT"), Deno.errors.NotFound);
  });

  await t.step("the sockets' stand-in is found again, and removed", async () => {
    assert.match(rig.sockets.senderHost, /^\/tmp\/walsieve-[0-9a-f]{16}$/);
    assert.deepEqual(await openSockets(rig.folder, account), rig.sockets);
    assert.deepEqual(findSockets(rig.folder), rig.sockets);
    await rig.sender.close();
    removeSockets(rig.folder);
    assert(!existsSync(rig.sockets.senderHost));
  });

  await t.step("a folder that is no longer a standby's is not started", async () => {
    Deno.removeSync(`${rig.data}/standby.signal`);
    rig.supervisor = rig.supervise();
    rig.supervisor.start();
    await refuses(rig.supervisor.failed, "SHADOW_FAILED", /no standby.signal/);
  });
});

Deno.test("restoring frees segments, but not the start of an unfinished record", async () => {
  await using source = await createSource(newestMajor);
  await using rig = await createRig(source);
  const { store, supervisor } = rig;
  await source.sql(`CREATE TABLE t (n int); ${GROW.repeat(3)}`);
  await rig.fetch();
  const recordSegment = store.writtenLsn;
  await source.sql("SELECT pg_logical_emit_message(true, 'long', repeat('x', 3500000))");
  await rig.fetch();
  store.release(recordSegment + BigInt(3 * SEGMENT));
  await store.sync();
  await store.publish();
  await rig.sender.close();
  supervisor.start();
  await rig.shows(COUNT, "3");
  await until(() => rig.log().includes("could not connect"), rig.log);
  assert.equal(supervisor.neededLsn(), recordSegment);
});

Deno.test("a PANIC in redo ends in SHADOW_FAILED, with the log", async () => {
  await using source = await createSource(newestMajor, { full_page_writes: "off" });
  await source.sql("CREATE TABLE t AS SELECT 1 n");
  await using rig = await createRig(source, {
    onStart: () => Promise.resolve(({ number }) => number < 16384 ? "keep" : "empty"),
  });
  // Unfiltered, this refers to a page that the shadow does not have.
  await source.sql("DELETE FROM t");
  await rig.feed();
  await rig.store.sync();
  await rig.store.publish();
  const reasons: string[] = [];
  rig.supervisor = rig.supervise({ onRestart: (reason) => reasons.push(reason) });
  rig.supervisor.start();
  await refuses(rig.supervisor.failed, "SHADOW_FAILED", /5 times.*PANIC: .*invalid pages/s);
  assert.equal(rig.supervisor.state, "stopped");
  assert.equal(reasons.length, rig.supervisor.restarts);
});

Deno.test("the log is bounded, and a query's text cannot pose as a message", async () => {
  using state = stateFolder();
  const log = new ServerLog(`${state.path}/log`);
  const line = "2026-01-01 00:00:00.000 GMT [7] LOG:  ";
  const chunks = [...Array(50).fill("x".repeat(65536)), `\n\t${line}posed\n${line}re`, "al\n"];
  const messages: string[] = [];
  const stream = ReadableStream.from(chunks.map((text) => new TextEncoder().encode(text)));
  await log.follow(stream.getReader(), (message) => messages.push(message));
  assert.deepEqual(messages, ["real"]);
  assert(log.tail.length < 2000);
  assert.deepEqual(namesIn(state.path), ["log", "log.old"]);
  for (const name of namesIn(state.path)) {
    assert(Deno.statSync(`${state.path}/${name}`).size <= MAX_LOG_BYTES);
  }
});

testOnEachMajor("a prepared transaction may lie on either side of a fork", async (major) => {
  await using source = await createSource(major);
  await source.sql("CREATE TABLE t (n int)");
  await using rig = await createRig(source);
  const { store } = rig;
  const prepare = (name: string) =>
    source.sql(`BEGIN; INSERT INTO t VALUES (1); PREPARE TRANSACTION '${name}'`);
  // At each shutdown's checkpoint, replay reads the records of prepared transactions again.
  await source.sql(GROW);
  await prepare("before");
  const history = await promote(source);
  await prepare("after");
  await source.stop();
  await source.start();
  await source.sql(`COMMIT PREPARED 'before'; COMMIT PREPARED 'after'; ${GROW} ${GROW}`);
  const old = await readWal(source, store.writtenLsn);
  const { fromLsn } = history.timelines[1];
  store.write(store.writtenLsn, old.subarray(0, Number(fromLsn - store.writtenLsn)));
  await store.follow(history);
  await rig.feed();
  await store.sync();
  await store.publish();
  rig.supervisor.start();
  await rig.shows(COUNT, "5");
  assert.equal(rig.supervisor.restarts, 0, rig.log());
});

testOnEachMajor(
  "a release that stops at a page's first record holds back the header",
  async (major) => {
    await using source = await createSource(major);
    await source.sql("CREATE TABLE t (id int)");
    await using rig = await createRig(source);
    await rig.feed();
    rig.supervisor.start();
    await rig.shows(COUNT, "0");
    const ends = {
      // A message's record is 54 bytes longer than its text.
      24: `DO $$ DECLARE room int; BEGIN LOOP
      room := 8192 - (pg_current_wal_insert_lsn() - '0/0') % 8192;
      EXIT WHEN room = 8192 - 24;
      PERFORM pg_logical_emit_message(false, '', repeat('x', CASE WHEN room > 400 THEN room - 54 ELSE 999 END));
    END LOOP; END $$`,
      40: "SELECT FROM pg_switch_wal()",
    };
    for (const [index, [headerBytes, endPage]] of Object.entries(ends).entries()) {
      let first = 0n;
      // The source may write a record of its own in between.
      await until(async () => {
        first = parseLsn(
          await source.sql(`${endPage} \\g /dev/null\nSELECT pg_current_wal_insert_lsn()`),
        )!;
        return first % 8192n === BigInt(headerBytes);
      });
      await source.sql("INSERT INTO t VALUES (1)");
      await rig.fetch();
      rig.store.release(first);
      const page = formatLsn(first - BigInt(headerBytes));
      await rig.shows(`SELECT pg_last_wal_replay_lsn() = '${page}'`, "t");
      await rig.shows("SELECT pg_last_wal_receive_lsn() IS NOT NULL", "t");
      assert.equal(await rig.sql(`SELECT pg_last_wal_receive_lsn() <= '${page}'`), "t", rig.log());
      await rig.feed();
      await rig.shows(COUNT, `${index + 1}`);
    }
  },
);
