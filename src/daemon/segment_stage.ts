// The stage of `filter --source`: filtered WAL, as segments in a folder or on standard output.
//
// Output is durable a segment at a time, and a later run starts with the first that was unfinished.

import { disk } from "../archive/disk.ts";
import { removeLeftovers } from "../archive/pending_file.ts";
import { segmentOn } from "../archive/gap_filler.ts";
import { Rewriter } from "../filter/rewriter.ts";
import type { ClassifiedBatch } from "../filter/verdicts.ts";
import { clip } from "../jobs/input.ts";
import { OutputFolder } from "../jobs/output_folder.ts";
import { SegmentSink } from "../jobs/segment_sink.ts";
import { BATCH_BYTES } from "../wal/batch.ts";
import type { Lsn } from "../wal/lsn.ts";
import { historyName, segmentStart } from "../wal/segment_name.ts";
import type { Flow, Job, Occasion, Settlement, Stage } from "./job.ts";
import type { Pipe } from "./printer.ts";

export interface SegmentOptions extends Pick<Job, "loadCatalog"> {
  readonly outDir?: string;
  readonly pipe: Pipe;
  readonly manifest: boolean;
  readonly force: boolean;
  readonly keepToast: boolean;
}

export function filterJob(options: SegmentOptions): Job {
  const { outDir, force, keepToast, loadCatalog } = options;
  return {
    command: "filter",
    fixed: { "keep-toast": keepToast },
    needs: { isLogical: false, senders: 2 },
    loadCatalog,
    async open(flow, add) {
      const folder = outDir === undefined ? undefined : await OutputFolder.open(outDir, [], force);
      if (folder && flow.progress.outputs.segments) removeLeftovers(folder.path);
      add(new SegmentStage(flow, options, folder));
    },
  };
}

class SegmentStage implements Stage {
  readonly isReady = true;
  readonly startLsn: Lsn;
  readonly classifying: Stage["classifying"];
  readonly #flow: Flow;
  readonly #pipe: Pipe;
  readonly #rewriter = new Rewriter();
  readonly #folder: OutputFolder | undefined;
  readonly #sink: SegmentSink | undefined;
  #writtenLsn: Lsn;
  /** The end of the whole segments at the last checkpoint. */
  #doneLsn: Lsn;
  #timeline = 0;

  constructor(flow: Flow, { pipe, manifest, keepToast }: SegmentOptions, folder?: OutputFolder) {
    const { cluster: { segmentBytes }, lsn, seededFiles } = flow.mirror;
    this.#flow = flow;
    this.#pipe = pipe;
    this.#folder = folder;
    this.classifying = { keepToast };
    this.startLsn = flow.progress.outputs.segments?.doneLsn ?? segmentStart(lsn, segmentBytes);
    this.#writtenLsn = this.#doneLsn = this.startLsn;
    const nameOf = (lsn: Lsn, _timeline: number, _bytes: number, isWhole: boolean): string => {
      const name = segmentOn(flow.history.stretches, lsn, segmentBytes);
      if (isWhole && lsn === this.startLsn) {
        // The last run may have ended in this segment.
        disk.remove(`${folder!.path}/${name}.partial`);
        disk.remove(`${folder!.path}/${name}.partial.json`);
      }
      return isWhole ? name : `${name}.partial`;
    };
    this.#sink = folder && new SegmentSink({ folder, manifest, seededFiles, nameOf });
  }

  async take(batch: ClassifiedBatch): Promise<void> {
    const [from, to] = clip(batch, this.startLsn, undefined);
    if (from >= to) return;
    await this.#addHistory();
    const output = this.#rewriter.rewrite(batch);
    if (this.#sink) await this.#sink.write(batch, output, from, to);
    else this.#pipe.write(output.subarray(Number(from - batch.startLsn)));
    this.#writtenLsn = to;
    await this.#pipe.pending;
  }

  hold(): () => boolean {
    const { readLsn } = this.#flow;
    return () => this.#doneLsn >= readLsn;
  }

  async settle({ kind }: Occasion): Promise<Settlement> {
    const isLast = kind === "last";
    const { segmentBytes } = this.#flow.mirror.cluster;
    const doneLsn = this.#doneLsn = segmentStart(this.#writtenLsn, segmentBytes);
    if (isLast && this.#sink) await this.#sink.finishPartial();
    else if (isLast) await this.#pad(-Number(this.#writtenLsn - doneLsn) & (segmentBytes - 1));
    const published = this.#sink?.published();
    return {
      outputs: { segments: { doneLsn } },
      sync: async () => await published,
      isExclusive: isLast,
    };
  }

  hasDelivered(lsn: Lsn): boolean {
    const { segmentBytes } = this.#flow.mirror.cluster;
    return (this.#sink ? segmentStart(this.#writtenLsn, segmentBytes) : this.#writtenLsn) > lsn;
  }

  describe(): Record<never, never> {
    return {};
  }

  async close(): Promise<void> {
    await this.#sink?.close().catch(() => {});
  }

  /** A standby asks for a timeline's history before its segments. */
  async #addHistory(): Promise<void> {
    const { stretches, files } = this.#flow.history;
    if (stretches.at(-1)!.timeline === this.#timeline) return;
    this.#timeline = stretches.at(-1)!.timeline;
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
