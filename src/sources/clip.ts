import { endLsnOf, type WalBatch } from "../wal/batch.ts";
import { type Lsn, maxLsn, minLsn } from "../wal/lsn.ts";

/** The part of a batch that lies in a window. It is empty unless the first is below the second. */
export function clip(batch: WalBatch, start: Lsn = 0n, end: Lsn | undefined): [Lsn, Lsn] {
  const batchEnd = endLsnOf(batch);
  return [maxLsn(start, batch.startLsn), minLsn(end ?? batchEnd, batchEnd)];
}
