// Sees that the WAL has all of a range. Otherwise `undo` would take back only a part of a mistake.

import { WalsieveError } from "../../base/errors.ts";
import type { CommitRange } from "../../decode/decode_options.ts";
import { formatLsn, type Lsn } from "../../wal/lsn.ts";
import type { RecordReader } from "../../wal/record.ts";
import { isCheckpoint, readCheckPoint } from "../../wal/records/xlog.ts";
import { formatTime } from "../../wal/time.ts";
import { timeIn } from "../wal_span.ts";

export class RangeCover {
  readonly #range: CommitRange;
  #startLsn: Lsn | undefined;
  #earliestTime: bigint | undefined;
  #latestTime: bigint | undefined;

  constructor(range: CommitRange) {
    this.#range = range;
  }

  /** Takes every record. */
  observe(record: RecordReader): void {
    this.#startLsn ??= record.batch.startLsn;
    const time = timeIn(record);
    if (time === undefined) return;
    if (time > (this.#latestTime ?? time - 1n)) this.#latestTime = time;
    // A checkpoint has the time of its redo point, which may lie minutes before its record.
    if (isCheckpoint(record) && readCheckPoint(record).redo < this.#startLsn) return;
    if (time < (this.#earliestTime ?? time + 1n)) this.#earliestTime = time;
  }

  /** @param firstLsn From where on commits can be read. */
  requireStart(firstLsn: Lsn): void {
    const { startLsn, startTime } = this.#range;
    if (startLsn === undefined && startTime === undefined) return;
    if (isInOrder(this.#startLsn, startLsn) || isInOrder(this.#earliestTime, startTime)) return;
    throw new WalsieveError(
      "UNDO_WAL_TOO_SHORT",
      `The range starts before the WAL does, at ${
        point(this.#startLsn ?? 0n, this.#earliestTime)
      }, ` +
        "so commits may be missing",
      "Give a whole archive with earlier WAL. To undo only what this WAL has, start the range " +
        `with --startpos ${formatLsn(firstLsn)}`,
    );
  }

  /** A range with no end goes as far as the WAL, but it must start within it. */
  requireEnd(walEnd: Lsn): void {
    const { startLsn, startTime, endLsn, endTime } = this.#range;
    const latest = this.#latestTime;
    const startsAfter = (startLsn !== undefined && startLsn > walEnd) ||
      (startTime !== undefined && !isInOrder(startTime, latest));
    const hasEnd = endLsn !== undefined || endTime !== undefined;
    const endsAfter = hasEnd && !isInOrder(endLsn, walEnd) && !isInOrder(endTime, latest);
    if (!startsAfter && !endsAfter) return;
    throw new WalsieveError(
      "UNDO_WAL_TOO_SHORT",
      `The range ${startsAfter ? "starts" : "ends"} after the WAL's end at ` +
        `${point(walEnd, latest)}, so commits may be missing`,
      "Give later WAL too, or the primary as --source" +
        (startsAfter ? "" : ". To undo only what this WAL has, leave out the range's end"),
    );
  }
}

/** The error for a chosen commit in a segment that was read only because it lies beside named ones. */
export function beforeNamedFiles(xid: number, lsn: Lsn): WalsieveError {
  return new WalsieveError(
    "UNDO_WAL_TOO_SHORT",
    `Transaction ${xid} committed before the segments that were named`,
    "Name their folder instead",
    { lsn },
  );
}

/** False if either is not known. */
function isInOrder(earlier: bigint | undefined, later: bigint | undefined): boolean {
  return earlier !== undefined && later !== undefined && earlier <= later;
}

function point(lsn: Lsn, time: bigint | undefined): string {
  return formatLsn(lsn) + (time === undefined ? "" : ` (${formatTime(time)})`);
}
