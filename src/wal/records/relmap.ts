// The record of the RelMap resource manager (relmapper.h).

import type { RecordReader } from "../record.ts";

export interface RelmapUpdate {
  /** 0 for the map of shared catalogs. */
  readonly dbid: number;
  readonly tsid: number;
  /** The whole new `pg_filenode.map`. */
  readonly data: Uint8Array;
}

/** Reads `xl_relmap_update`. */
export function readRelmapUpdate(record: RecordReader): RelmapUpdate {
  return {
    dbid: record.mainU32(0),
    tsid: record.mainU32(4),
    data: record.mainSlice(12, record.mainU32(8)),
  };
}
