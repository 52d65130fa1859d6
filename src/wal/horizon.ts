import type { Lsn } from "./lsn.ts";
import type { RecordReader } from "./record.ts";
import { readRunningXacts } from "./records/standby.ts";
import { isCheckpoint, readCheckPoint } from "./records/xlog.ts";
import { Rmgr, StandbyOp } from "./rmgr.ts";
import { xidPrecedes } from "./xid.ts";

/**
 * Tells which transactions began after the start of the WAL being read. No record marks the start of
 * a transaction, but checkpoints and lists of running transactions name the next xid to be assigned.
 */
export class Horizon {
  readonly #startLsn: Lsn;
  #firstWholeXid: number | undefined;
  /** Once every older transaction has ended, xids need no comparing, and may wrap round. */
  #areAllWhole = false;

  constructor(startLsn: Lsn) {
    this.#startLsn = startLsn;
  }

  /** Whether every record of this transaction lies after the start. */
  isWhole(xid: number): boolean {
    return this.#areAllWhole ||
      (this.#firstWholeXid !== undefined && !xidPrecedes(xid, this.#firstWholeXid));
  }

  /** Takes the news that no xid from `nextXid` on has a record before `lsn`. */
  noteNextXid(nextXid: number, lsn: Lsn): void {
    if (lsn >= this.#startLsn && !this.isWhole(nextXid)) this.#firstWholeXid = nextXid;
  }

  /** Takes any XLOG or Standby record. */
  observe(record: RecordReader): void {
    if (record.is(Rmgr.standby, StandbyOp.runningXacts)) {
      const { nextXid, oldestRunningXid } = readRunningXacts(record);
      this.#firstWholeXid ??= nextXid;
      this.#areAllWhole ||= this.isWhole(oldestRunningXid);
    } else if (isCheckpoint(record)) {
      // A checkpoint reads the next xid when it starts, which may be before our WAL does.
      const { nextXid, redo } = readCheckPoint(record);
      this.noteNextXid(nextXid, redo);
    }
  }
}
