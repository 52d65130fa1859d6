// The source shuts down while ClickHouse or the shadow keeps walsieve from reading its WAL.

import assert from "node:assert/strict";
import type { Cluster } from "../../tools/postgres/cluster.ts";
import { majorFor, Replica } from "../clickhouse/replica.ts";
import { open } from "../pg/support.ts";
import { BIG } from "../support/decoding.ts";
import { testOnOneMajor } from "../support/majors.ts";
import { range, Site } from "./support.ts";

const SETTINGS = { wal_sender_timeout: 0 };

/** More WAL than the sockets hold. pg_ctl's own limit fails the test if the server is held up. */
async function restartWithBacklog(cluster: Cluster) {
  await cluster.sql(
    "SELECT pg_logical_emit_message(true, '', repeat('x', 1 << 20)) FROM generate_series(1, 20)",
  );
  await cluster.tool("pg_ctl", ["-D", cluster.data, "-m", "fast", "-t", "15", "stop"]);
  await cluster.start();
}

Deno.test("The source shuts down while ClickHouse is away", async () => {
  await using replica = await Replica.create(majorFor(2), { settings: SETTINGS });
  await replica.sql("CREATE TABLE t (id int PRIMARY KEY, body text)");
  await using daemon = replica.start("--batch-rows", "100");
  await daemon.sees("ready");
  await replica.engine.inject({ kind: "unavailable", match: "^INSERT", times: 1e6 });
  await replica.sql("INSERT INTO t SELECT n, repeat('x', 200) FROM generate_series(1, 5000) n");
  await daemon.sees("CLICKHOUSE_RETRY");
  await restartWithBacklog(replica.cluster);
  await replica.engine.inject();
  await daemon.sees("connected", 2);
  await daemon.stop();
  await replica.catchUp();
  await replica.assertEqual();
});

testOnOneMajor(1, "The source shuts down while a value waits for the shadow", async (major) => {
  await using site = await Site.create(major, { settings: SETTINGS });
  const shadow = ["--pg-bin", site.cluster.bin, "--pg-user", "nobody"];
  await site.sql(BIG);
  await using daemon = site.start("--toast", "shadow", "--toast-window", "1", ...shadow);
  await daemon.sees("ready");
  await using session = await open((await site.status()).shadow.url);
  await session.query("SELECT pg_wal_replay_pause()");
  // These values do not fit the window, so the update needs them from the shadow.
  await site.sql(`INSERT INTO t SELECT n, big(1000) FROM generate_series(1, 40) n;
    UPDATE t SET id = id`);
  await daemon.reaches("the inserts", () => site.ids().length > 0);
  await restartWithBacklog(site.cluster);
  assert.deepEqual(site.ids(), range(1, 40), "The updates did not wait for the shadow");
  await session.query("SELECT pg_wal_replay_resume()");
  await daemon.reaches("the updates", () => site.ids().length === 80);
  await daemon.stop();
  assert.doesNotMatch(Deno.readTextFileSync(site.file), /_unchanged/);
});
