// Which tables get whole old rows, and which of them can be decoded only from their pages.

import type { Mirror } from "../../catalog/mirror.ts";
import type { TableShape } from "../../catalog/shape.ts";
import { loggedTables } from "../../catalog/tables.ts";

/** Options for the old rows of updates and deletes. */
export interface OldRowOptions {
  /**
   * With true, every table gives whole old rows, as with REPLICA IDENTITY FULL. By default, the tables
   * that have no replica identity do. With false, each table gives only its replica identity.
   */
  oldRows?: boolean;
}

/** The user's options, and what a destination adds to them. */
export interface OldRowNeeds extends OldRowOptions {
  /** Chooses tables that give whole old rows whatever `oldRows` says. */
  readonly needsOldRows?: (table: TableShape) => boolean;
}

/** Whether a table's updates and deletes have the whole old row, and not its key or nothing. */
export function hasWholeOldRows(
  table: TableShape,
  { oldRows, needsOldRows }: OldRowNeeds,
): boolean {
  return table.replicaIdentity === "full" || (oldRows ?? table.identityColumns.length === 0) ||
    (needsOldRows?.(table) ?? false);
}

export class PageNeeds {
  readonly #options: OldRowNeeds;
  readonly #selects: (table: TableShape) => boolean;

  constructor(options: OldRowNeeds, selects: (table: TableShape) => boolean) {
    this.#options = options;
    this.#selects = selects;
  }

  /** Whether the updates and deletes in this file need its pages. */
  has(shape: TableShape, isLogical: boolean): boolean {
    const { owner } = shape;
    if (shape.kind === "t") {
      return owner !== undefined && this.has(owner, isLogical) && this.#hasLongOldValues(owner);
    }
    // The file of a rewrite's transient heap will be the table's.
    const table = shape.rewriteOf ?? shape;
    const areRecordsEnough = isLogical &&
      (table.replicaIdentity === "full" || !hasWholeOldRows(table, this.#options));
    return !areRecordsEnough && this.#selects(table);
  }

  /** Whether any table of a database needs its pages. This may build the shapes of all. */
  hasAny(mirror: Mirror, database: number): boolean {
    if (!mirror.transactions.isLogical) return true;
    if (this.#options.oldRows === false && !this.#options.needsOldRows) return false;
    for (const table of loggedTables(mirror, database)) if (this.has(table, true)) return true;
    return false;
  }

  #hasLongOldValues(owner: TableShape): boolean {
    const table = owner.rewriteOf ?? owner;
    return hasWholeOldRows(table, this.#options) ||
      table.identityColumns.some((index) => table.columns[index].length === -1);
  }
}
