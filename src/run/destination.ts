// What every destination of changes implements. docs/internals/architecture.md shows how to add one.

import type { WalsieveError } from "../base/errors.ts";
import type { TableShape } from "../catalog/shape.ts";
import type { ChangeEvent } from "../decode/events.ts";
import type { Lsn } from "../wal/lsn.ts";
import type { Checkpoint, Prepared } from "./stage.ts";

export type { Load } from "../decode/events.ts";
export type { Selection } from "../decode/table_choice.ts";

/** Takes a run's events. No two calls overlap, but for `Receipt.sync`. */
export interface Destination {
  readonly delivered: Delivered;
  /** Its own part of the status. */
  readonly status?: object;
  /** Set if it passes over the commits before this, because its reader has them from an earlier run. */
  readonly startLsn?: Lsn;
  /** With this it gets no load's events, and a row that the WAL lacks fails only its table. */
  readonly loads?: OwnLoads;
  /** Comes before the first event. `tables` gives the chosen tables as they are where the run starts. */
  start?(tables: () => readonly TableShape[]): Promise<void>;
  /** The event stays valid, and no other is written, until a promise that this returns has settled. */
  write(event: ChangeEvent): Promise<void> | undefined;
  /** Says that the events at hand are all written, and how much more WAL is waiting at the source. */
  pace?(behindBytes: number): Promise<void> | undefined;
  /** Begins a checkpoint, which never comes within a transaction or a load. */
  prepare(checkpoint: Checkpoint): Promise<Receipt>;
  /** Whether anything has gone out for a commit at or after `lsn`. */
  hasDelivered(lsn: Lsn): Promise<boolean>;
  close(): Promise<void>;
}

/** A destination's part in a checkpoint: its saved position, and how to make its output durable. */
export type Receipt = Pick<Prepared, "outputs" | "sync" | "isExclusive" | "saved">;

/** What has been delivered. The counts are those of this process. */
export interface Delivered {
  readonly transactions: number;
  readonly bytes: number;
  /** The first commit that gave any output in this process. */
  readonly firstLsn?: Lsn;
  /** The last commit that gave any output. */
  readonly lastLsn?: Lsn;
  /** A line that the destination adds to the summary of `changes`. */
  readonly remark?: string;
}

/** For a destination that keeps a copy of each table, and loads those from the server itself. */
export interface OwnLoads {
  /** Whether tables are on their way to being whole. The run goes on past its end position meanwhile. */
  readonly isBusy: boolean;
  /** Why a table is not whole though none is on its way. A run that reaches its end position fails with it. */
  readonly fault: WalsieveError | undefined;
  /** Whether a table's changes need their TIDs. */
  needsTids(table: TableShape): boolean;
  /**
   * A step of each checkpoint once commits are delivered, between two batches of WAL.
   *
   * @param isOpen Whether a transaction has begun in the WAL that has been read, and has not ended there.
   */
  maintain(isOpen: (xid: number) => boolean): Promise<void>;
}
