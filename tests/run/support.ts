// Runs the daemons as processes, and says what their output should be in test_decoding's account.

import assert from "node:assert/strict";
import { existsSync, readdirSync, renameSync, statSync } from "node:fs";
import type { Status } from "../../src/run/status.ts";
import { clearShadow } from "../../src/destinations/shadow/shadow.ts";
import { until } from "../../tools/poll.ts";
import { Cluster, type ClusterOptions } from "../../tools/postgres/cluster.ts";
import { WALSIEVE, walsieve } from "../support/cli.ts";

export { until };

/** A daemon with a JSON log. Its standard output is left alone until it is asked for. */
export class Running implements AsyncDisposable {
  readonly child: Deno.ChildProcess;
  log = "";
  code: number | undefined;
  readonly exited: Promise<number>;

  constructor(args: string[], program = WALSIEVE, env: Record<string, string> = {}) {
    const child = this.child = new Deno.Command(program[0], {
      args: [...program.slice(1), ...args, "--log-format", "json"],
      env,
      stdin: "null",
      stdout: "piped",
      stderr: "piped",
    }).spawn();
    this.exited = (async () => {
      for await (const text of child.stderr.pipeThrough(new TextDecoderStream())) {
        this.log += text;
      }
      return this.code = (await child.status).code;
    })();
  }

  get entries() {
    assert.doesNotMatch(this.log, /^[^{\n]/m);
    return this.log.split("\n").slice(0, -1).map((line) => JSON.parse(line));
  }

  /** Waits for the nth entry with this event or code. */
  async sees(name: string, count = 1) {
    const found = () => this.entries.filter(({ event, code }) => (event ?? code) === name);
    await until(
      () => `${name}\n${this.log}`,
      () => found().length >= count || this.code !== undefined,
    );
    assert(found().length >= count, `It exited without ${name}:\n${this.log}`);
    return found()[count - 1];
  }

  /** Waits until something holds, which needs the daemon to be alive. */
  async reaches(what: string, holds: () => unknown) {
    await until(() => `${what}\n${this.log}`, () => {
      assert.equal(this.code, undefined, this.log);
      return holds();
    });
  }

  /** Waits until the daemon has published its status so many more times, which it does each second. */
  async publishes(state: string, count: number) {
    const stamp = () => statSync(`${state}/status`, { throwIfNoEntry: false })?.mtimeMs;
    for (let seen = 0; seen < count; seen++) {
      const last = stamp();
      await this.reaches("a new status", () => stamp() !== last);
    }
  }

  async stop() {
    this.child.kill("SIGTERM");
    assert.equal(await this.exited, 0, this.log);
  }

  async kill() {
    if (this.code === undefined) this.child.kill("SIGKILL");
    await this.exited;
  }

  async [Symbol.asyncDispose]() {
    await this.kill().catch(() => {});
    if (!this.child.stdout.locked) await this.child.stdout.cancel();
  }
}

/** A source with a table `t`, a test_decoding slot, and places for a state and an output. */
export class Site implements AsyncDisposable {
  state: string;
  readonly file: string;
  /** What `--source` is given. */
  conninfo: string;

  constructor(readonly cluster: Cluster) {
    this.state = `${cluster.folder}/state`;
    this.file = `${cluster.folder}/out.tsv`;
    this.conninfo = cluster.conninfo();
  }

  static async create(major: number, options: ClusterOptions = {}) {
    const cluster = await Cluster.create(major, options);
    await cluster.sql("CREATE TABLE t (id int PRIMARY KEY, body text)");
    return new Site(cluster);
  }

  sql(script: string) {
    return this.cluster.sql(script);
  }

  args(command: string, ...more: string[]) {
    return [command, "--source", this.conninfo, "--state", this.state, ...more];
  }

  /** Starts to stream to the file. */
  start(...more: string[]) {
    return new Running(this.args("stream", "--file", this.file, ...more));
  }

  /** Streams to the file up to now. */
  attempt(...more: string[]) {
    return walsieve(this.args("stream", "--file", this.file, "--endpos", "now", ...more));
  }

  async catchUp(...more: string[]) {
    const { code, stderr } = await this.attempt(...more);
    assert.equal(code, 0, stderr);
    return stderr;
  }

  /** The ids in the lines of a file, in order. */
  ids(path = this.file) {
    return existsSync(path) ? idsIn(Deno.readTextFileSync(path)) : [];
  }

  async status() {
    const { code, stdout, stderr } = await walsieve(["status", "--state", this.state, "--json"]);
    assert.equal(code, 0, stderr);
    return JSON.parse(stdout);
  }

  /** What a daemon last said of itself, which outlasts it. */
  get published(): Status {
    return JSON.parse(Deno.readTextFileSync(`${this.state}/status`));
  }

  /** Kills the shadow's server, and waits until the daemon has another open. */
  async crashShadow(daemon: Running) {
    await daemon.reaches("an open shadow", () => this.published.shadow?.state === "ready");
    const { pid } = this.published.shadow!;
    Deno.kill(pid!, "SIGKILL");
    await daemon.reaches("a new shadow", () => {
      const { shadow } = this.published;
      return shadow?.state === "ready" && shadow.pid !== pid;
    });
  }

  async [Symbol.asyncDispose]() {
    await clearShadow(`${this.state}/shadow`);
    await this.cluster[Symbol.asyncDispose]();
  }
}

export function idsIn(text: string) {
  return Array.from(text.matchAll(/\tid\t(\d+)/g), ([, id]) => Number(id));
}

export function range(first: number, last: number) {
  return Array.from({ length: last - first + 1 }, (_, index) => first + index);
}

/** A streaming standby of a cluster. */
export async function standbyOf(primary: Cluster) {
  const standby = await primary.backup(["-R"]);
  await standby.start();
  return standby;
}

export async function replayed(primary: Cluster, standby: Cluster) {
  const lsn = await primary.sql("SELECT pg_current_wal_flush_lsn()");
  await standby.waitFor(`SELECT pg_last_wal_replay_lsn() >= '${lsn}'`);
}

export const ORACLE = "SELECT pg_create_logical_replication_slot('oracle', 'test_decoding')";

/**
 * A rewrite of a mapped catalog takes effect just before its commit. After a crash between the two,
 * logical decoding ignores the files that say where rows have moved, and so loses columns that a
 * transaction added. A file's name ends with the rewrite's xid, and 2 always counts as committed.
 */
function honourLostRewrites(cluster: Cluster) {
  const folder = `${cluster.data}/pg_logical/mappings`;
  for (const name of readdirSync(folder)) {
    renameSync(`${folder}/${name}`, `${folder}/${name.replace(/\w+$/, "2")}`);
  }
}

/** What the slot `oracle` has, as deltaflood lines. Values must need no escapes. */
export async function account(cluster: Cluster, upTo?: string) {
  honourLostRewrites(cluster);
  const text = await cluster.sql(
    `SELECT data FROM pg_logical_slot_peek_changes('oracle', ${upTo ? `'${upTo}'` : "NULL"}, NULL)`,
  );
  let xid = "";
  return text.split("\n").flatMap((line) => {
    if (line.startsWith("BEGIN")) xid = line.slice(6);
    const [, table, action, rest] = /^table \w+\.(\w+): (INSERT|UPDATE|DELETE):(.*)/.exec(line) ??
      [];
    if (!table) return [];
    const fields = Array.from(rest.matchAll(/ (\w+)\[[^\]]+\]:(?:'([^']*)'|(\S+))/g))
      .filter(([, , , bare]) => bare !== "null" && bare !== "unchanged-toast-datum")
      .map(([, name, quoted, bare]) => `\t${name}\t${quoted ?? bare}`);
    return `_table\t${table}\t_xid\t${xid}\t_action\t${action.toLowerCase()}${fields.join("")}`;
  });
}

export function assertLines(text: string, expected: string[]) {
  const lines = text.split("\n");
  assert.equal(lines.pop(), "", "the last line is whole");
  for (const [index, line] of expected.entries()) assert.equal(lines[index], line, `line ${index}`);
  assert.equal(lines.length, expected.length);
}
