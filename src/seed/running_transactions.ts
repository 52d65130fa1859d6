// Which transactions a backup's WAL shows to be running at its end.

import type { History, SnapshotXacts } from "../catalog/transactions.ts";
import type { Lsn } from "../wal/lsn.ts";
import type { RecordReader } from "../wal/record.ts";
import { Rmgr, StandbyOp } from "../wal/rmgr.ts";
import { type TransactionEnd, xidPrecedes } from "../wal/xid.ts";

export class RunningTransactions {
  #nextXid: number;
  /** The next xid in the first list of running transactions. */
  #firstListedXid: number | undefined;
  #firstListedLsn: Lsn | undefined;
  readonly #checkpointXid: number;
  readonly #listed: Set<number>;
  /** Xids with records and no known top. Only the young ones are sure to be tops themselves. */
  readonly #seen = new Set<number>();

  /** @param nextXid That of the backup's control file. */
  constructor(nextXid: number, preparedXids: readonly number[]) {
    this.#listed = new Set(preparedXids);
    this.#nextXid = this.#checkpointXid = nextXid;
  }

  /** Takes every record, with its transaction's top as far as that is known. */
  observe(record: RecordReader, top: number): void {
    if (record.xid !== 0) {
      this.#seen.add(top);
      this.#reach((record.xid + 1) >>> 0);
    }
    if (record.rmid !== Rmgr.standby || (record.info & 0xf0) !== StandbyOp.runningXacts) return;
    this.#firstListedXid ??= record.mainU32(12);
    this.#firstListedLsn ??= record.lsn;
    this.#reach(record.mainU32(12));
    // The top transactions come first, and then subtransactions with no word of whose they are.
    for (const xid of record.mainU32s(24, record.mainU32(0))) this.#listed.add(xid);
  }

  end({ xid, subxids }: TransactionEnd): void {
    for (const member of [xid, ...subxids]) this.#seen.delete(member);
  }

  seamAt(lsn: Lsn, history: History): SnapshotXacts {
    // There is no list after a shutdown, which only prepared transactions outlast.
    const firstLinkedXid = this.#firstListedXid ?? this.#checkpointXid;
    const young = [...this.#seen].filter((xid) => !xidPrecedes(xid, firstLinkedXid));
    const openTops = [...new Set([...this.#listed, ...young])]
      .filter((xid) => history.outcomeOf(xid) === "open");
    return {
      lsn,
      nextXid: this.#nextXid,
      firstLinkedXid,
      firstLinkedLsn: this.#firstListedLsn ?? lsn,
      openTops,
    };
  }

  #reach(nextXid: number): void {
    if (xidPrecedes(this.#nextXid, nextXid)) this.#nextXid = nextXid;
  }
}
