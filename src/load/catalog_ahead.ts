// Gives the catalog as of a point that is ahead of the stream, such as a load's snapshot.

import type { Mirror } from "../catalog/mirror.ts";
import { Classifier } from "../classify/classifier.ts";
import { decodeMirror, encodeMirror } from "../seed/snapshot.ts";
import { type LiveOptions, LiveWal } from "../sources/live_wal.ts";
import { endLsnOf, recordsUpTo } from "../wal/batch.ts";
import type { Lsn } from "../wal/lsn.ts";

const PROGRESS_MILLISECONDS = 1000;

/**
 * Advances a copy of the mirror from `fromLsn` to `toLsn`, which also proves that the source has flushed
 * that WAL. Returns undefined if `signal` aborts first.
 *
 * @param onProgress Called about once a second while WAL is being read.
 */
export async function catalogAhead(
  mirror: Mirror,
  fromLsn: Lsn,
  toLsn: Lsn,
  options: Omit<LiveOptions, "cluster">,
  signal: AbortSignal,
  onProgress?: () => Promise<void>,
): Promise<{ mirror: Mirror; timeline: number } | undefined> {
  const frames = encodeMirror(mirror);
  const copy = decodeMirror(() => frames.next().value);
  copy.lsn = fromLsn;
  copy.defaults.add = mirror.defaults.add;
  const classifier = new Classifier({ mirrors: [copy], toleratesLoss: true });
  const wal = new LiveWal({ ...options, cluster: mirror.cluster }, { lsn: fromLsn });
  const close = (): Promise<void> => wal.close();
  signal.addEventListener("abort", close);
  let reportedAt = performance.now();
  try {
    for await (const batch of signal.aborted ? [] : wal.batches()) {
      classifier.classify(recordsUpTo(batch, toLsn));
      if (endLsnOf(batch) >= toLsn) return { mirror: copy, timeline: batch.timeline };
      if (performance.now() - reportedAt < PROGRESS_MILLISECONDS) continue;
      await onProgress?.();
      reportedAt = performance.now();
    }
    return undefined;
  } finally {
    signal.removeEventListener("abort", close);
    await close();
  }
}
