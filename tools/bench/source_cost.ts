// What the source pays, in CPU time and WAL, for a reader that gets whole old rows.
//
// Each case has a new server and the same transactions at the same rate, so that the walsender wakes
// as often in each.

import { Buffer } from "node:buffer";
import { formatBytes, formatTable } from "../../src/base/wording.ts";
import { until } from "../poll.ts";
import { Cluster } from "../postgres/cluster.ts";
import { cpuSecondsOf, daemon, Follower, percentile, recvlogical } from "./follower.ts";
import type { Bench } from "./subjects.ts";
import { MAJOR, SETTINGS } from "./workloads.ts";

const TRANSACTIONS = 32_000;
const RATE = 4000;
const CLIENTS = 4;
/** `USER_HZ`, the unit of the times in /proc/PID/stat. */
const TICKS_PER_SECOND = 100;
/** A reader that has printed this value has printed all of the workload. */
const LAST_VALUE = "the last row";

const FULL_IDENTITY = `
  SELECT format('ALTER TABLE %I REPLICA IDENTITY FULL', tablename)
  FROM pg_tables WHERE schemaname = 'public' \\gexec
  CREATE PUBLICATION everything FOR ALL TABLES`;

interface Case {
  readonly name: string;
  readonly level: "replica" | "logical";
  /** Prepares the server for a reader, and gives that reader's command. */
  readonly reader?: (server: Cluster) => Promise<string[]>;
}

interface Cost {
  /** CPU seconds. `background` is the WAL writer, the checkpointer and their like. */
  readonly backends: number;
  readonly walsender: number;
  readonly background: number;
  readonly reader: number;
  readonly walBytes: number;
  readonly imageBytes: number;
}

export async function benchSourceCost(bench: Bench, transactions = TRANSACTIONS): Promise<void> {
  const cases: Case[] = [{ name: "no reader, at replica", level: "replica" }, {
    name: "stream --old-rows, at replica",
    level: "replica",
    reader: (server) => daemon(bench.executable, "stream", server, "--old-rows"),
  }, {
    name: "pgoutput with REPLICA IDENTITY FULL, at logical",
    level: "logical",
    async reader(server): Promise<string[]> {
      await server.sql(FULL_IDENTITY);
      const options = ["-o", "proto_version=1", "-o", "publication_names=everything"];
      return await recvlogical(server, "pgoutput", ...options);
    },
  }];
  const costs = cases.map((): Cost[] => []);
  for (let round = 0; round < Math.min(bench.rounds, 3); round++) {
    for (const [index, each] of cases.entries()) {
      costs[index].push(await measure(each, transactions));
    }
  }
  const rows = cases.map(({ name }, index) => {
    const median = (key: keyof Cost): number =>
      percentile(costs[index].map((cost) => cost[key]), 0.5);
    const times = (["backends", "walsender", "background", "reader"] as const).map(median);
    const sizes = (["walBytes", "imageBytes"] as const).map(median);
    return [...times.map((seconds) => seconds.toFixed(2)), ...sizes.map(formatBytes), name];
  });
  const head = ["Backends", "Walsender", "Background", "Reader", "WAL", "Its page images", "Case"];
  console.log(
    `CPU seconds and WAL for ${transactions} of pgbench's transactions after a checkpoint, ` +
      `at ${RATE} a second\n${formatTable([head, ...rows])}`,
  );
}

async function measure({ level, reader }: Case, transactions: number): Promise<Cost> {
  const settings = { ...SETTINGS, wal_level: level };
  await using server = await Cluster.create(MAJOR, { segmentMegabytes: 16, settings });
  await server.tool("pgbench", ["--initialize", "--quiet", `--scale=${CLIENTS}`]);
  let tail = Buffer.alloc(0);
  let hasAll = false;
  const watch = (bytes: Uint8Array): void => {
    tail = Buffer.concat([tail.subarray(-LAST_VALUE.length), bytes]);
    hasAll ||= tail.includes(LAST_VALUE);
  };
  await using follower = reader && new Follower(await reader(server), watch);
  await follower?.ready();
  const walsender = await pidsOf(server, "backend_type = 'walsender'");
  const background = await pidsOf(server, "backend_type NOT IN ('walsender', 'client backend')");
  const groups = [walsender, background, follower ? [follower.child.pid] : []];
  const cpuSeconds = (): number[] =>
    groups.map((pids) => pids.reduce((sum, pid) => sum + cpuSecondsOf(pid), 0));
  const backendSeconds = (): Promise<number> =>
    endedBackendSeconds(server, [...walsender, ...background]);

  const startLsn = await server.sql("CHECKPOINT; SELECT pg_current_wal_insert_lsn()");
  const [backendsBefore, before] = [await backendSeconds(), cpuSeconds()];
  await server.tool("pgbench", [
    ...["--no-vacuum", "--protocol=prepared", "--random-seed=1", `--rate=${RATE}`],
    ...[`--client=${CLIENTS}`, `--transactions=${transactions / CLIENTS}`],
  ]);
  const endLsn = await server.sql(
    `INSERT INTO pgbench_history (filler) VALUES ('${LAST_VALUE}'); SELECT pg_current_wal_flush_lsn()`,
  );
  await follower?.until(() => hasAll);
  const spent = cpuSeconds().map((seconds, index) => seconds - before[index]);
  return {
    backends: await backendSeconds() - backendsBefore,
    walsender: spent[0],
    background: spent[1],
    reader: spent[2],
    walBytes: Number(await server.sql(`SELECT pg_wal_lsn_diff('${endLsn}', '${startLsn}')`)),
    imageBytes: await imageBytesIn(server, startLsn, endLsn),
  };
}

async function pidsOf(server: Cluster, condition: string): Promise<number[]> {
  const pids = await server.sql(`SELECT pid FROM pg_stat_activity WHERE ${condition}`);
  return pids.split("\n").filter(Boolean).map(Number);
}

/** Waits until only the `lasting` processes are left. The postmaster then has the time of all others. */
async function endedBackendSeconds(server: Cluster, lasting: readonly number[]): Promise<number> {
  const postmaster = parseInt(Deno.readTextFileSync(`${server.data}/postmaster.pid`));
  const read = (name: string): string[] =>
    Deno.readTextFileSync(`/proc/${postmaster}/${name}`).split(" ").filter(Boolean);
  await until(
    "the backends to end",
    () => read(`task/${postmaster}/children`).every((pid) => lasting.includes(Number(pid))),
  );
  // These are `cutime` and `cstime` in proc_pid_stat(5).
  const [user, system] = read("stat").slice(15, 17).map(Number);
  return (user + system) / TICKS_PER_SECOND;
}

async function imageBytesIn(server: Cluster, startLsn: string, endLsn: string): Promise<number> {
  const range = ["--path", server.data, "--start", startLsn, "--end", endLsn];
  const { stdout } = await server.tool("pg_waldump", ["--stats", ...range]);
  // The last line has the count of records, their size and that of their images.
  return Number(/^Total +\d+ +\d+ \S+ +(\d+)/m.exec(stdout)![1]);
}
