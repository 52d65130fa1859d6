// What a decoder can be told.

import type { WarningHandler } from "../base/errors.ts";
import type { PrinterOptions } from "../values/printer.ts";
import type { Lsn } from "../wal/lsn.ts";
import type { Transaction } from "./change_batch.ts";
import type { LogOptions } from "./change_log.ts";
import type { OpenState } from "./open_transactions.ts";
import type { LiveRecording, RecorderOptions } from "./recorder.ts";
import type { TextOptions } from "./row_text.ts";

/** Which commits to give. Every limit is inclusive. */
export interface CommitRange {
  /** The LSN of the first commit record. */
  startLsn?: Lsn;
  /** The LSN of the last. */
  endLsn?: Lsn;
  /** The earliest commit time, in microseconds since 2000-01-01 UTC. */
  startTime?: bigint;
  /** The latest. */
  endTime?: bigint;
}

/** Options for decoding row changes. */
export interface DecodeOptions extends CommitRange, RecorderOptions, LogOptions, TextOptions {
  /** Leave out, with a warning, a transaction whose start is missing, instead of stopping at it. */
  skipIncomplete?: boolean;
  /** Told of what is left out. */
  onWarning?: WarningHandler;
}

/** The options that only walsieve's own runs give. */
export interface RunOptions extends LiveRecording, Pick<PrinterOptions, "render"> {
  /** Commits before this are not the user's concern, though the WAL has them. */
  windowStart?: Lsn;
  /** Set if the catalog's point is a restart point, to what {@link OpenTransactions.states} gave there. */
  resumes?: readonly OpenState[];
  /** Asked at each commit. While it is false, commits count as outside the range. */
  readonly hasStarted?: () => boolean;
  /** Narrows the range: a commit for which it is false counts as outside. */
  readonly chooses?: (transaction: Transaction) => boolean;
  /** The OID or name of the database that the classifier follows. */
  readonly database?: number | string;
  /** Messages with a prefix for which this is false are given with no content. */
  readonly wantsMessage?: (prefix: string) => boolean;
  /** Whether the caller replays earlier WAL when `pages.begin` asks for it. */
  readonly canReread?: boolean;
  /** Whether a row that the WAL lacks fails only its table, which the caller can load again. */
  readonly toleratesFaults?: boolean;
}

export type DecoderOptions = DecodeOptions & RunOptions;
