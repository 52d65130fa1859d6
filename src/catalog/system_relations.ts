// Tells PostgreSQL's own relations from users' relations.
//
// OIDs from 12000 to 16383 can be either. initdb gives some to the tables of `information_schema`,
// and `postgres --single` goes on from there until the first normal session has taken an OID.

import { type ClassRow, displayName, nameAt, toastOwnerOf } from "./rows.ts";
import {
  CatalogOid,
  FIRST_UNPINNED_OID,
  FIRST_USER_OID,
  TOAST_NAMESPACE,
} from "./system_catalogs.ts";
import type { CatalogView } from "./view.ts";

const INFORMATION_SCHEMA_TABLES: ReadonlySet<string> = new Set([
  "sql_features",
  "sql_implementation_info",
  "sql_parts",
  "sql_sizing",
]);

/** Whether a relation is a catalog, a table of `information_schema`, or the TOAST or index of one. */
export function isSystemRelation(row: ClassRow, view: CatalogView): boolean {
  if (row.oid < FIRST_UNPINNED_OID) return true;
  if (row.oid >= FIRST_USER_OID) return false;
  const table = row.namespace === TOAST_NAMESPACE ? view.relation(toastOwnerOf(row)) : row;
  return table !== undefined && isInformationSchemaTable(table, view);
}

/** The same by OID. A relation that the view lacks counts only if its OID alone proves it. */
export function isSystemOid(oid: number, view: CatalogView): boolean {
  if (oid < FIRST_UNPINNED_OID) return true;
  const row = oid < FIRST_USER_OID ? view.relation(oid) : undefined;
  return row !== undefined && isSystemRelation(row, view);
}

function isInformationSchemaTable({ name, namespace }: ClassRow, view: CatalogView): boolean {
  if (!INFORMATION_SCHEMA_TABLES.has(displayName(name))) return false;
  // Without a snapshot, the WAL may never show the schema's row.
  const [schema] = view.rows(CatalogOid.namespace, namespace);
  if (!schema) return namespace >= FIRST_UNPINNED_OID;
  return displayName(nameAt(schema, 4)) === "information_schema";
}
