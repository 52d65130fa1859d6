import { endLsnOf, type WalBatch } from "../wal/batch.ts";
import { type Lsn, maxLsn, minLsn } from "../wal/lsn.ts";

/** The WAL that is wanted, out of all that is read. A bound that is undefined is no limit. */
export interface Window {
  readonly windowStart?: Lsn;
  readonly windowEnd?: Lsn;
}

/** The start and end of the part of a batch that lies in a window, if any part does. */
export function clip(batch: WalBatch, window: Window): [Lsn, Lsn] | undefined {
  const batchEnd = endLsnOf(batch);
  const from = maxLsn(window.windowStart ?? 0n, batch.startLsn);
  const to = minLsn(window.windowEnd ?? batchEnd, batchEnd);
  return from < to ? [from, to] : undefined;
}
