// Redoes the WAL on a rewound mirror as far as an obstacle's end.
//
// The classifier cannot do this. Until that end the mirror lacks the catalogs' earlier files, and
// already has the later ones and their relation maps. So only the rows of those files are redone.

import { redo } from "../../catalog/heap_redo.ts";
import type { Mirror } from "../../catalog/mirror.ts";
import type { RelationFile } from "../../catalog/storage.ts";
import { readHeapPage } from "../../heap/page.ts";
import { blocksIn } from "../../heap/redo.ts";
import { restoreImage } from "../../wal/image.ts";
import type { Lsn } from "../../wal/lsn.ts";
import { ImageFlag, type RecordReader } from "../../wal/record.ts";
import { readRunningXacts } from "../../wal/records/standby.ts";
import { readSmgrTruncate } from "../../wal/records/storage.ts";
import { Rmgr, StandbyOp, StorageOp } from "../../wal/rmgr.ts";
import { xidPrecedes } from "../../wal/xid.ts";
import type { Records } from "../wal_span.ts";
import { endIn } from "./redo_point.ts";

/** The resource managers whose records would create or drop the files that the mirror has already. */
const LEFT_OUT: readonly number[] = [Rmgr.database, Rmgr.relMap, Rmgr.storage];

export async function rollForward(mirror: Mirror, wal: Records, to: Lsn): Promise<void> {
  const { transactions } = mirror;
  const atRedo = transactions.runningAtSnapshot!;
  /** Transactions and subtransactions. */
  const open = new Set([...atRedo.openTops, ...transactions.writers]);
  let { nextXid } = atRedo;
  await wal.read(mirror.lsn, to, (record) => {
    mirror.previousLsn = record.lsn;
    if (record.xid !== 0) {
      open.add(record.xid);
      if (!xidPrecedes(record.xid, nextXid)) nextXid = (record.xid + 1) >>> 0;
    }
    if (record.topXid !== 0) {
      transactions.tops.set(record.xid, record.topXid);
      open.add(record.topXid);
    }
    if (record.blockCount > 0) return redoPages(mirror, record, open);
    const end = endIn(record);
    if (end) {
      for (const xid of [end.xid, ...end.subxacts]) open.delete(xid);
      // A file that it drops is an earlier one with the same number.
      return mirror.end({ ...end, xlocators: [] });
    }
    if (record.is(Rmgr.standby, StandbyOp.runningXacts)) {
      const { oldestRunningXid } = readRunningXacts(record);
      for (const xid of open) if (xidPrecedes(xid, oldestRunningXid)) open.delete(xid);
    }
    const isTruncation = record.is(Rmgr.storage, StorageOp.truncate) &&
      isMirrored(mirror.storage.find(readSmgrTruncate(record).rlocator), record);
    if (isTruncation || !LEFT_OUT.includes(record.rmid)) mirror.observe(record);
  });
  const isTop = (xid: number): boolean =>
    xidPrecedes(xid, atRedo.nextXid) ? atRedo.openTops.includes(xid) : !transactions.tops.has(xid);
  transactions.runningAtSnapshot = {
    ...atRedo,
    lsn: to,
    nextXid,
    openTops: [...open].filter(isTop),
  };
  mirror.lsn = to;
}

/** Records from before a file was created are those of an earlier file with its number. */
function isMirrored(file: RelationFile | undefined, record: RecordReader): file is RelationFile {
  return file?.heap !== undefined && record.lsn >= (file.createdLsn ?? 0n);
}

function redoPages(mirror: Mirror, record: RecordReader, open: ReadonlySet<number>): void {
  const file = mirror.storage.find(record.blocks[0]);
  if (!isMirrored(file, record)) return;
  // A rewrite copies the rows of open transactions, whose own records were on the earlier file.
  for (const block of file.createdLsn === undefined ? [] : blocksIn(file, record)) {
    if (!(block.imageFlags & ImageFlag.apply)) continue;
    for (const { xmin, xmax } of readHeapPage(restoreImage(record, block)) ?? []) {
      for (const xid of [xmin, xmax, mirror.transactions.updaters.get(xmax) ?? 0]) {
        if (open.has(xid)) mirror.transactions.noteWrite(xid, file.heap!, block.block);
      }
    }
  }
  redo(file, file.heap!, record, mirror.transactions);
}
