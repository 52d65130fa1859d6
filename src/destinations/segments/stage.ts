// The stage of `filter --source`: filtered WAL, as segments in a folder or on standard output.
//
// Output is durable a segment at a time, and a later run starts with the first that was unfinished.

import { disk } from "../../fs/disk.ts";
import { removeLeftovers } from "../../fs/pending_file.ts";
import { segmentOn } from "../../archive/gap_filler.ts";
import type { KeepOptions } from "../../catalog/data_catalogs.ts";
import { keepOptionsOf, type KeptFiles, requireSameKept } from "../../classify/kept_files.ts";
import { RewriteStream } from "../../sieve/rewrite_stream.ts";
import { v } from "../../base/json.ts";
import { Branch } from "../../run/branch.ts";
import { SAVED_LSN, SavedOutput } from "../../run/cursor.ts";
import type { Job } from "../../run/job.ts";
import { type ClassifiedBatch, Note, Route } from "../../classify/classified_batch.ts";
import { EarlierOutput } from "./earlier_output.ts";
import { type Access, PRIVATE } from "./output_access.ts";
import { OutputFolder } from "./output_folder.ts";
import { SegmentSink } from "./segment_writer.ts";
import { clip } from "../../sources/clip.ts";
import { BATCH_BYTES, firstRecordFrom } from "../../wal/batch.ts";
import type { Lsn } from "../../wal/lsn.ts";
import { historyName, segmentStart } from "../../wal/segment_name.ts";
import { Delivery } from "../../run/delivery.ts";
import type { Checkpoint, Prepared, Run, Stage, StageNeeds, StageReport } from "../../run/stage.ts";
import { consumedBytes, type Pipe } from "../../stdio/pipe.ts";

export interface SegmentOptions extends KeepOptions {
  /** Whether a later run goes on from this one. */
  readonly isResumable: boolean;
  readonly outDir?: string;
  /** Who may read the output. By default nobody else may. */
  readonly access?: Access;
  readonly pipe: Pipe;
  readonly manifest: boolean;
  readonly force: boolean;
  readonly keepToast: boolean;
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

export function filterJob(options: SegmentOptions): Job {
  const { outDir, force, keepToast, access = PRIVATE } = options;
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
      run.add(new SegmentStage(run, { ...options, access }, folder));
    },
  };
}

class SegmentStage implements Stage {
  readonly startLsn: Lsn;
  readonly needs: StageNeeds & { kept: KeptFiles };
  readonly #run: Run;
  readonly #pipe: Pipe;
  readonly #rewriting = new Branch(
    new RewriteStream({ lendsBuffers: true }),
    (output, batch) => this.#writeOutput(output, batch),
  );
  readonly #folder: OutputFolder | undefined;
  readonly #sink: SegmentSink | undefined;
  readonly #earlier: EarlierOutput | undefined;
  /** Whether the previous run was of version 0.1.0, which kept statistics and large objects. */
  readonly #followsOldOutput: boolean;
  /** Tracks delivery to standard output. It is set only with `--state`, where a later run resumes. */
  readonly #delivery: Delivery | undefined;
  #writtenLsn: Lsn;
  /** The end of the whole segments at the last checkpoint. */
  #doneLsn: Lsn;
  #timeline = 0;

  constructor(run: Run, options: SegmentOptions & { access: Access }, folder?: OutputFolder) {
    const { pipe, manifest, access, keepToast } = options;
    const saved = SAVED_SEGMENTS.in(run.progress);
    const { cluster: { segmentBytes }, lsn, seededFiles } = run.mirror;
    this.#run = run;
    this.#pipe = pipe;
    this.#folder = folder;
    const isResumable = !folder && options.isResumable;
    this.#delivery = isResumable ? new Delivery(run, pipe) : undefined;
    this.#followsOldOutput = saved !== undefined && saved.keeps === undefined;
    this.startLsn = saved?.doneLsn ?? segmentStart(lsn, segmentBytes);
    this.needs = { startLsn: this.startLsn, kept: { keepToast, ...keepOptionsOf(options) } };
    this.#writtenLsn = this.#doneLsn = this.startLsn;
    const nameOf = (lsn: Lsn, _timeline: number, _bytes: number, isWhole: boolean): string => {
      const name = segmentOn(run.source.history.timelines, lsn, segmentBytes);
      if (isWhole && lsn === this.startLsn) {
        // The last run may have ended in this segment.
        disk.remove(`${folder!.path}/${name}.partial`);
        disk.remove(`${folder!.path}/${name}.partial.json`);
      }
      return isWhole ? name : `${name}.partial`;
    };
    this.#sink = folder && new SegmentSink({ folder, manifest, access, seededFiles, nameOf });
    this.#earlier = folder && new EarlierOutput({
      folder: folder.path,
      overwrites: options.force,
      nameOf: (lsn) => segmentOn(run.source.history.timelines, lsn, segmentBytes),
      onWarning: run.log.warn,
    });
  }

  async write(batch: ClassifiedBatch): Promise<void> {
    const [from, to] = clip(batch, this.startLsn, undefined);
    if (from >= to) return;
    await this.#addHistory();
    if (this.#earlier) this.#earlier.keepAgain(batch, this.startLsn);
    else if (this.#followsOldOutput) this.#keepCrossingRecord(batch);
    await this.#rewriting.write(batch);
  }

  async #writeOutput(output: Uint8Array, batch: ClassifiedBatch): Promise<void> {
    const [from, to] = clip(batch, this.startLsn, undefined);
    if (this.#sink) await this.#sink.write(batch, output, from, to);
    else this.#pipe.write(output.subarray(Number(from - batch.startLsn)));
    this.#writtenLsn = to;
    await this.#pipe.pending;
  }

  async prepare({ reason }: Checkpoint): Promise<Prepared> {
    const isLast = reason === "last";
    const { segmentBytes } = this.#run.mirror.cluster;
    const doneLsn = this.#doneLsn = segmentStart(this.#writtenLsn, segmentBytes);
    if (isLast && this.#sink) await this.#sink.finishPartial();
    else if (isLast) await this.#pad(-Number(this.#writtenLsn - doneLsn) & (segmentBytes - 1));
    const published = this.#sink?.published();
    const isOld = this.#followsOldOutput && doneLsn === this.startLsn;
    const keeps = isOld ? undefined : keepOptionsOf(this.needs.kept);
    const { readLsn } = this.#run;
    return {
      outputs: SAVED_SEGMENTS.of({ doneLsn, keeps }),
      hold: () => ({ isFree: () => this.#doneLsn >= readLsn }),
      sync: this.#delivery?.checkpoint() ?? (async () => await published),
      isExclusive: isLast,
    };
  }

  hasDelivered(lsn: Lsn): boolean {
    const { segmentBytes } = this.#run.mirror.cluster;
    return (this.#sink ? segmentStart(this.#writtenLsn, segmentBytes) : this.#writtenLsn) > lsn;
  }

  describe(): StageReport {
    return { consumedBytes: this.#folder ? 0 : consumedBytes(this.#pipe) };
  }

  async close(): Promise<void> {
    await this.#sink?.close().catch(() => {});
  }

  /**
   * Keeps the record that crosses into this run's first segment, even if it is one of statistics or
   * large objects. Version 0.1.0 has written its first part to standard output unfiltered, and with
   * zeros for the rest it would fail its checksum.
   */
  #keepCrossingRecord(batch: ClassifiedBatch): void {
    const index = firstRecordFrom(batch, this.startLsn) - 1;
    if (index >= 0 && batch.notes[index] & Note.sieved) batch.routes[index] |= Route.shadow;
  }

  /** A standby asks for a timeline's history before its segments. */
  async #addHistory(): Promise<void> {
    const { timelines, files } = this.#run.source.history;
    if (timelines.at(-1)!.timeline === this.#timeline) return;
    this.#timeline = timelines.at(-1)!.timeline;
    for (const [timeline, content] of files) {
      await this.#folder?.put(historyName(timeline), content);
    }
  }

  /** Zeros to the end of the segment are how WAL ends. */
  async #pad(bytes: number): Promise<void> {
    for (let left = bytes; left > 0; left -= BATCH_BYTES) {
      this.#pipe.write(new Uint8Array(Math.min(left, BATCH_BYTES)));
      await this.#pipe.pending;
    }
  }
}
