// What the cursor keeps for ClickHouse. Each address is the one last used, for `walsieve drop`.

import { INTEGER, v } from "../../base/json.ts";
import { SavedOutput } from "../../run/cursor.ts";

const ADDRESS = v.object({ origin: v.string(), user: v.string(), database: v.string() });

export const SAVED_TABLES = new SavedOutput(
  "clickhouse",
  v.object({
    /** How far the journal had come. */
    serial: INTEGER,
    /** A state of version 0.1.0 lacks this and the next. */
    address: v.optional(ADDRESS),
    /** Whether the tables that a run finds chosen are loaded. */
    isInitial: v.optional(v.boolean()),
  }),
);

export const SAVED_CHUNKS = new SavedOutput(
  "chunks",
  v.object({
    /** It is in the names of the chunk store's tables. */
    store: v.string(),
    isCreated: v.boolean(),
    address: ADDRESS,
  }),
);
