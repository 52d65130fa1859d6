// Until its first checkpoint, a promoted standby logs images by the redo point of its last restartpoint.
// That can be any number of checkpoints back, and the WAL does not say how many. So in that time each
// batch is checked before it is decoded, and earlier WAL is read until it lacks no page.

import type { WalBatch } from "../../wal/batch.ts";
import type { Lsn } from "../../wal/lsn.ts";
import { type BlockReference, Fork, ImageFlag, RecordReader } from "../../wal/record.ts";
import { rmidOf } from "../../wal/record_header.ts";
import { heapBlock, writesTuples } from "../../wal/records/heap.ts";
import { INIT_PAGE, Rmgr, XlogOp } from "../../wal/rmgr.ts";

const record = new RecordReader();

export function isPromotion(record: RecordReader): boolean {
  return record.is(Rmgr.xlog, XlogOp.endOfRecovery);
}

export function hasPromotion(batch: WalBatch): boolean {
  record.load(batch);
  for (let index = 0; index < batch.offsets.length; index++) {
    if (rmidOf(batch, index) === Rmgr.xlog && isPromotion(record.read(index))) return true;
  }
  return false;
}

/**
 * The LSN of the first row whose old page was not known before the batch, and is not logged whole by it.
 *
 * @param lacksPage Whether the row at an index needs its old page, and that was not known.
 */
export function firstRowWithoutPage(
  batch: WalBatch,
  lacksPage: (index: number, page: BlockReference) => boolean,
): Lsn | undefined {
  const logged = new Set<string>();
  record.load(batch);
  for (let index = 0; index < batch.offsets.length; index++) {
    const isRow = writesTuples(record.read(index));
    for (const page of record.blocks.slice(0, record.blockCount)) {
      const isNew = isRow && record.info & INIT_PAGE && page.id === 0;
      const isWhole = isNew || page.imageFlags & ImageFlag.apply;
      if (isWhole && page.fork === Fork.main) logged.add(keyOf(page));
    }
    const second = record.blockWithId(1);
    const old = isRow && (second?.fork === Fork.main ? second : heapBlock(record));
    if (old && lacksPage(index, old) && !logged.has(keyOf(old))) return record.lsn;
  }
  return undefined;
}

function keyOf({ tablespace, database, relNumber, block }: BlockReference): string {
  return `${tablespace}/${database}/${relNumber}/${block}`;
}
