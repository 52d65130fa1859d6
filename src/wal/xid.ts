// The records that end a transaction, and the cache invalidations that they carry.

import type { Layout } from "./layouts.ts";
import type { Locator, RecordReader } from "./record.ts";
import { OP_MASK, Rmgr, XactOp, XlogOp } from "./rmgr.ts";

/** A `SharedInvalidationMessage`. */
export interface Invalidation {
  /** A syscache id, or one of {@link InvalidationKind}. */
  readonly id: number;
  /** 0 for a shared catalog, and for a flush of every relation. */
  readonly database: number;
  /** The catalog or relation, where the kind has one. 0 means every relation. */
  readonly oid: number;
}

export const InvalidationKind = { catalog: -1, relation: -2 } as const;

/** A commit or abort, prepared or not. */
export interface TransactionEnd {
  readonly isCommit: boolean;
  /** The transaction that ends. For an abort it may be a subtransaction. */
  readonly xid: number;
  /** Its subtransactions that had not aborted before. */
  readonly subxids: readonly number[];
  /** The database of the backend, where the record names it. */
  readonly database: number | undefined;
  readonly droppedFiles: readonly Locator[];
  readonly invalidations: readonly Invalidation[];
}

/** Bits of `xinfo`, in the order of the parts that they announce. */
const Has = {
  database: 1,
  subxids: 2,
  files: 4,
  droppedStats: 256,
  invalidations: 8,
  preparedXid: 16,
  origin: 32,
} as const;

/** The highest `WalLevel`. */
export const WAL_LEVEL_LOGICAL = 2;
const HAS_XINFO = 0x80;
const INVALIDATION_BYTES = 16;
const LOCATOR_BYTES = 12;
const NONE: readonly never[] = [];

export function endsTransaction(info: number): boolean {
  const op = info & OP_MASK;
  return op === XactOp.commit || op === XactOp.abort || op === XactOp.commitPrepared ||
    op === XactOp.abortPrepared;
}

/** Parses a Transaction record for which {@link endsTransaction} holds. */
export function readTransactionEnd(record: RecordReader, layout: Layout): TransactionEnd {
  const op = record.info & OP_MASK;
  const xinfo = record.info & HAS_XINFO ? record.mainU32(8) : 0;
  let at = 12;
  let database: number | undefined;
  let subxids: readonly number[] = NONE;
  let droppedFiles: readonly Locator[] = NONE;
  let invalidations: readonly Invalidation[] = NONE;
  if (xinfo & Has.database) {
    database = record.mainU32(at);
    at += 8;
  }
  if (xinfo & Has.subxids) {
    subxids = record.mainU32s(at + 4, record.mainU32(at));
    at += 4 + subxids.length * 4;
  }
  if (xinfo & Has.files) {
    droppedFiles = readList(record, at, LOCATOR_BYTES, (item) => record.mainLocator(item));
    at += 4 + droppedFiles.length * LOCATOR_BYTES;
  }
  if (xinfo & Has.droppedStats) at += 4 + record.mainU32(at) * layout.droppedStatsBytes;
  if (xinfo & Has.invalidations) {
    invalidations = readInvalidations(record, at);
    at += 4 + invalidations.length * INVALIDATION_BYTES;
  }
  const isCommit = op === XactOp.commit || op === XactOp.commitPrepared;
  const xid = xinfo & Has.preparedXid ? record.mainU32(at) : record.xid;
  return { isCommit, xid, subxids, database, droppedFiles, invalidations };
}

/** When a transaction ended, in microseconds since 2000-01-01 UTC. */
export function transactionTime(record: RecordReader): bigint {
  return BigInt.asIntN(64, record.mainU64(0));
}

/** For a transaction that was replicated here, when it ended at its origin. */
export function originTime(record: RecordReader): bigint | undefined {
  const hasOrigin = record.info & HAS_XINFO && record.mainU32(8) & Has.origin;
  return hasOrigin ? BigInt.asIntN(64, record.mainU64(record.mainBytes - 8)) : undefined;
}

/** Reports the subtransactions that a Transaction record assigns to their top, if it is that kind. */
export function forEachAssignment(
  record: RecordReader,
  link: (subxid: number, top: number) => void,
): void {
  if ((record.info & OP_MASK) !== XactOp.assignment) return;
  for (const subxid of record.mainU32s(8, record.mainU32(4))) link(subxid, record.mainU32(0));
}

/** Reads a count at `offset` in the main data, and that many messages. */
export function readInvalidations(record: RecordReader, offset: number): Invalidation[] {
  return readList(record, offset, INVALIDATION_BYTES, (item) => ({
    id: record.mainU8(item) << 24 >> 24,
    database: record.mainU32(item + 4),
    oid: record.mainU32(item + 8),
  }));
}

/** Reads a count and that many items, after checking that they are all there. */
export function readList<Item>(
  record: RecordReader,
  offset: number,
  itemBytes: number,
  readItem: (offset: number) => Item,
): Item[] {
  const length = record.mainU32(offset);
  record.mainAt(offset + 4, length * itemBytes);
  return Array.from({ length }, (_, i) => readItem(offset + 4 + i * itemBytes));
}

/** Whether `a` was assigned before `b`. Transaction ids wrap round. */
export function xidPrecedes(a: number, b: number): boolean {
  return ((a - b) | 0) < 0;
}

/**
 * The top transaction of a subtransaction that aborts, or undefined if it is a top itself or is not
 * linked. A subtransaction names its top in its first record, unless that record is its abort.
 */
export function topOfAborted(
  { xid, subxids }: TransactionEnd,
  tops: ReadonlyMap<number, number>,
): number | undefined {
  const top = tops.get([xid, ...subxids].find((member) => tops.has(member)) ?? xid);
  return top === xid ? undefined : top;
}

/** Whether `wal_level` is `logical` from this record on. Undefined unless the record says. */
export function isNowLogical(record: RecordReader): boolean | undefined {
  const isChange = record.rmid === Rmgr.xlog && (record.info & 0xf0) === XlogOp.parameterChange;
  return isChange ? record.mainU32(20) === WAL_LEVEL_LOGICAL : undefined;
}
