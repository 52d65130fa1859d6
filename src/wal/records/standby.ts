// Records of the Standby resource manager (standbydefs.h).

import type { RecordReader } from "../record.ts";

export interface RunningXacts {
  /** Whether the record lacks some subtransactions. */
  readonly subxidOverflow: boolean;
  readonly nextXid: number;
  readonly oldestRunningXid: number;
  /** The first `xcnt` of `xids`, which are the top transactions. */
  readonly xids: readonly number[];
}

/** `xl_standby_lock`: an ACCESS EXCLUSIVE lock on a relation. */
export interface StandbyLock {
  readonly xid: number;
  readonly dbOid: number;
  readonly relOid: number;
}

/** Reads `xl_running_xacts`. */
export function readRunningXacts(record: RecordReader): RunningXacts {
  return {
    subxidOverflow: record.mainU8(8) !== 0,
    nextXid: record.mainU32(12),
    oldestRunningXid: record.mainU32(16),
    xids: record.mainU32s(24, record.mainU32(0)),
  };
}

/** Reads `xl_standby_locks`. */
export function readStandbyLocks(record: RecordReader): StandbyLock[] {
  return record.mainList(0, 12, (at) => ({
    xid: record.mainU32(at),
    dbOid: record.mainU32(at + 4),
    relOid: record.mainU32(at + 8),
  }));
}
