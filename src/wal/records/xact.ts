// Records of the Transaction resource manager (xact.h), and the invalidations that they carry.

import { layoutOfMajor } from "../layouts.ts";
import type { Locator, RecordReader } from "../record.ts";
import { OP_MASK, XactOp } from "../rmgr.ts";

/** A `SharedInvalidationMessage` (sinval.h). */
export interface Invalidation {
  /** A syscache id, or one of {@link InvalidationKind}. */
  readonly id: number;
  /** 0 for a shared catalog, and for a flush of every relation. */
  readonly dbId: number;
  /** `relId` or `catId`, where the kind has one. 0 means every relation. */
  readonly relId: number;
}

export const InvalidationKind = { catalog: -1, relation: -2 } as const;

/** A commit or abort, prepared or not: `xl_xact_parsed_commit` or `xl_xact_parsed_abort`. */
export interface XactEnd {
  readonly isCommit: boolean;
  /** The transaction that ends: `twophase_xid`, or else the record's. An abort's may be a subxid. */
  readonly xid: number;
  /** The database of the backend, where the record names it. */
  readonly dbId: number | undefined;
  /** Its subtransactions that had not aborted before. */
  readonly subxacts: readonly number[];
  /** The files that it drops. */
  readonly xlocators: readonly Locator[];
  /** Its cache invalidations. */
  readonly msgs: readonly Invalidation[];
}

/** Bits of `xinfo`, in the order of the parts that they announce. */
export const XinfoHas = {
  dbinfo: 1,
  subxacts: 2,
  relfilelocators: 4,
  droppedStats: 256,
  invals: 8,
  twophase: 16,
  origin: 32,
} as const;

const XLOG_XACT_HAS_INFO = 0x80;
const INVALIDATION_BYTES = 16;
const LOCATOR_BYTES = 12;
const NONE: readonly never[] = [];

/** Whether a Transaction record with this `xl_info` is a commit or an abort. */
export function endsTransaction(info: number): boolean {
  const op = info & OP_MASK;
  return op === XactOp.commit || op === XactOp.abort || op === XactOp.commitPrepared ||
    op === XactOp.abortPrepared;
}

/** Reads `xl_xact_commit` or `xl_xact_abort`, but for the times, which would each take a bigint. */
export function readXactEnd(record: RecordReader): XactEnd {
  const xinfo = readXinfo(record);
  let at = 12;
  let dbId: number | undefined;
  let subxacts: readonly number[] = NONE;
  let xlocators: readonly Locator[] = NONE;
  let msgs: readonly Invalidation[] = NONE;
  if (xinfo & XinfoHas.dbinfo) {
    dbId = record.mainU32(at);
    at += 8;
  }
  if (xinfo & XinfoHas.subxacts) {
    subxacts = record.mainU32s(at + 4, record.mainU32(at));
    at += 4 + subxacts.length * 4;
  }
  if (xinfo & XinfoHas.relfilelocators) {
    xlocators = record.mainList(at, LOCATOR_BYTES, (item) => record.mainLocator(item));
    at += 4 + xlocators.length * LOCATOR_BYTES;
  }
  if (xinfo & XinfoHas.droppedStats) {
    const { droppedStatsBytes } = layoutOfMajor(record.batch.cluster.major)!;
    at += 4 + record.mainU32(at) * droppedStatsBytes;
  }
  if (xinfo & XinfoHas.invals) {
    msgs = readInvalidationsAt(record, at);
    at += 4 + msgs.length * INVALIDATION_BYTES;
  }
  const isCommit = record.op === XactOp.commit || record.op === XactOp.commitPrepared;
  const xid = xinfo & XinfoHas.twophase ? record.mainU32(at) : record.xid;
  return { isCommit, xid, dbId, subxacts, xlocators, msgs };
}

/** Reads `xinfo` of a commit or abort: the bits of {@link XinfoHas}. */
export function readXinfo(record: RecordReader): number {
  return record.info & XLOG_XACT_HAS_INFO ? record.mainU32(8) : 0;
}

/** Reads `xact_time` of a commit or abort, in microseconds since 2000-01-01 UTC. */
export function readXactTime(record: RecordReader): bigint {
  return record.mainTime(0);
}

/** Reads `origin_timestamp`: when a transaction that was replicated here ended at its origin. */
export function readOriginTimestamp(record: RecordReader): bigint | undefined {
  return readXinfo(record) & XinfoHas.origin ? record.mainTime(record.mainBytes - 8) : undefined;
}

/** Reads `xl_xact_assignment`: subtransactions and their top. */
export function readXactAssignment(record: RecordReader): { xtop: number; xsub: number[] } {
  return { xtop: record.mainU32(0), xsub: record.mainU32s(8, record.mainU32(4)) };
}

/** Reads `xl_xact_invals`, which `wal_level=logical` writes at the end of a command. */
export function readXactInvals(record: RecordReader): Invalidation[] {
  return readInvalidationsAt(record, 0);
}

function readInvalidationsAt(record: RecordReader, offset: number): Invalidation[] {
  return record.mainList(offset, INVALIDATION_BYTES, (item) => ({
    id: record.mainU8(item) << 24 >> 24,
    dbId: record.mainU32(item + 4),
    relId: record.mainU32(item + 8),
  }));
}
