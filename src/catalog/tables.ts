import type { Mirror } from "./mirror.ts";
import { readClassRow } from "./rows.ts";
import type { TableShape } from "./shape.ts";
import { ShapeBuilder } from "./shape_builder.ts";
import { CatalogOid, FIRST_USER_OID } from "./system_catalogs.ts";

/** The committed shapes of a database's tables, partitions and materialized views that write WAL. */
export function* loggedTables(mirror: Mirror, database: number): Generator<TableShape> {
  const view = mirror.view(database);
  for (const row of view.allRows(CatalogOid.class)) {
    const relation = readClassRow(row, mirror.layout);
    const { oid, kind, persistence } = relation;
    if (oid < FIRST_USER_OID || persistence !== "p" || !"rm".includes(kind)) continue;
    yield new ShapeBuilder(view).table(relation);
  }
}
