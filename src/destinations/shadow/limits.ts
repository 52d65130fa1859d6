// The five settings that a standby must have at least as high as its primary.

import type { RecordReader } from "../../wal/record.ts";
import { Rmgr, XlogOp } from "../../wal/rmgr.ts";

/** In the order of both `xl_parameter_change` and `ControlFileData`. */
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
  if (record.rmid !== Rmgr.xlog || (record.info & 0xf0) !== XlogOp.parameterChange) {
    return undefined;
  }
  if (record.mainBytes < LIMIT_NAMES.length * 4) {
    throw record.malformed(`a parameter change of ${record.mainBytes} bytes`);
  }
  return readLimits(record.view, record.mainStart);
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
