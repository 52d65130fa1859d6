// `walsieve check` for Parquet: what would keep a stream from its folder, and what each table becomes.

import type { TableShape } from "../../catalog/shape.ts";
import { labelOf, TableText, type TextOptions } from "../../decode/row_text.ts";
import { loadObstacles } from "../../load/load_rights.ts";
import { hexObstacles } from "../../load/text_rows.ts";
import { isLoading } from "../../run/change_stage.ts";
import {
  type ColumnMapping,
  type Inspection,
  sourceColumn,
  type TableMapping,
} from "../../run/inspection.ts";
import type { Lake } from "./lake.ts";
import { type FileColumn, Layout } from "./layout.ts";
import { Marker } from "./marker.ts";
import { streamOwner } from "./owner.ts";
import { SAVED_PARQUET } from "./spools.ts";
import { nameOfType } from "./types.ts";

/** The inspection must have a mirror. */
export async function inspectParquet(
  inspection: Inspection,
  lake: Lake,
  options: TextOptions,
): Promise<TableMapping[]> {
  const { tables, progress, conninfo, initialLoad, findings } = inspection;
  const mirror = inspection.mirror!;
  const { major } = mirror.cluster;
  const saved = SAVED_PARQUET.in(progress);
  const marker = new Marker(lake, {
    owner: streamOwner(mirror.cluster.systemId, mirror.database!, saved?.id ?? "(new)"),
    hasMarker: saved?.hasMarker ?? false,
    // A running stream may have gone on since its cursor was read.
    changeCount: Infinity,
  });
  await findings.attempt(() => marker.check());
  if (conninfo !== undefined && isLoading({ progress }, { initialLoad })) {
    const obstacles = await findings.attempt(() =>
      loadObstacles(conninfo, mirror, tables, { needsPrimary: true })
    );
    for (const error of obstacles ?? []) findings.fail(error);
    for (const error of hexObstacles(tables, major, options)) findings.fail(error);
  }
  const mappings: TableMapping[] = [];
  for (const table of tables) {
    await findings.attempt(() => mappings.push(mappingOf(new TableText(table, major, options))));
  }
  return mappings;
}

function mappingOf(text: TableText): TableMapping {
  const { shape, major } = text;
  const layout = new Layout(text);
  const { folder, key } = layout.head;
  return {
    table: labelOf(shape),
    target: folder,
    clauses: { key: key.join(", ") || "none" },
    columns: columnsOf(shape, layout, major),
  };
}

function columnsOf(shape: TableShape, { fields }: Layout, major: number): ColumnMapping[] {
  const target = (column?: FileColumn): ColumnMapping | undefined =>
    column && { target: column.name, target_type: nameOfType(column.type) };
  return shape.columns.flatMap((column, index) => {
    const source = sourceColumn(column, shape, major);
    const field = fields.find((each) => each.index === index);
    return source
      ? [{ ...source, ...target(field?.value) }, target(field?.exact) ?? []].flat()
      : [];
  });
}
