import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import {
  createReplicationSlot,
  dropReplicationSlot,
  identifySystem,
  readReplicationSlot,
  show,
  startReplication,
  timelineHistory,
  type WalStream,
} from "../../src/pg/replication.ts";
import { formatLsn, parseLsn } from "../../src/wal/lsn.ts";
import { Cluster } from "../../tools/postgres/cluster.ts";
import { newestMajor, testOnEachMajor } from "../support/majors.ts";
import { fakeServer, int, LOGGED_IN, message, READY } from "./fake_server.ts";
import { createTlsCluster, open, refuses, transports } from "./support.ts";

const MEGABYTE = 1n << 20n;
const physical = (conninfo: string) => open(conninfo, { replication: "physical" });

/** Writes that many megabytes of WAL, and returns where the flushed WAL ends. */
async function writeWal(cluster: Cluster, megabytes: number) {
  const end = await cluster.sql(`
    SELECT count(pg_logical_emit_message(true, 'x', repeat(md5(n::text), 32768)))
      FROM generate_series(1, ${megabytes}) n \\gset
    SELECT pg_current_wal_flush_lsn()`);
  return parseLsn(end)!;
}

function walOnDisk(cluster: Cluster, timeline: number, start: bigint, end: bigint) {
  const segments = [];
  for (let number = start / MEGABYTE; number * MEGABYTE < end; number++) {
    const name = [timeline, 0, number].map((part) => part.toString(16).padStart(8, "0")).join("");
    segments.push(Deno.readFileSync(`${cluster.data}/pg_wal/${name.toUpperCase()}`));
  }
  return Buffer.concat(segments).subarray(Number(start % MEGABYTE)).subarray(
    0,
    Number(end - start),
  );
}

/** Pulls until `end` or the end of the stream, and checks the bytes against the segment files. */
async function follow(
  cluster: Cluster,
  stream: WalStream,
  timeline: number,
  start: bigint,
  end?: bigint,
) {
  const copies = [];
  let position = start;
  while (end === undefined || position < end) {
    const { value } = await stream.next();
    if (!value) break;
    assert.equal(value.lsn, position);
    position += BigInt(value.bytes.length);
    assert.ok(value.serverEnd >= position);
    copies.push(value.bytes.slice());
  }
  assert.ok(position >= (end ?? start + 1n));
  assert.ok(Buffer.concat(copies).equals(walOnDisk(cluster, timeline, start, position)));
  return position;
}

testOnEachMajor("streams through a slot, then across a promotion", async (major) => {
  await using primary = await Cluster.create(major, { settings: { wal_keep_size: "64MB" } });
  await using connection = await physical(primary.conninfo());
  const { systemId, timeline } = await identifySystem(connection);
  assert.equal(
    `${systemId}`,
    await primary.sql("SELECT system_identifier FROM pg_control_system()"),
  );
  assert.equal(await show(connection, "wal_segment_size"), "1MB");

  assert.equal(await readReplicationSlot(connection, "1st"), undefined);
  await createReplicationSlot(connection, "1st");
  await refuses(createReplicationSlot(connection, "1st"), "SOURCE_REFUSED", /another name/);
  await refuses(createReplicationSlot(connection, 'a" b'), "USAGE", /lower-case/);
  await createReplicationSlot(connection, "brief", { temporary: true });
  const slots = "SELECT slot_name, temporary, restart_lsn FROM pg_replication_slots ORDER BY 1";
  const lsn = (await readReplicationSlot(connection, "1st"))!.restartLsn!;
  assert.equal(await primary.sql(slots), `1st|f|${formatLsn(lsn)}\nbrief|t|${formatLsn(lsn)}`);

  const stream = await startReplication(connection, { lsn, timeline, slot: "1st" });
  const reached = await follow(primary, stream, 1, lsn, await writeWal(primary, 3));
  {
    await using rival = await physical(primary.conninfo());
    const start = (slot: string) => startReplication(rival, { lsn, timeline, slot });
    await refuses(start("1st"), "SOURCE_REFUSED", /Stop the process/);
    await refuses(start("absent"), "SOURCE_REFUSED", /pg_replication_slots/);
    for (const [lsn, pattern] of [[1n << 40n, /ahead/], [0n, /from the archive/]] as const) {
      const doomed = await startReplication(rival, { lsn, timeline });
      await refuses(doomed.next(), "SOURCE_REFUSED", pattern);
      await refuses(doomed.next(), "SOURCE_REFUSED", pattern);
    }
    assert.equal((await identifySystem(rival)).systemId, systemId);
  }
  stream.moveSlot(reached);
  stream.moveSlot(lsn);
  const waiting = stream.next();
  await stream.stop();
  assert.equal((await waiting).done, true);
  assert.deepEqual(await readReplicationSlot(connection, "1st"), {
    restartLsn: reached,
  });
  await dropReplicationSlot(connection, "1st");
  assert.equal(await readReplicationSlot(connection, "1st"), undefined);

  await using standby = await primary.backup();
  Deno.writeTextFileSync(`${standby.data}/standby.signal`, "");
  await standby.start();
  const both = `host=${primary.folder},${standby.folder} user=postgres`;
  await using follower = await physical(`${both} target_session_attrs=prefer-standby`);
  assert.ok(follower.description.includes(standby.folder));
  const start = ((await identifySystem(follower)).lsn - 1n) / MEGABYTE * MEGABYTE;
  const old = await startReplication(follower, { lsn: start, timeline });
  await standby.sql("CHECKPOINT \\; SELECT pg_promote(false)");
  await standby.waitFor("SELECT NOT pg_is_in_recovery()");
  const last = await follow(primary, old, 1, start);
  const { fileName, content } = await timelineHistory(follower, 2);
  assert.deepEqual(content, Deno.readFileSync(`${standby.data}/pg_wal/${fileName}`));
  const switchLsn = parseLsn(new TextDecoder().decode(content).split("\t")[1])!;
  assert.equal(last, switchLsn);

  const empty = await startReplication(follower, { lsn: switchLsn, timeline });
  assert.deepEqual(await Array.fromAsync(empty), []);
  const next = await startReplication(follower, { lsn: switchLsn, timeline: 2 });
  await follow(standby, next, 2, switchLsn, await writeWal(standby, 1));

  // Nothing is reported as flushed, and the server must be able to shut down all the same.
  await Promise.all([
    refuses(Array.fromAsync(next), "SOURCE_CONNECTION", /shut down/),
    standby.stop(),
  ]);
});

Deno.test("a stalled consumer stays connected, and misses no WAL", async (t) => {
  await using cluster = await createTlsCluster(newestMajor, {
    settings: { wal_keep_size: "256MB" },
  });
  const lsn = await writeWal(cluster, 1);
  const end = await writeWal(cluster, 48);
  const routes = Object.entries(transports(cluster));
  const sender = (route: string) => `FROM pg_stat_replication WHERE application_name = '${route}'`;
  await using stack = new AsyncDisposableStack();
  const stalled = [];
  for (const [route, conninfo] of routes) {
    const connection = stack.use(await physical(`${conninfo} application_name=${route}`));
    const stream = await startReplication(connection, {
      lsn,
      timeline: 1,
      silenceMilliseconds: 4500,
    });
    const position = await follow(cluster, stream, 1, lsn, lsn + 1n);
    stalled.push({ route, connection, stream, position });
  }
  await cluster.waitFor(
    "SELECT count(*) = 3 FROM pg_stat_replication WHERE reply_time > backend_start + interval '5 s'",
  );
  for (const { route, connection, stream, position } of stalled) {
    await t.step(route, async () => {
      await follow(cluster, stream, 1, position, end);
      await stream.stop();

      for await (const _ of await startReplication(connection, { lsn, timeline: 1 })) break;
      const cut = await startReplication(connection, { lsn, timeline: 1 });
      await cluster.sql(`SELECT pg_terminate_backend(pid) ${sender(route)}`);
      await refuses(Array.fromAsync(cut, () => 0), "SOURCE_CONNECTION", /57P01|was lost/);
    });
  }

  await t.step("an idle server answers pings, and a frozen one is given up", async () => {
    await using connection = await physical(`${cluster.conninfo()} application_name=idle`);
    const stream = await startReplication(connection, {
      lsn: end,
      timeline: 1,
      silenceMilliseconds: 3000,
    });
    const outcome = refuses(Array.fromAsync(stream), "SOURCE_CONNECTION", /sent nothing for 3 s/);
    await cluster.waitFor(`SELECT reply_time > backend_start + interval '4 s' ${sender("idle")}`);
    const pid = Number(await cluster.sql(`SELECT pid ${sender("idle")}`));
    Deno.kill(pid, "SIGSTOP");
    await outcome.finally(() => Deno.kill(pid, "SIGCONT"));
  });
});

Deno.test("a stream with a hole, a cut or a stray message fails", async () => {
  const data = (lsn: number, text: string) =>
    message("d", "w", int(lsn, 8), int(99, 8), int(0, 8), text);
  for (
    const [fault, code, pattern] of [
      [data(20, "late"), "SOURCE_PROTOCOL", /WAL at 0\/13 from the server, found WAL at 0\/14/],
      [data(19, "cut").subarray(0, 31), "SOURCE_CONNECTION", /was lost/],
      [message("d", "w"), "SOURCE_PROTOCOL", /short/],
      [READY, "SOURCE_PROTOCOL", /WAL or a keepalive/],
      [Buffer.concat([message("c"), READY]), "SOURCE_PROTOCOL", /a number/],
    ] as const
  ) {
    await using server = fakeServer([
      LOGGED_IN,
      Buffer.concat([message("W", [0, 0, 0]), data(16, "abc"), fault]),
    ], "hang up");
    await using connection = await physical(server.conninfo);
    const stream = await startReplication(connection, { lsn: 16n, timeline: 1 });
    await refuses(Array.fromAsync(stream), code, pattern);
  }
});
