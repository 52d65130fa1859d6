// One run from the cursor on: WAL goes through the classifier to the stages, and checkpoints move
// the cursor and the slot along behind it.

import { type History, type TimelineEntry, timelinesBefore } from "../archive/timelines.ts";
import type { Mirror } from "../catalog/mirror.ts";
import { Classifier } from "../classify/classifier.ts";
import type { LoadLimits } from "../load/watchdog.ts";
import { pause, pendingFailure, unlessAborted, within } from "../base/waiting.ts";
import { lastRecordOf, type Mark } from "../sources/continuity.ts";
import { type Burst, LiveWal } from "../sources/live_wal.ts";
import { ForkError } from "../sources/server_history.ts";
import { withoutSecrets } from "../pg/settings.ts";
import { endLsnOf, recordsUpTo, type WalBatch } from "../wal/batch.ts";
import { formatLsn, type Lsn, maxLsn, minLsn } from "../wal/lsn.ts";
import { PAGE_BYTES, pageHeaderBytes } from "../wal/page.ts";
import type { Progress } from "./cursor.ts";
import { Gauges } from "./gauges.ts";
import {
  type DaemonOptions,
  type Flow,
  Halted,
  type Job,
  type Occasion,
  type Settlement,
  type Stage,
} from "./job.ts";
import { type Hold, RestartPoints } from "./restart_points.ts";
import { RestartWatch } from "./restart_watch.ts";
import type { StateFolder } from "./state_folder.ts";
import type { Status } from "./status.ts";

const CHECKPOINT_MILLISECONDS = 1000;
/** WAL that is always at hand would keep timers and signals waiting for longer than this. */
const MAX_BUSY_MILLISECONDS = 50;
const SETTLE_MILLISECONDS = 2000;
/** A stop waits this long for progress. A consumer must outlive its last read by less than that. */
const BLOCKED_MILLISECONDS = 8000;

/** A fork that nothing was delivered beyond, so that the run can be taken back to it. */
export class HarmlessFork extends ForkError {}

export class Pump implements Flow {
  readonly progress: Progress;
  readonly mirror: Mirror;
  readLsn: Lsn;
  readonly #halting = new AbortController();
  readonly #stages: Stage[] = [];
  readonly #points: RestartPoints;
  readonly #source: string;
  readonly #gauges = new Gauges(this.#stages);
  readonly #watch: RestartWatch;
  /** Both are set once the stages are open. */
  #live: LiveWal | undefined;
  #classifier!: Classifier;
  #mark: Mark | undefined;
  #timelines: readonly TimelineEntry[];
  #endLsn: Lsn | undefined;
  #isAnnounced = false;
  /** Batches and checkpoints take turns. After a fault, no turn comes again. */
  #turn: Promise<unknown> = Promise.resolve();
  #saving: Promise<void> = Promise.resolve();
  #alarm = new AbortController();

  constructor(
    readonly options: DaemonOptions,
    readonly state: StateFolder,
    readonly loadLimits: LoadLimits,
    private readonly onReady: () => Promise<void>,
    start = state.cursor!.progress!.points[0],
  ) {
    const progress = this.progress = state.cursor!.progress!;
    this.readLsn = start.lsn;
    this.mirror = state.loadMirror(this.readLsn);
    this.#points = new RestartPoints(state, progress.points);
    this.#source = withoutSecrets(options.conninfo);
    const { conninfo, archive: folder, log } = options;
    const archive = folder === undefined ? undefined : { folder, cluster: this.mirror.cluster };
    this.#watch = new RestartWatch(state, { conninfo, archive, onWarning: log.warn });
    this.#mark = progress.mark;
    this.#timelines = progress.timelines;
  }

  get serverLsn(): Lsn {
    return maxLsn(maxLsn(this.#live?.serverLsn ?? 0n, this.#watch.serverLsn), this.readLsn);
  }

  get history(): History {
    return this.#live!.history;
  }

  get halted(): AbortSignal {
    return this.#halting.signal;
  }

  noteProgress(): void {
    this.#gauges.stall.noteProgress();
  }

  wake(): void {
    this.#alarm.abort();
  }

  async checkpointBefore(batch: WalBatch, commitLsn: Lsn): Promise<void> {
    if (commitLsn > this.progress.doneLsn) {
      this.#mark = lastRecordOf(recordsUpTo(batch, commitLsn)) ?? this.#mark;
    }
    await (await this.#capture("commit", commitLsn)).saving;
  }

  /** Returns at the end position, or when asked to stop. */
  async run(job: Job): Promise<void> {
    const { signal, log } = this.options;
    const halt = (): void => this.#halting.abort();
    signal.addEventListener("abort", halt);
    let closeMilliseconds = BLOCKED_MILLISECONDS;
    try {
      const work = this.#work(job).catch(async (error) => {
        throw error instanceof ForkError ? await this.#judge(error) : error;
      });
      const hasFinished = await this.#gauges.stall.finishes(work, signal, BLOCKED_MILLISECONDS);
      closeMilliseconds = hasFinished ? Infinity : SETTLE_MILLISECONDS;
      if (hasFinished) return;
      log.warn({
        code: "STOPPED_BLOCKED",
        message: "Stopping without a last checkpoint, because the output is blocked. " +
          "The next run delivers again what came after the cursor",
      });
    } catch (error) {
      if (!(error instanceof Halted)) throw error;
    } finally {
      halt();
      this.wake();
      signal.removeEventListener("abort", halt);
      await this.#close(closeMilliseconds);
    }
  }

  describe(): Partial<Status> {
    const live = this.#live;
    const phase = this.#isAnnounced ? "running" : "waiting";
    const { doneLsn } = this.state.cursor?.progress ?? this.progress;
    const gauges = this.#gauges.describe(doneLsn, this.#isCaughtUp ? this.readLsn : undefined);
    const silentSeconds = Math.floor((live?.unansweredMilliseconds ?? 0) / 1000);
    return {
      phase: live?.isConnected ? phase : "connecting",
      source_lsn: live?.connectionCount ? formatLsn(this.serverLsn) : undefined,
      read_lsn: formatLsn(this.readLsn),
      reconnects: Math.max(0, (live?.connectionCount ?? 0) - 1),
      restart_point_lost: this.#watch.isLost,
      ...gauges,
      source_silent_seconds: silentSeconds,
      stalled_seconds: Math.max(gauges.stalled_seconds ?? 0, silentSeconds),
    };
  }

  async #work(job: Job): Promise<void> {
    const { signal, endLsn, stateDir } = this.options;
    await job.open(this, (stage) => this.#stages.push(stage));
    if (signal.aborted) return;
    const live = this.#start();
    const failures = this.#stages.flatMap(({ failed }) => failed ?? []);
    await unlessAborted(Promise.race([live.connect(), ...failures]), signal);
    if (signal.aborted) return;
    this.noteProgress();
    const watchFailure = pendingFailure();
    // A run with no state has no restart.
    if (stateDir !== undefined) this.#watch.run(live, this.halted).catch(watchFailure.reject);
    failures.push(watchFailure.promise);
    this.#endLsn = endLsn === "now" ? live.serverLsn : endLsn;
    await Promise.race([this.#checkpoint(), ...failures]);
    await unlessAborted(
      Promise.race([this.#read(live), this.#keepCheckpointing(), ...failures]),
      signal,
    );
    // A chore may have come due with the last batch.
    if (!signal.aborted) await Promise.race([this.#checkpoint(), ...failures]);
    this.#halting.abort();
    await Promise.race([this.#checkpoint("last"), ...failures]);
  }

  /** @param milliseconds How long a step that is blocked may delay a stop. */
  async #close(milliseconds: number): Promise<void> {
    const finish = (step: void | Promise<unknown>): Promise<unknown> =>
      this.#gauges.stall.finishes(Promise.resolve(step), this.options.signal, milliseconds);
    const turn = within(SETTLE_MILLISECONDS, this.#turn.catch(() => {}));
    await finish(turn.then(() => {
      this.#turn = new Promise(() => {});
      return Promise.allSettled([this.#saving, this.#points.saved]);
    }));
    await this.#live?.close();
    for (const stage of this.#stages.toReversed()) await finish(stage.close());
  }

  #start(): LiveWal {
    const { conninfo, stateDir, archive, endLsn, log } = this.options;
    const { doneLsn, timelines, mark } = this.progress;
    const { slot } = this.state.cursor!;
    for (const { startLsn = this.readLsn } of this.#stages) {
      this.readLsn = minLsn(this.readLsn, startLsn);
    }
    this.#classifier = new Classifier(Object.assign(
      { mirrors: [this.mirror], onWarning: log.warn },
      ...this.#stages.map(({ classifying }) => classifying),
      { toleratesLoss: this.#stages.every(({ classifying }) => classifying?.toleratesLoss) },
    ));
    return this.#live = new LiveWal({
      conninfo,
      archive,
      cluster: this.mirror.cluster,
      slot: slot === undefined ? undefined : { name: slot, isTemporary: stateDir === undefined },
      // A run with an end is a task that someone waits for.
      retries: endLsn === undefined ? "always" : "once connected",
      mayBlock: endLsn === undefined && this.#stages.every(({ mayBlock }) => mayBlock),
      onWarning: log.warn,
      onEvent: log.info,
    }, {
      lsn: this.readLsn,
      before: timelines.length > 0 ? { lsn: doneLsn, timelines, mark } : undefined,
    });
  }

  async #read(live: LiveWal): Promise<void> {
    if (this.isAtEnd) return;
    let restedAt = performance.now();
    for await (const burst of live.bursts()) {
      if (await this.#inTurn(() => this.#takeAll(burst))) return;
      if (performance.now() - restedAt < MAX_BUSY_MILLISECONDS) continue;
      // The shortest timer takes over 2 ms.
      await new Promise((resolve) => setImmediate(resolve));
      restedAt = performance.now();
    }
  }

  /** Returns whether the reading is over. */
  async #takeAll(burst: Burst): Promise<boolean> {
    for (const batch of burst) {
      if (await this.#take(batch) || this.halted.aborted || this.isAtEnd) return true;
    }
    return false;
  }

  /** Returns whether the end position lies in the batch. */
  async #take(whole: WalBatch): Promise<boolean> {
    if (this.halted.aborted) return false;
    const next = this.history.timelines[this.#timelines.length];
    if (next && next.fromLsn <= whole.startLsn) await this.#enter(next);
    const limit = this.#endLsn !== undefined && this.#isSetUp ? this.#endLsn + 1n : undefined;
    const batch = this.#classifier.classify(recordsUpTo(whole, limit));
    for (const stage of this.#stages) {
      const busy = stage.take(batch);
      if (busy) await busy;
    }
    this.readLsn = endLsnOf(batch);
    if (this.readLsn > this.progress.doneLsn) this.#mark = lastRecordOf(batch) ?? this.#mark;
    this.#gauges.lag.noteBatch(batch, this.readLsn >= this.serverLsn);
    return batch.byteLength < whole.byteLength;
  }

  /** The cursor names a timeline before any output comes of it, so older output can be told apart. */
  async #enter(entry: TimelineEntry): Promise<void> {
    const { timeline, fromLsn } = entry;
    if (await this.#hasDelivered(fromLsn, timeline)) throw deliveredBeyond(fromLsn, timeline);
    this.#timelines = [...this.#timelines, entry];
    await (await this.#capture("usual")).saving;
    const message = `Following the source onto timeline ${timeline} at ${formatLsn(fromLsn)}`;
    this.options.log.info("timeline", message);
  }

  async #keepCheckpointing(): Promise<void> {
    const gaps = this.#stages.map((stage) => stage.checkpointMilliseconds ?? Infinity);
    while (!this.isAtEnd) {
      await pause(Math.min(CHECKPOINT_MILLISECONDS, ...gaps), this.#alarm.signal);
      if (this.halted.aborted) return;
      if (this.#alarm.signal.aborted) this.#alarm = new AbortController();
      await this.#checkpoint();
    }
  }

  async #checkpoint(kind: Occasion["kind"] = "usual"): Promise<void> {
    const { saving, isReady } = await this.#inTurn(async () => {
      let { saving } = await this.#capture(kind);
      for (const stage of kind === "usual" ? this.#stages : []) {
        for (let chore; !this.halted.aborted && (chore = stage.chore?.());) {
          await saving.then(chore);
          ({ saving } = await this.#capture(kind));
          await saving;
        }
      }
      return { saving, isReady: this.#isReady };
    });
    await saving;
    if (!isReady || this.#isAnnounced) return;
    this.#isAnnounced = true;
    await this.onReady();
  }

  /** Takes down how things stand, and starts to make that durable. It must have the turn. */
  async #capture(kind: Occasion["kind"], lsn = this.readLsn): Promise<{ saving: Promise<void> }> {
    const doneLsn = maxLsn(this.progress.doneLsn, lsn);
    // Until now, the cursor has not known which timeline the seed was on.
    if (this.#timelines.length === 0) {
      this.#timelines = timelinesBefore(this.history.timelines, doneLsn);
    }
    const settled: Settlement[] = [];
    for (const stage of this.#stages) settled.push(await stage.settle({ doneLsn, kind }));
    const hold = (): Hold => {
      const tests = this.#stages.flatMap((stage) => stage.hold?.() ?? []);
      const open = this.#stages.flatMap((stage) => stage.openStates?.() ?? []);
      return { isFree: () => tests.every((isFree) => isFree()), open };
    };
    // In the middle of a batch, the mirror is ahead.
    if (kind !== "commit") this.#points.advance(this.mirror, lsn, doneLsn, hold, kind === "last");
    const progress: Progress = {
      ...this.progress,
      doneLsn,
      mark: this.#mark,
      timelines: this.#timelines,
      points: this.#points.points,
      outputs: Object.assign({}, ...settled.map(({ outputs }) => outputs)),
    };
    this.#gauges.lag.noteCheckpoint(doneLsn, kind !== "commit" && this.#isCaughtUp);
    const save = this.#saving.then(() => this.#save(progress, settled));
    const saving = this.#saving = this.#gauges.stall.watchSave(save);
    if (settled.some(({ isExclusive }) => isExclusive)) await saving;
    return { saving };
  }

  /** Outputs first, then the cursor that counts on them, and only then what that allows. */
  async #save(progress: Progress, settled: readonly Settlement[]): Promise<void> {
    const cursor = { ...this.state.cursor!, source: this.#source, progress };
    if (!this.state.isSaved(cursor)) {
      await this.#points.saved;
      for (const { sync } of settled) await sync?.();
      await this.state.save(cursor);
      this.state.keepMirrors([...progress.points.map(({ lsn }) => lsn), ...this.#points.needed]);
    }
    this.#live!.confirm(this.#watch.slotLsnFor(progress, this.readLsn));
    for (const stage of this.#stages) await stage.saved?.(progress);
  }

  async #judge(fork: ForkError): Promise<ForkError> {
    const { forkLsn, timeline } = fork;
    // If the last turn failed, it was this fork that it failed on.
    return await this.#inTurn(() => this.#hasDelivered(forkLsn, Infinity))
      ? deliveredBeyond(forkLsn, timeline)
      : new HarmlessFork(
        forkLsn,
        timeline,
        "before the oldest point that the state can go back to",
      );
  }

  async #hasDelivered(lsn: Lsn, timeline: number): Promise<boolean> {
    for (const stage of this.#stages) if (await stage.hasDelivered(lsn, timeline)) return true;
    return false;
  }

  /** Whether every whole record that the source has is read. */
  get #isCaughtUp(): boolean {
    const live = this.#live;
    return live?.isConnected === true && maxLsn(this.readLsn, live.drainedLsn) >= this.serverLsn;
  }

  get #isReady(): boolean {
    return !this.#live!.isInArchive && this.#stages.every(({ isReady }) => isReady);
  }

  get #isSetUp(): boolean {
    return this.#stages.every((stage) => stage.isSetUp ?? stage.isReady);
  }

  get isAtEnd(): boolean {
    const end = this.#endLsn;
    if (end === undefined || !this.#isSetUp) return false;
    // A standby whose primary has died may be left with half a record for good.
    if (this.options.endLsn === "now") return maxLsn(this.readLsn, this.#live!.drainedLsn) >= end;
    // A position just after a page's header is reached when the page before it is full.
    const { segmentBytes } = this.mirror.cluster;
    const inSegment = Number(end % BigInt(segmentBytes));
    const inPage = inSegment % PAGE_BYTES;
    const slack = inPage <= pageHeaderBytes(inSegment, segmentBytes) ? inPage : 0;
    // A commit may start right at the end position, unless the source has nothing there.
    return this.readLsn > end ||
      (this.readLsn >= end - BigInt(slack) && this.readLsn >= this.serverLsn);
  }

  #inTurn<Result>(work: () => Promise<Result>): Promise<Result> {
    const result = this.#turn.then(work);
    this.#turn = result;
    return result;
  }
}

function deliveredBeyond(forkLsn: Lsn, timeline: number): ForkError {
  return new ForkError(
    forkLsn,
    timeline,
    "and lines or WAL from beyond that point have been delivered",
  );
}
