// The daemons at 1,000 transactions a second, and catching up.

import { cpSync, rmSync } from "node:fs";
import { formatBytes, formatTable } from "../../src/base/wording.ts";
import { makeDaemon } from "../../src/commands/daemon.ts";
import { LineOutput } from "../../src/destinations/lines/output.ts";
import type { ShadowMembers } from "../../src/destinations/shadow/monitor.ts";
import { readStatus } from "../../src/commands/status.ts";
import { StreamJob } from "../../src/commands/stream.ts";
import { pause } from "../../src/base/waiting.ts";
import { openMirror } from "../../src/backup/open_catalog.ts";
import { Deltaflood } from "../../src/formats/deltaflood.ts";
import { connect } from "../../src/pg/connection.ts";
import { freePort } from "../free_port.ts";
import { SMALL_BULK } from "./changes.ts";
import { withSlots } from "./main_workloads.ts";
import { daemon, Follower, percentile, shadowOptions } from "./follower.ts";
import type { Bench } from "./subjects.ts";
import { compare } from "./timing.ts";
import { tick, tickingServer } from "./ticking.ts";
import { startServer } from "./workloads.ts";

const SOAK_MINUTES = 10;

/** How long after the source has flushed a position the shadow has replayed it. */
export async function benchShadowLag(bench: Bench): Promise<void> {
  await using server = await tickingServer();
  await using follower = new Follower(
    await daemon(bench.executable, "shadow", server, ...shadowOptions(server)),
  );
  await follower.ready();
  const { shadow } = await readStatus(`${server.folder}/state`) as ShadowMembers;
  const [source, standby] = [await connect(server.conninfo()), await connect(shadow!.url!)];
  const lags: number[] = [];
  let isOver = false;
  tick(server, 30).finally(() => isOver = true);
  for (; !isOver; await pause(Math.random() * 200)) {
    const [[lsn]] = await source.query("SELECT pg_current_wal_flush_lsn()");
    const start = performance.now();
    await follower.until(async () =>
      (await standby.query("SELECT pg_last_wal_replay_lsn() >= $1", [lsn]))[0][0] === "t"
    );
    lags.push(performance.now() - start);
  }
  await Promise.all([source.close(), standby.close()]);
  const [median, most] = [0.5, 1].map((rank) => percentile(lags, rank).toFixed(0));
  console.log(`Shadow lag over ${lags.length} samples: median ${median} ms, at most ${most} ms\n`);
}

/** `stream` through the WAL of bench.sql, which its server still has, beside `changes` on the files. */
export async function benchCatchUp(bench: Bench): Promise<void> {
  const built = await withSlots(SMALL_BULK);
  await using server = await startServer(built, {
    listen_addresses: "127.0.0.1",
    port: freePort(),
  });
  const [first, state] = [`${bench.scratch}/first`, `${bench.scratch}/state`];
  const catalog = await openMirror(built.snapshot, {});
  const output = new LineOutput({
    format: new Deltaflood({}),
    pipe: { write: () => {}, pending: undefined },
  });
  const setUp = await makeDaemon(new StreamJob({ output, decoding: {} }), {
    loadCatalog: () => Promise.resolve(catalog),
    conninfo: server.conninfo(),
    stateDir: first,
    slot: false,
    endLsn: catalog.lsn - 1n,
    log: { info: () => {}, warn: () => {} },
    signal: new AbortController().signal,
  });
  await setUp.run();
  const prepare = (): void => {
    rmSync(state, { recursive: true, force: true });
    cpSync(first, state, { recursive: true });
  };
  const sources = {
    TCP: `${server.conninfo()} host=127.0.0.1`,
    "a unix socket": server.conninfo(),
  };
  for (
    const [form, walsieve] of Object.entries({ source: bench.source, executable: bench.executable })
  ) {
    await compare(`${built.label}, ${form}`, bench.rounds, [
      {
        name: "changes",
        command: [...walsieve, "changes", built.wal, "--catalog", built.snapshot],
      },
      ...Object.entries(sources).map(([way, source]) => ({
        name: `stream over ${way}`,
        command: [...walsieve, "stream", "--source", source, "--state", state, "--endpos", "now"],
        prepare,
      })),
    ]);
  }
}

/** Resident memory of both daemons, minute by minute, with a change of definition each second. */
export async function benchSoak(bench: Bench): Promise<void> {
  await using server = await tickingServer();
  const stream = await daemon(bench.executable, "stream", server, "--file", `${server.folder}/out`);
  const shadow = [
    ...await daemon(bench.executable, "shadow", server, ...shadowOptions(server)),
    "--state",
    `${server.folder}/shadow`,
  ];
  await using first = new Follower(stream);
  await using second = new Follower(shadow);
  await Promise.all([first.ready(), second.ready()]);
  const rows = [["Minute", "stream", "shadow"]];
  const ticking = tick(server, SOAK_MINUTES * 60);
  for (let minute = 1, start = performance.now(); minute <= SOAK_MINUTES; minute++) {
    for (; performance.now() - start < minute * 60_000; await pause(1000)) {
      await server.sql("CREATE TABLE passing AS SELECT 1 AS id; DROP TABLE passing");
    }
    rows.push([
      `${minute}`,
      ...[first, second].map(({ residentBytes }) => formatBytes(residentBytes)),
    ]);
  }
  await ticking;
  console.log(formatTable(rows));
}
