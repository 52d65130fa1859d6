// What the WAL after a redo point shows of the server at that point: its `wal_level`, and which
// transactions were running.

import type { Transactions } from "../../catalog/transactions.ts";
import type { Horizon } from "../../wal/horizon.ts";
import type { Lsn } from "../../wal/lsn.ts";
import type { RecordReader } from "../../wal/record.ts";
import { readRunningXacts } from "../../wal/records/standby.ts";
import { readXactTime, type XactEnd } from "../../wal/records/xact.ts";
import {
  type CheckPoint,
  isCheckpoint,
  readCheckPoint,
  WalLevel,
  walLevelAfter,
} from "../../wal/records/xlog.ts";
import { Rmgr, StandbyOp, XactOp } from "../../wal/rmgr.ts";
import { timeOfUnix } from "../../wal/time.ts";
import { xidPrecedes } from "../../wal/xid.ts";

/** A checkpoint's time is cut to whole seconds, so this is one to two seconds. */
const SHORT_TRANSACTION_MILLISECONDS = 2000;

/** Takes every record from the redo point to the later mirror's point. */
export class StateAtRedo {
  /**
   * The end of the last commit of a transaction that ended at once, and was running at the redo point
   * or at the commit of DDL that was. A busy server always has some, and they may not be readable.
   */
  shortOnesEndLsn: Lsn | undefined;
  readonly #later: Transactions;
  readonly #checkpoint: CheckPoint;
  readonly #horizon: Horizon;
  /** An older xid that aborts may be a subtransaction, unless RUNNING_XACTS has listed it. */
  readonly #listed = new Set<number>();
  readonly #endedTops: number[] = [];
  #hasCheckpointEnded = false;
  #newestXid: number;
  /** The newest xid at the last commit of DDL that was running at the redo point. */
  #newestAtDefinition: number;
  #hasLevelChanged = false;
  /** Whether a transaction has ended, or a level has been shown, before that change. */
  #hasShownLevel = false;
  /** The least level that the records before the first PARAMETER_CHANGE need. */
  #provenLevel: number = WalLevel.minimal;

  constructor(later: Transactions, checkpoint: CheckPoint, horizon: Horizon) {
    this.#later = later;
    this.#checkpoint = checkpoint;
    this.#horizon = horizon;
    this.#newestXid = this.#newestAtDefinition = (checkpoint.nextXid - 1) >>> 0;
  }

  /** PARAMETER_CHANGE gives only the new level, so the old one is told by the records before it. */
  get walLevel(): number {
    return this.#hasLevelChanged ? this.#provenLevel : this.#later.walLevel;
  }

  get openTops(): number[] {
    const stillOpen = this.#later.runningAtSnapshot?.openTops ?? [];
    return [...this.#endedTops, ...stillOpen.filter((xid) => this.isOlder(xid))];
  }

  /** Whether an xid may have records before the redo point. */
  isOlder(xid: number): boolean {
    return !this.#horizon.beganAfterStart(xid);
  }

  noteXid(xid: number): void {
    if (xid !== 0 && xidPrecedes(this.#newestXid, xid)) this.#newestXid = xid;
  }

  /** Takes a record with no block. */
  observe(record: RecordReader): void {
    if (record.rmid === Rmgr.standby) this.#prove(WalLevel.replica);
    if (record.is(Rmgr.transaction, XactOp.invalidations)) this.#proveLogical();
    const level = walLevelAfter(record);
    // After a shutdown checkpoint, nothing is written at the old level.
    if (level !== undefined && !this.#hasShownLevel) this.#prove(level);
    this.#hasLevelChanged ||= level !== undefined;
    if (isCheckpoint(record) && readCheckPoint(record).redo >= this.#checkpoint.redo) {
      this.#hasCheckpointEnded = true;
    }
    if (!record.is(Rmgr.standby, StandbyOp.runningXacts)) return;
    for (const xid of readRunningXacts(record).xids) {
      if (xidPrecedes(xid, this.#checkpoint.nextXid)) this.#listed.add(xid);
    }
  }

  end(record: RecordReader, { xid, isCommit, dbId, msgs }: XactEnd): void {
    // Below `logical`, a commit names its database only for the sake of its invalidations.
    if (dbId === undefined) this.#prove(WalLevel.minimal);
    else if (msgs.length > 0) this.#prove(WalLevel.replica);
    else this.#proveLogical();
    const isOlder = this.isOlder(xid);
    if (isOlder && (isCommit || this.#listed.has(xid))) this.#endedTops.push(xid);
    if (!isCommit || this.#hasCheckpointEnded) return;
    if (isOlder && msgs.length > 0) this.#newestAtDefinition = this.#newestXid;
    const deadline = timeOfUnix(this.#checkpoint.time * 1000 + SHORT_TRANSACTION_MILLISECONDS);
    if (!xidPrecedes(this.#newestAtDefinition, xid) && readXactTime(record) < deadline) {
      this.shortOnesEndLsn = record.endLsn;
    }
  }

  /** From 19 on, a logical slot brings the records of `logical` at `replica` too. */
  #proveLogical(): void {
    this.#prove(this.#checkpoint.walLevel ?? WalLevel.logical);
  }

  #prove(level: number): void {
    if (this.#hasLevelChanged) return;
    this.#hasShownLevel = true;
    this.#provenLevel = Math.max(this.#provenLevel, level);
  }
}
