// What the cursor keeps for lines.

import { INTEGER, v } from "../../base/json.ts";
import { SAVED_LSN, SavedOutput } from "../../run/cursor.ts";

/** How far a file of lines had come. */
const FILE_MARK = v.object({
  path: v.string(),
  inode: v.number(),
  size: INTEGER,
  /** The CRC-32C of the last bytes before that size. */
  endCrc: INTEGER,
});

const LINES_MARK = v.object({
  file: v.optional(FILE_MARK),
  /** Whether the run stopped in good order, so that nothing was written after this cursor. */
  isFinal: v.boolean(),
});

/** A file that holds lines which are not delivered. See kept_lines.ts. */
const KEPT_FILE = v.object({
  serial: INTEGER,
  size: INTEGER,
  /** The last commit in it. */
  lastLsn: SAVED_LSN,
});

/** How far the lines on standard output have come. */
const PIPE_OUTPUT = v.object({
  /** No commit from here on has given a line that counts as delivered. */
  resumeLsn: SAVED_LSN,
  /** Reading the WAL again gives the same lines from here on. A load, for one, moves this forward. */
  repeatableFromLsn: SAVED_LSN,
  /** The last commit that was printed. It can lie beyond the cursor. */
  printedLsn: v.optional(SAVED_LSN),
  /** Which pipe the lines went to. See cut_line.ts. */
  name: v.optional(v.string()),
  /** The undelivered lines from before the cursor. */
  kept: v.optional(v.array(KEPT_FILE)),
});

export type FileMark = v.InferOutput<typeof FILE_MARK>;
export type LinesMark = v.InferOutput<typeof LINES_MARK>;
export type KeptFile = v.InferOutput<typeof KEPT_FILE>;
export type PipeOutput = v.InferOutput<typeof PIPE_OUTPUT>;

export const SAVED_LINES = new SavedOutput("lines", LINES_MARK);
export const SAVED_PIPE = new SavedOutput("pipe", PIPE_OUTPUT);
