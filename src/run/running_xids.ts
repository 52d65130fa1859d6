// The transactions of the whole cluster that have written WAL and have not ended.
//
// A restart point waits only for the transactions of followed databases. It lists the others, so that a
// database which is added later knows which of its transactions the WAL from there on shows only in part.

import type { WalBatch } from "../wal/batch.ts";
import { RecordReader } from "../wal/record.ts";
import { infoOf, rmidOf, xidOf } from "../wal/record_header.ts";
import { readRunningXacts } from "../wal/records/standby.ts";
import { endsTransaction, readXactEnd } from "../wal/records/xact.ts";
import { Rmgr, StandbyOp } from "../wal/rmgr.ts";
import { xidPrecedes } from "../wal/xid.ts";

export class RunningXids {
  readonly all: Set<number>;
  /** Those that were already running where this run started to read. */
  readonly older: Set<number>;
  readonly #record = new RecordReader();

  constructor(older: readonly number[]) {
    this.all = new Set(older);
    this.older = new Set(older);
  }

  take(batch: WalBatch): void {
    const record = this.#record.load(batch);
    for (let index = 0, lastXid = 0; index < batch.offsets.length; index++) {
      const xid = xidOf(batch, index);
      if (xid !== lastXid && xid !== 0) this.all.add(xid);
      lastXid = xid;
      const rmid = rmidOf(batch, index);
      if (rmid === Rmgr.transaction && endsTransaction(infoOf(batch, index))) {
        const end = readXactEnd(record.read(index));
        this.#forget([end.xid, ...end.subxacts]);
      } else if (
        rmid === Rmgr.standby && record.read(index).is(Rmgr.standby, StandbyOp.runningXacts)
      ) {
        // Whatever is older than every running transaction and has no end record died in a crash.
        const { oldestRunningXid } = readRunningXacts(record);
        this.#forget([...this.all].filter((each) => xidPrecedes(each, oldestRunningXid)));
      }
    }
  }

  #forget(xids: readonly number[]): void {
    for (const xid of xids) {
      this.all.delete(xid);
      this.older.delete(xid);
    }
  }
}
