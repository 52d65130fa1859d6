// The one `walsieve stream` of a soak, through all its kills, and what its log says.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync } from "node:fs";
import { createInterface } from "node:readline";
import { type Lsn, parseLsn } from "../../src/wal/lsn.ts";
import type { Ends } from "../clickhouse/comparison.ts";
import { run, type RunResult } from "../process.ts";
import { WALSIEVE } from "../regress/walsieve.ts";
import type { Tally } from "./tally.ts";

const [PROGRAM, ...FIRST_ARGS] = WALSIEVE;

interface Status {
  readonly pid?: number;
  readonly lag_seconds?: number;
  readonly durable_lsn?: string;
  readonly tables?: readonly { readonly phase: string }[];
}

export class Stream implements AsyncDisposable {
  readonly state: string;
  /** Whether its log has announced a load, and not yet the end of it. */
  isLoading = false;
  #child: ReturnType<typeof spawn>;

  constructor(readonly ends: Ends, readonly tally: Tally) {
    this.state = `${ends.cluster.folder}/state`;
    this.#child = this.#start();
  }

  get lagSeconds(): number {
    return this.#status.lag_seconds ?? 0;
  }

  /** Whether this process has saved its cursor at `lsn` or later, with every table streaming. */
  isWholeAt(lsn: Lsn): boolean {
    const { pid, durable_lsn = "0/0", tables } = this.#status;
    return pid === this.#child.pid && parseLsn(durable_lsn)! >= lsn &&
      (tables?.every(({ phase }) => phase === "streaming") ?? false);
  }

  /** Throws if the process has exited by itself. */
  requireAlive(): void {
    const { killed } = this.#child;
    if (!killed && this.#end !== null) throw new Error(`walsieve has exited with ${this.#end}`);
  }

  async killAndStart(): Promise<void> {
    this.requireAlive();
    this.tally.record("faults", this.isLoading ? "kill -9 during a load" : "kill -9");
    await this[Symbol.asyncDispose]();
    this.isLoading = false;
    this.#child = this.#start();
  }

  /** Runs another of walsieve's commands on the stream's state. */
  command(...args: string[]): Promise<RunResult> {
    return run(PROGRAM, [...FIRST_ARGS, ...args, "--state", this.state], { check: false });
  }

  async [Symbol.asyncDispose](): Promise<void> {
    if (this.#end === null && this.#child.kill("SIGKILL")) await once(this.#child, "exit");
  }

  get #end(): number | string | null {
    return this.#child.exitCode ?? this.#child.signalCode;
  }

  get #status(): Status {
    const path = `${this.state}/status`;
    return existsSync(path) ? JSON.parse(Deno.readTextFileSync(path)) : {};
  }

  #start(): ReturnType<typeof spawn> {
    const { cluster, engine, database } = this.ends;
    const child = spawn(PROGRAM, [
      ...[...FIRST_ARGS, "stream", "--state", this.state, "--log-format", "json"],
      ...["--source", cluster.conninfo(), "--clickhouse", engine.url(database)],
    ], { stdio: ["ignore", "ignore", "pipe"] });
    createInterface({ input: child.stderr }).on("line", (line) => this.#read(line));
    return child;
  }

  #read(line: string): void {
    const { event, code, message } = /^{.*}$/.test(line)
      ? JSON.parse(line)
      : { event: "other", message: line };
    this.tally.note(`walsieve: ${code ?? event}: ${message}`);
    if (event === "load" || event === "loaded") this.isLoading = event === "load";
    if (event === "reload" || code === "TABLE_SET_ASIDE") this.tally.count("reloads", message);
    else if (code) this.tally.count("warnings", code);
  }
}
