// Builds the DataTypes of a real database from its catalogs, by SQL.

import type { Column, DataType, RangeType } from "../../src/catalog/shape.ts";
import type { Cluster } from "../../tools/postgres/cluster.ts";

/** SQL for a value's output text as hex, in the database's encoding. */
export const textAsHex = (value: string) =>
  `encode(convert_to(format('%s', ${value}), getdatabaseencoding()), 'hex')`;

const namesIn = (catalog: string, expression: string) =>
  `(SELECT json_agg(json_build_array(oid::int8, ${textAsHex(expression)})) FROM ${catalog})`;

const NAME_CATALOGS = Object.entries({
  regclass: "pg_class",
  regcollation: "pg_collation",
  regconfig: "pg_ts_config",
  regdatabase: "pg_database",
  regdictionary: "pg_ts_dict",
  regnamespace: "pg_namespace",
  regoper: "pg_operator",
  regoperator: "pg_operator",
  regproc: "pg_proc",
  regprocedure: "pg_proc",
  regrole: "pg_authid",
  regtype: "pg_type",
});

const namesByType = (major: number) =>
  NAME_CATALOGS.filter(([type]) => type !== "regdatabase" || major >= 19)
    .map(([type, catalog]) => `WHEN '${type}' THEN ${namesIn(catalog, `oid::${type}`)}`);

const typesQuery = (major: number) => `
  SELECT json_agg(r) FROM (
    SELECT t.oid::int8, ${textAsHex("typname")} AS name, ${textAsHex("nspname")} AS schema,
      typlen, typalign, typdelim, typtype, proname, typelem::int8, typbasetype::int8,
      (SELECT rngsubtype::int8 FROM pg_range WHERE rngtypid = t.oid) AS subtype,
      (SELECT rngtypid::int8 FROM pg_range WHERE rngmultitypid = t.oid) AS range,
      CASE typname ${namesByType(major).join(" ")}
        WHEN 'aclitem' THEN ${namesIn("pg_authid", "rolname")}
        ELSE ${namesIn("pg_enum WHERE enumtypid = t.oid", "enumlabel")} END AS names,
      (SELECT json_agg(a ORDER BY attnum) FROM (
        SELECT attnum, ${textAsHex("attname")} AS name, atttypid::int8, attlen, attalign,
          CASE WHEN atthasmissing THEN (
            SELECT encode(t_attrs[(SELECT attnum FROM pg_attribute
              WHERE attrelid = 'pg_attribute'::regclass AND attname = 'attmissingval')], 'hex')
            FROM heap_page_item_attrs(get_raw_page('pg_attribute', (p.ctid::text::point)[0]::int),
              'pg_attribute', true)
            WHERE lp = (p.ctid::text::point)[1]) END AS missing
        FROM pg_attribute p WHERE attrelid = typrelid AND attnum > 0) a) AS columns
    FROM pg_type t JOIN pg_namespace n ON n.oid = typnamespace JOIN pg_proc f ON f.oid = typoutput
  ) r`;

interface ColumnRow {
  name: string;
  atttypid: number;
  attlen: number;
  attalign: string;
  missing: string | null;
}

interface TypeRow {
  oid: number;
  name: string;
  schema: string;
  typlen: number;
  typalign: string;
  typdelim: string;
  typtype: string;
  proname: string;
  typelem: number;
  typbasetype: number;
  subtype: number;
  range: number;
  names: [number, string][] | null;
  columns: ColumnRow[] | null;
}

/** A missing value is stored as an array of one element. */
const onlyElement = (array: Uint8Array) => array.subarray(20);

const alignmentOf = (letter: string) => 1 << "csid".indexOf(letter);

/** Needs pageinspect. Returns a function from the OID of a type to the type. */
export async function loadTypes(cluster: Cluster, database: string) {
  const list: TypeRow[] = JSON.parse(await cluster.sql(typesQuery(cluster.major), database));
  const rows = new Map(list.map((row) => [row.oid, row]));

  const columnOf = (row: ColumnRow): Column => ({
    name: Uint8Array.fromHex(row.name),
    length: row.attlen,
    alignment: alignmentOf(row.attalign),
    type: row.atttypid === 0 ? undefined : typeOf(row.atttypid),
    typeModifier: -1,
    notNull: false,
    generated: "no",
    missingValue: row.missing ? onlyElement(Uint8Array.fromHex(row.missing)) : undefined,
  });

  function typeOf(oid: number): DataType {
    const row = rows.get(oid)!;
    const common = {
      oid,
      name: Uint8Array.fromHex(row.name),
      schema: Uint8Array.fromHex(row.schema),
      length: row.typlen,
      alignment: alignmentOf(row.typalign),
      delimiter: row.typdelim.charCodeAt(0),
    };
    const names = new Map(row.names?.map(([oid, hex]) => [oid, Uint8Array.fromHex(hex)]));
    switch (row.typtype) {
      case "c":
        return { ...common, kind: "composite", columns: (row.columns ?? []).map(columnOf) };
      case "d":
        return { ...common, kind: "domain", base: typeOf(row.typbasetype) };
      case "e":
        return { ...common, kind: "enum", labels: names };
      case "r":
        return { ...common, kind: "range", subtype: typeOf(row.subtype) };
      case "m":
        return { ...common, kind: "multirange", range: typeOf(row.range) as RangeType };
    }
    if (row.proname === "array_out") {
      return { ...common, kind: "array", element: typeOf(row.typelem) };
    }
    const fractionDigits = row.proname === "cash_out" ? 2 : undefined;
    const details = { ...row.names && { names }, fractionDigits };
    return { ...common, kind: "base", outputFunction: row.proname, ...details };
  }
  return typeOf;
}
