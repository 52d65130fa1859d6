// Guards the columns that the user has left out, against mistakes in their names and against migrations.

import { WalsieveError, type WarningHandler } from "../base/errors.ts";
import { withExcluded, withoutExcludedKeys } from "../catalog/excluded_columns.ts";
import type { Mirror } from "../catalog/mirror.ts";
import type { TableShape } from "../catalog/shape.ts";
import { ShapeBuilder } from "../catalog/shape_builder.ts";
import type { Definitions } from "../classify/definitions.ts";
import { nameForMessage } from "../values/encoding.ts";
import type { TableUse } from "./open_transaction.ts";
import { labelOf } from "./row_text.ts";
import type { TableChoice } from "./table_choice.ts";

/**
 * Throws for a pattern that matches no column, or that matches a key column of a chosen table.
 *
 * @param patterns Those to check. The choice must have been bound to the mirror.
 */
export function requireExcludable(
  mirror: Mirror,
  selection: TableChoice,
  onWarning?: WarningHandler,
  patterns: readonly string[] = selection.choice?.columns ?? [],
): void {
  for (const pattern of patterns) {
    const marks = Array.from(mirror.excludedColumns)
      .flatMap(([database, excluded]) =>
        Array.from(excluded.marksOf(pattern), ([oid, attnums]) => ({ database, oid, attnums }))
      );
    if (marks.length === 0) {
      const message = `No column matches "${pattern}"`;
      if (selection.hasStrictNames) throw new WalsieveError("COLUMN_UNKNOWN", message, SPELLING);
      onWarning?.({ code: "COLUMN_UNKNOWN", message });
    }
    for (const { database, oid, attnums } of marks) {
      const view = mirror.view(database);
      const builder = new ShapeBuilder(view);
      const relation = view.relation(oid);
      if (!relation || !selection.selects(builder.names(relation))) continue;
      const table = builder.tableWithAllKeys(relation);
      const index = [...table.identityColumns, ...table.primaryKey]
        .find((each) => attnums.has(each + 1));
      if (index === undefined) continue;
      throw new WalsieveError(
        "COLUMN_IN_KEY",
        `"${pattern}" matches ${
          columnLabel(table, index)
        }, which is in the key that names its rows`,
        "Do not exclude this column. Or leave the whole table out, with --exclude-table",
      );
    }
  }
}

const SPELLING = "Write table.column or schema.table.column, with double quotes round a name " +
  "that has capitals or a dot. For a column that is yet to be made, pass -o strict-names=off";

/** Warns of what a commit does to the excluded columns of the chosen tables. */
export function reportExclusions(
  { before, tables }: Definitions,
  selects: (table: TableShape) => boolean,
  onWarning?: WarningHandler,
): void {
  for (const [oid, { shape }] of tables) {
    const old = before.get(oid);
    for (const [index, { isExcluded }] of old && old !== shape ? shape.columns.entries() : []) {
      const was = old!.columns[index];
      if (!isExcluded || !was || was.isExcluded || !selects(old!)) continue;
      onWarning?.({
        code: "COLUMN_EXCLUDED_LATE",
        message: `Column ${columnLabel(shape, index)} is left out from now on. Until this commit ` +
          `it was ${columnLabel(old!, index)}, which was not, so its values may have been output`,
      });
    }
  }
}

/**
 * Leaves out of a transaction's rows the columns that are excluded by its end. A migration may fill a new
 * column or table, and only then give it the name of the old one.
 */
export function withFinalExclusions(
  uses: readonly TableUse[],
  definitions: Definitions | undefined,
): readonly TableUse[] {
  if (!definitions) return uses;
  return uses.map((use) => {
    const { shape } = use;
    const final = definitions.tables.get(shape.oid)?.shape.columns ?? [];
    const late = shape.columns.flatMap((column, index) =>
      final[index]?.isExcluded && !column.isExcluded ? [index + 1] : []
    );
    if (late.length === 0) return use;
    const columns = withExcluded(shape.columns, new Set(late));
    return { ...use, shape: withoutExcludedKeys({ ...shape, columns }) };
  });
}

function columnLabel(table: TableShape, index: number): string {
  return `${labelOf(table)}.${nameForMessage(table.columns[index].name, table.encoding)}`;
}
