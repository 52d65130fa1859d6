// The tables that `restore` is asked for.

import { WalsieveError } from "../../base/errors.ts";
import type { Mirror } from "../../catalog/mirror.ts";
import type { TableShape } from "../../catalog/shape.ts";
import { ShapeBuilder } from "../../catalog/shape_builder.ts";
import { type Relation, userRelations } from "../../catalog/tables.ts";
import { Choice, type PatternOptions } from "../../decode/choice.ts";
import { labelOf } from "../../decode/row_text.ts";
import { selectionOf } from "../../decode/table_choice.ts";

export type TablePatterns = Pick<PatternOptions, "tablePatterns" | "excludeTablePatterns">;

const OBSTACLES: Readonly<Record<NonNullable<Relation["obstacle"]>, string>> = {
  unlogged: "is unlogged, so neither a backup nor the WAL has its rows",
  foreign: "is a foreign table, whose rows are elsewhere",
  accessMethod: "is not stored as a heap",
};

/** Whether a table has a file of its own, as a partitioned one has not. */
export function hasHeap({ kind }: Pick<TableShape, "kind">): boolean {
  return kind === "r" || kind === "m";
}

/** The OIDs of the heaps that the patterns choose so far, with no complaint about the rest. */
export function expectedHeaps(mirror: Mirror, database: number, patterns: TablePatterns): number[] {
  return matching(mirror, database, new Choice(patterns))
    .filter((table) => hasHeap(table) && !table.obstacle).map(({ oid }) => oid);
}

/**
 * The chosen tables, with their partitions and children. A parent comes before those.
 *
 * @param when Says as of when the catalog is, for messages.
 */
export function chooseTables(
  mirror: Mirror,
  database: number,
  patterns: TablePatterns,
  when: string,
): TableShape[] {
  const choice = new Choice(patterns);
  const tables = matching(mirror, database, choice);
  const [unmatched] = choice.named!.unmatched;
  if (unmatched || tables.length === 0) {
    throw new WalsieveError(
      "TABLE_UNKNOWN",
      unmatched ? `No table matches "${unmatched.text}" ${when}` : "Every table is excluded",
      unmatched
        ? `Use the name that it had then. ${unmatched.spelling}`
        : "Leave out --exclude-table, or make its pattern narrower",
    );
  }
  const blocked = tables.find(({ obstacle }) => obstacle);
  if (blocked) {
    throw new WalsieveError(
      "TABLE_WITHOUT_WAL",
      `Table ${labelOf(blocked)} ${OBSTACLES[blocked.obstacle!]}`,
      "To restore the others, leave it out with --exclude-table",
    );
  }
  const view = mirror.view(database);
  const builder = new ShapeBuilder(view);
  const depthOf = ({ ancestors, inheritsFrom = [] }: Relation): number =>
    ancestors.length + inheritsFrom.length;
  return tables.sort((a, b) => depthOf(a) - depthOf(b) || a.oid - b.oid)
    .map(({ oid }) => builder.table(view.relation(oid)!));
}

function matching(mirror: Mirror, database: number, choice: Choice): Relation[] {
  choice.bind(mirror, database);
  const { selects } = selectionOf({ choice, wantsRewrites: false });
  return [...userRelations(mirror, database)].filter((each) => each.kind !== "v" && selects(each));
}
