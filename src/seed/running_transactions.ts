// Which transactions a backup's WAL shows to be running at its end.

import type { History, SnapshotXacts } from "../catalog/transactions.ts";
import type { Lsn } from "../wal/lsn.ts";
import type { RecordReader } from "../wal/record.ts";
import { readRunningXacts } from "../wal/records/standby.ts";
import type { XactEnd } from "../wal/records/xact.ts";
import { Rmgr, StandbyOp } from "../wal/rmgr.ts";
import { xidPrecedes } from "../wal/xid.ts";

export class RunningTransactions {
  #nextXid: number;
  /** The `nextXid` and the LSN of the first RUNNING_XACTS record. */
  #firstListedXid: number | undefined;
  #firstListedLsn: Lsn | undefined;
  readonly #checkpointXid: number;
  readonly #listed: Set<number>;
  /** Open xids with no known parent. Those from `#firstListedXid` on are sure to be top-level. */
  readonly #seen = new Set<number>();

  /** @param nextXid The next xid in the backup's control file. */
  constructor(nextXid: number, preparedXids: readonly number[]) {
    this.#listed = new Set(preparedXids);
    this.#nextXid = this.#checkpointXid = nextXid;
  }

  /** Called for every record, with the xid of its top-level transaction if that is known. */
  observe(record: RecordReader, top: number): void {
    if (record.xid !== 0) {
      this.#seen.add(top);
      this.#advanceNextXid((record.xid + 1) >>> 0);
    }
    if (!record.is(Rmgr.standby, StandbyOp.runningXacts)) return;
    const { nextXid, xids } = readRunningXacts(record);
    this.#firstListedXid ??= nextXid;
    this.#firstListedLsn ??= record.lsn;
    this.#advanceNextXid(nextXid);
    for (const xid of xids) this.#listed.add(xid);
  }

  end({ xid, subxacts }: XactEnd): void {
    for (const member of [xid, ...subxacts]) this.#seen.delete(member);
  }

  runningAt(lsn: Lsn, history: History): SnapshotXacts {
    // A stopped server has no RUNNING_XACTS record, and only its prepared transactions are open.
    const firstLinkedXid = this.#firstListedXid ?? this.#checkpointXid;
    const topLevel = [...this.#seen].filter((xid) => !xidPrecedes(xid, firstLinkedXid));
    const openTops = [...new Set([...this.#listed, ...topLevel])]
      .filter((xid) => history.outcomeOf(xid) === "open");
    return {
      lsn,
      nextXid: this.#nextXid,
      firstLinkedXid,
      firstLinkedLsn: this.#firstListedLsn ?? lsn,
      openTops,
    };
  }

  #advanceNextXid(nextXid: number): void {
    if (xidPrecedes(this.#nextXid, nextXid)) this.#nextXid = nextXid;
  }
}
