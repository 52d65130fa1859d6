import assert from "node:assert/strict";
import { pendingFailure } from "../../src/base/waiting.ts";
import { Buffer } from "node:buffer";
import { existsSync } from "node:fs";
import { openSockets } from "../../src/destinations/shadow/sockets.ts";
import { WalStore } from "../../src/destinations/shadow/wal_store.ts";
import { MAX_CLIENTS, Walsender } from "../../src/destinations/shadow/walsender.ts";
import { identifySystem, startReplication } from "../../src/pg/replication.ts";
import { formatLsn } from "../../src/wal/lsn.ts";
import { segmentName } from "../../src/wal/segment_name.ts";
import { int, message } from "../pg/fake_server.ts";
import { open, refuses } from "../pg/support.ts";
import { testOnEachMajor } from "../support/majors.ts";
import {
  account,
  createRig,
  createSource,
  lineOf,
  promote,
  readWal,
  SEGMENT,
  stateFolder,
  until,
} from "./support.ts";

const START = BigInt(SEGMENT);

testOnEachMajor("a standby and pg_receivewal follow the release across a fork", async (major) => {
  await using source = await createSource(major);
  await source.sql("CREATE TABLE t (n int)");
  await using rig = await createRig(source);
  const { store, sender } = rig;
  const received = `${rig.folder}/received`;
  Deno.mkdirSync(received);
  const receiver = new Deno.Command(`${source.bin}/pg_receivewal`, {
    args: ["-h", rig.sockets.senderHost, "-p", "5432", "-D", received, "--no-loop", "--no-sync"],
    stderr: "piped",
  }).spawn();
  const receiverEnd = receiver.output();
  try {
    // Both ask for WAL before there is any.
    rig.supervisor.start();
    await until(() => sender.clientCount === 2 && sender.applyLsn !== undefined, rig.log);
    await rig.feed();
    await source.sql("INSERT INTO t VALUES (1)");
    await rig.feed();
    await rig.shows("SELECT count(*) FROM t", "1");

    await source.sql("INSERT INTO t VALUES (2)");
    await rig.fetch();
    await store.sync();
    await store.publish();
    await until(() => sender.applyLsn === store.releasedLsn, rig.log);
    assert.equal(await rig.sql("SELECT count(*) FROM t"), "1");

    const history = await promote(source);
    const switchLsn = history.timelines[1].fromLsn;
    const rest = await readWal(source, store.writtenLsn);
    store.write(store.writtenLsn, rest.subarray(0, Number(switchLsn - store.writtenLsn)));
    await store.follow(history);
    await source.sql("INSERT INTO t VALUES (3); SELECT pg_switch_wal(); INSERT INTO t VALUES (4)");
    await rig.feed();
    await rig.shows("SELECT count(*) FROM t", "4");
    assert.match(rig.log(), /streaming (WAL from primary )?at \S+ on timeline 2/);

    const forked = segmentName(2, switchLsn, SEGMENT);
    await until(() => existsSync(`${received}/${forked}`));
    for (const name of [forked, "00000002.history"]) {
      const [ours, theirs] = [received, `${source.data}/pg_wal`]
        .map((folder) => Deno.readFileSync(`${folder}/${name}`));
      assert(Buffer.from(ours).equals(theirs), name);
    }
    assert.equal(rig.supervisor.restarts, 0);
  } finally {
    await sender.close();
    await receiverEnd;
  }
  assert.equal(sender.applyLsn, undefined);
});

/** A walsender over a store of four segments of sevens, none of them released. */
async function createSender(tickMilliseconds?: number) {
  const cleanup = new AsyncDisposableStack();
  const folder = cleanup.use(stateFolder()).path;
  const store = await WalStore.open({
    ...{ folder, account, startLsn: START, writtenLsn: START, releasedLsn: START },
    history: lineOf(),
    cluster: { major: 17, systemId: 2n ** 63n + 5n, segmentBytes: SEGMENT },
  });
  store.write(START, new Uint8Array(4 * SEGMENT).fill(7));
  const { senderHost, senderPath: path } = await openSockets(folder, account);
  const failure = pendingFailure();
  const sender = new Walsender({
    store,
    path,
    account,
    tickMilliseconds,
    onFailure: failure.reject,
  });
  cleanup.defer(() => sender.close());
  const conninfo = `host=${senderHost} user=anyone`;
  return {
    ...{ folder, store, sender, conninfo, failed: failure.promise },
    connect: () => open(conninfo, { replication: "physical" }),
    dial: () => Deno.connect({ transport: "unix", path }),
    [Symbol.asyncDispose]: () => cleanup.disposeAsync(),
  };
}

function packet(version: number, options = "user\0u\0replication\0true\0\0") {
  return Buffer.concat([int(options.length + 8, 4), int(version, 4), Buffer.from(options)]);
}

const HELLO = packet(3 << 16);
const STREAM = message("Q", `START_REPLICATION ${formatLsn(START)}\0`);

async function drain(socket: Deno.Conn) {
  const parts = [];
  const buffer = new Uint8Array(65536);
  for (let count; (count = await socket.read(buffer).catch(() => null)) !== null;) {
    parts.push(buffer.slice(0, count));
  }
  return Buffer.concat(parts).toString("latin1");
}

Deno.test("a request waits for the release, and pruned WAL is refused", async () => {
  await using rig = await createSender();
  const { store, sender } = rig;
  await using connection = await rig.connect();
  const identity = { systemId: 2n ** 63n + 5n, timeline: 1, lsn: START };
  assert.deepEqual(await identifySystem(connection), identity);
  assert.equal(sender.neededLsn, undefined);

  const stream = await startReplication(connection, { lsn: 3n * START + 100n, timeline: 1 });
  assert.equal(sender.neededLsn, 3n * START);
  const pulled = stream.next();
  store.release(3n * START + 40n);
  assert.equal(store.sendableLsn, 3n * START);
  store.release(3n * START + 103n);
  assert.deepEqual([...(await pulled).value!.bytes], [7, 7, 7]);
  stream.moveSlot(3n * START);
  await stream.stop();
  assert.equal(sender.applyLsn, undefined, "only the shadow's reports count");

  await store.sync();
  await store.publish();
  store.prune(2n * START);
  for (
    const [command, pattern] of [
      ["START_REPLICATION 0/100000 TIMELINE 1", /000000010000000000000001 has already.*58P01/],
      ["START_REPLICATION 0/200000 TIMELINE 2", /timeline 2 is not in/],
      ["TIMELINE_HISTORY 2", /no history file 00000002.history/],
      ["SHOW constructor", /unrecognized/],
      ["BASE_BACKUP", /does not serve "BASE_BACKUP"/],
    ] as const
  ) await refuses(connection.query(command), "SOURCE_REFUSED", pattern);

  const switchLsn = 3n * START + 5n;
  await store.follow(lineOf([2, switchLsn]));
  for (const lsn of [2n * START, switchLsn]) {
    const old = await startReplication(connection, { lsn, timeline: 1 });
    let end = lsn;
    for await (const { bytes } of old) end += BigInt(bytes.length);
    assert.equal(end, switchLsn);
  }
  const next = await connection.query("START_REPLICATION 0/300005 TIMELINE 1");
  assert.deepEqual(next, [["2", "0/300005"]]);
  const past = startReplication(connection, { lsn: switchLsn + 1n, timeline: 1 });
  await refuses(past, "SOURCE_REFUSED", /left that timeline at 0\/300005/);
});

Deno.test("a bad, stalled or surplus client harms no other", async () => {
  await using rig = await createSender();
  await using good = await rig.connect();
  for (
    const [pattern, ...parts] of [
      [/08P01.*one of 1195725856/, Buffer.from("GET / HTTP/1.1\r\n")],
      [/08P01.*protocol 3, found 2/, packet(2 << 16)],
      [/0A000.*only physical/, packet(3 << 16, "user\0u\0\0")],
      [/08P01.*one of 2147483647/, HELLO, Buffer.from("Q"), int(0x7fffffff, 4)],
      [/08P01.*a simple query/, HELLO, message("P", "\0\0\0\0")],
      [/08P01.*a status update/, HELLO, STREAM, message("d", "r")],
      [
        /^Nv.*_pq_\.x.*R.*Z/s,
        packet(80877103, ""),
        packet(3 << 16 | 2, "replication\0on\0_pq_.x\0y\0\0"),
        message("X"),
      ],
    ] as [RegExp, ...Uint8Array[]][]
  ) {
    using socket = await rig.dial();
    await socket.write(Buffer.concat(parts));
    assert.match(await drain(socket), pattern);
  }

  await until(() => rig.sender.clientCount === 1);
  using sockets = new DisposableStack();
  for (let count = 1; count < MAX_CLIENTS; count++) {
    await sockets.use(await rig.dial()).write(Buffer.concat([HELLO, STREAM]));
  }
  assert.match(await drain(sockets.use(await rig.dial())), /53300/);
  rig.store.release(5n * START);
  let total = 0;
  for await (const { bytes } of await startReplication(good, { lsn: START, timeline: 1 })) {
    if ((total += bytes.length) === 4 * SEGMENT) break;
  }
  assert.equal(total, 4 * SEGMENT);
  assert(rig.sender.neededLsn! < 5n * START, "those that do not read have not been sent it all");
  await rig.sender.close();
  assert.equal(rig.sender.clientCount, 0);
});

Deno.test("a silent client gets keepalives, is asked to reply, and is dropped", async () => {
  await using rig = await createSender(50);
  using socket = await rig.dial();
  await socket.write(Buffer.concat([HELLO, STREAM]));
  const asked = [...(await drain(socket)).matchAll(/d\0{3}.k.{16}(.)/gs)]
    .map(([, flag]) => flag.charCodeAt(0));
  assert.deepEqual([asked[0], asked.at(-1)], [0, 1]);
  await until(() => rig.sender.clientCount === 0);
});

Deno.test("a segment that cannot be read fails the walsender", async () => {
  await using rig = await createSender();
  Deno.truncateSync(`${rig.folder}/staged/${segmentName(0, START, SEGMENT)}`);
  rig.store.release(2n * START);
  using socket = await rig.dial();
  await socket.write(Buffer.concat([HELLO, STREAM]));
  assert.match(await drain(socket), /XX000.*WAL is damaged/);
  await refuses(rig.failed, "STATE_INVALID", /found fewer/);
});
