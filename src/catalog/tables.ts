// The committed shapes of the tables, partitions and materialized views that write WAL.

import type { Mirror } from "./mirror.ts";
import { type ClassRow, readClassRow } from "./rows.ts";
import type { TableShape } from "./shape.ts";
import { ShapeBuilder } from "./shape_builder.ts";
import { CatalogOid } from "./system_catalogs.ts";
import { isSystemRelation } from "./system_relations.ts";
import type { CatalogView } from "./view.ts";

export function* loggedTables(mirror: Mirror, database: number): Generator<TableShape> {
  const view = mirror.view(database);
  for (const row of view.allRows(CatalogOid.class)) {
    const relation = readClassRow(row, mirror.layout);
    if (isLogged(relation, view)) yield new ShapeBuilder(view).table(relation);
  }
}

export function loggedTable(mirror: Mirror, database: number, oid: number): TableShape | undefined {
  const view = mirror.view(database);
  const relation = view.relation(oid);
  return relation && isLogged(relation, view) ? new ShapeBuilder(view).table(relation) : undefined;
}

function isLogged(row: ClassRow, view: CatalogView): boolean {
  return row.persistence === "p" && "rm".includes(row.kind) && !isSystemRelation(row, view);
}
