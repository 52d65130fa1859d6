// What a format works out once for each table, and which of those plans a transaction needs.

import type { TableShape } from "../catalog/shape.ts";
import { ShapeMap } from "../catalog/shape_map.ts";
import type { StoredBatch, Texts } from "../decode/change_batch.ts";
import type { TableUse } from "../decode/open_transaction.ts";
import type { RowText, TableText } from "../decode/row_text.ts";
import { remember } from "../base/remember.ts";

export interface Planner<NamePlan, RowPlan> {
  selects(table: TableShape): boolean;
  planNames(text: TableText): NamePlan;
  planRows(text: RowText): RowPlan;
}

/**
 * Caches a format's plans. Methods name a table by its index in the current transaction.
 *
 * The row kernel reads a table's plan once, to make its template. To save memory with many tables, a
 * plan for rows is therefore cached only once the format itself has had to print from it.
 */
export class TablePlans<NamePlan, RowPlan extends NamePlan> {
  readonly #planner: Planner<NamePlan, RowPlan>;
  /** By shape: the cached plan, true if its rows are printable but it has none, or false if not selected. */
  readonly #known = new ShapeMap<RowPlan | boolean>();
  readonly #namePlans = new WeakMap<TableShape, NamePlan>();
  #tables: readonly TableUse[] = [];
  #texts!: Texts;
  readonly #kept: (RowPlan | undefined)[] = [];
  readonly #drafts: (RowPlan | undefined)[] = [];

  constructor(planner: Planner<NamePlan, RowPlan>) {
    this.#planner = planner;
  }

  /** Throws if any table of the transaction cannot be printed, so that none of it is. */
  begin({ tables, texts }: StoredBatch): void {
    this.#tables = tables;
    this.#texts = texts;
    for (let index = 0; index < tables.length; index++) {
      const { shape, hasRows } = tables[index];
      const known = this.#known.get(shape);
      this.#kept[index] = typeof known === "object" ? known : undefined;
      this.#drafts[index] = undefined;
      if (known === undefined && !this.#planner.selects(shape)) this.#known.set(shape, false);
      else if (!hasRows) this.names(index);
      else if (known === undefined) this.#known.set(shape, this.draft(index) !== undefined);
    }
  }

  /** The plan for a table's names, or undefined if the table is not selected. */
  names(index: number): NamePlan | undefined {
    const kept = this.#kept[index];
    if (kept) return kept;
    const { shape, hasRows } = this.#tables[index];
    if (this.#known.get(shape) === false) return undefined;
    if (hasRows) return this.rows(index);
    return remember(
      this.#namePlans,
      shape,
      () => this.#planner.planNames(this.#texts.names(shape)),
    );
  }

  /** The plan for the rows of a selected table, which is cached from now on. */
  rows(index: number): RowPlan {
    if (!this.#kept[index]) {
      this.#kept[index] = this.draft(index)!;
      this.#known.set(this.#tables[index].shape, this.#kept[index]);
    }
    return this.#kept[index];
  }

  /** A plan that may not outlast the transaction. Undefined for a table that is not selected. */
  draft(index: number): RowPlan | undefined {
    const { shape } = this.#tables[index];
    if (this.#known.get(shape) === false) return undefined;
    return this.#kept[index] ??
      (this.#drafts[index] ??= this.#planner.planRows(this.#texts.newRows(shape)));
  }
}
