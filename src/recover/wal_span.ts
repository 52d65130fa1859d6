// Segments that follow each other with no gap, and reading a part of their records.

import type { FilePlan } from "../archive/plan.ts";
import { type RunOptions, RunReader } from "../archive/run_reader.ts";
import type { SegmentFile } from "../archive/segment_file.ts";
import { WalsieveError } from "../base/errors.ts";
import { firstRecordFrom } from "../wal/batch.ts";
import type { Lsn } from "../wal/lsn.ts";
import type { ClusterInfo } from "../wal/page.ts";
import { RecordReader } from "../wal/record.ts";
import { endsTransaction, readXactTime } from "../wal/records/xact.ts";
import { isCheckpoint, readCheckPoint } from "../wal/records/xlog.ts";
import { Rmgr } from "../wal/rmgr.ts";
import { timeOfUnix } from "../wal/time.ts";

/** Returns true to stop the reading. */
export type RecordVisitor = (record: RecordReader) => boolean | void;

/** No WAL reaches this. */
export const LAST_LSN: Lsn = 2n ** 64n - 1n;

/** The records of some WAL, which can be read any number of times. */
export interface Records {
  /** Visits the records that start at or after `from`, and before `to`. */
  read(from: Lsn, to: Lsn, visit: RecordVisitor): Promise<void>;
}

export class WalSpan implements Records {
  readonly #options: Pick<RunOptions, "partial" | "onProgress">;

  /** @param files At least one. */
  constructor(
    readonly cluster: ClusterInfo,
    readonly files: readonly SegmentFile[],
    { partial, onProgress }: RunOptions,
  ) {
    this.#options = { partial, onProgress };
  }

  get startLsn(): Lsn {
    return this.files[0].lsn;
  }

  /** Where the last file would end if it were full. A file of many segments may end anywhere. */
  get endLsn(): Lsn {
    const { lsn, isSingle } = this.files.at(-1)!;
    return isSingle === false ? LAST_LSN : lsn + BigInt(this.cluster.segmentBytes);
  }

  async read(from: Lsn, to: Lsn, visit: RecordVisitor): Promise<void> {
    const first = Math.max(0, this.files.findLastIndex(({ lsn }) => lsn <= from));
    const end = Math.max(first, this.files.findLastIndex(({ lsn }) => lsn < to)) + 1;
    const files = this.files.slice(first, end);
    // The last record may go on in the files that follow.
    const plan = { cluster: this.cluster, files, before: [], after: this.files.slice(end) };
    const reader = new RunReader({ ...plan, extras: [] }, this.#options);
    const record = new RecordReader();
    let isVisiting = false;
    try {
      for await (const batch of reader.batches()) {
        record.load(batch);
        const stop = firstRecordFrom(batch, to);
        isVisiting = true;
        for (let index = firstRecordFrom(batch, from); index < stop; index++) {
          if (visit(record.read(index))) return;
        }
        isVisiting = false;
        if (stop < batch.offsets.length) return;
      }
    } catch (error) {
      if (!(error instanceof WalsieveError)) throw error;
      if (isVisiting) error.position.lsn ??= record.lsn;
      const file = error.position.lsn === undefined ? undefined : reader.fileAt(error.position.lsn);
      if (file) error.position.offset = Number(error.position.lsn! - file.lsn);
      error.position.file ??= file?.path;
      throw error;
    }
  }
}

/** The time of a commit, an abort or a checkpoint. */
export function timeIn(record: RecordReader): bigint | undefined {
  if (record.rmid === Rmgr.transaction && endsTransaction(record.info)) return readXactTime(record);
  return isCheckpoint(record) ? timeOfUnix(readCheckPoint(record).time * 1000) : undefined;
}

export async function firstTimeFrom(wal: Records, lsn: Lsn): Promise<bigint | undefined> {
  let time: bigint | undefined;
  await wal.read(lsn, LAST_LSN, (record) => (time = timeIn(record)) !== undefined);
  return time;
}

/** Cuts a plan's files and their siblings at each gap. The spans are in order. */
export function spansOf(plan: FilePlan, options: RunOptions): WalSpan[] {
  const { cluster } = plan;
  if (!cluster) return [];
  const groups: SegmentFile[][] = [];
  let previous: SegmentFile | undefined;
  for (const file of [...plan.before, ...plan.files, ...plan.after]) {
    const follows = previous && !previous.isPartial &&
      (previous.isSingle === false || previous.lsn + BigInt(cluster.segmentBytes) === file.lsn);
    if (follows) groups.at(-1)!.push(file);
    else groups.push([file]);
    previous = file;
  }
  return groups.map((files) => new WalSpan(cluster, files, options));
}
