import type { Lsn } from "./lsn.ts";
import type { RecordReader } from "./record.ts";
import { Rmgr, StandbyOp, XlogOp } from "./rmgr.ts";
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
    const op = record.info & 0xf0;
    if (record.rmid === Rmgr.standby && op === StandbyOp.runningXacts) {
      this.#firstWholeXid ??= record.mainU32(12);
      this.#areAllWhole ||= this.isWhole(record.mainU32(16));
    } else if (record.rmid === Rmgr.xlog && op <= XlogOp.checkpointOnline) {
      // A checkpoint reads the next xid when it starts, which may be before our WAL does.
      this.noteNextXid(record.mainU32(24), record.mainU64(0));
    }
  }
}
