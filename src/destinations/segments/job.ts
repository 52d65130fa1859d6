// The job of `filter --source`: the segments' stage, with its position kept in the cursor.
//
// Output is durable a segment at a time, and a later run starts with the first that was unfinished.

import { segmentOn } from "../../archive/gap_filler.ts";
import { v } from "../../base/json.ts";
import { type ClassifiedBatch, Note, Route } from "../../classify/classified_batch.ts";
import { keepOptionsOf, requireSameKept } from "../../classify/kept_files.ts";
import { disk } from "../../fs/disk.ts";
import { removeLeftovers } from "../../fs/pending_file.ts";
import { SAVED_LSN, SavedOutput } from "../../run/cursor.ts";
import { Delivery } from "../../run/delivery.ts";
import type { Job } from "../../run/job.ts";
import type { Checkpoint, Prepared, Run, StageReport } from "../../run/stage.ts";
import { consumedBytes, type Pipe } from "../../stdio/pipe.ts";
import { BATCH_BYTES, endLsnOf, firstRecordFrom } from "../../wal/batch.ts";
import type { Lsn } from "../../wal/lsn.ts";
import { historyName, segmentStart } from "../../wal/segment_name.ts";
import { PRIVATE } from "./output_access.ts";
import { OutputFolder } from "./output_folder.ts";
import { type SegmentOptions, SegmentStage } from "./stage.ts";

export interface LiveSegmentOptions extends SegmentOptions {
  /** Whether a later run goes on from this one. */
  readonly isResumable: boolean;
  readonly pipe: Pipe;
}

const SAVED_SEGMENTS = new SavedOutput(
  "segments",
  v.object({
    /** The end of the whole segments. */
    doneLsn: SAVED_LSN,
    /** Absent if version 0.1.0, which kept everything, wrote the last of those. */
    keeps: v.optional(
      v.partial(v.object({ keepStatistics: v.boolean(), keepLargeObjects: v.boolean() })),
    ),
  }),
);

const START_AFRESH =
  "run `walsieve drop` with the same --state, and start again with an empty --out-dir and a new standby";

export function filterJob(options: LiveSegmentOptions): Job {
  const { outDir, force = false, keepToast = false, access = PRIVATE } = options;
  return {
    command: "filter",
    fixed: { "keep-toast": keepToast },
    decodesRows: false,
    async open(run) {
      const saved = SAVED_SEGMENTS.in(run.progress);
      requireSameKept(saved?.keeps, options, run.state!.path, START_AFRESH);
      const folder = outDir === undefined
        ? undefined
        : await OutputFolder.open(outDir, [], force, access);
      if (folder && saved) removeLeftovers(folder.path);
      run.add(new ResumableStage(run, options, folder));
    },
  };
}

class ResumableStage extends SegmentStage {
  readonly #run: Run;
  /** The start of this run's first segment. */
  readonly #startLsn: Lsn;
  /** Whether the previous run was of version 0.1.0, which kept statistics and large objects. */
  readonly #followsOldOutput: boolean;
  /** Tracks delivery to standard output. It is set only with `--state`, where a later run resumes. */
  readonly #delivery: Delivery | undefined;
  #writtenLsn: Lsn;
  /** The end of the whole segments at the last checkpoint. */
  #doneLsn: Lsn;
  #timeline = 0;

  constructor(run: Run, options: LiveSegmentOptions, folder: OutputFolder | undefined) {
    const { pipe, manifest, access = PRIVATE } = options;
    const saved = SAVED_SEGMENTS.in(run.progress);
    const { cluster: { segmentBytes }, lsn, seededFiles } = run.mirror;
    const startLsn = saved?.doneLsn ?? segmentStart(lsn, segmentBytes);
    const nameOf = (lsn: Lsn): string => segmentOn(run.source.history.timelines, lsn, segmentBytes);
    const window = { windowStart: startLsn };
    super(run, options, { folder, pipe, manifest, access, seededFiles, nameOf, startLsn, window });
    this.#run = run;
    this.#delivery = !folder && options.isResumable ? new Delivery(run, pipe) : undefined;
    this.#followsOldOutput = saved !== undefined && saved.keeps === undefined;
    this.#startLsn = this.#writtenLsn = this.#doneLsn = startLsn;
  }

  override async write(batch: ClassifiedBatch): Promise<void> {
    if (endLsnOf(batch) <= this.#startLsn) return;
    await this.#addHistory();
    if (this.#followsOldOutput && !this.target.folder) this.#keepCrossingRecord(batch);
    const wasInFirstSegment = this.sink.count === 0;
    await super.write(batch);
    this.#writtenLsn = endLsnOf(batch);
    if (wasInFirstSegment && this.sink.count > 0) await this.#removeOldPartial(batch);
  }

  override async prepare(checkpoint: Checkpoint): Promise<Prepared> {
    const { readLsn, mirror: { cluster: { segmentBytes } } } = this.#run;
    const doneLsn = this.#doneLsn = segmentStart(this.#writtenLsn, segmentBytes);
    if (checkpoint.reason === "last" && !this.target.folder && this.#writtenLsn > doneLsn) {
      await this.#pad(segmentBytes - Number(this.#writtenLsn - doneLsn));
    }
    const { sync, isExclusive } = await super.prepare(checkpoint);
    const isOld = this.#followsOldOutput && doneLsn === this.#startLsn;
    const keeps = isOld ? undefined : keepOptionsOf(this.needs.kept!);
    return {
      outputs: SAVED_SEGMENTS.of({ doneLsn, keeps }),
      hold: () => ({ isFree: () => this.#doneLsn >= readLsn }),
      sync: this.#delivery?.checkpoint() ?? sync,
      isExclusive,
    };
  }

  hasDelivered(lsn: Lsn): boolean {
    if (!this.target.folder) return this.#writtenLsn > lsn;
    return segmentStart(this.#writtenLsn, this.#run.mirror.cluster.segmentBytes) > lsn;
  }

  describe(): StageReport {
    return { consumedBytes: this.target.folder ? 0 : consumedBytes(this.target.pipe) };
  }

  /** The last run may have ended in this run's first segment, which is now complete. */
  async #removeOldPartial({ timeline, cluster }: ClassifiedBatch): Promise<void> {
    const { folder, nameOf } = this.target;
    if (!folder) return;
    await this.sink.published();
    const path = `${folder.path}/${nameOf(this.#startLsn, timeline, cluster.segmentBytes)}.partial`;
    disk.remove(path);
    disk.remove(`${path}.json`);
  }

  /**
   * Keeps the record that crosses into this run's first segment, even if it is one of statistics or
   * large objects. Version 0.1.0 has written its first part to standard output unfiltered, and with
   * zeros for the rest it would fail its checksum.
   */
  #keepCrossingRecord(batch: ClassifiedBatch): void {
    const index = firstRecordFrom(batch, this.#startLsn) - 1;
    if (index >= 0 && batch.notes[index] & Note.sieved) batch.routes[index] |= Route.shadow;
  }

  /** A standby asks for a timeline's history before its segments. */
  async #addHistory(): Promise<void> {
    const { timelines, files } = this.#run.source.history;
    if (timelines.at(-1)!.timeline === this.#timeline) return;
    this.#timeline = timelines.at(-1)!.timeline;
    for (const [timeline, content] of files) {
      await this.target.folder?.put(historyName(timeline), content);
    }
  }

  /** Fills the last segment on standard output with zeros, which a reader takes for the end of WAL. */
  async #pad(bytes: number): Promise<void> {
    for (let left = bytes; left > 0; left -= BATCH_BYTES) {
      this.target.pipe.write(new Uint8Array(Math.min(left, BATCH_BYTES)));
      await this.target.pipe.pending;
    }
  }
}
