// Describes a planned table for `walsieve check`, from the statement that would make it.

import type { TableShape } from "../../catalog/shape.ts";
import { type ColumnMapping, sourceColumn, type TableMapping } from "../../run/inspection.ts";
import type { Statements } from "./statements.ts";
import { labelOf, metaColumnsOf, rootOf, storedColumnsOf, type Target } from "./target.ts";
import { clausesOf, sqlOf, tokensOf } from "./tokens.ts";

const CLAUSES = { "ORDER": "ORDER BY", "PARTITION": "PARTITION BY", "TTL": "TTL" };

/** @param shapes The table, or the chosen partitions of one root. */
export function mappingOf(
  shapes: readonly TableShape[],
  target: Target,
  sql: Statements,
  major: number,
): TableMapping {
  const [shape] = shapes;
  const fromSource = (shape.rootColumns ?? shape.columns).flatMap(
    (column, index): ColumnMapping[] => {
      const source = sourceColumn(column, shape, major);
      const [first, ...companions] = storedColumnsOf(
        target.columns.filter(({ id }) => id === index + 1),
      )
        .map(({ name, sqlType }) => ({ target: name, target_type: sqlType }));
      return source ? [{ ...source, ...first }, ...companions] : [];
    },
  );
  const own = metaColumnsOf(target).map(([name, type]) => ({ target: name, target_type: type }));
  const keywords = [...Object.keys(CLAUSES), "PRIMARY", "SETTINGS"];
  const found = clausesOf(tokensOf(sql.create(target)), keywords);
  const clauses = Object.entries(CLAUSES).flatMap(([keyword, name]) =>
    found.has(keyword) ? [[name, sqlOf(found.get(keyword)!.slice(name.split(" ").length))]] : []
  );
  return {
    table: labelOf(shape, rootOf(shape)),
    partitions: target.isPartitioned ? shapes.length : undefined,
    target: `${sql.database}.${target.name}`,
    clauses: Object.fromEntries(clauses),
    columns: [...fromSource, ...own],
  };
}
