// Checks the patterns of the columns that the user has left out.

import { WalsieveError, type WarningHandler } from "../base/errors.ts";
import type { Mirror } from "../catalog/mirror.ts";
import type { TableShape } from "../catalog/shape.ts";
import { ShapeBuilder } from "../catalog/shape_builder.ts";
import { nameForMessage } from "../values/encoding.ts";
import type { Lsn } from "../wal/lsn.ts";
import { labelOf } from "./row_text.ts";
import type { TableChoice } from "./table_choice.ts";

/**
 * Throws for a pattern that matches no column, or that matches a key column of a chosen table.
 *
 * @param patterns Those to check. The choice must have been bound to the mirror.
 * @param lsn The commit by which they must have matched, if the mirror is ahead of that.
 */
export function requireExcludable(
  mirror: Mirror,
  selection: TableChoice,
  onWarning?: WarningHandler,
  patterns: readonly string[] = selection.choice?.columns ?? [],
  lsn?: Lsn,
): void {
  for (const pattern of patterns) {
    const marks = Array.from(mirror.excludedColumns)
      .flatMap(([database, excluded]) =>
        Array.from(excluded.marksOf(pattern), ([oid, attnums]) => ({ database, oid, attnums }))
      );
    if (!hasMatched(mirror, pattern, lsn)) {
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
  "that has capitals or a dot. For a column that gets this name only later, pass -o strict-names=off";

export function hasMatched({ excludedColumns }: Mirror, pattern: string, lsn?: Lsn): boolean {
  return [...excludedColumns.values()].some((excluded) => excluded.hasMatched(pattern, lsn));
}

export function columnLabel(table: TableShape, index: number): string {
  return `${labelOf(table)}.${nameForMessage(table.columns[index].name, table.encoding)}`;
}
