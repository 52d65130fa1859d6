// Records of the Tablespace resource manager (tablespace.h).

import type { RecordReader } from "../record.ts";

/** Reads `xl_tblspc_create_rec`. The path ends in a NUL, and is the last part of the record. */
export function readTblspcCreate(record: RecordReader): { readonly tsPath: Uint8Array } {
  return { tsPath: record.mainSlice(4, Math.max(0, record.mainBytes - 4)) };
}
