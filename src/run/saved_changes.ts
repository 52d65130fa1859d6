// What the cursor keeps for a stream of changes, whatever its destination.

import { listOf, UINT32, v } from "../base/json.ts";
import { SAVED_LSN, SavedOutput } from "./cursor.ts";

/** Absent until commits are being delivered. */
export const SAVED_CHANGES = new SavedOutput(
  "changes",
  v.object({
    /** The last commit that gave any output. */
    lastCommitLsn: v.optional(SAVED_LSN),
    /** The entries of the list of chosen tables that have been checked against the catalog. */
    accepted: v.optional(listOf(v.string())),
  }),
);

const OIDS = listOf(UINT32);

const CUT = v.object({
  xmin: UINT32,
  xmax: UINT32,
  running: OIDS,
  tables: OIDS,
  names: v.optional(listOf(v.string())),
  untilLsn: SAVED_LSN,
});

/** The ledger of loaded tables. See `LedgerState`. */
export const SAVED_LOAD = new SavedOutput(
  "load",
  v.object({
    database: v.optional(UINT32),
    whole: listOf(v.pipe(v.tuple([UINT32, v.string()]), v.readonly())),
    cuts: listOf(CUT),
    /** Only version 0.1.0 wrote this: the due tables whose changes it had held back. */
    joined: v.optional(OIDS),
    loaded: v.optional(v.object({ lsn: SAVED_LSN, timeline: UINT32, count: v.optional(UINT32) })),
    copiesRows: v.boolean(),
    /** Whether a load may have begun after this cursor. */
    isDue: v.boolean(),
  }),
);
