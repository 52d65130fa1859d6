// A row's version: 64 bits of commit LSN, 48 that rise with the LSN of the row's own record, and 16
// that count the rows of that record. None depends on which tables are chosen or where a run
// started, so a change has the same version each time that it is sent. Versions also serve as
// positions in the stream.

import { Entry, type EntryCursor } from "../../decode/entry.ts";
import type { ByteWriter } from "../../base/byte_writer.ts";
import type { Lsn } from "../../wal/lsn.ts";

const WORD = 2 ** 32;
const TOP_RANK = 2 ** 48 - 1;

/** The position before every change of a commit at `lsn`. */
export function positionBefore(lsn: Lsn): bigint {
  return lsn << 64n;
}

/** The position after every change of that commit. */
export function positionAfter(lsn: Lsn): bigint {
  return positionBefore(lsn + 1n) - 1n;
}

export class Version {
  /** In microseconds since 2000. A loaded row has none. */
  commitTime: bigint | undefined;
  #commitLow = 0;
  #commitHigh = 0;
  #low = 0;
  #high = 0;
  #rank = 0;

  get position(): bigint {
    return [this.#commitHigh, this.#commitLow, this.#high, this.#low]
      .reduce((sum, word) => sum << 32n | BigInt(word >>> 0), 0n);
  }

  begin(commitLsn: Lsn, commitTime?: bigint): void {
    this.commitTime = commitTime;
    this.#commitLow = Number(commitLsn & 0xffffffffn);
    this.#commitHigh = Number(commitLsn >> 32n);
    this.#rank = 0;
  }

  /** Moves to the change at the cursor. */
  step({ view, newStart }: EntryCursor): void {
    const at = newStart - Entry.bytes + Entry.lsn;
    const rank = TOP_RANK - (this.#commitHigh - view.getUint32(at + 4, true)) * WORD -
      (this.#commitLow - view.getUint32(at, true));
    if (rank === this.#rank) return this.bump();
    this.#rank = rank;
    this.#high = Math.floor(rank / 65_536) | 0;
    this.#low = rank << 16;
  }

  /** Moves to a truncation. `ordinal` is its place among all tables of its record, chosen or not. */
  stepTruncated(cursor: EntryCursor, ordinal: number): void {
    this.#rank = 0;
    this.step(cursor);
    this.#low = this.#low + ordinal | 0;
  }

  /** Moves to a loaded row. Its TID sets it apart, and stays below the top bit that changes have. */
  ofLoaded(tid: number): this {
    this.#low = tid | 0;
    this.#high = tid / WORD | 0;
    return this;
  }

  copy(): Version {
    const copy = new Version();
    copy.commitTime = this.commitTime;
    copy.#commitLow = this.#commitLow;
    copy.#commitHigh = this.#commitHigh;
    copy.#low = this.#low;
    copy.#high = this.#high;
    return copy;
  }

  /** Moves to the next row of the same record. */
  bump(): void {
    this.#low = this.#low + 1 | 0;
  }

  write(out: ByteWriter): void {
    out.reserve(16);
    const { view, length } = out;
    view.setInt32(length, this.#low, true);
    view.setInt32(length + 4, this.#high, true);
    view.setUint32(length + 8, this.#commitLow, true);
    view.setUint32(length + 12, this.#commitHigh, true);
    out.length = length + 16;
  }
}
