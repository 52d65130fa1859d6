// The committed shapes of the tables, partitions and materialized views that write WAL.

import type { Mirror } from "./mirror.ts";
import { type ClassRow, readClassRow } from "./rows.ts";
import type { TableShape } from "./shape.ts";
import { ShapeBuilder } from "./shape_builder.ts";
import { CatalogOid, FIRST_USER_OID } from "./system_catalogs.ts";

export function* loggedTables(mirror: Mirror, database: number): Generator<TableShape> {
  const view = mirror.view(database);
  for (const row of view.allRows(CatalogOid.class)) {
    const relation = readClassRow(row, mirror.layout);
    if (isLogged(relation)) yield new ShapeBuilder(view).table(relation);
  }
}

export function loggedTable(mirror: Mirror, database: number, oid: number): TableShape | undefined {
  const view = mirror.view(database);
  const relation = view.relation(oid);
  return relation && isLogged(relation) ? new ShapeBuilder(view).table(relation) : undefined;
}

function isLogged({ oid, kind, persistence }: ClassRow): boolean {
  return oid >= FIRST_USER_OID && persistence === "p" && "rm".includes(kind);
}
