// One table as CSV, as `COPY ... (FORMAT csv, HEADER)` reads it, in UTF-8.

import { isSameBytes } from "../../base/bytes.ts";
import { usageError } from "../../base/errors.ts";
import type { TableShape } from "../../catalog/shape.ts";
import { labelOf } from "../../decode/row_text.ts";
import { appendField, COPY_CSV } from "../copy_text.ts";
import { listOf } from "../undo/plan.ts";
import type { RestoredTables } from "./restored_tables.ts";
import { RowLines } from "./row_lines.ts";
import type { Write } from "../undo/lost_rows.ts";

/** Partitions have their columns in the order of their topmost chosen ancestor's. */
export async function writeCsv(restored: RestoredTables, write: Write): Promise<void> {
  const [top] = restored.tables;
  const isUnder = ({ oid, ancestors }: TableShape): boolean =>
    oid === top.oid || ancestors.some((each) => each.oid === top.oid);
  const others = restored.tables.filter((table) => !isUnder(table));
  if (others.length > 0) {
    throw usageError(
      `A CSV file holds one table, but the patterns choose ${
        listOf([top, ...others].map(labelOf))
      }`,
      "Run once for each, with --exclude-table for a table's children, or pass --format json",
    );
  }
  const lines = new RowLines(COPY_CSV, write);
  const names = restored.textOf(top).columns.map(({ name }) => name);
  for (const [index, name] of names.entries()) {
    if (index > 0) lines.out.byte(COPY_CSV.delimiter);
    appendField(COPY_CSV, name, lines.out);
  }
  lines.out.ascii("\n");
  for (const table of restored.heaps) {
    const text = restored.textOf(table);
    const columns = names.map((name) => text.columns.find((each) => isSameBytes(each.name, name))!);
    for await (const entries of restored.rows(table)) lines.add(entries, text, columns);
  }
  lines.flush();
}
