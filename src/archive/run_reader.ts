// Reads a planned run through a WalkStream, and says in which file each LSN lies.

import { type Position, WalsieveError, type Warning, type WarningHandler } from "../base/errors.ts";
import { feed } from "../base/feed.ts";
import { endLsnOf, type WalBatch } from "../wal/batch.ts";
import { CUT_REMEDY } from "../wal/end_messages.ts";
import { formatLsn, type Lsn } from "../wal/lsn.ts";
import type { ClusterInfo } from "../wal/page.ts";
import { gap } from "../wal/page_checks.ts";
import { segmentName } from "../wal/segment_name.ts";
import { internalsOf, type PartialChunk, WalkStream } from "../wal/walk_stream.ts";
import type { WalEnd } from "../wal/walker.ts";
import type { WantsMessage } from "../wal/unread_message.ts";
import { ReadAhead } from "./ahead/read_ahead.ts";
import type { FilePlan, RunPlan } from "./plan.ts";
import { readInput } from "./read_input.ts";
import { isUnwritten, misnamed, peekHeader, type SegmentFile } from "./segment_file.ts";

export interface RunOptions {
  /** The last input may stop in the middle of a segment, whatever its name. */
  partial?: boolean;
  /** Which huge messages are needed whole. By default all are. */
  wantsMessage?: WantsMessage;
  /** If the last record is unfinished, do not fill its segment with zeros: more WAL is to come. */
  holdsBack?: boolean;
  onWarning?: WarningHandler;
  /** Told how many of the planned files have been read. */
  onProgress?: (done: number, total: number) => void;
}

const LONG_REMEDY =
  "Copy the segment again. If the file holds several segments, give it any name " +
  "but a segment's, and name it as an input";

type Chunks = AsyncGenerator<Uint8Array | PartialChunk, void>;

export class RunReader {
  /** The window is the WAL of the named files, without siblings. Its end is set once they are read. */
  windowStart: Lsn | undefined;
  windowEnd: Lsn | undefined;
  /** The files that have been opened, with the LSN at which each turned out to start. */
  readonly #started: SegmentFile[] = [];
  readonly #plan: RunPlan;
  readonly #options: RunOptions;
  readonly #stream: WalkStream;
  /** How far the input has been read, and how far batches have been given. */
  #inputLsn: Lsn = 0n;
  #outputLsn: Lsn = 0n;
  /** The start of the last batch that had a record. */
  #soundLsn: Lsn = 0n;
  /** Whether the last record goes on past the end of the input. */
  #endsInRecord = false;

  constructor(plan: RunPlan, options: RunOptions = {}) {
    this.#plan = plan;
    this.#options = options;
    // Files are checked for their size here, where their names are known.
    const allowPartial = plan.stream === undefined || options.partial;
    const onWarning = (warning: Warning): void => this.#warn(warning);
    this.#stream = new WalkStream(
      { allowPartial, onWarning, lendsBuffers: true },
      options.wantsMessage,
    );
    if (plan.stream !== undefined) return;
    this.windowStart = plan.files[0]?.lsn;
    this.#inputLsn = this.#outputLsn = plan.before[0]?.lsn ?? this.windowStart ?? 0n;
  }

  /** Each batch is valid until the next is pulled. Those of siblings are among them. */
  async *batches(): AsyncGenerator<WalBatch, void> {
    const plan = this.#plan;
    if (plan.stream === undefined && !plan.cluster) return this.#refuseZeroed();
    const chunks = this.#chunks();
    let tail: WalBatch[] = [];
    try {
      for await (const batch of feed(this.#stream, chunks)) {
        if (this.end) {
          tail.push(batch);
          continue;
        }
        this.windowStart ??= batch.startLsn;
        this.#outputLsn = endLsnOf(batch);
        if (batch.offsets.length > 0) this.#soundLsn = batch.startLsn;
        yield batch;
        if (this.#isWindowComplete) break;
      }
    } catch (error) {
      if (this.end || !await this.#isSoundNow(error)) throw error;
      tail = [...internalsOf(this.#stream).abandon(this.#outputLsn)];
      this.#options.onWarning?.({
        code: "WAL_STILL_WRITTEN",
        message: `The WAL from ${formatLsn(this.#outputLsn)} on was being written as it was ` +
          "read; it is left out",
      });
    } finally {
      await chunks.return();
    }
    if (this.#isWindowComplete || this.#endsInRecord) this.#refuseZeroed();
    if (!this.isHoldingBack) yield* tail;
  }

  /** How the WAL ended, if it did so within the window. */
  get end(): WalEnd | undefined {
    return internalsOf(this.#stream).end;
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

  /** Adds the file and offset to an error that has an LSN, and says if the file is a sibling. */
  locate(error: unknown): unknown {
    if (!(error instanceof WalsieveError)) return error;
    const { code, message, remedy, position } = error;
    if (position.file === undefined) this.#addFile(position);
    const plan = this.#plan;
    const siblings = plan.stream === undefined ? [...plan.before, ...plan.after] : [];
    if (!siblings.some(({ path }) => path === position.file)) return error;
    const way = "It is read because it lies beside the input; --no-siblings leaves it out";
    return new WalsieveError(code, message, `${remedy}. ${way}`, position, { cause: error });
  }

  #addFile(position: Position): void {
    const { stream } = this.#plan;
    if (position.lsn === undefined && position.offset === undefined) return;
    const file = position.lsn === undefined ? this.#started.at(-1) : this.fileAt(position.lsn);
    position.file = stream === "-" ? "standard input" : stream ?? file?.path;
    const start = file?.lsn ?? this.windowStart;
    if (position.lsn !== undefined && start !== undefined) {
      position.offset = Number(position.lsn - start);
    }
  }

  /** Whether every record that starts in the window has been given. */
  get #isWindowComplete(): boolean {
    return this.windowEnd !== undefined && this.#outputLsn >= this.windowEnd;
  }

  /** The stream asks for a chunk only after all batches of the one before have been taken. */
  #chunks(): Chunks {
    const plan = this.#plan;
    if (plan.stream === undefined) return this.#readFiles(plan, plan.cluster!);
    const into = internalsOf(this.#stream).inbox;
    return readInput(plan.stream, { partial: this.#options.partial, into });
  }

  async *#readFiles(plan: FilePlan, cluster: ClusterInfo): Chunks {
    const files = [...plan.before, ...plan.files];
    const paths = files.map(({ path }) => path);
    const ahead = new ReadAhead(paths, cluster.segmentBytes);
    try {
      for (const [index, file] of files.entries()) {
        this.#options.onProgress?.(index, files.length);
        if (file.lsn > this.#inputLsn) throw this.#gapBefore(file, cluster);
        yield* this.#readFile(file, cluster, index === files.length - 1, ahead);
      }
    } finally {
      ahead.close();
    }
    this.windowEnd = this.#inputLsn;
    for (const file of plan.after) {
      if (this.#isWindowComplete || file.lsn > this.#inputLsn) break;
      if (file.lsn < this.#inputLsn) continue;
      const isOurs = (await peekHeader(file))?.cluster.systemId === cluster.systemId;
      if (!isOurs || await isUnwritten(file, cluster)) break;
      yield* this.#readFile(file, cluster, true, ahead);
    }
  }

  async *#readFile(
    file: SegmentFile,
    { segmentBytes }: ClusterInfo,
    isLast: boolean,
    ahead: ReadAhead,
  ): Chunks {
    const partial = isLast && (file.isPartial || this.#options.partial);
    const lsn = this.#inputLsn;
    this.#started.push({ ...file, lsn });
    const into = internalsOf(this.#stream).inbox;
    let size = 0;
    for await (const chunk of ahead.read(file.path, { partial, into })) {
      size += chunk.length;
      if (file.kind === "segment" && size > segmentBytes) {
        throw wrongSize(file, segmentBytes, size, isLast);
      }
      yield { bytes: chunk, hasMore: size % segmentBytes !== 0 };
    }
    // An empty chunk makes the stream give the records that it has kept for a fuller batch.
    yield new Uint8Array();
    this.#inputLsn = lsn + BigInt(size);
    if (!partial && (size === 0 || size % segmentBytes !== 0)) {
      throw wrongSize(file, segmentBytes, size, isLast);
    }
  }

  /**
   * A running server can overtake us: we read the end of its WAL, and then a page that it wrote a
   * moment later. That looks like damage, but unlike damage it is gone on a second reading.
   */
  async #isSoundNow(error: unknown): Promise<boolean> {
    if (!(error instanceof WalsieveError) || !error.code.startsWith("WAL_BAD_")) return false;
    const { lsn } = error.position;
    if (lsn === undefined || this.fileAt(lsn)?.kind !== "segment") return false;
    const from = this.fileAt(this.#soundLsn)?.lsn ?? 0n;
    const files = this.#started.filter((file) => file.lsn >= from);
    async function* chunks(): Chunks {
      for (const { path } of files) yield* readInput(path, { partial: true });
    }
    try {
      const stream = new WalkStream({ lendsBuffers: true });
      for await (const batch of feed(stream, chunks())) {
        if (batch.offsets.length > 0 && endLsnOf(batch) > lsn) return true;
      }
    } catch (again) {
      if (!(again instanceof WalsieveError)) throw again;
    }
    return false;
  }

  /** Called if the WAL runs to the very end of the last file: the next must not be all zeros. */
  #refuseZeroed(): void {
    const plan = this.#plan;
    if (plan.stream !== undefined || !plan.zeroed || this.#options.partial) return;
    throw misnamed(plan.zeroed, undefined);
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
    this.#endsInRecord ||= warning.code === "WAL_TRAILING_FRAGMENT";
    const isHeld = warning.code === "WAL_TRAILING_FRAGMENT" && this.#options.holdsBack;
    if (!isInSibling && !isHeld) this.#options.onWarning?.(warning);
  }
}

function wrongSize(
  file: SegmentFile,
  segmentBytes: number,
  size: number,
  isLast: boolean,
): WalsieveError {
  const isLong = file.kind === "segment" && size > segmentBytes;
  const offset = isLong ? segmentBytes : size;
  // Only the last file may be unfinished.
  const cutRemedy = isLast ? CUT_REMEDY : "Copy the segment again";
  return new WalsieveError(
    isLong ? "WAL_NOT_WAL" : size === 0 ? "WAL_EMPTY" : "WAL_TRUNCATED",
    `Expected a segment of ${segmentBytes} bytes, found ${isLong ? "more" : size % segmentBytes}`,
    isLong ? LONG_REMEDY : cutRemedy,
    { file: file.path, offset, lsn: file.lsn + BigInt(offset) },
  );
}
