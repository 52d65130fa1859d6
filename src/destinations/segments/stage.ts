// The stage of `filter`, for any source: filtered WAL, as segments in a folder or on standard output.

import type { KeepOptions } from "../../catalog/data_catalogs.ts";
import type { ClassifiedBatch } from "../../classify/classified_batch.ts";
import { keepOptionsOf } from "../../classify/kept_files.ts";
import { Branch } from "../../run/branch.ts";
import type { Checkpoint, Prepared, Run, Stage, StageNeeds } from "../../run/stage.ts";
import { RewriteStream } from "../../sieve/rewrite_stream.ts";
import { clip, type Window } from "../../sources/clip.ts";
import type { Pipe } from "../../stdio/pipe.ts";
import type { Lsn } from "../../wal/lsn.ts";
import { EarlierOutput } from "./earlier_output.ts";
import type { Access } from "./output_access.ts";
import { SegmentSink, type SegmentSinkOptions } from "./segment_writer.ts";

/** What the user has chosen. */
export interface SegmentOptions extends KeepOptions {
  readonly outDir?: string;
  /** Who may read the output. By default, those who may read the input files, or nobody else. */
  readonly access?: Access;
  /** A path for the only segment's manifest, or whether each segment in `outDir` gets one. */
  readonly manifest: string | boolean;
  readonly force?: boolean;
  readonly keepToast?: boolean;
}

/** What depends on the source too. */
export interface SegmentTarget extends SegmentSinkOptions, Pick<StageNeeds, "startLsn"> {
  /** Takes the output if there is no folder. */
  readonly pipe: Pipe;
  /** The WAL to write. It starts with a segment. */
  readonly window: Window;
  readonly toleratesLoss?: boolean;
  /** Whether a later call will finish the last segment, so that it is not published as a `.partial`. */
  isHoldingBack?(): boolean;
}

export class SegmentStage implements Stage {
  readonly needs: StageNeeds;
  readonly sink: SegmentSink;
  protected readonly target: SegmentTarget;
  readonly #rewriting = new Branch(
    new RewriteStream({ lendsBuffers: true }),
    (output, batch) => this.#writeOutput(output, batch),
  );
  readonly #earlier: EarlierOutput | undefined;
  #firstLsn: Lsn | undefined;

  constructor({ log }: Run, options: SegmentOptions, target: SegmentTarget) {
    const { folder, nameOf, startLsn, toleratesLoss } = target;
    const kept = { keepToast: options.keepToast, ...keepOptionsOf(options) };
    this.needs = { startLsn, toleratesLoss, kept };
    this.target = target;
    this.sink = new SegmentSink(target);
    this.#earlier = folder && new EarlierOutput(folder, nameOf, log.warn);
  }

  async write(batch: ClassifiedBatch): Promise<void> {
    const part = clip(batch, this.target.window);
    if (!part) return;
    this.#firstLsn ??= part[0];
    this.#earlier?.keepAgain(batch, this.#firstLsn);
    await this.#rewriting.write(batch);
  }

  async prepare({ reason }: Checkpoint): Promise<Prepared> {
    const isLast = reason === "last";
    if (isLast && !this.target.isHoldingBack?.()) await this.sink.finishPartial();
    const published = this.sink.published();
    return { sync: () => published, isExclusive: isLast };
  }

  /** A failure to publish has been reported by the last checkpoint, unless another fault came first. */
  async close(): Promise<void> {
    await this.sink.close().catch(() => {});
  }

  async #writeOutput(output: Uint8Array, batch: ClassifiedBatch): Promise<void> {
    const { window, folder, pipe } = this.target;
    const [from, to] = clip(batch, window)!;
    await this.sink.write(batch, output, from, to);
    if (folder) return;
    pipe.write(output.subarray(Number(from - batch.startLsn), Number(to - batch.startLsn)));
    await pipe.pending;
  }
}
