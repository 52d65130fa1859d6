// Resource managers and their record types, under the names that pg_waldump prints.

export const Rmgr = {
  xlog: 0,
  transaction: 1,
  storage: 2,
  clog: 3,
  database: 4,
  tablespace: 5,
  multiXact: 6,
  relMap: 7,
  standby: 8,
  heap2: 9,
  heap: 10,
  btree: 11,
  sequence: 15,
  brin: 17,
  commitTs: 18,
  replicationOrigin: 19,
  logicalMessage: 21,
  lastBuiltIn: 21,
  /** Extensions register ids from here on. */
  firstCustom: 128,
} as const;

export const XlogOp = {
  checkpointShutdown: 0x00,
  checkpointOnline: 0x10,
  noop: 0x20,
  switch: 0x40,
  backupEnd: 0x50,
  parameterChange: 0x60,
  fullPageWritesChange: 0x80,
  endOfRecovery: 0x90,
  pageImage: 0xb0,
} as const;

export const XactOp = {
  commit: 0x00,
  prepare: 0x10,
  abort: 0x20,
  commitPrepared: 0x30,
  abortPrepared: 0x40,
  assignment: 0x50,
  invalidations: 0x60,
} as const;

export const HeapOp = {
  insert: 0x00,
  delete: 0x10,
  update: 0x20,
  truncate: 0x30,
  hotUpdate: 0x40,
  confirm: 0x50,
  inplace: 0x70,
} as const;

/** From PostgreSQL 17 on, every type from `prune` to `lastPrune` is a prune record. */
export const Heap2Op = { prune: 0x10, lastPrune: 0x30, multiInsert: 0x50, newCid: 0x70 } as const;
export const BtreeOp = { reusePage: 0xd0 } as const;
export const StorageOp = { create: 0x10, truncate: 0x20 } as const;
export const DatabaseOp = { createFileCopy: 0x00, createWalLog: 0x10, drop: 0x20 } as const;
export const TablespaceOp = { create: 0x00 } as const;
export const MultiXactOp = { createId: 0x20 } as const;
export const StandbyOp = { lock: 0x00, runningXacts: 0x10 } as const;

/** Heap, Heap2, BRIN and Transaction use the top bit of `xl_info` as a flag. */
export const OP_MASK = 0x70;
export const INIT_PAGE = 0x80;

/** A record's type: its `xl_info` without the flags. */
export function opOf(rmid: number, info: number): number {
  return info & (hasInitFlag(rmid) || rmid === Rmgr.transaction ? OP_MASK : 0xf0);
}

function hasInitFlag(rmid: number): boolean {
  return rmid === Rmgr.heap || rmid === Rmgr.heap2 || rmid === Rmgr.brin;
}

/** By resource manager id: its name, then its record types in steps of 0x10. `-` is a hole. */
const NAMES = [
  "XLOG CHECKPOINT_SHUTDOWN CHECKPOINT_ONLINE NOOP NEXTOID SWITCH BACKUP_END PARAMETER_CHANGE " +
  "RESTORE_POINT FPW_CHANGE END_OF_RECOVERY FPI_FOR_HINT FPI - OVERWRITE_CONTRECORD",
  "Transaction COMMIT PREPARE ABORT COMMIT_PREPARED ABORT_PREPARED ASSIGNMENT INVALIDATION",
  "Storage - CREATE TRUNCATE",
  "CLOG ZEROPAGE TRUNCATE",
  "Database CREATE_FILE_COPY CREATE_WAL_LOG DROP",
  "Tablespace CREATE DROP",
  "MultiXact ZERO_OFF_PAGE ZERO_MEM_PAGE CREATE_ID TRUNCATE_ID",
  "RelMap UPDATE",
  "Standby LOCK RUNNING_XACTS INVALIDATIONS",
  "Heap2 REWRITE PRUNE VACUUM FREEZE_PAGE VISIBLE MULTI_INSERT LOCK_UPDATED NEW_CID",
  "Heap INSERT DELETE UPDATE TRUNCATE HOT_UPDATE HEAP_CONFIRM LOCK INPLACE",
  "Btree INSERT_LEAF INSERT_UPPER INSERT_META SPLIT_L SPLIT_R INSERT_POST DEDUP DELETE " +
  "UNLINK_PAGE UNLINK_PAGE_META NEWROOT MARK_PAGE_HALFDEAD VACUUM REUSE_PAGE META_CLEANUP",
  "Hash INIT_META_PAGE INIT_BITMAP_PAGE INSERT ADD_OVFL_PAGE SPLIT_ALLOCATE_PAGE SPLIT_PAGE " +
  "SPLIT_COMPLETE MOVE_PAGE_CONTENTS SQUEEZE_PAGE DELETE SPLIT_CLEANUP UPDATE_META_PAGE " +
  "VACUUM_ONE_PAGE",
  "Gin - CREATE_PTREE INSERT SPLIT VACUUM_PAGE DELETE_PAGE UPDATE_META_PAGE INSERT_LISTPAGE " +
  "DELETE_LISTPAGE VACUUM_DATA_LEAF_PAGE",
  "Gist PAGE_UPDATE DELETE PAGE_REUSE PAGE_SPLIT - - PAGE_DELETE ASSIGN_LSN",
  "Sequence LOG",
  "SPGist - ADD_LEAF MOVE_LEAFS ADD_NODE SPLIT_TUPLE PICKSPLIT VACUUM_LEAF VACUUM_ROOT " +
  "VACUUM_REDIRECT",
  "BRIN CREATE_INDEX INSERT UPDATE SAMEPAGE_UPDATE REVMAP_EXTEND DESUMMARIZE",
  "CommitTs ZEROPAGE TRUNCATE",
  "ReplicationOrigin SET DROP",
  "Generic Generic",
  "LogicalMessage MESSAGE",
].map((line) => line.split(" "));

/** What later majors added, renamed or removed: the first such major and the name, by `rmid << 8 | info`. */
const LATER_NAMES: Readonly<Record<number, readonly [since: number, name: string]>> = {
  0x00c0: [19, "ASSIGN_LSN"],
  0x00e0: [17, "CHECKPOINT_REDO"],
  0x00f0: [19, "LOGICAL_DECODING_STATUS_CHANGE"],
  0x0910: [17, "PRUNE_ON_ACCESS"],
  0x0920: [17, "PRUNE_VACUUM_SCAN"],
  0x0930: [17, "PRUNE_VACUUM_CLEANUP"],
  // Heap2's VISIBLE: a prune record now sets the bits of the visibility map.
  0x0940: [19, "-"],
  // Gist's ASSIGN_LSN, which has moved to XLOG.
  0x0e70: [19, "-"],
};

export function rmgrName(rmid: number): string {
  return NAMES[rmid]?.[0] ?? `rmgr_${rmid}`;
}

/** The name of a record type, or undefined if this major has no such type. */
export function recordTypeName(major: number, rmid: number, info: number): string | undefined {
  if (rmid >= Rmgr.firstCustom) return `0x${(info & 0xf0).toString(16).padStart(2, "0")}`;
  const op = opOf(rmid, info);
  const later = LATER_NAMES[rmid << 8 | op];
  const name = later && major >= later[0] ? later[1] : NAMES[rmid]?.[1 + (op >> 4)];
  if (name === undefined || name === "-") return undefined;
  return hasInitFlag(rmid) && info & INIT_PAGE ? `${name}+INIT` : name;
}
