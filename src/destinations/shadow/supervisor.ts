// Keeps the shadow's postmaster running, as a child of this process.

import { disk } from "../../fs/disk.ts";
import { attemptIo, ioError } from "../../fs/io_error.ts";
import { assert, WalsieveError } from "../../base/errors.ts";
import { backoff } from "../../base/retry.ts";
import { pause, pendingFailure } from "../../base/waiting.ts";
import { CONTROL_FILE } from "../../seed/data_folder.ts";
import { type Lsn, maxLsn } from "../../wal/lsn.ts";
import { parseSegmentName, segmentStart } from "../../wal/segment_name.ts";
import {
  configurationPath,
  readStoredLimits,
  type ServerSettings,
  writeConfiguration,
} from "./configuration.ts";
import { endsRecordEarly, isReady, readControlFile, readRedoLsn } from "./data_state.ts";
import { DeadlockBreaker } from "./deadlock_breaker.ts";
import { exceeds, highestLimits, type Limits } from "./limits.ts";
import { type Account, inspect } from "./ownership.ts";
import { clusterNameOf, endProcesses } from "./processes.ts";
import type { Programs } from "./programs.ts";
import { REBUILD_SHADOW, RESTORE_OR_REBUILD } from "./remedies.ts";
import { commandOptions } from "./run_program.ts";
import { ServerLog } from "./server_log.ts";
import { shadowUrl, SOCKET_NAME, type Sockets } from "./sockets.ts";

export interface SupervisorOptions {
  /** The shadow's folder. Its `data` has been filled by `copyFiles`. */
  readonly folder: string;
  readonly programs: Programs;
  readonly sockets: Sockets;
  readonly account?: Account;
  /** Settings that are added to ours, or replace them. */
  readonly settings?: ServerSettings;
  /** Hears why the shadow is about to be started again. */
  readonly onRestart?: (reason: string) => void;
  /** Hears of each session whose statement was cancelled to free replay. */
  readonly onCancel?: (pid: number) => void;
  /** How long a fast shutdown may take before it is forced. The default is 30 s. */
  readonly stopMilliseconds?: number;
}

export type ShadowState = "starting" | "ready" | "stopped";

/** How one postmaster's life ended. */
interface Ending {
  readonly status: Deno.CommandStatus;
  /** Whether it had opened, and what ended it then had nothing to do with replay. */
  readonly wasHealthy: boolean;
}

/** How many deaths in a row, with replay getting no further, make us give up. */
const MAX_FRUITLESS_DEATHS = 5;
const RESTART_DELAYS = { firstMilliseconds: 100, maxMilliseconds: 800 };
/** A server that ran this long, and did not crash in replay, is not in a crash loop. */
const STEADY_MILLISECONDS = 60_000;

export class Supervisor {
  readonly #failure = pendingFailure();
  /** Rejects when the shadow cannot be kept running. It never resolves. */
  readonly failed = this.#failure.promise;

  readonly #options: SupervisorOptions;
  readonly #folder: string;
  readonly #data: string;
  readonly #segmentBytes: number;
  readonly #log: ServerLog;
  #limits: Limits;
  #restarts = 0;
  /** The furthest that replay is known to have come, in this or an earlier life. */
  #replayedLsn = 0n;
  #running: Promise<void> | undefined;
  /** Aborts once it has been stopped, or has given up. */
  readonly #over = new AbortController();
  #child: Deno.ChildProcess | undefined;
  /** Why walsieve is shutting the current postmaster down for a restart. Undefined if it is not. */
  #endedFor: string | undefined;

  /** The end of the queue of starts, stops and changes of configuration, which run one at a time. */
  #queue: Promise<unknown> = Promise.resolve();

  /** It reads the data folder, and changes nothing yet. */
  constructor(options: SupervisorOptions) {
    this.#options = options;
    this.#folder = absolutePath(options.folder);
    this.#data = `${this.#folder}/data`;
    const control = readControlFile(this.#data, options.programs.major);
    if (!control) {
      throw new WalsieveError(
        "SHADOW_SETUP",
        `Expected a control file of PostgreSQL ${options.programs.major}, found none that is sound`,
        RESTORE_OR_REBUILD,
        { file: `${this.#data}/${CONTROL_FILE}` },
      );
    }
    this.#segmentBytes = control.cluster.segmentBytes;
    this.#limits = highestLimits(control.limits, readStoredLimits(this.#folder) ?? control.limits);
    this.#log = new ServerLog(`${this.#folder}/postgres.log`);
  }

  /** `starting` lasts until it accepts connections, and covers the pauses between restarts. */
  get state(): ShadowState {
    if (!this.#running || this.#isOver) return "stopped";
    return this.#child && isReady(this.#data, this.#child.pid) ? "ready" : "starting";
  }

  get pid(): number | undefined {
    return this.#child?.pid;
  }

  /** How often it was started again, for whatever reason. */
  get restarts(): number {
    return this.#restarts;
  }

  get limits(): Limits {
    return this.#limits;
  }

  /** The furthest that replay is known to have come. After a crash the shadow is behind it. */
  get replayedLsn(): Lsn {
    return this.#replayedLsn;
  }

  /** A libpq URL, for a role of the source that may log in. */
  url(user: string, database: string): string {
    return shadowUrl(this.#options.sockets, user, database);
  }

  /** Returns at once. A postmaster that a killed run left behind is shut down first. */
  start(): void {
    assert(!this.#running && !this.#isOver, "a supervisor was started twice");
    this.#running = this.#supervise().catch((error) => {
      this.#over.abort();
      this.#failure.reject(error);
    });
  }

  /** Takes the apply LSN that the shadow reports to the walsender. */
  noteReplayed(lsn: Lsn): void {
    this.#replayedLsn = maxLsn(this.#replayedLsn, lsn);
  }

  /** The shadow's durable restartpoint, or 0 if that cannot be read just now. */
  redoLsn(): Lsn {
    return readRedoLsn(this.#data, this.#options.programs.major) ?? 0n;
  }

  /**
   * The start of the oldest segment that the shadow may still ask us for. Whether it streams or
   * restores a segment, it syncs a copy in its own `pg_wal` before replaying it, and keeps that
   * until a restartpoint has passed it. So this follows replay, and needs no checkpoint.
   */
  neededLsn(): Lsn {
    this.noteReplayed(this.redoLsn());
    return segmentStart(this.#replayedLsn, this.#segmentBytes);
  }

  /**
   * Resolves once no postmaster with lower limits is running or can start. It does not wait for the
   * next one to open, which may need the very WAL that the caller is holding back.
   */
  require(limits: Limits): Promise<void> {
    // A shutdown that is under way must not hold up a record that asks for nothing.
    if (!exceeds(limits, this.#limits)) return Promise.resolve();
    return this.#exclusively(async () => {
      if (!exceeds(limits, this.#limits)) return;
      const raised = highestLimits(limits, this.#limits);
      await this.#configure(raised);
      await this.#end("the source has raised a setting that a standby must match");
      this.#limits = raised;
    });
  }

  /** Shuts the server down, does some work on its files, and lets it start again. */
  whileStopped(reason: string, work: () => Promise<void>): Promise<void> {
    return this.#exclusively(async () => {
      await this.#end(reason);
      await work();
    });
  }

  /** Shuts the shadow down, by force if it takes too long. It cannot be started again. */
  async stop(): Promise<void> {
    this.#over.abort();
    await this.#exclusively(() => this.#end());
    await this.#running;
  }

  async #supervise(): Promise<void> {
    let furthestLsn = 0n;
    let deaths = 0;
    for (let isFirst = true;; isFirst = false) {
      const life = await this.#exclusively(async () => {
        if (!this.#isOver) await this.#prepare();
        if (this.#isOver) return undefined;
        if (!isFirst) this.#restarts++;
        return { ended: this.#live() };
      });
      if (!life) return;
      const { status, wasHealthy } = await life.ended;
      if (this.#isOver) return;
      if (this.#endedFor !== undefined) {
        this.#options.onRestart?.(this.#endedFor);
        continue;
      }
      const reachedLsn = this.#reachedLsn();
      deaths = wasHealthy || reachedLsn > furthestLsn ? 1 : deaths + 1;
      furthestLsn = maxLsn(furthestLsn, reachedLsn);
      if (deaths >= MAX_FRUITLESS_DEATHS) throw this.#keepsDying(deaths);
      this.#options.onRestart?.(
        status.signal ? `it was ended by ${status.signal}` : `it exited with status ${status.code}`,
      );
      await pause(backoff(deaths, RESTART_DELAYS), this.#over.signal);
    }
  }

  get #isOver(): boolean {
    return this.#over.signal.aborted;
  }

  async #prepare(): Promise<void> {
    await this.#end();
    if (!inspect(`${this.#data}/standby.signal`)) {
      throw new WalsieveError(
        "SHADOW_FAILED",
        `Expected the shadow to be a standby, found no standby.signal in ${this.#data}`,
        `It may have been promoted, so ${REBUILD_SHADOW}`,
      );
    }
    // Nothing of ours is running, but a lock whose pid is a zombie's or has been reused would stop
    // the server. These lie directly in folders that the account cannot replace.
    disk.remove(`${this.#data}/postmaster.pid`);
    disk.remove(`${this.#options.sockets.shadowHost}/${SOCKET_NAME}.lock`);
    // What ALTER SYSTEM wrote would outrank our configuration.
    disk.remove(`${this.#data}/postgresql.auto.conf`);
    await this.#configure(this.#limits);
  }

  /** Runs one postmaster to its end. It has been spawned when this returns its promise. */
  async #live(): Promise<Ending> {
    const child = this.#child = this.#spawn();
    this.#endedFor = undefined;
    const startedAt = performance.now();
    const seen = { redo: false, open: false, replayFault: false };
    const breaker = new DeadlockBreaker(this.#data, this.#options);
    const reader = child.stderr.getReader();
    const logged = this.#log.follow(reader, (message) => {
      breaker.noteMessage(message);
      seen.redo ||= message.startsWith("redo starts at ");
      seen.open ||= message.startsWith("database system is ready to accept");
      seen.replayFault ||= message.startsWith("startup process (PID ");
      // A server that restores from the archive reports progress only in its log. The checkpoint's
      // segment is fetched out of order, before redo starts, and so does not count.
      const name = /^restored log file "([0-9A-F]{24})"/.exec(message)?.[1];
      if (name && seen.redo) this.#noteRestored(name);
    }).catch(() => {});
    const status = await child.status;
    this.#child = undefined;
    // The end of the log is still in the pipe, which an orphaned child could keep open for ever.
    const timer = setTimeout(() => reader.cancel().catch(() => {}), 250);
    await logged;
    clearTimeout(timer);
    breaker.stop();
    const isFromOutside = status.success || status.signal === "SIGKILL";
    const wasSteady = performance.now() - startedAt > STEADY_MILLISECONDS;
    return { status, wasHealthy: seen.open && !seen.replayFault && (isFromOutside || wasSteady) };
  }

  /** Counts a restored segment as reached, unless a long record runs into it and may be streamed anew. */
  #noteRestored(name: string): void {
    if (!endsRecordEarly(`${this.#folder}/archive/${name}`, this.#segmentBytes)) return;
    this.noteReplayed(parseSegmentName(name, this.#segmentBytes).lsn);
  }

  #spawn(): Deno.ChildProcess {
    const { programs, account } = this.#options;
    try {
      return new Deno.Command(programs.postgres, {
        ...commandOptions(account),
        // processes.ts recognises the postmaster by the first three arguments.
        args: [
          ...["-c", `cluster_name=${clusterNameOf(this.#data)}`, "-D", this.#data],
          ...["-c", `config_file=${configurationPath(this.#folder)}`],
        ],
        stdout: "null",
        stderr: "piped",
        // This shields it from a Ctrl-C. Deno 1 ignores it, and the shadow is then merely restarted.
        detached: true,
      }).spawn();
    } catch (error) {
      throw ioError(error, "run", programs.postgres);
    }
  }

  async #end(reason?: string): Promise<void> {
    const { account, stopMilliseconds } = this.#options;
    const child = this.#child;
    if (child) this.#endedFor ??= reason;
    await endProcesses(this.#data, account, stopMilliseconds);
    if (!child || this.#child !== child) return;
    try {
      // It lives on only if the listing missed it, as it does while a wrapper script is running.
      child.kill("SIGKILL");
    } catch {
      // It has been reaped already.
    }
    await child.status;
  }

  #configure(limits: Limits): Promise<void> {
    const { programs: { major }, sockets, account, settings } = this.#options;
    const folder = this.#folder;
    const segmentBytes = this.#segmentBytes;
    return writeConfiguration({ folder, major, segmentBytes, sockets, limits, account, settings });
  }

  /** A measure of progress only: the minimum recovery point starts out ahead of replay. */
  #reachedLsn(): Lsn {
    this.noteReplayed(this.redoLsn());
    const lsn = readControlFile(this.#data, this.#options.programs.major)?.minRecoveryLsn ?? 0n;
    return maxLsn(lsn, this.#replayedLsn);
  }

  #keepsDying(deaths: number): WalsieveError {
    return new WalsieveError(
      "SHADOW_FAILED",
      `The shadow died ${deaths} times in a row without replaying further. Its log ends:\n` +
        this.#log.tail,
      "Put right what the log names, such as a full disk, and run again. If replay itself fails, " +
        REBUILD_SHADOW,
      { file: this.#log.path },
    );
  }

  #exclusively<Result>(work: () => Promise<Result>): Promise<Result> {
    const result = this.#queue.then(work);
    this.#queue = result.catch(() => {});
    return result;
  }
}

function absolutePath(folder: string): string {
  const path = attemptIo("read", folder, () => Deno.realPathSync(folder));
  if (!/[\r\n]/.test(path)) return path;
  // The path is one of the lines of postmaster.pid, which are found by counting.
  throw new WalsieveError(
    "SHADOW_SETUP",
    `Expected a path that PostgreSQL can use, found a line break in ${JSON.stringify(path)}`,
    "Choose another state folder",
  );
}
