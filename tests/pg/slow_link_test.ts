// A source that is far away, or has fallen silent.

import assert from "node:assert/strict";
import { pause } from "../../src/base/waiting.ts";
import { LiveWal } from "../../src/sources/live_wal.ts";
import { identifySystem, startReplication } from "../../src/pg/replication.ts";
import { writeAll } from "../../src/pg/transport.ts";
import { endLsnOf } from "../../src/wal/batch.ts";
import { formatLsn } from "../../src/wal/lsn.ts";
import { Walker } from "../../src/wal/walker.ts";
import { freePort } from "../../tools/free_port.ts";
import { Cluster } from "../../tools/postgres/cluster.ts";
import { Site } from "../run/support.ts";
import { testOnOneMajor } from "../support/majors.ts";
import { open, refuses } from "./support.ts";

const backlog = (count: number) =>
  `SELECT pg_logical_emit_message(true, '', repeat('x', 10000)) FROM generate_series(1, ${count})`;

/** Passes on about 500 kB a second from the server, and counts those bytes. */
function slowLink(port: number) {
  const listener = Deno.listen({ hostname: "127.0.0.1", port: 0 });
  const relay = async (from: Deno.Conn, to: Deno.Conn, isSlow: boolean) => {
    const buffer = new Uint8Array(16384);
    for (let count; (count = await from.read(buffer)) !== null;) {
      await writeAll(to, buffer.subarray(0, count));
      if (!isSlow) continue;
      link.bytes += count;
      await pause(count / 500);
    }
  };
  const serve = async (accepted: Deno.Conn) => {
    using client = accepted;
    using server = await Deno.connect({ hostname: "127.0.0.1", port });
    await Promise.race([relay(client, server, false), relay(server, client, true)]);
  };
  const served = (async () => {
    const sessions = [];
    for await (const client of listener) sessions.push(serve(client).catch(() => {}));
    await Promise.all(sessions);
  })();
  const link = {
    bytes: 0,
    conninfo: `host=127.0.0.1 port=${listener.addr.port} user=postgres sslmode=disable`,
    async [Symbol.asyncDispose]() {
      listener.close();
      await served;
    },
  };
  return link;
}

testOnOneMajor(1, "A slow link carries its WAL once, and the slot follows", async (major) => {
  await using cluster = await Cluster.create(major, {
    settings: {
      listen_addresses: "127.0.0.1",
      port: freePort(),
      synchronous_standby_names: "*",
      synchronous_commit: "local",
    },
  });
  await cluster.sql("SELECT pg_create_physical_replication_slot('s', true)");
  await cluster.switchWal();
  await using direct = await open(cluster.conninfo(), { replication: "physical" });
  await cluster.sql(backlog(1));
  const name = await cluster.sql("SELECT pg_walfile_name(pg_current_wal_lsn())");
  const lsn = (await identifySystem(direct)).lsn >> 20n << 20n;
  await cluster.sql(backlog(2000));
  const [first] = new Walker().push(Deno.readFileSync(`${cluster.data}/pg_wal/${name}`));
  await using link = slowLink(cluster.port);
  const wal = new LiveWal(
    { conninfo: link.conninfo, cluster: first.cluster, slot: { name: "s" } },
    { lsn },
  );
  let reached = lsn;
  const deadline = Date.now() + 90_000;
  try {
    for await (const batch of wal.batches()) {
      assert(Date.now() < deadline, "the slot did not move");
      reached = endLsnOf(batch);
      wal.confirm(reached);
      const moved = `SELECT restart_lsn > '${formatLsn(lsn)}' FROM pg_replication_slots`;
      if (await cluster.sql(moved) === "t") break;
    }
    // What is lost is the second in which the server is asked whether it has the segment.
    const lostBytes = link.bytes - Number(reached - lsn);
    assert(lostBytes < 1.5e6, `${lostBytes} of ${link.bytes} bytes were not delivered`);
  } finally {
    await wal.close();
  }
  assert.doesNotMatch(cluster.log(), /is now a synchronous standby/);
});

testOnOneMajor(2, "A slot that is invalidated between two COPYs is noticed", async (major) => {
  await using cluster = await Cluster.create(major, {
    settings: { max_slot_wal_keep_size: "1MB", wal_keep_size: "0" },
  });
  await cluster.sql("SELECT pg_create_physical_replication_slot('s', true)");
  await using sender = await open(cluster.conninfo(), { replication: "physical" });
  await using sql = await open(cluster.conninfo());
  const { lsn } = await identifySystem(sender);
  const stream = await startReplication(sender, { lsn, timeline: 1, slot: "s" });
  await sql.query(backlog(300));
  const isActive = async () =>
    (await sql.query("SELECT active FROM pg_replication_slots"))[0][0] === "t";
  // A slow consumer keeps WAL in flight, so that the server is through with the COPY before we are.
  for (const deadline = Date.now() + 60_000; await isActive(); await pause(100)) {
    assert(Date.now() < deadline, "the slot was never idle");
    await sql.query(backlog(1));
    await stream.next();
  }
  await sql.query("CHECKPOINT");
  await refuses(
    Array.fromAsync(stream, () => 0),
    "SOURCE_CONNECTION",
    /slot s has been dropped or invalidated/,
  );
});

testOnOneMajor(3, "A silent source is unhealthy until it answers", async (major) => {
  await using site = await Site.create(major);
  await using daemon = site.start();
  await daemon.sees("ready");
  await site.cluster.waitFor("SELECT count(*) = 1 FROM pg_stat_replication");
  const pid = Number(await site.sql("SELECT pid FROM pg_stat_replication"));
  Deno.kill(pid, "SIGSTOP");
  try {
    await daemon.reaches("a stall", () => site.published.stalled_seconds! >= 15);
    assert.match((await site.status()).problem, /The source has not answered for \d+ s/);
  } finally {
    Deno.kill(pid, "SIGCONT");
  }
  await daemon.reaches("health", () => site.published.healthy);
  assert.doesNotMatch(daemon.log, /SOURCE_RETRY/);

  // The position of a source that is down is not known.
  await site.cluster.stop();
  await daemon.reaches("the loss", () => site.published.phase === "connecting");
  assert.equal((await site.status()).source_lsn, undefined);
});
