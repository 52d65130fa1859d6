import type { WalBatch } from "../wal/batch.ts";
import type { Lsn } from "../wal/lsn.ts";
import { RecordReader } from "../wal/record.ts";
import { infoOf, rmidOf } from "../wal/record_header.ts";
import { Rmgr } from "../wal/rmgr.ts";
import { unixOfTime } from "../wal/time.ts";
import { endsTransaction, readXactTime } from "../wal/records/xact.ts";

const MAX_CHECKPOINTS = 1024;

/** Tells how far behind the source the destination is in time. A quiet source is no lag. */
export class LagClock {
  /** All that the source did before this moment has been read. */
  #readUpTo = Date.now();
  #hasCaughtUp = false;
  /** The same moment as of each checkpoint, from the last that the destination has reached. */
  #checkpoints = [{ lsn: 0n, upTo: this.#readUpTo }];

  noteBatch(batch: WalBatch, isCaughtUp: boolean): void {
    if (isCaughtUp) return this.#catchUp();
    const index = batch.offsets.findLastIndex((_, each) =>
      rmidOf(batch, each) === Rmgr.transaction && endsTransaction(infoOf(batch, each))
    );
    if (index < 0) return;
    const time = unixOfTime(readXactTime(new RecordReader().load(batch).read(index)));
    this.#readUpTo = this.#hasCaughtUp ? Math.max(this.#readUpTo, time) : time;
    // A backlog is older than this process.
    this.#checkpoints[0].upTo = Math.min(this.#checkpoints[0].upTo, this.#readUpTo);
  }

  noteCheckpoint(lsn: Lsn, isCaughtUp: boolean): void {
    if (isCaughtUp) this.#catchUp();
    if (this.#checkpoints.at(-1)!.lsn === lsn) this.#checkpoints.pop();
    this.#checkpoints.push({ lsn, upTo: this.#readUpTo });
    if (this.#checkpoints.length <= MAX_CHECKPOINTS) return;
    this.#checkpoints = this.#checkpoints.filter((_, index) => index % 2 === 0);
  }

  /** @param deliveredLsn The destination has all that the WAL before this gives. */
  seconds(deliveredLsn: Lsn): number {
    const reached = this.#checkpoints.findLastIndex(({ lsn }) => lsn <= deliveredLsn);
    this.#checkpoints.splice(0, Math.max(0, reached));
    return Math.max(0, Date.now() - this.#checkpoints[0].upTo) / 1000;
  }

  #catchUp(): void {
    this.#readUpTo = Date.now();
    this.#hasCaughtUp = true;
  }
}
