import { hex } from "../base/bytes.ts";
import type { WalsieveError } from "../base/errors.ts";
import type { RecordReader } from "../wal/record.ts";
import { Heap2Op, HeapOp, OP_MASK, recordTypeName, Rmgr, rmgrName } from "../wal/rmgr.ts";

/** What a record's type alone says of its treatment. */
export const RecordRole = {
  unknown: 0,
  /** Kept, unless it carries page images, which follow their relation. */
  special: 1,
  /** Follows the relation whose pages it changes. */
  relation: 2,
  /** Follows its relation, and the row decoder reads it too. */
  rowChange: 3,
  /** From an extension. A standby without that extension would stop at it. */
  custom: 4,
} as const;

const SPECIAL: readonly number[] = [
  Rmgr.xlog,
  Rmgr.transaction,
  Rmgr.storage,
  Rmgr.clog,
  Rmgr.database,
  Rmgr.tablespace,
  Rmgr.multiXact,
  Rmgr.relMap,
  Rmgr.standby,
  Rmgr.commitTs,
  Rmgr.replicationOrigin,
];

const ROW_CHANGES: readonly number[] = [
  HeapOp.insert,
  HeapOp.delete,
  HeapOp.update,
  HeapOp.hotUpdate,
  HeapOp.confirm,
];

/** The role of every record type, indexed by `rmid << 4 | info >> 4`. */
export function recordRoles(major: number): Uint8Array {
  const roles = new Uint8Array(256 * 16).fill(RecordRole.custom, Rmgr.firstCustom << 4);
  for (let index = 0; index < (Rmgr.lastBuiltIn + 1) << 4; index++) {
    roles[index] = roleOf(major, index >> 4, (index & 15) << 4);
  }
  return roles;
}

export function unknownRecord(record: RecordReader): WalsieveError {
  return record.fault(
    "WAL_UNKNOWN_RECORD",
    `Expected a record type of PostgreSQL ${record.batch.cluster.major}, ` +
      `found type ${hex(record.info & 0xf0, 2)} of resource manager ${rmgrName(record.rmid)}`,
    "Check that the source is unmodified PostgreSQL, or look for a newer walsieve",
  );
}

function roleOf(major: number, rmid: number, info: number): number {
  if (recordTypeName(major, rmid, info) === undefined) return RecordRole.unknown;
  if (SPECIAL.includes(rmid)) return RecordRole.special;
  const isRowChange = (rmid === Rmgr.heap && ROW_CHANGES.includes(info & OP_MASK)) ||
    (rmid === Rmgr.heap2 && (info & OP_MASK) === Heap2Op.multiInsert);
  return isRowChange ? RecordRole.rowChange : RecordRole.relation;
}
