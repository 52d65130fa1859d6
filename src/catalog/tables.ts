// A database's committed tables: the shapes of those that write WAL, and the names of all.

import type { Mirror } from "./mirror.ts";
import { type ClassRow, readClassRow } from "./rows.ts";
import type { NamedTable, TableShape } from "./shape.ts";
import { ShapeBuilder } from "./shape_builder.ts";
import type { ShapeCache } from "./shape_cache.ts";
import { CatalogOid } from "./system_catalogs.ts";
import { isSystemRelation } from "./system_relations.ts";
import type { CatalogView } from "./view.ts";

/** A relation that `SELECT` can read, and that a user may therefore choose. */
export interface Relation extends NamedTable {
  /** `relkind`. */
  readonly kind: string;
  /** Why the WAL does not show its rows, if it is a table and that is so. */
  readonly obstacle?: "unlogged" | "foreign" | "accessMethod";
}

/** `HEAP_TABLE_AM_OID`. */
const HEAP_ACCESS_METHOD = 2;

export function* userRelations(mirror: Mirror, database: number): Generator<Relation> {
  const view = mirror.view(database);
  const builder = new ShapeBuilder(view);
  for (const row of view.allRows(CatalogOid.class)) {
    const relation = userRelation(view, readClassRow(row, mirror.layout), builder);
    if (relation) yield relation;
  }
}

export function userRelation(
  view: CatalogView,
  row: ClassRow,
  builder = new ShapeBuilder(view),
): Relation | undefined {
  const { kind, persistence } = row;
  if (!"rmpfv".includes(kind) || persistence === "t") return undefined;
  if (isSystemRelation(row, view)) return undefined;
  return { ...builder.names(row), kind, obstacle: obstacleOf(row) };
}

export function obstacleOf({ kind, persistence, accessMethod }: ClassRow): Relation["obstacle"] {
  if (kind === "f") return "foreign";
  if (kind !== "r" && kind !== "m") return undefined;
  if (persistence === "u") return "unlogged";
  return accessMethod === HEAP_ACCESS_METHOD ? undefined : "accessMethod";
}

/** @param cache Spares building the shapes that it has, and keeps those that are built. */
export function* loggedTables(
  mirror: Mirror,
  database: number,
  cache?: ShapeCache,
): Generator<TableShape> {
  const view = mirror.view(database);
  for (const row of view.allRows(CatalogOid.class)) {
    const relation = readClassRow(row, mirror.layout);
    if (isLogged(relation, view)) yield shapeOf(relation, view, cache);
  }
}

export function loggedTable(
  mirror: Mirror,
  database: number,
  oid: number,
  cache?: ShapeCache,
): TableShape | undefined {
  const view = mirror.view(database);
  const relation = view.relation(oid);
  return relation && isLogged(relation, view) ? shapeOf(relation, view, cache) : undefined;
}

function shapeOf(relation: ClassRow, view: CatalogView, cache?: ShapeCache): TableShape {
  return cache?.shapeOf(relation.oid, 0) ?? new ShapeBuilder(view).table(relation);
}

function isLogged(row: ClassRow, view: CatalogView): boolean {
  return row.persistence === "p" && "rm".includes(row.kind) && !isSystemRelation(row, view);
}
