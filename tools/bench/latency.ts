// From a commit to its line on standard output, at 1,000 transactions a second.
//
// A shared machine's speed drifts by more than the readers differ. So all are started and warmed up
// together, and then each runs briefly while the others and their walsenders are suspended.

import { formatTable } from "../../src/base/wording.ts";
import type { Cluster } from "../postgres/cluster.ts";
import { cpuSecondsOf, daemon, Follower, percentile, recvlogical } from "./follower.ts";
import type { Bench } from "./subjects.ts";
import { SCRIPTS, tick, tickingServer } from "./ticking.ts";

/** V8 goes on compiling for some 20,000 transactions, and a daemon runs for far longer. */
const WARM_UP = { seconds: 8, rate: 2500 };
const SAMPLE_SECONDS = 2;

/** All readers share one clock offset, so that its error is the same for each. */
const now = preciseClock();

/** What all rounds have found for one script. */
interface Sample {
  readonly delays: number[];
  /** The CPU time of the walsender, and of the reader. */
  readonly cpuSeconds: number[];
}

export async function benchLatency(bench: Bench): Promise<void> {
  const rows = [["Median", "99th", "Walsender", "Client", "Case"]];
  for (const way of ["TCP", "unix socket"]) {
    await using server = await tickingServer({ wal_sender_timeout: 0 });
    await using stack = new AsyncDisposableStack();
    const source = `${server.conninfo()} host=${way === "TCP" ? "127.0.0.1" : server.folder}`;
    const stream = (form: "source" | "executable"): Promise<string[]> =>
      daemon(
        bench[form],
        "stream",
        server,
        "--source",
        source,
        "--state",
        `${server.folder}/${form}`,
      );
    // pg_recvlogical's command is made last, since making a command drops the slots.
    const commands = Object.entries({
      "stream as executable": await stream("executable"),
      "stream from source": await stream("source"),
      pg_recvlogical: await recvlogical(server, "test_decoding", "-d", source),
    }).reverse();
    const readers: Reader[] = [];
    for (const [name, command] of commands) {
      readers.push(await stack.use(new Reader(name, server, command)).ready());
    }
    for (const script of SCRIPTS) await tick(server, WARM_UP.seconds, script, WARM_UP.rate);
    for (const reader of readers) await reader.suspend();
    for (let round = 0; round < bench.rounds; round++) {
      for (const reader of readers) await reader.takeTurn();
    }
    for (const [index, script] of SCRIPTS.entries()) {
      for (const { name, samples: { [index]: { delays, cpuSeconds } } } of readers) {
        rows.push([
          ...[0.5, 0.99].map((rank) => `${percentile(delays, rank).toFixed(0)} µs`),
          ...cpuSeconds.map((each) =>
            `${(100 * each / bench.rounds / SAMPLE_SECONDS).toFixed(1)}%`
          ),
          `${script}, ${way}, ${name}`,
        ]);
      }
    }
  }
  console.log(`Commit to line, and shares of a core\n${formatTable(rows)}`);
}

class Reader implements AsyncDisposable {
  readonly samples = SCRIPTS.map((): Sample => ({ delays: [], cpuSeconds: [0, 0] }));
  readonly #follower: Follower;
  #pids: number[] = [];
  #delays: number[] | undefined;
  /** The time in the last line. */
  #lastTime = "";

  constructor(readonly name: string, private readonly server: Cluster, command: string[]) {
    const decoder = new TextDecoder();
    let rest = "";
    this.#follower = new Follower(command, (bytes) => {
      const arrival = now();
      const text = rest + decoder.decode(bytes);
      const lines = text.slice(0, text.lastIndexOf("\n") + 1);
      rest = text.slice(lines.length);
      for (const [time] of lines.matchAll(/\d{16}/g)) {
        this.#delays?.push(arrival - Number(time));
        this.#lastTime = time;
      }
    });
  }

  async ready(): Promise<this> {
    await this.#follower.ready();
    const newest = "SELECT pid FROM pg_stat_replication ORDER BY backend_start DESC LIMIT 1";
    this.#pids = [Number(await this.server.sql(newest)), this.#follower.child.pid];
    return this;
  }

  /** Adds to the sample of each script. */
  async takeTurn(): Promise<void> {
    this.#signal("SIGCONT");
    await this.#catchUp();
    for (const [index, { delays, cpuSeconds }] of this.samples.entries()) {
      const before = this.#pids.map(cpuSecondsOf);
      this.#delays = delays;
      await tick(this.server, SAMPLE_SECONDS, SCRIPTS[index]);
      this.#delays = undefined;
      this.#pids.forEach((pid, at) => cpuSeconds[at] += cpuSecondsOf(pid) - before[at]);
    }
    await this.suspend();
  }

  /** A walsender that has sent everything holds no lock, so it is safe to suspend. */
  async suspend(): Promise<void> {
    await this.#catchUp();
    this.#signal("SIGSTOP");
  }

  async [Symbol.asyncDispose](): Promise<void> {
    this.#signal("SIGCONT");
    await this.#follower[Symbol.asyncDispose]();
  }

  async #catchUp(): Promise<void> {
    const time = `${Date.now()}000`;
    await this.server.sql(`INSERT INTO tick VALUES (${time})`);
    await this.#follower.until(() => this.#lastTime === time);
  }

  #signal(signal: Deno.Signal): void {
    for (const pid of this.#pids) Deno.kill(pid, signal);
  }
}

/** The time of day in microseconds, which `Date` has only to the millisecond. */
function preciseClock(): () => number {
  // `Date` rounds down, so its error is smallest just after it ticks.
  let origin = -Infinity;
  for (const end = performance.now() + 30; performance.now() < end;) {
    origin = Math.max(origin, Date.now() - performance.now());
  }
  return () => (origin + performance.now()) * 1000;
}
