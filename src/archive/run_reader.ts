// Reads a planned run through the walker, and says in which file each LSN lies.

import { WalsieveError, type Warning, type WarningHandler } from "../errors.ts";
import { endLsnOf, type WalBatch } from "../wal/batch.ts";
import { useNativeCrc } from "../wal/crc32c.ts";
import type { Lsn } from "../wal/lsn.ts";
import type { ClusterInfo } from "../wal/page.ts";
import { gap } from "../wal/page_checks.ts";
import { segmentName } from "../wal/segment_name.ts";
import { type WalEnd, Walker } from "../wal/walker.ts";
import type { FilePlan, RunPlan } from "./plan.ts";
import { readInput } from "./read_input.ts";
import { isUnwritten, peekHeader, type SegmentFile } from "./segment_file.ts";

export interface RunOptions {
  /** The last input may stop in the middle of a segment, whatever its name. */
  partial?: boolean;
  /** Give no blank tail for a last record that is unfinished: more WAL is to come. */
  holdsBack?: boolean;
  onWarning?: WarningHandler;
  /** Told how many of the planned files have been read. */
  onProgress?: (done: number, total: number) => void;
}

type Batches = AsyncGenerator<WalBatch, void>;

export class RunReader {
  /** The WAL that was asked for, as opposed to siblings. The end is known once it has been read. */
  windowStart: Lsn | undefined;
  windowEnd: Lsn | undefined;
  /** How the WAL ended, if it did so within the window. */
  end: WalEnd | undefined;
  readonly #plan: RunPlan;
  readonly #options: RunOptions;
  readonly #walker: Walker;
  readonly #started: SegmentFile[] = [];
  /** How far the input has been read, and how far batches have been given. */
  #inputLsn: Lsn = 0n;
  #outputLsn: Lsn = 0n;

  constructor(plan: RunPlan, options: RunOptions = {}) {
    this.#plan = plan;
    this.#options = options;
    // Files are checked for their size here, where their names are known.
    const allowPartial = plan.stream === undefined || options.partial;
    this.#walker = new Walker({ allowPartial, onWarning: (warning) => this.#warn(warning) });
    if (plan.stream === undefined) this.windowStart = plan.files[0]?.lsn;
  }

  /** Each batch is valid until the next is pulled. Those of siblings are among them. */
  async *batches(): Batches {
    await useNativeCrc();
    const plan = this.#plan;
    if (plan.stream !== undefined) {
      for await (const chunk of readInput(plan.stream, this.#options)) yield* this.#push(chunk);
    } else if (!plan.cluster || (yield* this.#readFiles(plan, plan.cluster))) return;
    const tail = [];
    const finishing = this.#walker.finish();
    let step;
    while (!(step = finishing.next()).done) tail.push(step.value);
    this.end = step.value;
    if (!this.isHoldingBack) yield* tail;
  }

  /** Whether the WAL has ended in an unfinished record, and its segment waits for more. */
  get isHoldingBack(): boolean {
    const { end } = this;
    return Boolean(this.#options.holdsBack && end?.hasFragment && !this.fileAt(end.lsn)?.isPartial);
  }

  /** The file that holds an LSN that has been read. Undefined for a pipe. */
  fileAt(lsn: Lsn): SegmentFile | undefined {
    return this.#started.findLast((file) => file.lsn <= lsn);
  }

  /** Adds the file and offset to an error that has an LSN. */
  locate(error: unknown): unknown {
    if (!(error instanceof WalsieveError) || error.position.file !== undefined) return error;
    const { position } = error;
    const { stream } = this.#plan;
    if (position.lsn === undefined && position.offset === undefined) return error;
    const file = position.lsn === undefined ? this.#started.at(-1) : this.fileAt(position.lsn);
    position.file = stream === "-" ? "standard input" : stream ?? file?.path;
    const start = file?.lsn ?? this.windowStart;
    if (position.lsn !== undefined && start !== undefined) {
      position.offset = Number(position.lsn - start);
    }
    return error;
  }

  /** Returns whether the window is complete, so that the end of the WAL is of no concern. */
  async *#readFiles(plan: FilePlan, cluster: ClusterInfo): AsyncGenerator<WalBatch, boolean> {
    const files = [...plan.before, ...plan.files];
    this.#inputLsn = files[0].lsn;
    for (const [index, file] of files.entries()) {
      this.#options.onProgress?.(index, files.length);
      if (file.lsn > this.#inputLsn) throw this.#gapBefore(file, cluster);
      yield* this.#readFile(file, cluster, index === files.length - 1);
    }
    const windowEnd = this.windowEnd = this.#inputLsn;
    for (const file of plan.after) {
      if (this.#outputLsn >= windowEnd || file.lsn > this.#inputLsn) break;
      if (file.lsn < this.#inputLsn) continue;
      const isOurs = (await peekHeader(file))?.cluster.systemId === cluster.systemId;
      if (!isOurs || await isUnwritten(file, cluster)) break;
      for await (const batch of this.#readFile(file, cluster, true)) {
        yield batch;
        if (this.#outputLsn >= windowEnd) return true;
      }
    }
    return this.#outputLsn >= windowEnd;
  }

  async *#readFile(file: SegmentFile, { segmentBytes }: ClusterInfo, isLast: boolean): Batches {
    const partial = isLast && (file.isPartial || this.#options.partial);
    const lsn = this.#inputLsn;
    this.#started.push({ ...file, lsn });
    let size = 0;
    for await (const chunk of readInput(file.path, { partial })) {
      size += chunk.length;
      if (file.kind === "segment" && size > segmentBytes) throw wrongSize(file, segmentBytes, size);
      yield* this.#push(chunk);
    }
    this.#inputLsn = lsn + BigInt(size);
    if (!partial && (size === 0 || size % segmentBytes !== 0)) {
      throw wrongSize(file, segmentBytes, size);
    }
  }

  *#push(chunk: Uint8Array): Generator<WalBatch> {
    for (const batch of this.#walker.push(chunk)) {
      this.windowStart ??= batch.startLsn;
      this.#outputLsn = endLsnOf(batch);
      yield batch;
    }
  }

  #gapBefore(file: SegmentFile, { segmentBytes }: ClusterInfo): WalsieveError {
    const { timeline } = this.#started.at(-1) ?? file;
    const wanted = segmentName(timeline, this.#inputLsn, segmentBytes) +
      (timeline === file.timeline ? "" : ` (or its like on timeline ${file.timeline})`);
    const error = gap(wanted, segmentName(file.timeline, file.lsn, segmentBytes), this.#inputLsn);
    Object.assign(error.position, { file: file.path, offset: 0 });
    return error;
  }

  #warn(warning: Warning): void {
    const plan = this.#plan;
    const isInSibling = warning.code === "WAL_LEADING_FRAGMENT" && plan.stream === undefined &&
      plan.before.length > 0;
    const isHeld = warning.code === "WAL_TRAILING_FRAGMENT" && this.#options.holdsBack;
    if (!isInSibling && !isHeld) this.#options.onWarning?.(warning);
  }
}

function wrongSize(file: SegmentFile, segmentBytes: number, size: number): WalsieveError {
  const isLong = file.kind === "segment" && size > segmentBytes;
  const offset = isLong ? segmentBytes : size;
  return new WalsieveError(
    isLong ? "WAL_NOT_WAL" : size === 0 ? "WAL_EMPTY" : "WAL_TRUNCATED",
    `Expected a segment of ${segmentBytes} bytes, found ${isLong ? "more" : size % segmentBytes}`,
    "Copy the segment again. If it is meant to be unfinished, name it .partial or pass --partial",
    { file: file.path, offset, lsn: file.lsn + BigInt(offset) },
  );
}
