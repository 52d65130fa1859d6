// What `walsieve verify` and `walsieve reload` need of a destination that keeps a copy of each table.

import type { Log } from "../base/errors.ts";
import type { TextOptions } from "../decode/row_text.ts";
import type { Selection } from "../run/destination.ts";

/** One database of a state. Another process may be using the state, so it is never locked. */
export interface FollowedDatabase extends TextOptions {
  readonly folder: string;
  readonly oid: number;
  /** Leads to this database, on the source or a standby of it. */
  readonly conninfo: string;
  /** The tables that the state's options choose. */
  readonly selection: Selection;
  readonly log: Log;
}

export interface Copy {
  /** The chosen tables. A partitioned table stands for its partitions. */
  tables(): Promise<CopiedTable[]>;
  /** Compares these tables with the source, or else all, and reports each as soon as it is done. */
  verify(oids: readonly number[] | undefined, options: VerifyOptions): AsyncIterable<TableReport>;
  /** Has tables loaded again. Returns a function that says whether the stream has taken that on. */
  reload(oids: readonly number[]): Promise<() => boolean>;
  close(): void;
}

export interface CopiedTable {
  readonly oid: number;
  readonly schema: string;
  readonly name: string;
  /** Its name in the destination, if that has it. */
  readonly copyName?: string;
}

export interface VerifyOptions {
  /** The most rows to name for one table. */
  readonly limit: number;
  readonly spillDir?: string;
}

/** The names are those of the JSON. */
export interface TableReport {
  /** As `schema.table`. */
  readonly table: string;
  readonly oid: number;
  readonly copy?: string;
  /**
   * `skipped` is for a table that is not meant to equal its source, such as a log. `unverified` is for
   * one that should, and that could not be compared now.
   */
  readonly result: "equal" | "differs" | "skipped" | "unverified";
  readonly reason?: string;
  /** The position that it was compared at. */
  readonly lsn?: string;
  /** How many rows were read from the source. */
  readonly rows?: number;
  /** How many rows have changed since that position, and so were left out. */
  readonly changed_rows?: number;
  readonly differing_rows?: number;
  /** Set if the search ended early, so that more rows may differ. */
  readonly may_have_more?: boolean;
  readonly differences?: readonly RowDifference[];
}

export interface RowDifference {
  /** `missing` is a row that only the source has, and `extra` one that only the copy has. */
  readonly kind: "missing" | "extra" | "different";
  /** The values that name the row, by column. Long ones are cut short. */
  readonly key: Readonly<Record<string, string | null>>;
  /** For `different`, the columns whose values differ. */
  readonly columns?: readonly string[];
  /** How many equal rows this stands for, if more than one. */
  readonly count?: number;
}
