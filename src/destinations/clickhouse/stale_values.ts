// Finds the columns whose old rows a change of definition alters with no trace in the WAL.

import type { TableShape } from "../../catalog/shape.ts";
import type { Warning } from "../../base/errors.ts";
import { renamedLabels } from "../../schema/columns.ts";
import { holdsLabels, respells } from "./conversions.ts";
import type { SourceTables } from "./source_tables.ts";
import type { Origin } from "./statements.ts";
import { labelOf, rootOf, type Target } from "./target.ts";

/** `target` is the table as it is about to be. */
export function staleValues(
  tables: SourceTables,
  target: Target,
  shape: TableShape,
  origin: Origin,
): Warning[] {
  const definition = tables.definitionOf(shape.oid);
  if (tables.cleared.has(shape.oid) || definition?.isEmpty) return [];
  return target.columns.filter((column) => {
    const from = origin(column);
    // CLUSTER writes a new column's default into the rows, unseen, and the catalog then forgets it.
    if (from === undefined) return definition?.hasNewFile && !definition.isNew;
    if (typeof from === "string") return false;
    if (respells(from, column)) return true;
    if (from.type.kind !== "text") return false;
    // A rebuild replaces whole labels, but not labels inside other text.
    return from.form !== column.form ||
      (!holdsLabels(from) && renamedLabels(from, column).length > 0);
  }).map(({ name }) => ({
    code: "CLICKHOUSE_VALUES_STALE",
    message:
      `Column ${name} of ${labelOf(shape, rootOf(shape))} has changed in a way that the WAL ` +
      "shows no values for. Its older rows in ClickHouse may differ until they are written again",
  }));
}
