// A process that follows a server for as long as a case lasts.

import { pause } from "../../src/base/waiting.ts";
import type { Cluster } from "../postgres/cluster.ts";

export class Follower implements AsyncDisposable {
  readonly child: Deno.ChildProcess;
  #log = "";
  #hasEnded = false;
  readonly #reading: Promise<unknown>;

  /** @param onOutput Sees its standard output as it comes. */
  constructor(
    [program, ...args]: readonly string[],
    onOutput: (bytes: Uint8Array) => void = () => {},
  ) {
    const child = this.child = new Deno.Command(program, { args, stdout: "piped", stderr: "piped" })
      .spawn();
    const read = async (
      stream: ReadableStream<Uint8Array>,
      take: (bytes: Uint8Array) => void,
    ): Promise<void> => {
      for await (const bytes of stream) take(bytes);
    };
    this.#reading = Promise.all([
      read(child.stdout, onOutput),
      read(child.stderr, (bytes) => this.#log += new TextDecoder().decode(bytes)),
      child.status.then(() => this.#hasEnded = true),
    ]);
  }

  /** For walsieve, and for pg_recvlogical with `--verbose`. */
  ready(): Promise<void> {
    return this.until(() => /is ready|streaming initiated/.test(this.#log));
  }

  async until(holds: () => unknown): Promise<void> {
    while (!await holds()) {
      if (this.#hasEnded) throw new Error(`It has ended:\n${this.#log}`);
      await pause(5);
    }
  }

  get residentBytes(): number {
    return Number(
      /VmRSS:\s*(\d+)/.exec(Deno.readTextFileSync(`/proc/${this.child.pid}/status`))![1],
    ) * 1024;
  }

  async [Symbol.asyncDispose](): Promise<void> {
    if (!this.#hasEnded) this.child.kill("SIGINT");
    await this.#reading;
  }
}

export function cpuSecondsOf(pid: number | string): number {
  const threads = Array.from(
    Deno.readDirSync(`/proc/${pid}/task`),
    ({ name }) => `/proc/${pid}/task/${name}`,
  );
  return threads.reduce(
    (sum, path) => sum + parseInt(Deno.readTextFileSync(`${path}/schedstat`)),
    0,
  ) / 1e9;
}

/** pg_recvlogical on a new slot, which lasts until the next is made. */
export async function recvlogical(
  server: Cluster,
  plugin: string,
  ...options: string[]
): Promise<string[]> {
  await dropSlots(server);
  await server.sql(`SELECT pg_create_logical_replication_slot('peer', '${plugin}')`);
  const program = `${server.bin}/pg_recvlogical`;
  return [
    program,
    "-d",
    server.conninfo(),
    "-S",
    "peer",
    "--start",
    "--verbose",
    "-f",
    "-",
    ...options,
  ];
}

async function dropSlots(server: Cluster): Promise<void> {
  await server.waitFor("SELECT NOT EXISTS (SELECT FROM pg_replication_slots WHERE active)");
  await server.sql("SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots");
}

/** The command of a daemon with a new state folder beside the server's data. */
export async function daemon(
  walsieve: readonly string[],
  command: string,
  server: Cluster,
  ...options: string[]
): Promise<string[]> {
  const state = `${server.folder}/state`;
  await dropSlots(server);
  await Deno.remove(state, { recursive: true }).catch(() => {});
  return [...walsieve, command, "--source", server.conninfo(), "--state", state, ...options];
}

export function shadowOptions({ bin }: Cluster): string[] {
  return ["--pg-bin", bin, "--pg-user", "nobody"];
}

export function percentile(values: readonly number[], share: number): number {
  return values.toSorted((a, b) =>
    a - b
  )[Math.min(values.length - 1, Math.floor(values.length * share))];
}
