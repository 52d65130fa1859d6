// What health, lag and `status` say while the destination is stalled, and how such a run stops.

import assert from "node:assert/strict";
import { within } from "../../src/base/waiting.ts";
import { majorFor, Replica } from "../clickhouse/replica.ts";
import { open } from "../pg/support.ts";
import { walsieve } from "../support/cli.ts";
import { testOnOneMajor } from "../support/majors.ts";
import { caughtUp, startShadow } from "./shadow_support.ts";
import { idsIn, range, Running, Site } from "./support.ts";

async function statusOf(state: string) {
  return JSON.parse((await walsieve(["status", "--state", state, "--json"])).stdout);
}

/** Waits until `/health` gives that code, and returns its body. */
async function healthBecomes(daemon: Running, code: number) {
  const [base] = /http:\/\/127\.0\.0\.1:\d+/.exec((await daemon.sees("metrics")).message)!;
  let body = "";
  await daemon.reaches(`health ${code}`, async () => {
    const response = await fetch(`${base}/health`);
    body = await response.text();
    return response.status === code;
  });
  return body;
}

async function assertStalled(state: string, problem: RegExp) {
  const status = await statusOf(state);
  assert.equal(status.healthy, false);
  assert.match(status.problem, problem);
  assert(status.lag_bytes > 0 && status.lag_seconds > 10, JSON.stringify(status));
}

testOnOneMajor(0, "A stalled consumer, shadow or process is unhealthy, and lags", async (major) => {
  await using site = await Site.create(major, { segmentMegabytes: 16 });
  const [lines, stopped] = [`${site.state}-lines`, `${site.state}-stopped`];
  await using printer = new Running(site.args("stream", "--state", lines, "--metrics", "0"));
  await using frozen = site.start("--state", stopped);
  await using shadow = startShadow(site, "--metrics", "0");
  for (const daemon of [printer, frozen, shadow]) await daemon.sees("ready");
  // They were started together, and none may have taken another's slot.
  assert.equal(
    await site.sql(
      "SELECT string_agg(slot_name, ' ' ORDER BY slot_name) FROM pg_replication_slots",
    ),
    "walsieve_postgres walsieve_postgres_2 walsieve_shadow",
  );
  await using reader = await open(await caughtUp(site, shadow));
  await reader.query("SELECT pg_wal_replay_pause()");
  frozen.child.kill("SIGSTOP");
  await site.sql("INSERT INTO t SELECT n, repeat('x', 900) FROM generate_series(1, 5000) n");

  assert.match(await healthBecomes(printer, 503), /Delivery has made no progress/);
  assert.match(await healthBecomes(shadow, 503), /The shadow's replay has made no progress/);
  await printer.reaches("the published stall", async () => !(await statusOf(lines)).healthy);
  await assertStalled(lines, /Delivery/);
  await assertStalled(site.state, /replay/);
  await assertStalled(stopped, /Delivery/);

  // One SIGTERM ends the run that is blocked, and the next run has every row.
  printer.child.kill("SIGTERM");
  await reader.query("SELECT pg_wal_replay_resume()");
  await healthBecomes(shadow, 200);
  frozen.child.kill("SIGCONT");
  await frozen.reaches("the rows", () => site.ids().length === 5000);
  assert.equal(await within(30_000, printer.exited), 0, printer.log);
  const next = await walsieve(site.args("stream", "--state", lines, "--endpos", "now"));
  assert.deepEqual(idsIn(next.stdout), range(1, 5000));
  await shadow.stop();
});

Deno.test("ClickHouse that is away shows in health and lag, and holds up no DDL", async (test) => {
  await using replica = await Replica.create(majorFor(1));
  const { engine, state } = replica;
  const outage = { kind: "unavailable", match: "^INSERT INTO .copy...t\\b", times: 1e6 } as const;
  await replica.sql(`CREATE TABLE t (id int PRIMARY KEY, body text);
    INSERT INTO t SELECT n, repeat('x', 200) FROM generate_series(1, 50000) n`);
  await engine.inject(outage);
  await using daemon = replica.start("--initial-load", "--metrics", "0", "--batch-rows", "1000");

  await test.step("during a load", async () => {
    await daemon.sees("CLICKHOUSE_RETRY");
    assert.match(await healthBecomes(daemon, 503), /ClickHouse/);
    await replica.sql(`SET lock_timeout = '20s'; ALTER TABLE t ADD note int DEFAULT 7;
      DELETE FROM t WHERE id > 100`);
    await engine.inject();
    await daemon.sees("ready");
    await healthBecomes(daemon, 200);
    await daemon.reaches("the deletes", async () => await replica.live("t", "count()") === "100");
    await replica.assertEqual();
  });

  await test.step("while it streams", async () => {
    await daemon.reaches("no lag", async () => (await statusOf(state)).lag_seconds === 0);
    await engine.inject(outage);
    await replica.sql("INSERT INTO t VALUES (0)");
    await healthBecomes(daemon, 503);
    await daemon.reaches("a lag", async () => (await statusOf(state)).lag_seconds > 3);
    const { healthy, lag_bytes, last_error } = await statusOf(state);
    assert(!healthy && lag_bytes > 0);
    assert.equal(last_error.code, "CLICKHOUSE_RETRY");
    const { stdout } = await walsieve(["status", "--state", state]);
    assert.match(stdout, /^Last error .*CLICKHOUSE_RETRY: .*(503|No server)/m);
    await engine.inject();
    await healthBecomes(daemon, 200);
    await daemon.reaches("no lag", async () => (await statusOf(state)).lag_seconds === 0);
  });
});
