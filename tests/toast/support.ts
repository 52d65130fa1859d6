// Runs `stream --toast shadow` on a source whose triggers note the md5 of every value that it writes.

import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { existsSync } from "node:fs";
import { readStatus } from "../../src/commands/status.ts";
import type { ShadowToastStatus as ToastStatus } from "../../src/destinations/shadow/monitor.ts";
import { cursorIn } from "../../src/run/state_folder.ts";
import type { ReaderName } from "../../src/destinations/shadow/toast/stage.ts";
import { clearShadow } from "../../src/destinations/shadow/shadow.ts";
import { findSockets, shadowUrl } from "../../src/destinations/shadow/sockets.ts";
import { connect } from "../../src/pg/connection.ts";
import { parseLsn } from "../../src/wal/lsn.ts";
import { Cluster, type ClusterOptions } from "../../tools/postgres/cluster.ts";
import { fromRoot } from "../../tools/root.ts";
import { SERVER_ONLY_MAJOR } from "../../tools/postgres/server_only.ts";
import { shareOf } from "../../tools/rotation.ts";
import { levelFor, withLevel } from "../destinations/levels.ts";
import { Running, Site } from "../run/support.ts";
import { WALSIEVE } from "../support/cli.ts";
import { majors } from "../support/majors.ts";
import type { Fault } from "./faulty_main.ts";
import { builtModule } from "./module_support.ts";

export interface Setting {
  readonly major: number;
  readonly reader: ReaderName;
}

const READERS = ["sql", "module"] as const;

/**
 * Makes what registers a file's tests. Each runs on one major with one reader, unless all combinations
 * run. The commit and `offset` choose the first pair, and each further test takes the next.
 */
export function spreadFrom(offset: number) {
  const pairs = [0, 1].flatMap((round) =>
    majors.map((major, index) => ({ major, reader: READERS[(index + round) % 2] }))
  ).filter(({ major, reader }) => major !== SERVER_ONLY_MAJOR || reader === "sql");
  return (
    name: string,
    body: (setting: Setting, test: Deno.TestContext) => Promise<void>,
    only?: ReaderName,
  ) => {
    const fit = pairs.filter(({ reader }) => reader === (only ?? reader));
    // A build with no headers can have no module.
    for (const setting of fit.length > 0 ? shareOf("major and reader", fit, offset++) : []) {
      const title = `${name} (PostgreSQL ${setting.major}, ${setting.reader})`;
      Deno.test(title, (test) => body(setting, test));
    }
  };
}

/** `big(500)` is 16 kB that stays as it is. `squeezable(500)` is 128 kB, out of line once compressed. */
const SCHEMA = `
  CREATE FUNCTION big(k int, salt text DEFAULT '') RETURNS text LANGUAGE sql
    AS $$ SELECT string_agg(md5(g || '/' || salt), '') FROM generate_series(1, k) g $$;
  CREATE FUNCTION squeezable(k int, salt text DEFAULT '') RETURNS text LANGUAGE sql
    AS $$ SELECT string_agg(repeat(md5(g || '/' || salt), 8), '') FROM generate_series(1, k) g $$;
  CREATE TABLE seen (serial bigserial PRIMARY KEY, line text);
  CREATE TABLE mark (number int);
  CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql SET extra_float_digits = 1 AS $$ BEGIN
    INSERT INTO public.seen (line) VALUES
      (concat_ws(' ', TG_TABLE_NAME, NEW.id, lower(TG_OP), NEW.n, coalesce(md5(NEW.body::text), 'NULL')));
    RETURN NULL;
  END $$;`;

export const watch = (name: string) =>
  `CREATE TRIGGER note AFTER INSERT OR UPDATE ON ${name} FOR EACH ROW EXECUTE FUNCTION public.note();`;

export const table = (name = "t", more = "") =>
  `CREATE TABLE ${name} (id int PRIMARY KEY, n int, body text) ${more}; ${watch(name)}`;

/** Rows of 16 kB, each with a value of its own. */
export const rows = (first: number, last = first, name = "t") =>
  `INSERT INTO ${name} SELECT g, 0, big(500, '${name}' || g) FROM generate_series(${first}, ${last}) g;`;

/** The source's triggers, which `compare` goes by, do not fire for the rows of a rewrite. */
export const NO_REWRITES = ["-o", "include-rewrites=off"];

export const TOUCH = "UPDATE t SET n = n + 1;";

/** For tests that read the source's WAL again. */
export const KEEPS_WAL = { settings: { wal_keep_size: "512MB" } };

export const md5 = (text: string) => createHash("md5").update(text).digest("hex");

export type Counts = Partial<Record<keyof ToastStatus, number>>;

/** A run with injected faults. At the end of its scope, the test fails unless each has fired. */
class FaultyRun extends Running {
  constructor(args: string[], readonly faults: readonly Fault[], faultLsn: string) {
    const program = WALSIEVE.with(-1, fromRoot("tests/toast/faulty_main.ts"));
    super(args, program, { FAULTS: JSON.stringify(faults), FAULT_LSN: faultLsn });
  }

  /** What a fault has logged each time that it fired. */
  firings(fault: Fault) {
    return this.entries.filter(({ event }) => event === `fault: ${fault}`);
  }

  override async [Symbol.asyncDispose]() {
    await super[Symbol.asyncDispose]();
    for (const fault of this.faults) {
      assert(this.firings(fault).length > 0, `"${fault}" never fired:\n${this.log}`);
    }
  }
}

export class ToastSite extends Site {
  /** How much of the file, and of the source's notes, has been compared. */
  #compared = { bytes: 0, serial: 0 };
  #marks = 0;
  /** Where scripts run, and as whom. */
  writer: { cluster: Cluster; user: string };

  private constructor(
    cluster: Cluster,
    /** What every run is given. */
    public flags: string[],
    public database: string,
  ) {
    super(cluster);
    this.conninfo = cluster.conninfo(database);
    this.writer = { cluster, user: "postgres" };
  }

  /** What `script` writes predates the stream. */
  static async with(
    { major, reader }: Setting,
    script: string,
    { createDatabase, ...options }: ClusterOptions & { createDatabase?: string } = {},
  ) {
    const module = reader === "module" ? ["--toast-module", await builtModule(major)] : [];
    const cluster = await Cluster.create(major, withLevel(major, options));
    const flags = ["--toast", "shadow", "--toast-reader", reader, ...module, ...hostFlags(cluster)];
    const site = new ToastSite(cluster, flags, "shop");
    try {
      await cluster.sql(`CREATE DATABASE shop ${createDatabase ?? ""}`);
      await site.sql(`${SCHEMA} ${script}; TRUNCATE public.seen`);
      return site;
    } catch (error) {
      await site[Symbol.asyncDispose]();
      throw error;
    }
  }

  override sql(script: string) {
    const { cluster, user } = this.writer;
    return cluster.sql(script, `dbname=${this.database} user=${user} client_encoding=UTF8`);
  }

  /** Lists the source's records from an LSN on. It must have kept that WAL. */
  async waldump(fromLsn: string, ...more: string[]) {
    const args = ["-p", `${this.cluster.data}/pg_wal`, "-s", fromLsn, ...more];
    const { stdout } = await this.cluster.tool("pg_waldump", args, { check: false });
    const lines = stdout.matchAll(/^rmgr: (\S+).*?\/ *(\d+), tx: .*? lsn: (\S+), .*desc: (.*)/gm);
    return Array.from(lines, ([, rmgr, length, lsn, text]) => (
      { rmgr, length: Number(length), lsn: parseLsn(lsn)!, text }
    ));
  }

  /** Where a table's TOAST heap and its index lie in a data folder. */
  async toastFiles(name = "t") {
    const paths = await this.sql(
      `SELECT pg_relation_filepath(indrelid), pg_relation_filepath(indexrelid)
      FROM pg_index JOIN pg_class c ON indrelid = reltoastrelid WHERE c.oid = '${name}'::regclass`,
    );
    return paths.split("|");
  }

  /** Waits until the shadow has replayed all that the source has written. */
  async replayed(daemon: Running) {
    const lsn = await this.lsn();
    await this.drain(daemon);
    const query = `SELECT pg_last_wal_replay_lsn() > '${lsn}'`;
    await daemon.reaches("replay", async () => await this.shadowSql(query) === "t");
  }

  override start(...more: string[]) {
    return super.start(...this.flags, ...more);
  }

  override attempt(...more: string[]) {
    return super.attempt(...this.flags, ...more);
  }

  /** Starts a run that has the faults of faulty_main.ts. */
  startWith(faults: readonly Fault[], faultLsn = "0/0", ...more: string[]) {
    const args = this.args("stream", "--file", this.file, ...this.flags, ...more);
    return new FaultyRun(args, faults, faultLsn);
  }

  /** Expects a run to stop with this error, and to write nothing. */
  async refuses(error: RegExp, ...more: string[]) {
    const before = this.#size;
    const { code, stderr } = await this.attempt(...more);
    assert.match(stderr, error);
    assert.deepEqual([code, this.#size], [1, before]);
  }

  lsn() {
    return this.sql("SELECT pg_current_wal_insert_lsn()");
  }

  get progress() {
    return cursorIn(this.state)!.progress!;
  }

  /** It holds for a shadow that a killed run has left, too. */
  get shadowUrl() {
    return shadowUrl(findSockets(`${this.state}/shadow`), "postgres", this.database);
  }

  /** Ends the delay that a fault has put on the shadow's replay. */
  hurryShadow() {
    const path = `${this.state}/shadow/config/postgresql.conf`;
    Deno.writeTextFileSync(path, "recovery_min_apply_delay = 0\n", { append: true });
    Deno.kill(this.published.shadow!.pid!, "SIGHUP");
  }

  async shadowSql(query: string) {
    const connection = await connect(this.shadowUrl);
    try {
      return (await connection.query(query)).map((row) => row.join("|")).join("\n");
    } finally {
      await connection.close();
    }
  }

  /** Writes a row that shows when a daemon has printed all before it, and waits for that. */
  async drain(daemon: Running) {
    await this.sql(`INSERT INTO public.mark VALUES (${++this.#marks})`);
    const line = new RegExp(`\tnumber\t${this.#marks}\n`);
    await daemon.reaches("the mark", () => line.test(this.#read(Math.max(0, this.#size - 200))));
  }

  /** Drains a daemon, and returns its counters once they take in all that. */
  async counts(daemon: Running) {
    const lsn = parseLsn(await this.lsn())!;
    await this.drain(daemon);
    await daemon.reaches("the status", () => parseLsn(this.published.read_lsn!)! > lsn);
    return this.published.toast as unknown as Required<Counts>;
  }

  /** The new rows in the file since the last call, as objects. */
  takeRows() {
    const text = this.#read(this.#compared.bytes);
    this.#compared.bytes += new TextEncoder().encode(text).length;
    const lines = text.split("\n");
    assert.equal(lines.pop(), "", "the last line is whole");
    return lines.map((line) => {
      const fields = line.split("\t");
      const names = fields.filter((_, index) => index % 2 === 0);
      return Object.fromEntries(names.map((name, index) => [name, fields[2 * index + 1]]));
    }).filter(({ _table }) => _table !== "seen" && _table !== "mark");
  }

  /** Each insert and update since the last call is in the file once, in order, with its value. */
  async compare() {
    const found = this.takeRows();
    const printed = found.filter(({ _action }) => /insert|update/.test(_action)).map((row) =>
      [row._table, row.id, row._action, row.n, row.body === undefined ? "NULL" : md5(row.body)]
        .join(" ")
    );
    const notes = (await this.sql(
      `SELECT serial, line FROM public.seen WHERE serial > ${this.#compared.serial} ORDER BY 1`,
    )).split("\n").filter(Boolean).map((note) => note.split("|"));
    assert(notes.length > 0, "the source has written nothing");
    this.#compared.serial = Number(notes.at(-1)![0]);
    assert.deepEqual(byRow(printed), byRow(notes.map(([, line]) => line)));
    return found;
  }

  async assertFenced() {
    const { toast_reclaim_lsn, resume_safe_lsn } = (await readStatus(this.state)).toast!;
    const isSafe = parseLsn(toast_reclaim_lsn)! <= parseLsn(resume_safe_lsn)!;
    assert(isSafe, `reclaimed to ${toast_reclaim_lsn}, safe to ${resume_safe_lsn}`);
  }

  /** A daemon that was killed leaves its shadow running. */
  override async [Symbol.asyncDispose]() {
    await clearShadow(`${this.state}/shadow`);
    await super[Symbol.asyncDispose]();
  }

  get #size() {
    return existsSync(this.file) ? Deno.statSync(this.file).size : 0;
  }

  #read(from: number) {
    const bytes = new Uint8Array(this.#size - from);
    if (bytes.length === 0) return "";
    using file = Deno.openSync(this.file);
    file.seekSync(from, Deno.SeekMode.Start);
    for (let at = 0; at < bytes.length;) at += file.readSync(bytes.subarray(at))!;
    return new TextDecoder().decode(bytes);
  }
}

export function hostFlags({ bin }: Cluster) {
  return ["--pg-bin", bin, ...Deno.uid() === 0 ? ["--pg-user", "nobody"] : []];
}

/** Transactions may commit in another order than they wrote in, but not those of one row. */
function byRow(lines: string[]) {
  return Object.groupBy(lines, (line) => line.split(" ", 2).join(" "));
}

/** Does work while a process is suspended, so that it finds all of that in the WAL at once. */
export async function suspending(pids: readonly number[], work: () => Promise<unknown>) {
  for (const pid of pids) Deno.kill(pid, "SIGSTOP");
  try {
    await work();
  } finally {
    for (const pid of pids) Deno.kill(pid, "SIGCONT");
  }
}

export interface Case {
  readonly name: string;
  /** Runs before the stream starts, once the case's own table `t` has rows 1 and 2. */
  readonly before?: string;
  /** Runs while the daemon is suspended. */
  readonly work: string;
  /** By how much counters must rise: exactly, or at all. */
  readonly counts?: Counts;
  /** In place of `counts`, at wal_level=replica. */
  readonly replicaCounts?: Counts;
  readonly rising?: readonly (keyof Counts)[];
}

/** Runs cases through one daemon, each in a schema of its own. */
export async function runCases(
  setting: Setting,
  test: Deno.TestContext,
  cases: readonly Case[],
  ...flags: string[]
) {
  const enter = (index: number) => `SET search_path = case_${index}, public;`;
  const script = cases.map(({ before = "" }, index) =>
    `CREATE SCHEMA case_${index}; ${enter(index)} ${table()} ${rows(1, 2)} ${before};`
  );
  await using site = await ToastSite.with(setting, script.join("\n"));
  // Every schema has a table `t`.
  await using daemon = site.start("-o", "full-name", ...NO_REWRITES, ...flags);
  await daemon.sees("ready");
  let after = await site.counts(daemon);
  const isReplica = levelFor(setting.major) === "replica";
  for (const [index, { name, work, rising = [], ...expected }] of cases.entries()) {
    const counts = (isReplica && expected.replicaCounts) || expected.counts || {};
    await test.step(name, async () => {
      assert.equal(daemon.code, undefined, daemon.log);
      const before = after;
      await suspending([daemon.child.pid], () => site.sql(enter(index) + work));
      after = await site.counts(daemon);
      await site.compare();
      const rise = (name: string) => after[name as keyof Counts] - before[name as keyof Counts];
      assert.deepEqual(Object.fromEntries(Object.keys(counts).map((n) => [n, rise(n)])), counts);
      for (const name of rising) assert(rise(name) > 0, `${name} has not risen`);
    });
  }
  await daemon.stop();
  await site.assertFenced();
  assert.doesNotMatch(daemon.log, /VALUE_UNCHANGED|SHADOW_RESTART/);
  assert.equal(after.fetch_errors, 0);
}
