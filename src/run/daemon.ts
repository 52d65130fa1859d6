// A daemon's life: set up if need be, then run from the cursor, and again after a fork.

import { attemptIo } from "../fs/io_error.ts";
import { statOf } from "../fs/files.ts";
import { timelinesBefore } from "../archive/timelines.ts";
import { WalsieveError, type Warning } from "../base/errors.ts";
import { FIRST_LOAD_LIMITS, LoadGaveWay } from "../load/watchdog.ts";
import { pause, unlessAborted, within } from "../base/waiting.ts";
import { ForkError } from "../sources/server_history.ts";
import { formatLsn, minLsn } from "../wal/lsn.ts";
import type { DaemonOptions, Job } from "./job.ts";
import { HarmlessFork, Pump } from "./pump.ts";
import { requireFit, setUp, undoSetUp } from "./set_up.ts";
import { StateFolder } from "./state_folder.ts";
import { publishStatus, type Status, statusOf } from "./status.ts";

const STATUS_MILLISECONDS = 1000;
const RETRY_MILLISECONDS = 2000;
/** The warnings that report a fault, as opposed to something that the user should know. */
const FAULT_CODES = /_RETRY$|^SHADOW_RESTART$|^RESTART_POINT_LOST$/;

export class Daemon {
  readonly #job: Job;
  readonly #options: DaemonOptions;
  #state: StateFolder | undefined;
  #pump: Pump | undefined;
  #hasBeenReady = false;
  /** Whether this process has created the state's slot. */
  #hasMadeSlot = false;
  #lastError: Status["last_error"];
  readonly #loadLimits = { ...FIRST_LOAD_LIMITS };
  #publishing: Promise<void> = Promise.resolve();

  constructor(job: Job, options: DaemonOptions) {
    this.#job = job;
    const warn = (warning: Warning): void => {
      if (FAULT_CODES.test(warning.code)) this.#noteError(warning);
      options.log.warn(warning);
    };
    this.#options = { ...options, log: { ...options.log, warn } };
  }

  status(): Status {
    return statusOf(this.#state?.cursor, {
      command: this.#job.command,
      pid: Deno.pid,
      phase: "seeding",
      last_error: this.#lastError,
      ...this.#pump?.describe(),
    });
  }

  /** Returns at the end position, or once it has been asked to stop. */
  async run(): Promise<void> {
    const { stateDir, archive } = this.#options;
    if (archive !== undefined) statOf(archive);
    const folder = stateDir ??
      attemptIo(
        "create a folder in",
        "the temporary folder (TMPDIR)",
        () => Deno.makeTempDirSync({ prefix: "walsieve-state-" }),
      );
    const state = this.#state = await StateFolder.open(folder);
    const isFirstRun = !state.cursor?.progress;
    const ending = new AbortController();
    const reporting = this.#report(state, ending.signal);
    try {
      if (state.cursor) await requireFit(state.cursor, this.#job, this.#options, state.path);
      while (!this.#options.signal.aborted && !await this.#attempt(state));
    } catch (error) {
      if (error instanceof WalsieveError) this.#noteError(error);
      // For `status` to say why it stopped.
      await within(STATUS_MILLISECONDS, this.#publish(state));
      if (this.#hasMadeSlot && !this.#hasBeenReady) await undoSetUp(state, this.#options, error);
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
    const { log, signal, endLsn } = this.#options;
    try {
      this.#pump = undefined;
      if (!state.cursor?.progress) {
        const noteNewSlot = (): void => void (this.#hasMadeSlot = true);
        await unlessAborted(setUp(state, this.#job, this.#options, noteNewSlot), signal);
      }
      if (signal.aborted) return true;
      const announce = (): Promise<void> => this.#announce(state);
      const start = this.#job.startPoint?.(state.cursor!.progress!);
      this.#pump = new Pump(this.#options, state, this.#loadLimits, announce, start);
      await this.#pump.run(this.#job);
      log.info("stopped", `Stopped at ${formatLsn(state.cursor!.progress!.doneLsn)}`);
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
      log.warn({ code: "SOURCE_RETRY", message: `${error.message}. Trying again` });
      await pause(RETRY_MILLISECONDS, signal);
      return false;
    }
  }

  /** Whoever gives up before a first run is ready may not know that it has left something. */
  #remindOfSlot({ cursor, path }: StateFolder): void {
    if (cursor?.slot === undefined) return;
    this.#options.log.info(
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
    if (!canRewind && !this.#job.isDisposable) throw fork;
    const doneLsn = minLsn(progress.doneLsn, forkLsn);
    const timelines = timelinesBefore(progress.timelines, doneLsn);
    const rewound = { ...progress, doneLsn, mark: undefined, timelines, points };
    await state.save({ ...cursor, progress: canRewind ? rewound : undefined });
    const outcome = canRewind ? "Nothing was delivered from beyond it" : "Starting afresh";
    this.#options.log.warn({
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
    this.#options.log.info("ready", `walsieve is ready, and follows the source from ${from} on`);
  }

  #publish(state: StateFolder): Promise<void> {
    return this.#publishing = this.#publishing.then(() => publishStatus(state.path, this.status()));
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
