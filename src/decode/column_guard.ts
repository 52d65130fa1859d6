// Keeps the values of excluded columns out of one database's events.
//
// Destinations pass over a column that its shape marks as excluded. Its stored bytes are erased here all
// the same, since the library hands out whole batches.

import type { WarningHandler } from "../base/errors.ts";
import { remember } from "../base/remember.ts";
import { withExcluded, withoutExcludedKeys } from "../catalog/excluded_columns.ts";
import type { Mirror } from "../catalog/mirror.ts";
import type { TableShape } from "../catalog/shape.ts";
import type { Definitions } from "../classify/definitions.ts";
import { COMPRESSED, PLAIN } from "../heap/tuple.ts";
import type { Lsn } from "../wal/lsn.ts";
import { type BatchHead, StoredBatch } from "./change_batch.ts";
import { columnLabel, hasMatched, requireExcludable } from "./column_check.ts";
import { Action, EntryCursor } from "./entry.ts";
import type { DecodedEvent } from "./events.ts";
import type { TableUse } from "./open_transaction.ts";
import type { TableChoice } from "./table_choice.ts";
import { locatorOf } from "./toast_chunks.ts";

export class ColumnGuard {
  readonly #mirror: Mirror;
  readonly #selection: TableChoice;
  readonly #onWarning: WarningHandler | undefined;
  readonly #cursor = new EntryCursor();
  /** The patterns that match nothing in the catalog. The WAL must create a match before it gives a row. */
  readonly #pending: string[] = [];
  /** Of the current transaction: its head, and by table the positions of the excluded columns. */
  #head!: BatchHead;
  #excluded: (readonly number[])[] = [];

  /**
   * The selection's choice must have been bound to the mirror.
   *
   * @param isChecked Whether the caller has checked the patterns, as a live run does.
   */
  constructor(
    mirror: Mirror,
    selection: TableChoice,
    isChecked: boolean,
    onWarning?: WarningHandler,
  ) {
    this.#mirror = mirror;
    this.#selection = selection;
    this.#onWarning = onWarning;
    if (isChecked) return;
    const patterns = Map.groupBy(selection.choice!.columns, (each) => hasMatched(mirror, each));
    requireExcludable(mirror, selection, onWarning, patterns.get(true) ?? []);
    this.#pending = patterns.get(false) ?? [];
  }

  *pass(events: Iterable<DecodedEvent>): Generator<DecodedEvent> {
    for (const event of events) {
      if (event.kind !== "rows") {
        yield event;
        continue;
      }
      if (event.isFirst) this.#begin(event);
      const batch = new StoredBatch(this.#head, event.isFirst, event.isLast, event.block);
      if (this.#excluded.some((columns) => columns.length > 0)) this.#erase(batch);
      yield batch;
    }
  }

  /** Throws for a pattern that has matched no column by this commit, or by the end of the WAL. */
  requireMatches(lsn?: Lsn): void {
    if (this.#pending.length === 0) return;
    requireExcludable(this.#mirror, this.#selection, this.#onWarning, this.#pending.splice(0), lsn);
  }

  #begin(batch: StoredBatch): void {
    const { tables, transaction, commit } = batch;
    if (tables.some(({ hasRows }) => hasRows)) this.requireMatches(transaction.commitLsn);
    const definitions = commit?.definitions;
    if (definitions) this.#warnOfLateExclusions(definitions);
    this.#head = definitions
      ? { ...batch, tables: tables.map((use) => withFinalExclusions(use, definitions)) }
      : batch;
    this.#excluded = this.#head.tables.map(({ shape }) => excludedIn(shape));
  }

  #warnOfLateExclusions({ before, tables }: Definitions): void {
    for (const [oid, { shape }] of tables) {
      const old = before.get(oid);
      if (!old || old === shape || !this.#selection.selects(old)) continue;
      for (const index of newlyExcluded(old, shape)) {
        this.#onWarning?.({
          code: "COLUMN_EXCLUDED_LATE",
          message:
            `Column ${columnLabel(shape, index)} is left out from now on. Until this commit ` +
            `it was ${columnLabel(old, index)}, which was not, so its values may have been output`,
        });
      }
    }
  }

  #erase(batch: StoredBatch): void {
    for (const cursor = batch.entries(this.#cursor); cursor.next();) {
      const columns = cursor.action <= Action.delete ? this.#excluded[cursor.table] : undefined;
      if (!columns?.length) continue;
      const { shape } = batch.tables[cursor.table];
      const { bytes, newStart, oldStart, oldEnd } = cursor;
      if (oldStart > newStart) eraseInTuple(shape, columns, bytes, newStart, oldStart);
      if (oldEnd > oldStart) eraseInTuple(shape, columns, bytes, oldStart, oldEnd);
      for (const column of columns) {
        const value = cursor.toastValue(column);
        if (value) bytes.fill(0, value.start, value.end);
      }
    }
  }
}

const positions = new WeakMap<TableShape["columns"], readonly number[]>();

function excludedIn({ columns }: TableShape): readonly number[] {
  return remember(
    positions,
    columns,
    () => [...columns.keys()].filter((i) => columns[i].isExcluded),
  );
}

/** The positions of the columns that a later shape of a table excludes, and an earlier one does not. */
function newlyExcluded({ columns }: TableShape, later: TableShape): number[] {
  return excludedIn(later).filter((index) => index < columns.length && !columns[index].isExcluded);
}

/**
 * Leaves out of a transaction's rows the columns that are excluded by its end. A migration may fill a new
 * column or table, and only then give it the name of the old one.
 */
function withFinalExclusions(use: TableUse, { tables }: Definitions): TableUse {
  const { shape } = use;
  const late = newlyExcluded(shape, tables.get(shape.oid)?.shape ?? shape);
  if (late.length === 0) return use;
  const columns = withExcluded(shape.columns, new Set(late.map((index) => index + 1)));
  return { ...use, shape: withoutExcludedKeys({ ...shape, columns }) };
}

/** Headers stay, so that the other columns keep their places. */
function eraseInTuple(
  shape: TableShape,
  columns: readonly number[],
  bytes: Uint8Array,
  start: number,
  end: number,
): void {
  const locator = locatorOf(shape);
  locator.locate(bytes, start, end);
  for (const index of columns) {
    const state = locator.states[index];
    if (state !== PLAIN && state !== COMPRESSED) continue;
    bytes.fill(0, locator.starts[index], locator.ends[index]);
  }
}
