// Records of the MultiXact resource manager (multixact.h).

import { layoutOf } from "../layouts.ts";
import type { RecordReader } from "../record.ts";

/** `MultiXactStatusForUpdate`, the strongest lock. A member with a higher status is an update. */
export const STATUS_FOR_UPDATE = 3;

export interface MultiXactCreate {
  readonly mid: number;
  readonly members: readonly { readonly xid: number; readonly status: number }[];
}

/** Reads `xl_multixact_create`. */
export function readMultiXactCreate(record: RecordReader): MultiXactCreate {
  // `moff` is aligned to its own size, and `nmembers` follows it.
  const nmembersAt = 2 * layoutOf(record.batch.cluster).multiXactOffsetBytes;
  return {
    mid: record.mainU32(0),
    members: record.mainList(nmembersAt, 8, (at) => ({
      xid: record.mainU32(at),
      status: record.mainU32(at + 4),
    })),
  };
}
