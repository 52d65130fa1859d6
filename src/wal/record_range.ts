// Which records lie in a range of positions and times.
//
// Only commits, aborts and checkpoints carry a time. Any other record takes that of the next one that
// does, so that a statement's records go with its commit however long the server was idle before.
// A caller therefore holds on to what it has counted until that next time is known.

import type { Warning } from "../base/errors.ts";
import { firstRecordFrom, type WalBatch } from "./batch.ts";
import { type Lsn, maxLsn, minLsn } from "./lsn.ts";
import type { RecordReader } from "./record.ts";
import { endsTransaction, readXactTime } from "./records/xact.ts";
import { isCheckpoint, readCheckPoint } from "./records/xlog.ts";
import { Rmgr } from "./rmgr.ts";
import { formatTime, timeOfUnix } from "./time.ts";

/** Every limit is inclusive. Times are in microseconds since 2000-01-01 UTC. */
export interface RangeLimits {
  readonly startLsn?: Lsn;
  readonly endLsn?: Lsn;
  readonly startTime?: bigint;
  readonly endTime?: bigint;
}

/** About 250,000 years, which a `Date` can still hold. */
const MAX_TIME = 8n * 10n ** 18n;

export class RecordRange {
  /** Whether there is a limit in time, so that a record's fate may be known only later. */
  readonly isTimed: boolean;
  /** The first and the last time that the WAL has shown. */
  firstTime: bigint | undefined;
  lastTime: bigint | undefined;
  readonly #limits: RangeLimits;

  constructor(limits: RangeLimits) {
    this.#limits = limits;
    this.isTimed = limits.startTime !== undefined || limits.endTime !== undefined;
  }

  /** The records after the last time were written at some later moment, which may be in the range. */
  get hasUndatedEnd(): boolean {
    const { endTime } = this.#limits;
    return endTime === undefined || this.lastTime === undefined || this.lastTime <= endTime;
  }

  /** Narrows the WAL from `from` up to `to` to the positions of the range. */
  clip(from: Lsn, to: Lsn): [Lsn, Lsn] {
    const { startLsn = from, endLsn = to } = this.#limits;
    return [maxLsn(from, startLsn), minLsn(to, endLsn + 1n)];
  }

  /** The index of the first record that {@link clip} leaves, and the index after the last. */
  indexes(batch: WalBatch, from: Lsn, to: Lsn): [number, number] {
    const [start, end] = this.clip(from, to);
    return [firstRecordFrom(batch, start), firstRecordFrom(batch, end)];
  }

  /**
   * Takes every record. If it has a time, says whether that is in the range: the answer holds for
   * the record itself, and for all since the last one that had a time.
   */
  date(record: RecordReader): boolean | undefined {
    const time = this.#timeOf(record);
    if (time === undefined) return undefined;
    if (time > MAX_TIME || time < -MAX_TIME) throw record.malformed("a time that no clock shows");
    this.firstTime ??= time;
    this.lastTime = time;
    const { startTime = time, endTime = time } = this.#limits;
    return time >= startTime && time <= endTime;
  }

  /** For the end of the WAL: a warning for each limit in time that it did not reach. */
  *timesNotReached(): Generator<Warning> {
    const { startTime, endTime, startLsn, endLsn } = this.#limits;
    const { firstTime, lastTime } = this;
    if (!this.isTimed) return;
    if (firstTime === undefined || lastTime === undefined) {
      const message = "The WAL has no commit, abort or checkpoint to give it a time, " +
        "so all of it counts as in the range";
      return yield { code: "WAL_UNDATED", message };
    }
    if (startTime !== undefined && startTime < firstTime && startLsn === undefined) {
      const message = `The first time in the WAL is ${formatTime(firstTime)}`;
      yield { code: "WAL_STARTS_LATE", message: `${message}, after the start of the range` };
    }
    const lastWanted = endTime ?? startTime!;
    if (lastWanted > lastTime && endLsn === undefined) {
      const limit = endTime === undefined ? "start" : "end";
      const message = `The last time in the WAL is ${formatTime(lastTime)}`;
      yield { code: "WAL_ENDS_EARLY", message: `${message}, before the ${limit} of the range` };
    }
  }

  #timeOf(record: RecordReader): bigint | undefined {
    if (record.rmid === Rmgr.transaction) {
      return endsTransaction(record.info) ? readXactTime(record) : undefined;
    }
    if (record.rmid !== Rmgr.xlog || !isCheckpoint(record)) return undefined;
    // A checkpoint's record is written when it ends, but has the second in which it began.
    const began = timeOfUnix(readCheckPoint(record).time * 1000);
    return this.lastTime !== undefined && this.lastTime > began ? this.lastTime : began;
  }
}
