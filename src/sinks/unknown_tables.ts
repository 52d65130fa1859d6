import type { Mirror } from "../catalog/mirror.ts";
import { nameAt, readClassRow } from "../catalog/rows.ts";
import { CatalogOid } from "../catalog/system_catalogs.ts";
import type { WarningHandler } from "../errors.ts";
import type { Format } from "./format.ts";

/** Warns of each entry in the lists that neither a change so far nor any table has matched. */
export function warnOfUnknownTables(
  { tableLists }: Pick<Format, "tableLists">,
  catalog: Mirror,
  database: number,
  onWarning?: WarningHandler,
): void {
  const view = catalog.view(database);
  const encoding = view.databases().find(({ oid }) => oid === database)?.encoding ?? 0;
  for (const list of tableLists.filter(({ unmatched }) => unmatched.length > 0)) {
    for (const row of view.allRows(CatalogOid.class)) {
      const { name, namespace, kind } = readClassRow(row, catalog.layout);
      const [schema] = "rpm".includes(kind) ? view.rows(CatalogOid.namespace, namespace) : [];
      if (schema) list.has({ schema: nameAt(schema, 4), name, ancestors: [], encoding });
    }
    for (const name of list.unmatched) {
      onWarning?.({ code: "TABLE_UNKNOWN", message: `No table matches "${name}"` });
    }
  }
}
