// Names what a DROP takes along with a table, and the script does not bring back.

import { CATALOG_OIDS, type CatalogRow } from "./catalogs.ts";
import { signatureOf } from "./functions.ts";
import type { Source } from "./source.ts";
import type { Table } from "./table.ts";

const { pg_attrdef, pg_class, pg_policy, pg_proc, pg_rewrite, pg_trigger } = CATALOG_OIDS;

/** @param sequences Those that the table owns. */
export function noteDependents(
  source: Source,
  table: Table,
  sequences: readonly number[],
  isRestored: (table: number) => boolean,
): void {
  const { catalogs, omissions } = source;
  if (table.row.text("relkind") === "m") {
    omissions.add(`The query of materialized view ${table.name}, which comes back as a table`);
  }
  for (const row of catalogs.where("pg_rewrite", "ev_class", table.oid)) {
    if (!isViewRule(row)) omissions.add(`Rule ${source.name(row, "rulename")} of ${table.name}`);
  }
  for (const row of catalogs.where("pg_publication_rel", "prrelid", table.oid)) {
    const name = source.name(source.row("pg_publication", row.number("prpubid")), "pubname");
    omissions.add(`The entry for ${table.name} in publication ${name}`);
  }
  const links = [
    ...[table.oid, ...sequences].flatMap((oid) => source.dependentsOf("pg_class", oid)),
    ...source.dependentsOf("pg_type", table.row.number("reltype")),
  ];
  for (const link of links.filter((each) => each.text("deptype") === "n")) {
    const dependent = describe(source, link);
    if (!dependent || isRestored(dependent.table)) continue;
    omissions.add(`${dependent.what}, if it was dropped with ${table.name}`);
  }
}

function isViewRule(row: CatalogRow): boolean {
  return row.text("rulename") === "_RETURN";
}

/** The object that depends on another, and the table that it is a part of, or 0. */
function describe(source: Source, link: CatalogRow): { what: string; table: number } | undefined {
  const oid = link.number("objid");
  const partOf = (table: number, part: string): ReturnType<typeof describe> => ({
    what: `${part} ${source.relationName(table)}`,
    table,
  });
  const column = (table: number, number: number): string => source.columnList(table, [number]);
  switch (link.number("classid")) {
    case pg_rewrite: {
      const row = source.row("pg_rewrite", oid);
      const part = isViewRule(row) ? "View" : `Rule ${source.name(row, "rulename")} of`;
      return partOf(row.number("ev_class"), part);
    }
    case pg_policy: {
      const row = source.row("pg_policy", oid);
      return partOf(row.number("polrelid"), `Policy ${source.name(row, "polname")} of`);
    }
    case pg_trigger: {
      const row = source.row("pg_trigger", oid);
      return partOf(row.number("tgrelid"), `Trigger ${source.name(row, "tgname")} of`);
    }
    case pg_attrdef: {
      const row = source.row("pg_attrdef", oid);
      const table = row.number("adrelid");
      return partOf(table, `The default of ${column(table, row.number("adnum"))} in`);
    }
    case pg_class: {
      const number = link.number("objsubid");
      return partOf(oid, number > 0 ? `Column ${column(oid, number)} of` : "Table");
    }
    case pg_proc:
      return { what: `Function ${signatureOf(source, source.row("pg_proc", oid))}`, table: 0 };
    default:
      return undefined;
  }
}
