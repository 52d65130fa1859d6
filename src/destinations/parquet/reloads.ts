// Has a table loaded again when its log would no longer give its rows. The DDL that leaves any reader
// without rows, such as a rename or a new default, is the ledger's own concern.

import { clock } from "../../base/clock.ts";
import type { Log } from "../../base/errors.ts";
import type { TableShape } from "../../catalog/shape.ts";
import { labelOf } from "../../decode/row_text.ts";
import type { Ledger } from "../../load/ledger.ts";
import type { Lsn } from "../../wal/lsn.ts";
import type { SavedParquet } from "./spools.ts";

const CAUSES = {
  "no old row": "has no key, and an update or a delete came without its old row. " +
    "Leaving out --no-old-rows avoids that",
  "unchanged value":
    "has no key, and an update left a long value unchanged, which the WAL lacks. " +
    "A key, or `stream --source` with --toast shadow, avoids that",
  "new key": "has another key, which its earlier changes do not name their rows by",
  "new type": "has a column of another type, and no new rows in that type",
  "other columns": "has other columns left out than in its earlier files",
};

export type Cause = keyof typeof CAUSES;

type SavedReloads = Pick<SavedParquet, "stale" | "excludedColumns" | "narrowed">;

export class Reloads {
  /** Undefined if the run loads no tables. */
  ledger: Ledger | undefined;
  /** The OIDs of the tables that wait for a load. */
  readonly stale: Set<number>;
  /** The OIDs of the tables that have been written with columns left out. */
  readonly #narrowed: Set<number>;
  /** By OID, when a table may next be loaded. */
  readonly #notBefore = new Map<number, number>();
  readonly #warned = new Set<string>();

  /** @param pauseMilliseconds The least time between two loads of one table, which spares the source. */
  constructor(
    private readonly log: Log,
    private readonly excludedColumns: readonly string[],
    private readonly pauseMilliseconds: number,
    private readonly saved: SavedReloads | undefined,
  ) {
    this.stale = new Set(saved?.stale);
    this.#narrowed = new Set(saved?.narrowed);
  }

  describe(): SavedReloads {
    const { stale, excludedColumns } = this;
    return { stale: [...stale], excludedColumns, narrowed: [...this.#narrowed] };
  }

  request(table: TableShape, cause: Cause): void {
    if (this.ledger) this.stale.add(table.oid);
    if (this.#warned.has(`${table.oid} ${cause}`)) return;
    this.#warned.add(`${table.oid} ${cause}`);
    const problem = `Table ${labelOf(table)} ${CAUSES[cause]}`;
    this.log.warn(
      this.ledger ? { code: "PARQUET_RELOAD", message: `${problem}. It is loaded again` } : {
        code: "ROWS_MISSING",
        message: `${problem}. Its log has every change, but no longer gives its state. ` +
          "`stream --initial-load` copies such a table",
      },
    );
  }

  /** Notes a shape whose rows are written. */
  noteShape(table: TableShape): void {
    if (isNarrowed(table)) this.#narrowed.add(table.oid);
  }

  /** At the start of a run: finds the tables that a change of `--exclude-column` may concern. */
  compareExclusions(tables: () => readonly TableShape[]): void {
    const [before, now] = [this.saved?.excludedColumns, this.excludedColumns];
    if (!before) return;
    const hasMore = now.some((pattern) => !before.includes(pattern));
    const hasFewer = before.some((pattern) => !now.includes(pattern));
    for (const table of hasMore || hasFewer ? tables() : []) {
      const isConcerned = (hasMore && isNarrowed(table)) ||
        (hasFewer && this.#narrowed.has(table.oid));
      if (isConcerned) this.request(table, "other columns");
    }
  }

  /**
   * At a checkpoint at `lsn`: makes the waiting tables due.
   *
   * @param isUrgent The run is about to end, so no pause is kept.
   */
  issue(lsn: Lsn, isUrgent: boolean): void {
    for (const oid of this.stale) {
      if (!isUrgent && clock.now() < (this.#notBefore.get(oid) ?? 0)) continue;
      if (!this.ledger?.reload(oid, lsn)) continue;
      this.stale.delete(oid);
      this.#notBefore.set(oid, Infinity);
    }
  }

  noteLoaded(tables: readonly TableShape[]): void {
    for (const { oid } of tables) {
      this.stale.delete(oid);
      if (this.#notBefore.has(oid)) this.#notBefore.set(oid, clock.now() + this.pauseMilliseconds);
    }
  }
}

function isNarrowed({ columns }: TableShape): boolean {
  return columns.some(({ isExcluded }) => isExcluded);
}
