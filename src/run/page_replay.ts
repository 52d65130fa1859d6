// Reads the WAL since the last checkpoint's redo point again, for the pages that the decoder now needs.

import { type ErrorCode, WalsieveError } from "../base/errors.ts";
import type { FollowedPages } from "../decode/pages/followed_pages.ts";
import { endLsnOf, firstRecordFrom, type WalBatch } from "../wal/batch.ts";
import { type Lsn, maxLsn, minLsn } from "../wal/lsn.ts";
import { RecordReader } from "../wal/record.ts";
import { rmidOf } from "../wal/record_header.ts";
import { isCheckpoint, readCheckPoint } from "../wal/records/xlog.ts";
import { Rmgr } from "../wal/rmgr.ts";
import { segmentStart } from "../wal/segment_name.ts";
import { Halted, type Run } from "./stage.ts";

/** WAL that is gone is a fault only if a row then lacks its page, and that error says what is needed. */
const GONE: readonly ErrorCode[] = ["WAL_GAP", "WAL_TRUNCATED"];

/**
 * Makes the pages what they would be had they been followed up to the next batch.
 *
 * @param rowLsn The first row of that batch that needs them.
 */
export async function replayPages(
  run: Run,
  pages: FollowedPages,
  next: WalBatch,
  rowLsn: Lsn,
): Promise<void> {
  const to = next.startLsn;
  // The catalog's redo point is too late for a transaction that was open then.
  if (pages.redoLsn !== undefined && pages.redoLsn > rowLsn) pages.redoLsn = undefined;
  let from = pages.redoLsn ?? await findRedoPoint(run, pages, next);
  if (from < to) await replayFrom(run, pages, from, to);
  from = minLsn(from, to);
  // After a promotion it goes twice as far back each time, for as long as there is WAL.
  while (from > 0n && pages.firstRowWithoutPage() !== undefined) {
    const { segmentBytes } = next.cluster;
    const earlier = segmentStart(maxLsn(0n, 2n * from - to - 1n), segmentBytes);
    await replayFrom(run, pages, earlier, to);
    if (pages.startLsn! >= from) return;
    from = pages.startLsn!;
  }
}

async function replayFrom(run: Run, pages: FollowedPages, from: Lsn, to: Lsn): Promise<void> {
  let isFirst = true;
  const isWhole = await reread(run, from, to, (batch) => {
    if (isFirst) pages.clear();
    isFirst = false;
    pages.replay(batch, from, to);
  });
  // Pages that have missed a record would give wrong rows.
  if (!isWhole && !isFirst) pages.clear();
  pages.startLsn ??= to;
}

/** Looks ever further back for a checkpoint. Without one, it returns how far back the WAL goes. */
async function findRedoPoint(run: Run, pages: FollowedPages, next: WalBatch): Promise<Lsn> {
  const record = new RecordReader();
  let searchedLsn = next.startLsn;
  for (let span = 1n; searchedLsn > 0n; span = maxLsn(span * 2n, next.startLsn - searchedLsn)) {
    const from = segmentStart(maxLsn(0n, searchedLsn - span), next.cluster.segmentBytes);
    let firstLsn: Lsn | undefined;
    const isWhole = await reread(run, from, searchedLsn, (batch) => {
      firstLsn ??= batch.startLsn;
      record.load(batch);
      for (let index = 0, end = firstRecordFrom(batch, next.startLsn); index < end; index++) {
        if (rmidOf(batch, index) !== Rmgr.xlog || !isCheckpoint(record.read(index))) continue;
        pages.redoLsn = readCheckPoint(record).redo;
      }
    });
    if (pages.redoLsn !== undefined) return pages.redoLsn;
    if (!isWhole || firstLsn! >= searchedLsn) break;
    searchedLsn = firstLsn!;
  }
  return searchedLsn;
}

/** Visits the batches from `from`, or as far back as there are any. Returns whether they reach `to`. */
async function reread(
  run: Run,
  from: Lsn,
  to: Lsn,
  visit: (batch: WalBatch) => void,
): Promise<boolean> {
  try {
    for await (const batch of run.source.reread!(from, to)) {
      if (run.halted.aborted) break;
      run.noteProgress();
      visit(batch);
      if (endLsnOf(batch) >= to) return true;
    }
  } catch (error) {
    if (!(error instanceof WalsieveError) || !GONE.includes(error.code)) throw error;
  }
  if (run.halted.aborted) throw new Halted();
  return false;
}
