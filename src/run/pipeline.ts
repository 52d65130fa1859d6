// The driver of every command: a source's batches go through a ClassifyStream to the stages.
//
// No stream reads ahead, so only one batch is in the pipeline at a time. A checkpoint enters at the
// head as a marker, and therefore reaches the stages between two batches, when the classifier's mirror
// is exactly as far as they are.

import { assert, type Log } from "../base/errors.ts";
import { feed } from "../base/feed.ts";
import { Marker } from "../base/pull_stream.ts";
import { pendingFailure, unlessAborted, within } from "../base/waiting.ts";
import type { Mirror } from "../catalog/mirror.ts";
import { Classifier } from "../classify/classifier.ts";
import { ClassifyStream } from "../classify/classify_stream.ts";
import type { ClassifiedBatch } from "../classify/classified_batch.ts";
import type { Source } from "../sources/source.ts";
import { endLsnOf, recordsUpTo, type WalBatch } from "../wal/batch.ts";
import { type Lsn, maxLsn, minLsn } from "../wal/lsn.ts";
import { PAGE_BYTES, pageHeaderBytes } from "../wal/page.ts";
import type { Checkpointer } from "./checkpointer.ts";
import type { Progress } from "./cursor.ts";
import { Intake } from "./intake.ts";
import { Halted, type Run, type Stage } from "./stage.ts";
import { StallClock } from "./stall_clock.ts";
import type { StateFolder } from "./state_folder.ts";

export interface PipelineOptions {
  readonly source: Source;
  /** What is known of the catalogs, oldest first. A run with a state has one, at its restart point. */
  readonly mirrors: readonly Mirror[];
  readonly log: Log;
  /** Stop after the commits that start at or before this. */
  readonly endLsn?: Lsn | "now";
  /** Asks the run to finish what it has in hand, take a last checkpoint and return. */
  readonly signal?: AbortSignal;
  /** Without one, nothing is saved, and the stages are flushed only at the end. */
  readonly checkpointer?: Checkpointer;
}

/** How long the end of a run waits for a step that is under way. */
const STEP_MILLISECONDS = 2000;
/** A stop waits this long for progress. It must exceed the grace period in delivery.ts. */
const BLOCKED_MILLISECONDS = 8000;

const NO_PROGRESS: Progress = { database: "", doneLsn: 0n, timelines: [], points: [], outputs: {} };

/** Work that must be done between two batches. */
class Step extends Marker {
  constructor(readonly take: () => Promise<void>) {
    super();
  }
}

export class Pipeline implements Run {
  readonly log: Log;
  readonly source: Source;
  readonly progress: Progress;
  readonly endLsn: Lsn | "now" | undefined;
  readonly stopped: AbortSignal;
  readonly stages: Stage[] = [];
  readonly stall = new StallClock(this.stages);
  classifier!: Classifier;
  readLsn: Lsn;
  /** Whether the work has ended, failed or been given up, so that no checkpoint may begin. */
  isClosing = false;
  readonly #mirrors: readonly Mirror[];
  readonly #checkpointer: Checkpointer | undefined;
  readonly #isStoppable: boolean;
  readonly #halting = new AbortController();
  readonly #failure = pendingFailure();
  readonly fail = this.#failure.reject;
  /** `endLsn` as a position, once the source has said where `now` is. */
  #lastCommitLsn: Lsn | undefined;
  /** The batch or the step that the stages are busy with. */
  #current: Promise<void> | undefined;

  constructor({ source, mirrors, log, endLsn, signal, checkpointer }: PipelineOptions) {
    this.log = log;
    this.source = source;
    this.endLsn = endLsn;
    this.stopped = signal ?? new AbortController().signal;
    this.progress = checkpointer?.state.cursor?.progress ?? NO_PROGRESS;
    this.readLsn = source.startLsn ?? mirrors[0].lsn;
    this.#mirrors = mirrors;
    this.#isStoppable = signal !== undefined;
    this.#checkpointer = checkpointer;
    checkpointer?.attach(this);
  }

  get state(): StateFolder | undefined {
    return this.#checkpointer?.state;
  }

  get mirror(): Mirror {
    assert(this.#mirrors.length > 0, "the run has no catalog");
    return this.#mirrors.at(-1)!;
  }

  get halted(): AbortSignal {
    return this.#halting.signal;
  }

  /** If this is false once the run has returned at its end position, a load came due with the last batch. */
  get mayEnd(): boolean {
    return this.stages.every(({ readiness }) =>
      readiness !== "setting up" && readiness !== "loading"
    );
  }

  get isAtEnd(): boolean {
    const { source, readLsn } = this;
    const end = this.#lastCommitLsn;
    if (end === undefined || !this.mayEnd) return false;
    // A standby whose primary has died may be left with half a record for good.
    if (this.endLsn === "now") return maxLsn(readLsn, source.drainedLsn) >= end;
    // A commit may start right at the end position, unless the source has nothing there.
    if (readLsn > end) return true;
    if (source.isFinite || readLsn < source.endLsn) return false;
    // A position just after a page's header is reached when the page before it is full.
    const { segmentBytes } = this.mirror.cluster;
    const inSegment = Number(end % BigInt(segmentBytes));
    const inPage = inSegment % PAGE_BYTES;
    const slack = inPage <= pageHeaderBytes(inSegment, segmentBytes) ? inPage : 0;
    return readLsn >= end - BigInt(slack);
  }

  add(stage: Stage): void {
    this.stages.push(stage);
  }

  noteProgress(): void {
    this.stall.noteProgress();
  }

  requestCheckpoint(): void {
    this.#checkpointer?.request();
  }

  async checkpointBefore(batch: WalBatch, commitLsn: Lsn): Promise<void> {
    await this.#checkpointer?.takeBefore(batch, commitLsn);
  }

  /**
   * Returns when the source has ended, at the end position, or when asked to stop.
   *
   * @param open Adds the stages. Each should be added at once, so that it is closed if the next fails.
   */
  async run(open: (run: Run) => unknown): Promise<void> {
    try {
      await this.#runAndClose(open);
    } catch (error) {
      throw this.source.locate?.(error) ?? error;
    }
  }

  async #runAndClose(open: (run: Run) => unknown): Promise<void> {
    const halt = (): void => this.#halting.abort();
    this.stopped.addEventListener("abort", halt);
    let closeMilliseconds = BLOCKED_MILLISECONDS;
    try {
      const hasFinished = await this.stall.finishes(
        this.#work(open),
        this.stopped,
        BLOCKED_MILLISECONDS,
      );
      closeMilliseconds = hasFinished ? Infinity : STEP_MILLISECONDS;
      if (hasFinished) return;
      this.log.warn({
        code: "STOPPED_BLOCKED",
        message: "Stopping without saving the cursor, because the output is blocked. " +
          "The next run delivers again what came after the cursor",
      });
    } catch (error) {
      if (!(error instanceof Halted)) throw error;
    } finally {
      this.isClosing = true;
      halt();
      this.stopped.removeEventListener("abort", halt);
      await this.#close(closeMilliseconds);
    }
  }

  async #work(open: (run: Run) => unknown): Promise<void> {
    await open(this);
    if (this.stopped.aborted) return;
    this.classifier = this.#makeClassifier();
    await Promise.race([this.#pump(), this.#failure.promise]);
  }

  async #pump(): Promise<void> {
    // Like every PullStream, it passes markers on.
    const stream: TransformStream<WalBatch | Step, ClassifiedBatch | Step> = new ClassifyStream({
      lendsBuffers: true,
    }, this.classifier);
    for await (const item of feed(stream, this.#inputs())) {
      this.#current = this.#deliver(item);
      await this.#current;
    }
  }

  #makeClassifier(): Classifier {
    const needs = this.stages.flatMap((stage) => stage.needs ?? []);
    const standby = needs.find(({ kept }) => kept);
    return new Classifier({
      ...standby?.kept,
      mirrors: this.#mirrors,
      database: needs.find(({ database }) => database !== undefined)?.database,
      databases: needs.find(({ databases }) => databases)?.databases,
      wantsDefinitions: needs.some(({ wantsDefinitions }) => wantsDefinitions),
      onFile: needs.find(({ onFile }) => onFile)?.onFile,
      toleratesLoss: !standby || standby.toleratesLoss,
      // Its warnings are about what a standby gets.
      onWarning: standby && this.log.warn,
    });
  }

  /** Everything that enters the pipeline. It resumes only when the stages have dealt with the last item. */
  async *#inputs(): AsyncGenerator<WalBatch | Step> {
    const checkpointer = this.#checkpointer;
    try {
      await unlessAborted(this.#openSource(), this.stopped);
      if (this.stopped.aborted) return;
      if (checkpointer) yield new Step(() => checkpointer.take("periodic"));
      yield* this.#walWithCheckpoints();
    } catch (error) {
      throw await checkpointer?.judgeFork(error) ?? error;
    }
    // A load may have come due with the last batch.
    if (checkpointer && !this.stopped.aborted) yield new Step(() => checkpointer.take("periodic"));
    this.#halting.abort();
    yield new Step(() => checkpointer?.take("last") ?? this.#flush());
  }

  async #openSource(): Promise<void> {
    const { doneLsn, timelines, mark } = this.progress;
    for (const { needs } of this.stages) {
      this.readLsn = minLsn(this.readLsn, needs?.startLsn ?? this.readLsn);
    }
    const before = timelines.length > 0 ? { lsn: doneLsn, timelines, mark } : undefined;
    await this.source.open({ lsn: this.readLsn, before });
    this.noteProgress();
    this.#lastCommitLsn = this.endLsn === "now" ? this.source.endLsn : this.endLsn;
  }

  async *#walWithCheckpoints(): AsyncGenerator<WalBatch | Step> {
    const checkpointer = this.#checkpointer;
    const intake = this.#makeIntake();
    const schedule = (): void => checkpointer?.whenDue(() => intake.noteCheckpointDue());
    schedule();
    while (!this.isAtEnd) {
      const arrival = await intake.next();
      if (arrival === "end") return;
      if (arrival === "checkpoint") {
        yield new Step(() => checkpointer!.start("periodic"));
        schedule();
        continue;
      }
      const entered = checkpointer?.timelineEnteredBy(arrival);
      if (entered) yield new Step(() => checkpointer!.enter(entered));
      const end = this.mayEnd ? this.#lastCommitLsn : undefined;
      const batch = recordsUpTo(arrival, end === undefined ? undefined : end + 1n);
      yield batch;
      if (batch.byteLength < arrival.byteLength) return;
    }
  }

  /** A run with no checkpoint to take and no signal to obey is spared the cost of serving timers. */
  #makeIntake(): Pick<Intake, "next" | "noteCheckpointDue"> {
    const batches = this.source.batches();
    if (this.#checkpointer || this.#isStoppable) return new Intake(batches, this.halted);
    return { next: async () => (await batches.next()).value ?? "end", noteCheckpointDue() {} };
  }

  async #deliver(item: ClassifiedBatch | Step): Promise<void> {
    // After a fault in the background, no checkpoint may follow.
    if (this.isClosing) throw new Halted();
    if (item instanceof Step) return await item.take();
    for (const stage of this.stages) {
      const busy = stage.write?.(item);
      if (busy) await busy;
    }
    this.readLsn = endLsnOf(item);
    this.#checkpointer?.noteBatch(item);
  }

  async #flush(): Promise<void> {
    for (const stage of this.stages) {
      const prepared = await stage.prepare({ doneLsn: this.readLsn, reason: "last" });
      await prepared.sync?.();
    }
  }

  /** @param milliseconds How long a step that is blocked may delay a stop. */
  async #close(milliseconds: number): Promise<void> {
    const finish = (step: void | Promise<unknown>): Promise<unknown> =>
      this.stall.finishes(Promise.resolve(step), this.stopped, milliseconds);
    const current = within(STEP_MILLISECONDS, Promise.allSettled([this.#current]));
    await finish(current.then(() => this.#checkpointer?.idle()));
    await this.source.close();
    for (const stage of this.stages.toReversed()) await finish(stage.close?.());
  }
}
