// Records of the XLOG resource manager (pg_control.h and xlog_internal.h).

import { layoutOf } from "../layouts.ts";
import type { Lsn } from "../lsn.ts";
import type { RecordReader } from "../record.ts";
import { Rmgr, XlogOp } from "../rmgr.ts";

/**
 * The values of `wal_level`. We go by the setting, and not by PostgreSQL 19's `effective_wal_level`: each
 * transaction keeps the one that it began with, so the WAL on both sides of a change has both kinds.
 */
export const WalLevel = { minimal: 0, replica: 1, logical: 2 } as const;

export interface CheckPoint {
  readonly redo: Lsn;
  readonly fullPageWrites: boolean;
  /** The setting, as one of {@link WalLevel}. It is logged from PostgreSQL 17 on. */
  readonly walLevel?: number;
  /** Without its epoch. */
  readonly nextXid: number;
  /** No page has an older xid that is not frozen. */
  readonly oldestXid: number;
  /** In whole seconds since 1970. */
  readonly time: number;
}

export interface ParameterChange {
  readonly maxConnections: number;
  readonly maxWorkerProcesses: number;
  readonly maxWalSenders: number;
  readonly maxPreparedXacts: number;
  readonly maxLocksPerXact: number;
  readonly walLevel: number;
}

export function isCheckpoint(record: RecordReader): boolean {
  return record.is(Rmgr.xlog, XlogOp.checkpointShutdown) ||
    record.is(Rmgr.xlog, XlogOp.checkpointOnline);
}

/** Reads `CheckPoint`, from CHECKPOINT_SHUTDOWN or CHECKPOINT_ONLINE. */
export function readCheckPoint(record: RecordReader): CheckPoint {
  const { cluster } = record.batch;
  const offsets = layoutOf(cluster).checkPoint;
  return {
    redo: record.mainU64(0),
    fullPageWrites: record.mainU8(16) !== 0,
    walLevel: cluster.major >= 17 ? record.mainU32(20) : undefined,
    nextXid: record.mainU32(offsets.nextXid),
    oldestXid: record.mainU32(offsets.oldestXid),
    time: Number(record.mainU64(offsets.time)),
  };
}

/** Reads `xl_parameter_change`. */
export function readParameterChange(record: RecordReader): ParameterChange {
  return {
    maxConnections: record.mainU32(0),
    maxWorkerProcesses: record.mainU32(4),
    maxWalSenders: record.mainU32(8),
    maxPreparedXacts: record.mainU32(12),
    maxLocksPerXact: record.mainU32(16),
    walLevel: record.mainU32(20),
  };
}

/** The {@link WalLevel} from this record on. Undefined unless the record says. */
export function walLevelAfter(record: RecordReader): number | undefined {
  if (!record.is(Rmgr.xlog, XlogOp.parameterChange)) return undefined;
  return readParameterChange(record).walLevel;
}

/** Whether `full_page_writes` is on from this record on. Undefined unless the record says. */
export function fullPageWritesAfter(record: RecordReader): boolean | undefined {
  if (isCheckpoint(record)) return readCheckPoint(record).fullPageWrites;
  return record.is(Rmgr.xlog, XlogOp.fullPageWritesChange) ? record.mainU8(0) !== 0 : undefined;
}

/** Reads `xl_end_of_recovery`. The time is in microseconds since 2000-01-01 UTC. */
export function readEndOfRecovery(record: RecordReader): { readonly endTime: bigint } {
  return { endTime: record.mainTime(0) };
}

/** Reads `ThisTimeLineID`, which `CheckPoint` and `xl_end_of_recovery` have in the same place. */
export function readThisTimeLineId(record: RecordReader): number {
  return record.mainU32(8);
}

/** Reads BACKUP_END, which holds only the LSN at which its backup started. */
export function readBackupEnd(record: RecordReader): { readonly startpoint: Lsn } {
  return { startpoint: record.mainU64(0) };
}
