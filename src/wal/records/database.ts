// Records of the Database resource manager (dbcommands_xlog.h).

import type { RecordReader } from "../record.ts";

export interface DbaseCreate {
  readonly dbId: number;
  readonly tablespaceId: number;
}

export interface DbaseCreateFileCopy extends DbaseCreate {
  readonly srcDbId: number;
  readonly srcTablespaceId: number;
}

export interface DbaseDrop {
  readonly dbId: number;
  readonly tablespaceIds: readonly number[];
}

/** Reads `xl_dbase_create_wal_log_rec`. */
export function readDbaseCreateWalLog(record: RecordReader): DbaseCreate {
  return { dbId: record.mainU32(0), tablespaceId: record.mainU32(4) };
}

/** Reads `xl_dbase_create_file_copy_rec`. */
export function readDbaseCreateFileCopy(record: RecordReader): DbaseCreateFileCopy {
  return {
    dbId: record.mainU32(0),
    tablespaceId: record.mainU32(4),
    srcDbId: record.mainU32(8),
    srcTablespaceId: record.mainU32(12),
  };
}

/** Reads `xl_dbase_drop_rec`. */
export function readDbaseDrop(record: RecordReader): DbaseDrop {
  return { dbId: record.mainU32(0), tablespaceIds: record.mainU32s(8, record.mainU32(4)) };
}
