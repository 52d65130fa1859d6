// What the cursor keeps for the shadow.

import { UINT32, v } from "../../base/json.ts";
import { SAVED_LSN, SavedOutput } from "../../run/cursor.ts";

const FOLDER_COPY = v.object({
  lsn: SAVED_LSN,
  database: UINT32,
  checkpointLsn: v.optional(SAVED_LSN),
  changeLsn: v.optional(SAVED_LSN),
});

const SHADOW_OUTPUT = v.object({
  /** Its WAL starts here. */
  startLsn: SAVED_LSN,
  /** It has been given nothing from here on. */
  releasedLsn: SAVED_LSN,
  /** It is of use once its replay is past this. */
  consistentLsn: SAVED_LSN,
  /** The copies of folders in the released WAL that no restartpoint was known to have passed. */
  copies: v.optional(v.array(FOLDER_COPY)),
  /** Absent in a cursor of version 0.1.0, whose shadow has statistics and large objects. */
  keeps: v.optional(
    v.partial(v.object({ keepStatistics: v.boolean(), keepLargeObjects: v.boolean() })),
  ),
  /** While it still has files that it should not, the end of the WAL that may write to them. */
  purgeAfterLsn: v.optional(SAVED_LSN),
});

export type ShadowOutput = v.InferOutput<typeof SHADOW_OUTPUT>;

/** Absent until the shadow's files are all there. */
export const SAVED_SHADOW = new SavedOutput("shadow", SHADOW_OUTPUT);

export const SAVED_TOAST = new SavedOutput(
  "toast",
  v.object({
    reader: v.picklist(["sql", "module"]),
    /** The last released record that can reclaim a value. */
    reclaimLsn: SAVED_LSN,
  }),
);
