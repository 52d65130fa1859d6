// What the replay of each record does to a reader with TOAST visibility. That reader ignores who
// deleted a chunk, so a value lasts until its chunks, their index entries or their files are removed.

import { Fork, type RecordReader } from "../wal/record.ts";
import { PruneFlag, readHeapPrune } from "../wal/records/heap.ts";
import {
  type Invalidation,
  InvalidationKind,
  readXactEnd,
  readXinfo,
  XinfoHas,
} from "../wal/records/xact.ts";
import { HeapOp, recordTypeName, Rmgr, rmgrName } from "../wal/rmgr.ts";

export const Effect = {
  harmless: 0,
  /** It can make an older value unreadable. */
  reclaims: 1,
  /** It changes pages in a way that no TOAST table or index is known to undergo. */
  unlisted: 2,
} as const;

/** How a record type is judged. Only the types from `keepsChunks` on may refer to pages. */
const Rule = {
  unknown: 0,
  unrelated: 1,
  changesFiles: 2,
  endsTransaction: 3,
  keepsChunks: 4,
  removesChunks: 5,
  prunesOrFreezes: 6,
  replacesPages: 7,
} as const;

/** Record types under pg_waldump's names, so that an opcode can change its meaning with a major. */
const MATRIX: readonly (readonly [rule: number, rmgr: string, types: string])[] = [
  // A delete only marks a chunk. The kind that hides one undoes an insert that was never confirmed.
  [Rule.keepsChunks, "Heap", "INSERT DELETE"],
  [Rule.keepsChunks, "Heap2", "MULTI_INSERT FREEZE_PAGE VISIBLE"],
  [Rule.removesChunks, "Heap2", "PRUNE VACUUM"],
  [Rule.prunesOrFreezes, "Heap2", "PRUNE_ON_ACCESS PRUNE_VACUUM_SCAN PRUNE_VACUUM_CLEANUP"],
  // SQL can neither change nor lock a chunk, so whatever did is not trusted to have kept it.
  [Rule.removesChunks, "Heap", "UPDATE HOT_UPDATE HEAP_CONFIRM LOCK INPLACE"],
  [Rule.removesChunks, "Heap2", "LOCK_UPDATED"],

  [Rule.keepsChunks, "Btree", "INSERT_LEAF INSERT_UPPER INSERT_META INSERT_POST"],
  [Rule.keepsChunks, "Btree", "SPLIT_L SPLIT_R NEWROOT DEDUP META_CLEANUP"],
  // A page is deleted only once it is empty.
  [Rule.keepsChunks, "Btree", "MARK_PAGE_HALFDEAD UNLINK_PAGE UNLINK_PAGE_META"],
  // An insert that finds its page full can write DELETE, with no vacuum about.
  [Rule.removesChunks, "Btree", "DELETE VACUUM"],

  // A hint image shows the page as earlier records left it. Any other image can show anything.
  [Rule.keepsChunks, "XLOG", "FPI_FOR_HINT"],
  [Rule.replacesPages, "XLOG", "FPI"],

  [Rule.endsTransaction, "Transaction", "COMMIT COMMIT_PREPARED ABORT ABORT_PREPARED"],
  [Rule.changesFiles, "Storage", "TRUNCATE"],
  [Rule.changesFiles, "RelMap", "UPDATE"],
  // Replay removes the folder that it is about to copy into.
  [Rule.changesFiles, "Database", "CREATE_FILE_COPY DROP"],
  [Rule.changesFiles, "Tablespace", "DROP"],
];

const PRUNES_ITEMS = PruneFlag.hasRedirections | PruneFlag.hasDeadItems |
  PruneFlag.hasNowUnusedItems;
const NO_INVALIDATIONS: readonly Invalidation[] = [];

/** For each major met so far, the rule of every record type, indexed by `rmid << 4 | info >> 4`. */
const rulesByMajor: Uint8Array[] = [];

/** The {@link Effect} of a record that is kept for the shadow, whichever relation it is for. */
export function effectOf(record: RecordReader): number {
  const rule = ruleOf(record);
  if (rule < Rule.keepsChunks && record.blockCount > 0) return Effect.unlisted;
  return reclaims(record, rule) ? Effect.reclaims : Effect.harmless;
}

/**
 * Whether replay removes, shortens or swaps files, which a query must not have open meanwhile. Every
 * such record also reclaims.
 */
export function changesFiles(record: RecordReader): boolean {
  const rule = ruleOf(record);
  return rule === Rule.changesFiles ||
    (rule === Rule.endsTransaction && (readXinfo(record) & XinfoHas.relfilelocators) !== 0);
}

/**
 * Whether replay may keep a reader from logging in, as it does once a database is closed or a role is
 * changed. DROP DATABASE marks its row in place, well before it removes any file.
 */
export function mayLockOut(record: RecordReader): boolean {
  if (ruleOf(record) === Rule.endsTransaction) {
    return invalidationsOf(record).some(({ id, dbId }) => id >= 0 && dbId === 0);
  }
  return record.is(Rmgr.heap, HeapOp.inplace) &&
    record.blocks[0].database === 0;
}

function reclaims(record: RecordReader, rule: number): boolean {
  switch (rule) {
    case Rule.unrelated:
    case Rule.keepsChunks:
      return false;
    case Rule.endsTransaction:
      return changesFiles(record) || redefinesRelation(record);
    case Rule.prunesOrFreezes:
      return (readHeapPrune(record).flags & PRUNES_ITEMS) !== 0;
    case Rule.replacesPages:
      return touchesMainFork(record);
    default:
      return true;
  }
}

/**
 * REINDEX CONCURRENTLY puts an index that lacks the deleted chunks in place of one that has them, in
 * a commit that drops no file. All that the commit shows of this is that it invalidates a relation.
 */
function redefinesRelation(record: RecordReader): boolean {
  return invalidationsOf(record).some(({ id }) => id === InvalidationKind.relation);
}

function invalidationsOf(record: RecordReader): readonly Invalidation[] {
  return readXinfo(record) & XinfoHas.invals ? readXactEnd(record).msgs : NO_INVALIDATIONS;
}

function touchesMainFork({ blocks, blockCount }: RecordReader): boolean {
  for (let i = 0; i < blockCount; i++) if (blocks[i].fork === Fork.main) return true;
  return false;
}

function ruleOf({ batch, rmid, info }: RecordReader): number {
  const { major } = batch.cluster;
  return (rulesByMajor[major] ??= rulesOf(major))[rmid << 4 | info >> 4];
}

function rulesOf(major: number): Uint8Array {
  const rules = new Uint8Array(256 * 16).fill(Rule.unknown);
  for (let index = 0; index < (Rmgr.lastBuiltIn + 1) << 4; index++) {
    const name = recordTypeName(major, index >> 4, (index & 15) << 4)?.replace("+INIT", "");
    if (name === undefined) continue;
    const row = MATRIX.find(([, rmgr, types]) =>
      rmgr === rmgrName(index >> 4) && types.split(" ").includes(name)
    );
    rules[index] = row?.[0] ?? Rule.unrelated;
  }
  return rules;
}
