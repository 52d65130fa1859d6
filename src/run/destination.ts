// Where a live stream's changes go.

import type { TableShape } from "../catalog/shape.ts";
import type { StoredBatch } from "../decode/change_batch.ts";
import type { Checkpoint, Prepared } from "./stage.ts";
import type { Lsn } from "../wal/lsn.ts";
import type { Format } from "../formats/format.ts";
import type { TableChoice } from "../decode/table_choice.ts";

/** Which changes are wanted. */
export interface Selection
  extends TableChoice, Partial<Pick<Format, "printsTruncates" | "followsDdl" | "schemaOption">> {
  readonly wantsRewrites: boolean;
  /** Whether transactions are to have `definitions`, even those that are passed over. */
  readonly wantsDefinitions?: boolean;
}

/** What has been delivered. The counts are those of this process. */
export interface Delivered {
  readonly transactions: number;
  readonly bytes: number;
  /** The first commit that gave any output in this process. */
  readonly firstLsn?: Lsn;
  /** The last commit that gave any output. */
  readonly lastLsn?: Lsn;
}

/** The tables of one load, which are all read under one snapshot. */
export interface Load {
  /** Each has storage of its own, so a partitioned table is there as its partitions. */
  readonly tables: readonly TableShape[];
  /** Stands as the rows' commit. Every streamed change that is to follow them commits at or after it. */
  readonly lsn: Lsn;
  /** The shapes are those of this point, so changes of definition before it are old news. */
  readonly shapeLsn: Lsn;
}

/** A destination's part in a checkpoint. */
export type Receipt = Pick<Prepared, "outputs" | "sync" | "isExclusive">;

/** No two calls overlap, but for `Receipt.sync`. */
export interface Destination {
  readonly delivered: Delivered;
  /** Its own part of the status. */
  readonly status?: object;
  /** Before the first change of a run, with the chosen tables as they are where it starts. */
  start?(tables: () => readonly TableShape[]): Promise<void>;
  /**
   * Throws away what it has of these tables, if it can. Their rows follow as the inserts of one
   * transaction whose id is 0, with columns that are text. A load that is cut short begins again.
   */
  beginLoad?(load: Load): Promise<void>;
  /** Names where a table's rows go. One whose place changes, as when it is attached, is loaded anew. */
  placeOf?(table: TableShape): string;
  /** Differs between two shapes that one place cannot take rows of at the same time. */
  layoutOf?(table: TableShape): string;
  /** If it keeps copies of tables: the OIDs of those that it has, less any that it knows to lack rows. */
  wholeTables?(): ReadonlySet<number>;
  /** The batch stays valid, and no other is added, until a promise that this returns has settled. */
  add(batch: StoredBatch): Promise<void> | undefined;
  /** A batch of WAL has been dealt with, and this much more is waiting at the source. */
  pace(behindBytes: number): Promise<void> | undefined;
  /** For a checkpoint, which always comes between transactions. */
  prepare(checkpoint: Checkpoint): Promise<Receipt>;
  /** Whether anything has gone out for a commit at or after `lsn`. */
  hasDelivered(lsn: Lsn): Promise<boolean>;
  close(): Promise<void>;
}
