// Writes names as PostgreSQL's `quote_ident` and `format_type` do.
//
// Here a name is a string with one character for each byte, so that any encoding passes through.

import type { DataType } from "./shape.ts";

/** The keywords that are not unreserved, by the major that made them so. */
const KEYWORDS: Readonly<Record<number, string>> = {
  15: `all analyse analyze and any array as asc asymmetric authorization between bigint binary bit
    boolean both case cast char character check coalesce collate collation column concurrently
    constraint create cross current_catalog current_date current_role current_schema current_time
    current_timestamp current_user dec decimal default deferrable desc distinct do else end except
    exists extract false fetch float for foreign freeze from full grant greatest group grouping
    having ilike in initially inner inout int integer intersect interval into is isnull join lateral
    leading least left like limit localtime localtimestamp national natural nchar none normalize not
    notnull null nullif numeric offset on only or order out outer overlaps overlay placing position
    precision primary real references returning right row select session_user setof similar smallint
    some substring symmetric table tablesample then time timestamp to trailing treat trim true union
    unique user using values varchar variadic verbose when where window with xmlattributes xmlconcat
    xmlelement xmlexists xmlforest xmlnamespaces xmlparse xmlpi xmlroot xmlserialize xmltable`,
  16: "json_array json_arrayagg json_object json_objectagg system_user",
  17: "json json_exists json_query json_scalar json_serialize json_table json_value merge_action",
};

const KEYWORD_SINCE = new Map(
  Object.entries(KEYWORDS).flatMap(([major, words]) =>
    words.split(/\s+/).map((word) => [word, Number(major)])
  ),
);

export const TypeOid = {
  bool: 16,
  bytea: 17,
  int8: 20,
  int2: 21,
  int4: 23,
  oid: 26,
  json: 114,
  float4: 700,
  float8: 701,
  bpchar: 1042,
  varchar: 1043,
  time: 1083,
  timestamp: 1114,
  timestamptz: 1184,
  interval: 1186,
  timetz: 1266,
  bit: 1560,
  varbit: 1562,
  numeric: 1700,
} as const;

/** The names that the SQL standard gives. A modifier goes where the `%` is, or else at the end. */
const STANDARD_NAMES: ReadonlyMap<number, string> = new Map([
  [TypeOid.bool, "boolean"],
  [TypeOid.int8, "bigint"],
  [TypeOid.int2, "smallint"],
  [TypeOid.int4, "integer"],
  [TypeOid.json, "json"],
  [TypeOid.float4, "real"],
  [TypeOid.float8, "double precision"],
  [TypeOid.bpchar, "character"],
  [TypeOid.varchar, "character varying"],
  [TypeOid.time, "time% without time zone"],
  [TypeOid.timetz, "time% with time zone"],
  [TypeOid.timestamp, "timestamp% without time zone"],
  [TypeOid.timestamptz, "timestamp% with time zone"],
  [TypeOid.interval, "interval"],
  [TypeOid.bit, "bit"],
  [TypeOid.varbit, "bit varying"],
  [TypeOid.numeric, "numeric"],
]);

/** The fields of an interval's modifier, by their bit. */
const INTERVAL_FIELDS = [
  [2, "year"],
  [1, "month"],
  [3, "day"],
  [10, "hour"],
  [11, "minute"],
  [12, "second"],
] as const;
const ALL_INTERVAL_FIELDS = 0x7fff;
const FULL_PRECISION = 0xffff;

const POSTGIS_OUTPUT_FUNCTIONS = ["geometry_out", "geography_out"];
/** The kinds of geometry that a modifier can ask for, by their number. The first is any kind. */
const POSTGIS_KINDS = `Geometry Point LineString Polygon MultiPoint MultiLineString MultiPolygon
  GeometryCollection CircularString CompoundCurve CurvePolygon MultiCurve MultiSurface
  PolyhedralSurface Triangle Tin`.split(/\s+/);

export function nameOfBytes(bytes: Uint8Array): string {
  return String.fromCharCode(...bytes);
}

export function bytesOfName(name: string): Uint8Array {
  return Uint8Array.from(name, (character) => character.charCodeAt(0));
}

export function quoteName(name: string, major: number): string {
  const isBare = /^[a-z_][a-z0-9_]*$/.test(name) && !(KEYWORD_SINCE.get(name)! <= major);
  return isBare ? name : `"${name.replaceAll('"', '""')}"`;
}

export function qualifyName(schema: string, name: string, major: number): string {
  return `${quoteName(schema, major)}.${quoteName(name, major)}`;
}

/** A built-in type's name in the SQL standard, if it has one. */
export function standardTypeName(oid: number, modifier = ""): string | undefined {
  const name = STANDARD_NAMES.get(oid);
  return name && (name.includes("%") ? name.replace("%", modifier) : name + modifier);
}

/** A column's type, as `format_type(atttypid, atttypmod)` gives it on the default search path. */
export function formatType(type: DataType, typeModifier: number, major: number): string {
  if (type.kind === "array") return `${formatType(type.element, typeModifier, major)}[]`;
  const modifier = typeModifier < 0 ? "" : formatModifier(type, typeModifier);
  // Without a modifier, the standard's names for these two would mean a length of one.
  const isUnbounded = !modifier && (type.oid === TypeOid.bpchar || type.oid === TypeOid.bit);
  const [schema, name] = [nameOfBytes(type.schema), nameOfBytes(type.name)];
  return (isUnbounded ? undefined : standardTypeName(type.oid, modifier)) ??
    (type.isOnSearchPath ? quoteName(name, major) : qualifyName(schema, name, major)) + modifier;
}

function formatModifier(type: DataType, modifier: number): string {
  if (type.kind === "base" && POSTGIS_OUTPUT_FUNCTIONS.includes(type.outputFunction)) {
    return formatPostgisModifier(modifier);
  }
  switch (type.oid) {
    case TypeOid.bpchar:
    case TypeOid.varchar:
      return `(${modifier - 4})`;
    case TypeOid.numeric:
      // The scale is a signed number of eleven bits.
      return `(${(modifier - 4) >> 16},${(modifier - 4) << 21 >> 21})`;
    case TypeOid.interval: {
      const range = modifier >> 16;
      const fields = range === ALL_INTERVAL_FIELDS
        ? []
        : INTERVAL_FIELDS.filter(([bit]) => range >> bit & 1);
      const ends = [...new Set([fields[0], fields.at(-1)])].flatMap((field) => field?.[1] ?? []);
      const precision = modifier & FULL_PRECISION;
      return (ends.length ? ` ${ends.join(" to ")}` : "") +
        (precision === FULL_PRECISION ? "" : `(${precision})`);
    }
    default:
      return `(${modifier})`;
  }
}

/** From the lowest bit up, the modifier has M, Z, the kind (6 bits) and the signed SRID (21 bits). */
function formatPostgisModifier(modifier: number): string {
  if (modifier === 0) return "";
  const kind = POSTGIS_KINDS[modifier >> 2 & 0x3f] ?? POSTGIS_KINDS[0];
  const dimensions = (modifier & 2 ? "Z" : "") + (modifier & 1 ? "M" : "");
  const srid = modifier << 3 >> 11;
  return `(${kind}${dimensions}${srid === 0 ? "" : `,${srid}`})`;
}
