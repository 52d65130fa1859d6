// The WAL of the files or the pipe that a user has named.

import type { FilePlan, RunPlan } from "../archive/plan.ts";
import { type RunOptions, RunReader } from "../archive/run_reader.ts";
import type { SegmentFile } from "../archive/segment_file.ts";
import type { History } from "../archive/timelines.ts";
import { endLsnOf, recordsFrom, recordsUpTo, type WalBatch } from "../wal/batch.ts";
import type { Lsn } from "../wal/lsn.ts";
import { MessageReaders } from "../wal/unread_message.ts";
import type { Source, SourceReport } from "./source.ts";

export interface FileSourceOptions extends RunOptions {
  /** Leave out the records before this, which the mirrors have taken in an earlier call. */
  readonly resumeLsn?: Lsn;
  /** Stop before the first record at or after this. There is always at least one batch. */
  readonly stopLsn?: Lsn;
  /** Gives a plan that has the earlier files too, in case they are needed for their pages. */
  readonly planAll?: () => Promise<RunPlan>;
}

export class FileSource implements Source {
  readonly isFinite = true;
  readonly history: History = { timelines: [], files: new Map() };
  /** Both are zero for a pipe. */
  readonly startLsn: Lsn = 0n;
  readonly endLsn: Lsn = 0n;
  readonly drainedLsn: Lsn = 0n;
  readonly messageReaders = new MessageReaders();
  readonly reader: RunReader;
  readonly reread: Source["reread"];
  readonly #batches: AsyncGenerator<WalBatch, void>;

  constructor(plan: RunPlan, options: FileSourceOptions) {
    this.reader = new RunReader(plan, { ...options, wantsMessage: this.messageReaders.wants });
    this.#batches = this.#read(options);
    if (plan.stream !== undefined || !plan.cluster || plan.files.length === 0) return;
    this.reread = async function* (from, to) {
      yield* rereadFiles(await options.planAll?.() as FilePlan ?? plan, from, to, options.partial);
    };
    this.startLsn = (plan.before[0] ?? plan.files[0]).lsn;
    this.endLsn = plan.files.at(-1)!.lsn + BigInt(plan.cluster.segmentBytes);
  }

  /** The plan says where to start. */
  open(): Promise<void> {
    return Promise.resolve();
  }

  batches(): AsyncIterator<WalBatch, void> {
    return this.#batches;
  }

  locate(error: unknown): unknown {
    return this.reader.locate(error);
  }

  describe(): SourceReport {
    return { state: "reading", connectionCount: 1 };
  }

  /** It does not wait, since a read of standard input may be under way. */
  close(): void {
    this.#batches.return().catch(() => {});
  }

  /** The file after the last named one is read only for the end of the record that crosses into it. */
  async *#read({ resumeLsn, stopLsn }: FileSourceOptions): AsyncGenerator<WalBatch, void> {
    for await (const batch of this.reader.batches()) {
      const rest = resumeLsn === undefined ? batch : recordsFrom(batch, resumeLsn);
      yield recordsUpTo(rest, stopLsn ?? this.reader.windowEnd);
      if (stopLsn !== undefined && endLsnOf(batch) >= stopLsn) return;
    }
  }
}

function rereadFiles(
  plan: FilePlan,
  from: Lsn,
  to: Lsn,
  partial: boolean | undefined,
): AsyncIterable<WalBatch> {
  const files = [...plan.before, ...plan.files];
  const first = unbrokenFrom(files, plan.cluster!.segmentBytes, from, to);
  const options = { partial, wantsMessage: () => false };
  return new RunReader({ ...plan, before: [], files: files.slice(first) }, options).batches();
}

/** The index of the file that holds `from`, or of the first after the last gap before `to`. */
export function unbrokenFrom(
  files: readonly SegmentFile[],
  segmentBytes: number,
  from: Lsn,
  to: Lsn,
): number {
  let first = Math.max(0, files.findLastIndex(({ lsn }) => lsn <= to));
  for (; first > 0 && files[first].lsn > from; first--) {
    const { lsn, isSingle } = files[first - 1];
    if (isSingle !== false && lsn + BigInt(segmentBytes) < files[first].lsn) break;
  }
  return first;
}
