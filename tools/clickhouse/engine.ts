// A throwaway ClickHouse for tests and benchmarks: the real engine, in a child process.

import { fromRoot } from "../root.ts";
import { makeServerFolder } from "../scratch.ts";
import { ensureChdb } from "./install.ts";

/** A fault for the front to answer with. */
export interface Injection {
  /** `error` has status 500, `late error` 200, and `unavailable` is a proxy's 503. */
  kind: "error" | "late error" | "unavailable" | "silence";
  /** ClickHouse's number for an error. */
  code?: number;
  /** A regular expression for the statements that it concerns. The default is all. */
  match?: string;
  /** How many of those pass first, and how many then fail. The defaults are 0 and 1. */
  skip?: number;
  times?: number;
  /** Whether the statement takes effect all the same. */
  isApplied?: boolean;
}

export class Engine implements AsyncDisposable {
  readonly folder: string = makeServerFolder("ch-");
  port = 0;
  #child: Deno.ChildProcess | undefined;

  static async create(): Promise<Engine> {
    const engine = new Engine();
    await engine.start();
    return engine;
  }

  /** What `--clickhouse` is given. */
  url(database: string): string {
    return `http://127.0.0.1:${this.port}/${encodeURIComponent(database)}`;
  }

  /** After a {@link kill}, it comes back on the same port with the same data. */
  async start(): Promise<void> {
    const front = [fromRoot("tools/clickhouse/front.ts"), await ensureChdb(), this.folder];
    const flags = ["-A", "--no-check", "--no-config", "--no-lock", "--unstable-no-legacy-abort"];
    const child = this.#child = new Deno.Command(Deno.execPath(), {
      args: ["run", ...flags, ...front, String(this.port)],
      cwd: this.folder,
      stdin: "piped",
      stdout: "piped",
    }).spawn();
    const reader = child.stdout.getReader();
    const { value } = await reader.read();
    await reader.cancel();
    if (!value) throw new Error("The ClickHouse engine did not start");
    this.port = Number(new TextDecoder().decode(value));
  }

  async kill(): Promise<void> {
    const child = this.#child;
    this.#child = undefined;
    await child?.stdin.close().catch(() => {});
    await child?.status;
  }

  /** Runs one statement, which meets no injected fault. The last newline is left off. */
  async sql(statement: string, format = "TabSeparated"): Promise<string> {
    const response = await fetch(`http://127.0.0.1:${this.port}/?default_format=${format}`, {
      method: "POST",
      headers: { "x-no-faults": "1" },
      body: statement,
    });
    const text = await response.text();
    if (!response.ok) throw new Error(`${statement}\n${text}`);
    return text.replace(/\n$/, "");
  }

  /** Replaces the faults that are to come. */
  async inject(...injections: Injection[]): Promise<void> {
    await this.#faults({ method: "PUT", body: JSON.stringify(injections) });
  }

  /** How many faults there have been since {@link inject}, and the latest statements that ran. */
  history(): Promise<{ injected: number; statements: string[] }> {
    return this.#faults({});
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await this.kill();
    await Deno.remove(this.folder, { recursive: true });
  }

  async #faults(request: RequestInit): ReturnType<Engine["history"]> {
    return await (await fetch(`http://127.0.0.1:${this.port}/faults`, request)).json();
  }
}
