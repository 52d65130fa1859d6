// The life of a run that has a state folder: set the state up if need be, run the pipeline from the
// cursor, and run it again after a fork or an outage.

import { timelinesBefore } from "../archive/timelines.ts";
import { type Log, WalsieveError, type Warning } from "../base/errors.ts";
import { pause, unlessAborted, within } from "../base/waiting.ts";
import { disk } from "../fs/disk.ts";
import { attemptIo } from "../fs/io_error.ts";
import { LoadGaveWay } from "../load/watchdog.ts";
import { ForkError } from "../sources/server_history.ts";
import { formatLsn, type Lsn, minLsn } from "../wal/lsn.ts";
import { Checkpointer, HarmlessFork } from "./checkpointer.ts";
import { Gauges } from "./gauges.ts";
import type { Job, Upstream } from "./job.ts";
import type { Monitor } from "./monitor.ts";
import { Pipeline } from "./pipeline.ts";
import { requireFit } from "./state_fit.ts";
import { StateFolder } from "./state_folder.ts";
import { type Status, statusOf } from "./status.ts";

export interface DaemonOptions {
  readonly job: Job;
  /** Is given the log that notes faults for the status. */
  readonly upstream: (log: Log) => Upstream;
  /** Without one, nothing outlasts the run. */
  readonly stateDir?: string;
  /** Stop after the commits that start at or before this. */
  readonly endLsn?: Lsn | "now";
  /** Those of the destinations that the job may use. */
  readonly monitors: readonly Monitor[];
  readonly log: Log;
  /** Asks it to finish what it has in hand, save the cursor and return. */
  readonly signal: AbortSignal;
  /** Whether a stop waits for a set-up that is under way. Only a process that exits can abandon it. */
  readonly finishesSetUp?: boolean;
}

const STATUS_MILLISECONDS = 1000;
const RETRY_MILLISECONDS = 2000;
/** The warnings that report a fault, as opposed to something that the user should know. */
const FAULT_CODES = /_RETRY$|^SHADOW_RESTART$|^RESTART_POINT_LOST$|^TABLE_SET_ASIDE$/;

export class Daemon {
  readonly #options: DaemonOptions;
  readonly #log: Log;
  readonly #upstream: Upstream;
  #state: StateFolder | undefined;
  #gauges: Gauges | undefined;
  #hasBeenReady = false;
  #lastError: Status["last_error"];
  #publishing: Promise<void> = Promise.resolve();

  constructor(options: DaemonOptions) {
    const warn = (warning: Warning): void => {
      if (FAULT_CODES.test(warning.code)) this.#noteError(warning);
      options.log.warn(warning);
    };
    this.#options = options;
    this.#log = { ...options.log, warn };
    this.#upstream = options.upstream(this.#log);
  }

  get monitors(): readonly Monitor[] {
    return this.#options.monitors;
  }

  status(): Status {
    return statusOf(this.#state?.cursor, this.#options.monitors, {
      command: this.#options.job.command,
      pid: Deno.pid,
      phase: "seeding",
      last_error: this.#lastError,
      ...this.#gauges?.describe(),
    });
  }

  /** Returns at the end position, or once it has been asked to stop. */
  async run(): Promise<void> {
    const { stateDir, job, signal } = this.#options;
    const state = this.#state = await StateFolder.open(stateDir ?? makeTemporaryFolder());
    const isFirstRun = !state.cursor?.progress;
    const ending = new AbortController();
    const reporting = this.#report(state, ending.signal);
    try {
      // A killed run may have left a cursor that a power cut would still undo, and the source is
      // about to be told of it.
      if (state.cursor) await disk.syncFolder(state.path);
      await requireFit(state, job, this.#upstream);
      while (!signal.aborted && !await this.#attempt(state));
    } catch (error) {
      if (error instanceof WalsieveError) {
        if (error.code === "STATE_INVALID") error.position.file ??= state.path;
        this.#noteError(error);
      }
      // For `status` to say why it stopped.
      await within(STATUS_MILLISECONDS, this.#publish(state));
      if (!this.#hasBeenReady) await this.#upstream.undoSetUp?.(state, error);
      throw error;
    } finally {
      ending.abort();
      await reporting;
      if (stateDir === undefined) state.remove();
      else if (isFirstRun && !this.#hasBeenReady) this.#remindOfSlot(state);
      state.close();
    }
  }

  /** Returns whether the work is over. */
  async #attempt(state: StateFolder): Promise<boolean> {
    const { signal, endLsn, finishesSetUp } = this.#options;
    try {
      this.#gauges = undefined;
      if (!state.cursor?.progress) {
        const settingUp = this.#setUp(state);
        await (finishesSetUp ? settingUp : unlessAborted(settingUp, signal));
      }
      if (signal.aborted) return true;
      const { mayEnd } = await this.#runPipeline(state);
      if (!mayEnd && !signal.aborted) return false;
      this.#log.info("stopped", `Stopped at ${formatLsn(state.cursor!.progress!.doneLsn)}`);
      return true;
    } catch (error) {
      if (error instanceof ForkError) {
        await this.#goBack(state, error);
        return false;
      }
      if (error instanceof LoadGaveWay) return false;
      // A source that was never reached is more likely a mistake than an outage.
      const mayPass = error instanceof WalsieveError && error.code === "SOURCE_CONNECTION" &&
        state.cursor && endLsn === undefined;
      if (!mayPass) throw error;
      this.#log.warn({ code: "SOURCE_RETRY", message: `${error.message}. Trying again` });
      await pause(RETRY_MILLISECONDS, signal);
      return false;
    }
  }

  async #setUp(state: StateFolder): Promise<void> {
    const { job, signal } = this.#options;
    await job.beginSetUp?.(state, signal);
    await this.#upstream.setUp(state, job);
  }

  async #runPipeline(state: StateFolder): Promise<Pipeline> {
    const { job, endLsn, monitors, signal } = this.#options;
    const progress = state.cursor!.progress!;
    const start = job.startPoint?.(progress) ?? progress.points[0];
    const mirror = state.loadMirror(start.lsn);
    const source = this.#upstream.sourceFor(state, mirror);
    const checkpointer = new Checkpointer(state, this.#upstream.name, () => this.#announce(state));
    const log = this.#log;
    const pipeline = new Pipeline({ source, mirrors: [mirror], log, endLsn, signal, checkpointer });
    this.#gauges = new Gauges(pipeline, checkpointer, monitors);
    try {
      await pipeline.run((run) => job.open(run));
      return pipeline;
    } finally {
      checkpointer.close();
    }
  }

  /** Whoever gives up before a first run is ready may not know that it has left something. */
  #remindOfSlot({ cursor, path }: StateFolder): void {
    if (cursor?.slot === undefined) return;
    this.#log.info(
      "slot_kept",
      `Slot ${cursor.slot} keeps WAL on the source for the next run. ` +
        `If there will be none, run walsieve drop --state ${path}`,
    );
  }

  /** Takes the cursor back to a fork, or to nothing if the job can start again. */
  async #goBack(state: StateFolder, fork: ForkError): Promise<void> {
    const { forkLsn, timeline } = fork;
    const cursor = state.cursor!;
    const progress = cursor.progress!;
    const points = progress.points.filter(({ safeLsn }) => safeLsn <= forkLsn);
    const canRewind = fork instanceof HarmlessFork && points.length > 0;
    if (!canRewind && !this.#options.job.isDisposable) throw fork;
    const doneLsn = minLsn(progress.doneLsn, forkLsn);
    const timelines = timelinesBefore(progress.timelines, doneLsn);
    const rewound = { ...progress, doneLsn, mark: undefined, timelines, points };
    await state.save({ ...cursor, progress: canRewind ? rewound : undefined });
    const outcome = canRewind ? "Nothing was delivered from beyond it" : "Starting afresh";
    this.#log.warn({
      code: "TIMELINE_REWOUND",
      message:
        `The source's timeline ${timeline} forked at ${formatLsn(forkLsn)}, before the last ` +
        `WAL that was read. ${outcome}`,
    });
  }

  /** Whoever reads this in the log must find the same in `status`. */
  async #announce(state: StateFolder): Promise<void> {
    this.#hasBeenReady = true;
    await this.#publish(state);
    const from = formatLsn(state.cursor!.progress!.doneLsn);
    this.#log.info("ready", `walsieve is ready, and follows the source from ${from} on`);
  }

  /** Writes the file that `walsieve status` reads. A failure to write it must not stop the work. */
  #publish({ path }: StateFolder): Promise<void> {
    const write = (): Promise<void> =>
      disk.replaceText(`${path}/status`, JSON.stringify(this.status())).catch(() => {});
    this.#publishing = this.#publishing.then(write);
    return this.#publishing;
  }

  async #report(state: StateFolder, ending: AbortSignal): Promise<void> {
    while (!ending.aborted) {
      await unlessAborted(this.#publish(state), ending);
      await pause(STATUS_MILLISECONDS, ending);
    }
  }

  #noteError({ code, message }: Warning): void {
    this.#lastError = { time: new Date().toJSON(), code, message };
  }
}

function makeTemporaryFolder(): string {
  return attemptIo(
    "create a folder in",
    "the temporary folder (TMPDIR)",
    () => Deno.makeTempDirSync({ prefix: "walsieve-state-" }),
  );
}
