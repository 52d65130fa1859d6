// From a commit to its line on standard output, at 1,000 transactions a second.

import { formatTable } from "../../cli/format.ts";
import type { Cluster } from "../postgres/cluster.ts";
import { cpuSecondsOf, daemon, Follower, percentile, recvlogical } from "./follower.ts";
import type { Bench } from "./subjects.ts";
import { SCRIPTS, tick, tickingServer } from "./ticking.ts";

/** V8 goes on compiling for some 20,000 transactions, and a daemon runs for far longer. */
const WARM_UP = { seconds: 6, rate: 3000 };
const MEASURED_SECONDS = 8;

/** What all rounds have found for one script. */
interface Sample {
  readonly delays: number[];
  senderSeconds: number;
  clientSeconds: number;
}

export async function benchLatency(bench: Bench): Promise<void> {
  await using server = await tickingServer();
  const rounds = Math.min(bench.rounds, 5);
  const share = (seconds: number): string =>
    `${(100 * seconds / rounds / MEASURED_SECONDS).toFixed(1)}%`;
  const rows = [["Median", "99th", "Walsender", "Client", "Case"]];
  for (const [way, host] of [["TCP", "127.0.0.1"], ["unix socket", server.folder]]) {
    const source = `${server.conninfo()} host=${host}`;
    const cases = Object.entries({
      pg_recvlogical: () => recvlogical(server, "test_decoding", "-d", source),
      "stream from source": () => daemon(bench.source, "stream", server, "--source", source),
      "stream as executable": () => daemon(bench.executable, "stream", server, "--source", source),
    }).map(([name, command]) => ({
      name,
      command,
      samples: SCRIPTS.map((): Sample => ({ delays: [], senderSeconds: 0, clientSeconds: 0 })),
    }));
    for (let round = 0; round < rounds; round++) {
      for (const { command, samples } of cases) await measure(server, await command(), samples);
    }
    for (const [index, script] of SCRIPTS.entries()) {
      for (const { name, samples: { [index]: sample } } of cases) {
        rows.push([
          ...[0.5, 0.99].map((rank) => `${percentile(sample.delays, rank).toFixed(0)} µs`),
          share(sample.senderSeconds),
          share(sample.clientSeconds),
          `${script}, ${way}, ${name}`,
        ]);
      }
    }
  }
  console.log(`Commit to line, and shares of a core\n${formatTable(rows)}`);
}

/** Adds to the sample of each script. */
async function measure(server: Cluster, command: string[], samples: Sample[]): Promise<void> {
  const [now, decoder] = [preciseClock(), new TextDecoder()];
  let delays: number[] = [];
  let rest = "";
  await using follower = new Follower(command, (bytes) => {
    const arrival = now();
    const text = rest + decoder.decode(bytes);
    const lines = text.slice(0, text.lastIndexOf("\n") + 1);
    rest = text.slice(lines.length);
    for (const [time] of lines.matchAll(/\d{16}/g)) delays.push(arrival - Number(time));
  });
  await follower.ready();
  for (const script of SCRIPTS) await tick(server, WARM_UP.seconds, script, WARM_UP.rate);
  const pids = [await server.sql("SELECT pid FROM pg_stat_replication"), follower.child.pid];
  for (const [index, sample] of samples.entries()) {
    const before = pids.map(cpuSecondsOf);
    delays = sample.delays;
    await tick(server, MEASURED_SECONDS, SCRIPTS[index]);
    sample.senderSeconds += cpuSecondsOf(pids[0]) - before[0];
    sample.clientSeconds += cpuSecondsOf(pids[1]) - before[1];
  }
}

/** The time of day in microseconds, which `Date` has only to the millisecond. */
function preciseClock(): () => number {
  // Each reading falls short of the truth, and least just after a tick.
  let origin = -Infinity;
  for (const end = performance.now() + 30; performance.now() < end;) {
    origin = Math.max(origin, Date.now() - performance.now());
  }
  return () => (origin + performance.now()) * 1000;
}
