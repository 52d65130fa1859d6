import type { WalBatch } from "../wal/batch.ts";
import { RecordReader } from "../wal/record.ts";
import { RecordHeader } from "../wal/record_header.ts";
import { Rmgr } from "../wal/rmgr.ts";
import { unixOfTime } from "../wal/time.ts";
import { endsTransaction, transactionTime } from "../wal/xact.ts";

/** Tells how far behind the source the reader is in time. A quiet source is no lag. */
export class LagClock {
  /** All that the source did before this moment has been read. */
  #upTo = Date.now();
  #hasCaughtUp = false;

  note(batch: WalBatch, isCaughtUp: boolean): void {
    if (isCaughtUp) return this.#catchUp();
    const { data, offsets } = batch;
    const index = offsets.findLastIndex((at) =>
      data[at + RecordHeader.rmid] === Rmgr.transaction &&
      endsTransaction(data[at + RecordHeader.info])
    );
    if (index < 0) return;
    const time = unixOfTime(transactionTime(new RecordReader().load(batch).read(index)));
    this.#upTo = this.#hasCaughtUp ? Math.max(this.#upTo, time) : time;
  }

  seconds(isCaughtUp: boolean): number {
    if (isCaughtUp) this.#catchUp();
    return Math.max(0, Date.now() - this.#upTo) / 1000;
  }

  #catchUp(): void {
    this.#upTo = Date.now();
    this.#hasCaughtUp = true;
  }
}
