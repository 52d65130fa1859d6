// Where a run's WAL comes from: files, a growing archive or a server.

import type { History, TimelineEntry } from "../archive/timelines.ts";
import type { WalBatch } from "../wal/batch.ts";
import type { Lsn } from "../wal/lsn.ts";
import type { MessageReaders } from "../wal/unread_message.ts";
import type { Mark } from "./continuity.ts";

/** A run calls `open`, reads `batches` while it confirms positions, and calls `close` at any point. */
export interface Source {
  /** The server behind it, if there is one. A load and a shadow need that. */
  readonly server?: Server;
  /** Whether its batches end by themselves, as those of files do. */
  readonly isFinite: boolean;
  /** The timelines that lead to its newest WAL. */
  readonly history: History;
  /** Where its batches start, if it does not go by the position that it is opened at. */
  readonly startLsn?: Lsn;
  /** How far its WAL is known to go. */
  readonly endLsn: Lsn;
  /** Every whole record before this has been taken. It can be past the last batch, by half a record. */
  readonly drainedLsn: Lsn;
  /** Whoever reads logical messages must join these, or may find the content of a huge one left out. */
  readonly messageReaders?: MessageReaders;
  /** Resolves once `history` and `endLsn` are known. It throws a `ForkError` if the history has changed. */
  open(start: SourceStart): Promise<void>;
  /** Each batch is valid until the next is asked for. */
  batches(): AsyncIterator<WalBatch, void>;
  /**
   * Reads WAL again, beside `batches`: from the segment of `from` on, or from as far before `to` as it has
   * WAL with no gap. The caller stops at `to`. A pipe cannot do this.
   */
  readonly reread?: (from: Lsn, to: Lsn) => AsyncIterable<WalBatch>;
  /** A cursor has been saved, so the source may let go of the WAL that it does not need. */
  confirm?(saved: SavedPosition): void;
  /** Adds to an error the file and offset of its LSN. */
  locate?(error: unknown): unknown;
  describe(): SourceReport;
  /** It never fails. */
  close(): void | Promise<void>;
}

export interface Server {
  readonly conninfo: string;
  /** A folder of segments, for WAL that the server no longer has. */
  readonly archive?: string;
}

export interface SourceStart {
  /** Where the first batch starts: between two records, or at the start of a segment. */
  readonly lsn: Lsn;
  /** What earlier runs have read, which the source must have too. */
  readonly before?: {
    readonly lsn: Lsn;
    readonly timelines: readonly TimelineEntry[];
    readonly mark?: Mark;
  };
}

export interface SavedPosition {
  /** The earliest WAL that the next run may read. */
  readonly restartLsn: Lsn;
  /** The output of the WAL before this is durable. */
  readonly doneLsn: Lsn;
  /** How far this run has read. After a restart, that is before `doneLsn` for a while. */
  readonly readLsn: Lsn;
}

export interface SourceReport {
  /** `filling` reads WAL that the server lacks from an archive, which may yet prove to have a gap. */
  readonly state: "connecting" | "filling" | "reading";
  /** How often it has been opened with success. */
  readonly connectionCount: number;
  /** For how long it has left a request for a reply unanswered. */
  readonly unansweredMilliseconds?: number;
  /** Whether the WAL that the next run would start with is gone. */
  readonly isRestartLost?: boolean;
  /** The file that an archive lacks, though it has later WAL. */
  readonly missingFile?: string;
}

/** What `isRestartLost` means for the user. */
export const COST_OF_A_STOP =
  "The source no longer has the WAL that a restart would read. After a stop, the next run fails " +
  "with WAL_GAP unless --archive has that WAL, and you must then start afresh and load again";
