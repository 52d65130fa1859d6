// The checkpoint protocol. Each stage says where its output is; the outputs are made durable; the
// cursor is saved; and only then are the source and the stages told. So a crash at any step leaves a
// cursor that claims no more than the destinations hold.

import { type TimelineEntry, timelinesBefore } from "../archive/timelines.ts";
import { pause } from "../base/waiting.ts";
import { lastRecordOf, type Mark } from "../sources/continuity.ts";
import { ForkError } from "../sources/server_history.ts";
import { recordsUpTo, type WalBatch } from "../wal/batch.ts";
import { formatLsn, type Lsn, maxLsn } from "../wal/lsn.ts";
import { type Progress, restartLsnOf } from "./cursor.ts";
import { LagClock } from "./lag_clock.ts";
import type { Pipeline } from "./pipeline.ts";
import { RestartPoints } from "./restart_points.ts";
import { type CheckpointReason, Halted, type Hold, type Prepared } from "./stage.ts";
import type { StateFolder } from "./state_folder.ts";

const CHECKPOINT_MILLISECONDS = 1000;

/** A fork that nothing was delivered beyond, so that the run can be taken back to it. */
export class HarmlessFork extends ForkError {}

/** Takes one run's checkpoints. Only {@link takeBefore} may be called in the middle of a batch. */
export class Checkpointer {
  readonly lag = new LagClock();
  /** Whether `onReady` has been called. */
  hasAnnounced = false;
  readonly #points: RestartPoints;
  readonly #sourceName: string;
  readonly #onReady: () => Promise<void>;
  #run!: Pipeline;
  #mark: Mark | undefined;
  #timelines: TimelineEntry[];
  /** The saving of all checkpoints so far, one after another. Once one has failed, none follows. */
  #saving: Promise<void> = Promise.resolve();
  #request = new AbortController();
  #isClosed = false;

  /** @param onReady Is called once, after the first checkpoint at which every stage is ready. */
  constructor(readonly state: StateFolder, sourceName: string, onReady: () => Promise<void>) {
    const { points, mark, timelines } = state.cursor!.progress!;
    this.#points = new RestartPoints(state, points);
    this.#sourceName = sourceName;
    this.#onReady = onReady;
    this.#mark = mark;
    this.#timelines = timelines;
  }

  /** Whether every whole record that the source has is read. */
  get isCaughtUp(): boolean {
    const { source, readLsn } = this.#run;
    const isConnected = source.describe().state !== "connecting";
    return isConnected && maxLsn(readLsn, source.drainedLsn) >= source.endLsn;
  }

  attach(run: Pipeline): void {
    this.#run = run;
    run.halted.addEventListener("abort", () => this.request());
  }

  noteBatch(batch: WalBatch): void {
    const { readLsn, progress, source } = this.#run;
    if (readLsn > progress.doneLsn) this.#mark = lastRecordOf(batch) ?? this.#mark;
    this.lag.noteBatch(batch, readLsn >= source.endLsn);
  }

  /** Cuts the wait for the next checkpoint short. */
  request(): void {
    this.#request.abort();
  }

  /** Calls `action` when the last checkpoint has been saved, and the time for another has come. */
  whenDue(action: () => void): void {
    const wanted = this.#run.stages.map(({ needs }) => needs?.checkpointMilliseconds ?? Infinity);
    const wait = async (): Promise<void> => {
      await this.#saving;
      if (!this.#run.halted.aborted) {
        await pause(Math.min(CHECKPOINT_MILLISECONDS, ...wanted), this.#request.signal);
      }
      if (this.#request.signal.aborted) this.#request = new AbortController();
      action();
    };
    wait().catch(this.#run.fail);
  }

  /**
   * Begins a checkpoint, and runs any maintenance that is due. Resolves once more WAL may be read, which
   * can be before the cursor is saved.
   */
  async start(reason: "periodic" | "last"): Promise<void> {
    let prepared = await this.#prepare(reason);
    while (reason === "periodic" && !this.#run.halted.aborted) {
      const due = prepared.find(({ maintenance }) => maintenance);
      if (!due) break;
      await this.#saving;
      await due.maintenance!();
      prepared = await this.#prepare(reason);
      await this.#saving;
    }
    if (this.hasAnnounced || !this.#isReady) return;
    this.#saving = this.#saving.then(() => this.#announce());
    this.#saving.catch(this.#run.fail);
  }

  /** Takes a whole checkpoint: resolves once the cursor is saved. */
  async take(reason: "periodic" | "last"): Promise<void> {
    await this.start(reason);
    await this.#saving;
  }

  /** Saves a cursor that stops just short of a commit in the batch that the stages are taking. */
  async takeBefore(batch: WalBatch, commitLsn: Lsn): Promise<void> {
    if (commitLsn > this.#run.progress.doneLsn) {
      this.#mark = lastRecordOf(recordsUpTo(batch, commitLsn)) ?? this.#mark;
    }
    await this.#prepare("commit", commitLsn);
    await this.#saving;
  }

  /** The timeline that this batch is the first of, if the cursor does not name it yet. */
  timelineEnteredBy(batch: WalBatch): TimelineEntry | undefined {
    const next = this.#run.source.history.timelines.at(this.#timelines.length);
    return next && next.fromLsn <= batch.startLsn ? next : undefined;
  }

  /**
   * Adds a timeline to the cursor before any of its WAL is taken. Until then, any output from beyond its
   * fork must come from the old timeline, which is how a later run can tell.
   */
  async enter(entry: TimelineEntry): Promise<void> {
    const { timeline, fromLsn } = entry;
    if (await this.#hasDelivered(fromLsn, timeline)) throw deliveredBeyond(fromLsn, timeline);
    this.#timelines = [...this.#timelines, entry];
    await this.#prepare("periodic");
    await this.#saving;
    const message = `Following the source onto timeline ${timeline} at ${formatLsn(fromLsn)}`;
    this.#run.log.info("timeline", message);
  }

  /** If the source's error is a fork, says whether the run can be taken back to it. */
  async judgeFork(error: unknown): Promise<ForkError | undefined> {
    if (!(error instanceof ForkError)) return undefined;
    const { forkLsn, timeline } = error;
    if (await this.#hasDelivered(forkLsn, Infinity)) return deliveredBeyond(forkLsn, timeline);
    const detail = "before the oldest point that the state can go back to";
    return new HarmlessFork(forkLsn, timeline, detail);
  }

  /** Resolves when nothing more is being written to the state folder. */
  async idle(): Promise<void> {
    await Promise.allSettled([this.#saving, this.#points.saved]);
  }

  /** The run is over. A checkpoint that it gave up waiting for must not save its cursor later. */
  close(): void {
    this.#isClosed = true;
  }

  /** Records each stage's position at `lsn`, and starts to save the cursor. */
  async #prepare(reason: CheckpointReason, lsn = this.#run.readLsn): Promise<Prepared[]> {
    const run = this.#run;
    const doneLsn = maxLsn(run.progress.doneLsn, lsn);
    // Until the source has answered, the cursor does not know which timeline the catalog was on.
    if (this.#timelines.length === 0) {
      this.#timelines = timelinesBefore(run.source.history.timelines, doneLsn);
    }
    const prepared: Prepared[] = [];
    for (const stage of run.stages) prepared.push(await stage.prepare({ doneLsn, reason }));
    // After a fault in the background, a stage may have lost output that its `sync` would not report.
    if (run.isClosing) throw new Halted();
    // In the middle of a batch the mirror is ahead of the stages, so it cannot be saved.
    if (reason !== "commit") {
      this.#points.advance(run.mirror, lsn, doneLsn, () => holdOf(prepared), reason === "last");
    }
    const progress: Progress = {
      database: run.progress.database,
      doneLsn,
      mark: this.#mark,
      timelines: this.#timelines,
      points: this.#points.points,
      outputs: Object.fromEntries(prepared.flatMap(({ outputs }) => Object.entries(outputs ?? {}))),
    };
    this.lag.noteCheckpoint(doneLsn, reason !== "commit" && this.isCaughtUp);
    this.#saving = run.stall.watchSave(this.#saving.then(() => this.#save(progress, prepared)));
    this.#saving.catch(run.fail);
    if (prepared.some(({ isExclusive }) => isExclusive)) await this.#saving;
    return prepared;
  }

  async #save(progress: Progress, prepared: readonly Prepared[]): Promise<void> {
    const { state } = this;
    const { points, doneLsn } = progress;
    const cursor = { ...state.cursor!, source: this.#sourceName, progress };
    if (!state.isSaved(cursor)) {
      await this.#points.saved;
      for (const each of prepared) await each.sync?.();
      if (this.#isClosed) throw new Halted();
      await state.save(cursor);
      state.keepMirrors([...points.map(({ lsn }) => lsn), ...this.#points.needed]);
    }
    const restartLsn = restartLsnOf(progress);
    this.#run.source.confirm?.({ restartLsn, doneLsn, readLsn: this.#run.readLsn });
    for (const each of prepared) await each.saved?.(progress);
  }

  async #announce(): Promise<void> {
    if (this.hasAnnounced) return;
    this.hasAnnounced = true;
    await this.#onReady();
  }

  get #isReady(): boolean {
    const { source, stages } = this.#run;
    return source.describe().state !== "filling" &&
      stages.every(({ readiness = "ready" }) => readiness === "ready");
  }

  async #hasDelivered(lsn: Lsn, timeline: number): Promise<boolean> {
    for (const stage of this.#run.stages) {
      if (await stage.hasDelivered?.(lsn, timeline)) return true;
    }
    return false;
  }
}

function holdOf(prepared: readonly Prepared[]): Hold {
  const holds = prepared.flatMap((each) => each.hold?.() ?? []);
  return {
    isFree: () => holds.every(({ isFree }) => isFree()),
    open: holds.flatMap(({ open }) => open ?? []),
    redoLsn: holds.find(({ redoLsn }) => redoLsn !== undefined)?.redoLsn,
  };
}

function deliveredBeyond(forkLsn: Lsn, timeline: number): ForkError {
  const detail = "and lines or WAL from beyond that point have been delivered";
  return new ForkError(forkLsn, timeline, detail);
}
