// One run from the cursor on: WAL goes through the classifier to the stages, and checkpoints move
// the cursor and the slot along behind it.

import { type History, type Stretch, stretchesBefore } from "../archive/timelines.ts";
import type { Mirror } from "../catalog/mirror.ts";
import { Classifier } from "../filter/classifier.ts";
import { pause, unlessAborted, within } from "../pause.ts";
import { lastRecordOf, type Mark } from "../source/continuity.ts";
import { type Burst, LiveWal } from "../source/live_wal.ts";
import { ForkError } from "../source/server_history.ts";
import { withoutSecrets } from "../source/settings.ts";
import { endLsnOf, recordsUpTo, type WalBatch } from "../wal/batch.ts";
import { formatLsn, type Lsn, maxLsn, minLsn } from "../wal/lsn.ts";
import { PAGE_BYTES, pageHeaderBytes } from "../wal/page.ts";
import type { Progress } from "./cursor.ts";
import {
  type DaemonOptions,
  type Flow,
  Halted,
  type Job,
  type Occasion,
  type Settlement,
  type Stage,
} from "./job.ts";
import { LagClock } from "./lag_clock.ts";
import { RestartPoints } from "./restart_points.ts";
import type { StateFolder } from "./state_folder.ts";
import type { Status } from "./status.ts";

const CHECKPOINT_MILLISECONDS = 1000;
/** WAL that is always at hand would keep timers and signals waiting for longer than this. */
const MAX_BUSY_MILLISECONDS = 50;
const SETTLE_MILLISECONDS = 2000;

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
  readonly #lag = new LagClock();
  /** Both are set once the stages are open. */
  #live: LiveWal | undefined;
  #classifier!: Classifier;
  #mark: Mark | undefined;
  #stretches: readonly Stretch[];
  #endLsn: Lsn | undefined;
  #isAnnounced = false;
  #askedLsn: Lsn = 0n;
  /** Batches and checkpoints take turns. After a fault, no turn comes again. */
  #turn: Promise<unknown> = Promise.resolve();
  #saving: Promise<void> = Promise.resolve();
  #alarm = new AbortController();
  #takingSince: number | undefined;

  constructor(
    readonly options: DaemonOptions,
    readonly state: StateFolder,
    private readonly onReady: () => Promise<void>,
    start = state.cursor!.progress!.points[0],
  ) {
    const progress = this.progress = state.cursor!.progress!;
    this.readLsn = start.lsn;
    this.mirror = state.loadMirror(this.readLsn);
    this.#points = new RestartPoints(state, progress.points);
    this.#source = withoutSecrets(options.conninfo);
    this.#mark = progress.mark;
    this.#stretches = progress.stretches;
  }

  get serverLsn(): Lsn {
    return maxLsn(maxLsn(this.#live?.serverLsn ?? 0n, this.#askedLsn), this.readLsn);
  }

  get history(): History {
    return this.#live!.history;
  }

  get halted(): AbortSignal {
    return this.#halting.signal;
  }

  /** For how long a stage has kept the reader waiting. */
  get stalledMilliseconds(): number {
    return this.#takingSince === undefined ? 0 : performance.now() - this.#takingSince;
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

  noteServerLsn(lsn: Lsn): void {
    this.#askedLsn = lsn;
  }

  /** Returns at the end position, or when asked to stop. */
  async run(job: Job): Promise<void> {
    const { signal } = this.options;
    const halt = (): void => this.#halting.abort();
    signal.addEventListener("abort", halt);
    try {
      await job.open(this, (stage) => this.#stages.push(stage));
      if (signal.aborted) return;
      const live = this.#start();
      const failures = this.#stages.flatMap(({ failed }) => failed ?? []);
      await unlessAborted(Promise.race([live.connect(), ...failures]), signal);
      if (signal.aborted) return;
      const { endLsn } = this.options;
      this.#endLsn = endLsn === "now" ? live.serverLsn : endLsn;
      await Promise.race([this.#checkpoint(), ...failures]);
      await unlessAborted(
        Promise.race([this.#read(live), this.#keepCheckpointing(), ...failures]),
        signal,
      );
      // A chore may have come due with the last batch.
      if (!signal.aborted) await Promise.race([this.#checkpoint(), ...failures]);
      halt();
      await Promise.race([this.#checkpoint("last"), ...failures]);
    } catch (error) {
      if (error instanceof Halted) return;
      throw error instanceof ForkError ? await this.#judge(error) : error;
    } finally {
      halt();
      this.wake();
      signal.removeEventListener("abort", halt);
      await within(SETTLE_MILLISECONDS, this.#turn.catch(() => {}));
      this.#turn = new Promise(() => {});
      await this.#saving.catch(() => {});
      await this.#points.saved.catch(() => {});
      await this.#live?.close();
      for (const stage of this.#stages.toReversed()) await stage.close();
    }
  }

  describe(): Partial<Status> {
    const live = this.#live;
    const isUp = live?.isConnected ?? false;
    const phase = this.#isAnnounced ? "running" : "waiting";
    return Object.assign(
      {
        phase: isUp ? phase : "connecting",
        source_lsn: live?.connectionCount ? formatLsn(this.serverLsn) : undefined,
        read_lsn: formatLsn(this.readLsn),
        lag_seconds: this.#lag.seconds(isUp && this.readLsn >= this.serverLsn),
        reconnects: Math.max(0, (live?.connectionCount ?? 0) - 1),
      },
      ...this.#stages.map((stage) => stage.describe()),
    );
  }

  #start(): LiveWal {
    const { conninfo, stateDir, archive, endLsn, log } = this.options;
    const { doneLsn, stretches, mark } = this.progress;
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
      before: stretches.length > 0 ? { lsn: doneLsn, stretches, mark } : undefined,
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
    const next = this.history.stretches[this.#stretches.length];
    if (next && next.fromLsn <= whole.startLsn) await this.#enter(next);
    const limit = this.#endLsn !== undefined && this.#isSetUp ? this.#endLsn + 1n : undefined;
    const batch = this.#classifier.classify(recordsUpTo(whole, limit));
    for (const stage of this.#stages) {
      const busy = stage.take(batch);
      if (!busy) continue;
      this.#takingSince ??= performance.now();
      await busy;
    }
    this.#takingSince = undefined;
    this.readLsn = endLsnOf(batch);
    if (this.readLsn > this.progress.doneLsn) this.#mark = lastRecordOf(batch) ?? this.#mark;
    this.#lag.note(batch, this.readLsn >= this.serverLsn);
    return batch.byteLength < whole.byteLength;
  }

  /** The cursor names a timeline before any output comes of it, so older output can be told apart. */
  async #enter(stretch: Stretch): Promise<void> {
    const { timeline, fromLsn } = stretch;
    if (await this.#hasDelivered(fromLsn, timeline)) throw deliveredBeyond(fromLsn, timeline);
    this.#stretches = [...this.#stretches, stretch];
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
          this.#takingSince = performance.now();
          await saving.then(chore);
          await (saving = (await this.#capture(kind)).saving);
          this.#takingSince = undefined;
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
    if (this.#stretches.length === 0) {
      this.#stretches = stretchesBefore(this.history.stretches, doneLsn);
    }
    const settled: Settlement[] = [];
    for (const stage of this.#stages) settled.push(await stage.settle({ doneLsn, kind }));
    const hold = (): () => boolean => {
      const tests = this.#stages.flatMap((stage) => stage.hold?.() ?? []);
      return () => tests.every((isFree) => isFree());
    };
    // In the middle of a batch, the mirror is ahead.
    if (kind !== "commit") this.#points.advance(this.mirror, lsn, doneLsn, hold, kind === "last");
    const progress: Progress = {
      ...this.progress,
      doneLsn,
      mark: this.#mark,
      stretches: this.#stretches,
      points: this.#points.points,
      outputs: Object.assign({}, ...settled.map(({ outputs }) => outputs)),
    };
    const saving = this.#saving = this.#saving.then(() => this.#save(progress, settled));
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
    this.#live!.confirm(minLsn(progress.points[0].lsn, this.readLsn));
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
