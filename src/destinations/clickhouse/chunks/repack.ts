// Tables that take over another table's TOAST table.
//
// pg_repack copies table N into `repack.table_N`, keeps that up to date, and then swaps the two
// tables' files and TOAST tables in `pg_class`. The swap logs no chunk. So the store follows the
// copy's chunks from their birth, as those of table N.

import { displayName } from "../../../catalog/rows.ts";
import type { TableShape } from "../../../catalog/shape.ts";
import { isWorkingTable } from "../../../catalog/working_tables.ts";
import type { AffectedRelation } from "../../../classify/boundaries.ts";
import type { Definitions } from "../../../classify/definitions.ts";
import { remember } from "../../../base/remember.ts";

/** Caches {@link originalOf}, which is called for every chunk. */
const originals = new WeakMap<TableShape, number | undefined>();

/** The OID of the table that this one is pg_repack's copy of, if it is such a copy. */
export function originalOf(table: TableShape): number | undefined {
  return remember(originals, table, () => {
    const match = isWorkingTable(table) ? /^table_(\d+)$/.exec(displayName(table.name)) : null;
    return Number(match?.[1]) || undefined;
  });
}

/** A table that has been given a TOAST table which an earlier transaction filled. */
export interface Swap {
  readonly owner: number;
  readonly toast: number;
  /** Whether that TOAST table came from pg_repack's copy of the owner. */
  readonly isRepack: boolean;
}

/** Finds the swaps of one commit. PostgreSQL's own rewrites always write a new TOAST file. */
export function swapsOf({ tables }: Definitions, affected: readonly AffectedRelation[]): Swap[] {
  const written = new Set(
    affected.filter(({ change }) => change !== "altered").map(({ oid }) => oid),
  );
  const shapes = Array.from(tables.values(), ({ shape }) => shape);
  return [...tables.values()]
    .filter(({ shape, hasNewFile }) => hasNewFile && shape.toast !== 0 && !written.has(shape.toast))
    .filter(({ shape, isNew }) => !isNew && originalOf(shape) === undefined)
    .map(({ shape: { oid, toast } }) => ({
      owner: oid,
      toast,
      isRepack: shapes.some((shape) => originalOf(shape) === oid),
    }));
}
