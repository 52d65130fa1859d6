// The events that the decoder gives and that destinations take. Each holds all that its reader needs,
// and names its database.

import type { TableShape } from "../catalog/shape.ts";
import type { Definitions } from "../classify/definitions.ts";
import type { Database } from "../classify/classified_batch.ts";
import type { TableDifference } from "../schema/difference.ts";
import type { Lsn } from "../wal/lsn.ts";
import type { StoredBatch, Transaction } from "./change_batch.ts";

/**
 * Something that has happened in a database. Its `kind` says what:
 *
 * - `rows`: a batch of one committed transaction's changes.
 * - `message`: a batch with one logical message that was sent outside any transaction.
 * - `schema`: a commit has changed the definitions of tables.
 * - `loadStart`, `loaded`, `loadEnd`: a load begins, gives batches of inserts, and ends.
 *
 * @example Name an event
 * ```ts
 * import type { ChangeEvent } from "@walsieve/walsieve";
 *
 * const describe = (event: ChangeEvent) =>
 *   event.kind === "rows" ? `xid ${event.transaction.xid} in ${event.database.name}` : event.kind;
 * ```
 */
export type ChangeEvent = StoredBatch | SchemaChange | LoadEvent;

/** The events that come from the WAL, and not from a load. */
export type DecodedEvent = StoredBatch | SchemaChange;

/** A commit that changes the definitions of tables. It comes just before that transaction's rows. */
export interface SchemaChange {
  readonly kind: "schema";
  readonly database: Database;
  readonly transaction: Transaction;
  /** The tables' shapes before and after the commit. */
  readonly definitions: Definitions;
  /**
   * False if the commit is not among those asked for, as when a run reads WAL again after a restart.
   * No rows follow then. It is reported so that a reader can keep track of every table's definition.
   */
  readonly isInRange: boolean;
  /** Works out what the commit has done to each chosen table, as plain data. */
  differences(): TableDifference[];
}

/** The tables of one load, which are all read under one snapshot. */
export interface Load {
  readonly database: Database;
  /** Each has storage of its own, so a partitioned table is there as its partitions. */
  readonly tables: readonly TableShape[];
  /** Stands as the rows' commit LSN. Every streamed change that follows them commits at or after it. */
  readonly lsn: Lsn;
  /** The shapes are as of this LSN, so they already have every schema change before it. */
  readonly shapeLsn: Lsn;
}

/**
 * The start or the end of a load. The loaded rows replace whatever the reader has of these tables.
 * A load that is cut short has no end, and begins again.
 */
export interface LoadEvent extends Load {
  readonly kind: "loadStart" | "loadEnd";
}
