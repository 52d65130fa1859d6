// A throwaway PostgreSQL cluster for tests, fixtures and benchmarks.

import { existsSync } from "node:fs";
import { until } from "../poll.ts";
import { run, type RunOptions, type RunResult } from "../process.ts";
import { makeServerFolder } from "../scratch.ts";
import { ensurePostgres } from "./install.ts";
import { backUpOnServer } from "./server_backup.ts";

export type ServerSettings = Record<string, string | number>;

export interface ClusterOptions {
  /** The WAL segment size. The default of 1 MB makes records cross segments often. */
  segmentMegabytes?: number;
  /** Whether finished segments are copied to {@link Cluster.archive}. */
  archive?: boolean;
  settings?: ServerSettings;
  /** Whether pages have checksums, as they do by default. */
  hasChecksums?: boolean;
  initdbArgs?: string[];
  /** The `bin` folder of another build of this major, such as one with an extension. */
  bin?: string;
  /** Runs after initdb and before the first start, for `pg_resetwal` or certificates. */
  beforeStart?: (cluster: Cluster) => Promise<unknown>;
}

const DEFAULT_SETTINGS: ServerSettings = {
  listen_addresses: "",
  fsync: "off",
  autovacuum: "off",
  shared_buffers: "32MB",
  max_prepared_transactions: 10,
  wal_level: "logical",
  TimeZone: "UTC",
};

/** PostgreSQL refuses to run as root, so root runs it as `nobody`. */
const OWNER = Deno.uid() === 0 ? { uid: 65534, gid: 65534 } : {};

/** The folder of the one cluster that is a copy of a template. A second needs another identifier. */
let copied: string | undefined;

/** Listens only on a socket in its own folder, unless its settings say otherwise. */
export class Cluster implements AsyncDisposable {
  /** Holds the data folder, the archive, the log and the socket; free for scratch files too. */
  readonly folder: string = makeServerFolder("pg-");
  readonly data = `${this.folder}/data`;
  readonly archive = `${this.folder}/archive`;
  port = 5432;

  /** Makes a cluster with no data folder yet, to be filled from a backup. */
  constructor(readonly major: number, readonly bin: string) {
    Deno.mkdirSync(this.archive);
    this.own(this.folder);
    this.own(this.archive);
  }

  /** Runs initdb with checksums on and starts the server. */
  static async create(major: number, options: ClusterOptions = {}): Promise<Cluster> {
    const cluster = new Cluster(major, options.bin ?? await ensurePostgres(major));
    try {
      await cluster.#initialize(options);
      if (options.hasChecksums === false && cluster.has("pg_checksums")) {
        await cluster.tool("pg_checksums", ["--disable", "--no-sync", cluster.data]);
      }
      cluster.configure({ ...DEFAULT_SETTINGS, ...options.settings });
      if (options.archive) {
        cluster.configure({ archive_mode: "on", archive_command: "cp %p ../archive/%f" });
      }
      await options.beforeStart?.(cluster);
      await cluster.start();
      return cluster;
    } catch (error) {
      await cluster[Symbol.asyncDispose]();
      throw error;
    }
  }

  /** A libpq connection string for the superuser. */
  conninfo(database = "postgres"): string {
    return `host=${this.folder} port=${this.port} user=postgres dbname=${database}`;
  }

  /** Gives a file or folder to the user that the server runs as. */
  own(path: string): void {
    if (OWNER.uid !== undefined) Deno.chownSync(path, OWNER.uid, OWNER.gid);
  }

  /** Appends settings, which take effect at the next start or reload. */
  configure(settings: ServerSettings): void {
    this.port = Number(settings.port ?? this.port);
    const lines = Object.entries({ ...settings, unix_socket_directories: this.folder })
      .map(([name, value]) => `${name} = '${String(value).replaceAll("'", "''")}'\n`);
    Deno.writeTextFileSync(`${this.data}/postgresql.conf`, lines.join(""), { append: true });
  }

  /** Whether this build has one of PostgreSQL's programs. See server_only.ts. */
  has(program: string): boolean {
    return existsSync(`${this.bin}/${program}`);
  }

  /** Runs one of PostgreSQL's programs as the server's user, pointed at this cluster. */
  tool(name: string, args: string[], options: RunOptions = {}): Promise<RunResult> {
    return this.asOwner(`${this.bin}/${name}`, args, options);
  }

  /** Runs any program in the same way. */
  asOwner(program: string, args: string[], options: RunOptions = {}): Promise<RunResult> {
    const env = {
      PGHOST: this.folder,
      PGPORT: String(this.port),
      PGUSER: "postgres",
      PGDATABASE: "postgres",
      HOME: this.folder,
      ...options.env,
    };
    return run(program, args, { cwd: this.folder, ...OWNER, ...options, env });
  }

  /** Runs a psql script, stopping at the first error, and returns its rows with `|` between values. */
  async sql(script: string, database = "postgres"): Promise<string> {
    const args = ["-XAtq", "-v", "ON_ERROR_STOP=1", "-d", database];
    return (await this.tool("psql", args, { input: script })).stdout.replace(/\n$/, "");
  }

  async start(): Promise<void> {
    const args = ["-D", this.data, "-l", `${this.folder}/log`, "-w", "-t", "120", "start"];
    if ((await this.tool("pg_ctl", args, { check: false })).code !== 0) {
      throw new Error(`PostgreSQL ${this.major} did not start:\n${this.log().slice(-3000)}`);
    }
  }

  /** `immediate` is a crash: WAL that is still in buffers is lost. */
  async stop(mode: "fast" | "immediate" = "fast"): Promise<void> {
    await this.tool("pg_ctl", ["-D", this.data, "-m", mode, "-w", "stop"]);
  }

  /** Needs no session, which a standby cannot give if its primary died with a catalog locked. */
  async promote(): Promise<void> {
    await this.tool("pg_ctl", ["-D", this.data, "-w", "-t", "120", "promote"]);
  }

  log(): string {
    return Deno.readTextFileSync(`${this.folder}/log`);
  }

  /** Polls until a query returns true. */
  waitFor(query: string, database = "postgres"): Promise<void> {
    const explain = (): string => `${query}\n${this.log().slice(-3000)}`;
    return until(explain, async () => await this.sql(query, database) === "t");
  }

  /** Ends the current segment and waits until it is archived. Returns the LSN after its last record. */
  async switchWal(): Promise<string> {
    const lsn = await this.sql("SELECT pg_switch_wal()");
    await this.waitFor(
      "SELECT NOT EXISTS (SELECT FROM pg_ls_archive_statusdir() WHERE name LIKE '%.ready')",
    );
    return lsn;
  }

  /** Takes a plain base backup, with its WAL, as the data folder of a new, stopped cluster. */
  async backup(args: string[] = []): Promise<Cluster> {
    const copy = new Cluster(this.major, this.bin);
    if (this.has("pg_basebackup")) {
      await this.tool("pg_basebackup", ["-D", copy.data, "-c", "fast", "--no-sync", ...args]);
    } else await backUpOnServer(this, copy, args);
    copy.configure({ port: this.port });
    return copy;
  }

  async [Symbol.asyncDispose](): Promise<void> {
    if (existsSync(`${this.data}/postmaster.pid`)) await this.stop("immediate").catch(() => {});
    await Deno.remove(this.folder, { recursive: true });
    if (copied === this.folder) copied = undefined;
  }

  /** Copying a data folder is much quicker than initdb, so a test run keeps its first of each kind. */
  async #initialize(options: ClusterOptions): Promise<void> {
    const { segmentMegabytes = 1, bin } = options;
    const initdbArgs = options.hasChecksums === false && !this.has("pg_checksums")
      ? [...options.initdbArgs ?? [], "--no-data-checksums"]
      : options.initdbArgs;
    const scratch = Deno.env.get("WALSIEVE_SCRATCH");
    const template = `${scratch}/template-${this.major}-${segmentMegabytes}`;
    const usesTemplate = scratch && !copied && !initdbArgs && !bin;
    if (usesTemplate) copied = this.folder;
    if (usesTemplate && existsSync(template)) {
      return void await run("cp", ["-Rp", template, this.data]);
    }
    await this.tool("initdb", [
      ...["-D", this.data, "-U", "postgres", "-A", "trust", "-E", "UTF8", "--locale=C"],
      ...["--no-sync", "--data-checksums", `--wal-segsize=${segmentMegabytes}`],
      ...initdbArgs ?? [],
    ]);
    if (!usesTemplate) return;
    const draft = `${template}.${Deno.pid}`;
    await run("cp", ["-Rp", this.data, draft]);
    // The rename fails if another test file was quicker.
    await Deno.rename(draft, template).catch(() => Deno.remove(draft, { recursive: true }));
  }
}
