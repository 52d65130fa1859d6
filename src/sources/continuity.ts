// Checks that WAL which is read again, or from another server, carries on what was read before.

import { WalsieveError } from "../base/errors.ts";
import { batchFrom, endLsnOf, firstRecordFrom, type WalBatch } from "../wal/batch.ts";
import { formatLsn, type Lsn } from "../wal/lsn.ts";
import { crcOf, previousLsnOf } from "../wal/record_header.ts";

/** A record, told from any other that could lie in its place. */
export interface Mark {
  readonly lsn: Lsn;
  readonly crc: number;
}

export const START_ANEW = "To start afresh, run `walsieve drop`, move any output files away, " +
  "and run again. A stream needs --initial-load then";

export function lastRecordOf(batch: WalBatch): Mark | undefined {
  const last = batch.offsets.length - 1;
  if (last < 0) return undefined;
  return { lsn: batch.startLsn + BigInt(batch.positions[last]), crc: crcOf(batch, last) };
}

export class Continuity {
  /** The end of what has been passed on. */
  lsn: Lsn;
  /** The furthest record that has ever been read. */
  mark: Mark | undefined;
  /** Whether a new reading has yet to show its first record beyond the mark. */
  #isUnproven = true;

  constructor(lsn: Lsn, mark: Mark | undefined) {
    this.lsn = lsn;
    this.mark = mark;
  }

  /** Batches start again, at or before {@link lsn}. */
  restart(): void {
    this.#isUnproven = true;
  }

  /** Returns the part of a batch that is new. */
  take(batch: WalBatch): WalBatch | undefined {
    const end = endLsnOf(batch);
    if (this.#isUnproven) this.#prove(batch);
    if (end <= this.lsn) return undefined;
    const fresh = batch.startLsn < this.lsn ? batchFrom(batch, this.lsn) : batch;
    if (!fresh) throw diverged(this.lsn);
    this.lsn = end;
    if (!this.#isUnproven) this.mark = lastRecordOf(fresh) ?? this.mark;
    return fresh;
  }

  /** The marked record must be as it was, if it comes again, and the next must link back to it. */
  #prove(batch: WalBatch): void {
    const { mark } = this;
    if (mark) {
      const { offsets, positions, startLsn } = batch;
      let index = firstRecordFrom(batch, mark.lsn);
      if (index < offsets.length && startLsn + BigInt(positions[index]) === mark.lsn) {
        if (crcOf(batch, index) !== mark.crc) throw diverged(mark.lsn);
        index++;
      }
      if (index === offsets.length) return;
      if (previousLsnOf(batch, index) !== mark.lsn) throw diverged(mark.lsn);
    }
    this.#isUnproven = false;
  }
}

function diverged(lsn: Lsn): WalsieveError {
  return new WalsieveError(
    "SOURCE_DIVERGED",
    `Expected the record that was read at ${formatLsn(lsn)}, found another on the same timeline. ` +
      "The source has lost WAL, or was restored from a copy",
    START_ANEW,
    { lsn },
  );
}
