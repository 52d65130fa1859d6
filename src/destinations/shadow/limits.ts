// The five settings that a standby must have at least as high as its primary.

import type { RecordReader } from "../../wal/record.ts";
import * as xlog from "../../wal/records/xlog.ts";
import { Rmgr, XlogOp } from "../../wal/rmgr.ts";

/** In the order of `ControlFileData`. */
export const LIMIT_NAMES = [
  "max_connections",
  "max_worker_processes",
  "max_wal_senders",
  "max_prepared_transactions",
  "max_locks_per_transaction",
] as const;

export type Limits = Readonly<Record<typeof LIMIT_NAMES[number], number>>;

/** The limits in a PARAMETER_CHANGE record, or undefined for any other record. */
export function readParameterChange(record: RecordReader): Limits | undefined {
  if (!record.is(Rmgr.xlog, XlogOp.parameterChange)) return undefined;
  const change = xlog.readParameterChange(record);
  return {
    max_connections: change.maxConnections,
    max_worker_processes: change.maxWorkerProcesses,
    max_wal_senders: change.maxWalSenders,
    max_prepared_transactions: change.maxPreparedXacts,
    max_locks_per_transaction: change.maxLocksPerXact,
  };
}

export function readLimits(view: DataView, offset: number): Limits {
  return limitsBy((_, index) => view.getInt32(offset + index * 4, true));
}

export function highestLimits(left: Limits, right: Limits): Limits {
  return limitsBy((name) => Math.max(left[name], right[name]));
}

/** Whether any of `wanted` is above its counterpart. */
export function exceeds(wanted: Limits, current: Limits): boolean {
  return LIMIT_NAMES.some((name) => wanted[name] > current[name]);
}

function limitsBy(valueOf: (name: keyof Limits, index: number) => number): Limits {
  return Object.fromEntries(LIMIT_NAMES.map((name, at) => [name, valueOf(name, at)])) as Limits;
}
