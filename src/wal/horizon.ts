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
  #firstNewXid: number | undefined;
  /** Once every older transaction has ended, xids need no comparing, and may wrap round. */
  #haveOlderEnded = false;

  constructor(startLsn: Lsn) {
    this.#startLsn = startLsn;
  }

  /** Whether every record of this transaction lies after the start. */
  beganAfterStart(xid: number): boolean {
    return this.#haveOlderEnded ||
      (this.#firstNewXid !== undefined && !xidPrecedes(xid, this.#firstNewXid));
  }

  /** Records that no xid from `nextXid` on has a record before `lsn`. */
  noteNextXid(nextXid: number, lsn: Lsn): void {
    if (lsn >= this.#startLsn && !this.beganAfterStart(nextXid)) this.#firstNewXid = nextXid;
  }

  /** Takes any XLOG or Standby record. */
  observe(record: RecordReader): void {
    if (record.is(Rmgr.standby, StandbyOp.runningXacts)) {
      const { nextXid, oldestRunningXid } = readRunningXacts(record);
      this.#firstNewXid ??= nextXid;
      this.#haveOlderEnded ||= this.beganAfterStart(oldestRunningXid);
    } else if (isCheckpoint(record)) {
      // A checkpoint reads the next xid when it starts, which may be before our WAL does.
      const { nextXid, redo } = readCheckPoint(record);
      this.noteNextXid(nextXid, redo);
    }
  }
}
