// Names what a DROP takes along with a table, and the script does not bring back.

import { CATALOG_OIDS, type CatalogRow } from "./catalogs.ts";
import { signatureOf } from "./functions.ts";
import type { Source } from "./source.ts";
import type { Table } from "./table.ts";

const { pg_attrdef, pg_class, pg_policy, pg_proc, pg_rewrite, pg_trigger } = CATALOG_OIDS;

/** An object that depends on another. */
interface Dependent {
  /** Its name, for a message. */
  readonly what: string;
  /** The relation that it is, or is a part of. 0 for a function. */
  readonly table: number;
  readonly isView?: boolean;
}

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
  // A view that goes takes its own dependents along, so this set grows while it is walked.
  const dropped = new Set([table.oid, ...sequences]);
  for (const oid of dropped) {
    const links = [
      ...source.dependentsOf("pg_class", oid),
      ...source.dependentsOf("pg_type", source.relation(oid).number("reltype")),
    ];
    for (const link of links.filter((each) => each.text("deptype") === "n")) {
      const dependent = describe(source, link);
      if (!dependent || isRestored(dependent.table)) continue;
      omissions.add(`${dependent.what}, if it was dropped with ${table.name}`);
      if (dependent.isView) dropped.add(dependent.table);
    }
  }
}

function isViewRule(row: CatalogRow): boolean {
  return row.text("rulename") === "_RETURN";
}

/** @param link A row of `pg_depend`. */
function describe(source: Source, link: CatalogRow): Dependent | undefined {
  const oid = link.number("objid");
  const partOf = (table: number, part: string): Dependent => ({
    what: `${part} ${source.relationName(table)}`,
    table,
  });
  const column = (table: number, number: number): string => source.columnList(table, [number]);
  switch (link.number("classid")) {
    case pg_rewrite: {
      const row = source.row("pg_rewrite", oid);
      const relation = row.number("ev_class");
      if (!isViewRule(row)) return partOf(relation, `Rule ${source.name(row, "rulename")} of`);
      const kind = source.relation(relation).text("relkind") === "m" ? "Materialized view" : "View";
      return { ...partOf(relation, kind), isView: true };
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
