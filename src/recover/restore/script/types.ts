// Enums, domains, composite types, ranges and collations.

import { CatalogOid } from "../../../catalog/system_catalogs.ts";
import { Unprintable } from "../../../defaults/node_tree.ts";
import { literal } from "../../psql_text.ts";
import type { CatalogRow } from "./catalogs.ts";
import { ownerAndGrants } from "./privileges.ts";
import type { Source } from "./source.ts";

const PROVIDERS: Readonly<Record<string, string>> = { b: "builtin", c: "libc", i: "icu" };

/** Throws {@link Unprintable} for a type that needs code in C. */
export function createType(source: Source, type: CatalogRow): string[] {
  const name = source.qualifiedName(type, "typ");
  const fields = type.number("typrelid") === 0 ? [] : source.columnsOf(type.number("typrelid"));
  return [
    ...definitionOf(source, type, name, fields),
    ...ownerAndGrants(source, "TYPE", name, type),
    ...source.comment(`TYPE ${name}`, "pg_type", type.oid),
    ...fields.flatMap((field) =>
      source.comment(
        `COLUMN ${name}.${source.name(field, "attname")}`,
        "pg_class",
        type.number("typrelid"),
        field.number("attnum"),
      )
    ),
  ];
}

/** Adds those of a domain's constraints that are valid, or those that rows may break. */
export function domainConstraints(source: Source, type: CatalogRow, areValid: boolean): string[] {
  const domain = source.qualifiedName(type, "typ");
  return source.catalogs.where("pg_constraint", "contypid", type.oid)
    .filter((row) => row.flag("convalidated") === areValid)
    .flatMap((row) => {
      const name = source.name(row, "conname");
      return source.orOmit(`Constraint ${name} of domain ${domain}`, () => {
        const rule = row.has("conbin")
          ? `CHECK (${source.expression(row.text("conbin"))})`
          : "NOT NULL";
        return [
          `ALTER DOMAIN ${domain} ADD CONSTRAINT ${name} ${rule}${areValid ? "" : " NOT VALID"};`,
          ...source.comment(`CONSTRAINT ${name} ON DOMAIN ${domain}`, "pg_constraint", row.oid),
        ];
      }) ?? [];
    });
}

export function createCollation(source: Source, row: CatalogRow): string[] {
  const name = source.qualifiedName(row, "coll");
  const provider = PROVIDERS[row.text("collprovider")];
  if (!provider) throw new Unprintable("Its provider is the database's default");
  const texts = {
    lc_collate: "collcollate",
    lc_ctype: "collctype",
    locale: source.major < 17 ? "colliculocale" : "colllocale",
    rules: "collicurules",
  };
  const options = [
    `provider = ${provider}`,
    `deterministic = ${row.flag("collisdeterministic")}`,
    ...Object.entries(texts).filter(([, column]) => row.has(column))
      .map(([option, column]) => `${option} = ${literal(row.text(column))}`),
  ];
  return [
    `CREATE COLLATION ${name} (${options.join(", ")});`,
    ...source.comment(`COLLATION ${name}`, "pg_collation", row.oid),
  ];
}

function definitionOf(
  source: Source,
  type: CatalogRow,
  name: string,
  fields: readonly CatalogRow[],
): string[] {
  const create = (kind: string, items: string[]): string[] => [
    `CREATE TYPE ${name} AS ${kind}(${items.map((item) => `\n  ${item}`).join(",")}\n);`,
  ];
  switch (type.text("typtype")) {
    case "e": {
      const labels = source.catalogs.keyed("pg_enum", type.oid)
        .sort((a, b) => a.number("enumsortorder") - b.number("enumsortorder"));
      return create("ENUM ", labels.map((label) => literal(label.text("enumlabel"))));
    }
    case "c":
      return create("", fields.map((f) => `${source.name(f, "attname")} ${source.typeOf(f)}`));
    case "r":
      return create("RANGE ", rangeOptions(source, source.catalogs.keyed("pg_range", type.oid)[0]));
    case "d":
      return createDomain(source, type, name);
    default:
      throw new Unprintable("It is a base type");
  }
}

function createDomain(source: Source, type: CatalogRow, name: string): string[] {
  const [base, collation] = [type.number("typbasetype"), type.number("typcollation")];
  const value = type.has("typdefaultbin") && source.orOmit(
    `The default of domain ${name}`,
    () => source.expression(type.text("typdefaultbin")),
  );
  // From PostgreSQL 17 on, NOT NULL is one of its constraints.
  const hasNamedNotNull = source.catalogs.where("pg_constraint", "contypid", type.oid)
    .some((row) => row.text("contype") === "n");
  const clauses = [
    source.names.typeName(base, type.number("typtypmod")),
    collation !== source.row("pg_type", base).number("typcollation") && source.collate(collation),
    type.flag("typnotnull") && !hasNamedNotNull && " NOT NULL",
    value && ` DEFAULT ${value}`,
  ];
  return [
    `CREATE DOMAIN ${name} AS ${clauses.filter(Boolean).join("")};`,
    ...domainConstraints(source, type, true),
  ];
}

function rangeOptions(source: Source, range: CatalogRow): string[] {
  if (range.number("rngcanonical") !== 0) throw new Unprintable("It has a canonical function");
  const [collation, difference] = [range.number("rngcollation"), range.number("rngsubdiff")];
  const operatorClass = source.row("pg_opclass", range.number("rngsubopc"));
  return [
    `subtype = ${source.names.typeName(range.number("rngsubtype"))}`,
    `subtype_opclass = ${source.qualifiedName(operatorClass, "opc")}`,
    `multirange_type_name = ${source.mirroredName(CatalogOid.type, range.number("rngmultitypid"))}`,
    ...collation ? [`collation = ${source.mirroredName(CatalogOid.collation, collation)}`] : [],
    ...difference ? [`subtype_diff = ${source.mirroredName(CatalogOid.proc, difference)}`] : [],
  ];
}
