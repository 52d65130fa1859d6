// Which ClickHouse type holds each of PostgreSQL's. See docs/clickhouse.md.

import type { DataType } from "../../catalog/shape.ts";

/** Each kind's ClickHouse type, and the size of its smallest value in RowBinary. */
const KINDS = {
  bool: ["Bool", 1],
  int16: ["Int16", 2],
  int32: ["Int32", 4],
  int64: ["Int64", 8],
  uint32: ["UInt32", 4],
  uint64: ["UInt64", 8],
  float32: ["Float32", 4],
  float64: ["Float64", 8],
  decimal: ["Decimal", 0],
  date: ["Date32", 4],
  timestamp: ["DateTime64(6, 'UTC')", 8],
  timestamptz: ["DateTime64(6, 'UTC')", 8],
  uuid: ["UUID", 16],
  bytes: ["String", 1],
  text: ["String", 1],
} as const;

export type Kind = keyof typeof KINDS;

export function isKind(value: unknown): value is Kind {
  return typeof value === "string" && Object.hasOwn(KINDS, value);
}

/** It is stored in ClickHouse as JSON. */
export interface ValueType {
  readonly kind: Kind;
  readonly precision?: number;
  readonly scale?: number;
  /** The rest then describes the elements, which may be NULL. */
  readonly isArray?: boolean;
}

export const TEXT: ValueType = { kind: "text" };

const BY_OUTPUT_FUNCTION = new Map(Object.entries<Kind>({
  boolout: "bool",
  int2out: "int16",
  int4out: "int32",
  int8out: "int64",
  oidout: "uint32",
  xidout: "uint32",
  cidout: "uint32",
  xid8out: "uint64",
  float4out: "float32",
  float8out: "float64",
  date_out: "date",
  timestamp_out: "timestamp",
  timestamptz_out: "timestamptz",
  uuid_out: "uuid",
  byteaout: "bytes",
}));

const STORED_AS_TEXT = ["textout", "varcharout", "bpcharout", "json_out", "citextout"];
const MAX_PRECISION = 76;
const COMMA = 0x2c;

export function withoutDomains(type: DataType): DataType {
  return type.kind === "domain" ? withoutDomains(type.base) : type;
}

/** The name of the function that prints a base type, or a domain over one. */
function outputOf(type: DataType): string {
  const base = withoutDomains(type);
  return base.kind === "base" ? base.outputFunction : "";
}

/** Whether a value's stored bytes are its text. */
export function isStoredAsText(type: DataType): boolean {
  return STORED_AS_TEXT.includes(outputOf(type));
}

export function valueTypeOf(type: DataType, modifier: number): ValueType {
  const base = withoutDomains(type);
  if (base.kind !== "array") return scalarTypeOf(base, modifier);
  if (base.element.delimiter !== COMMA) return TEXT;
  return { ...scalarTypeOf(base.element, modifier), isArray: true };
}

function scalarTypeOf(type: DataType, modifier: number): ValueType {
  const output = outputOf(type);
  if (output !== "numeric_out") return { kind: BY_OUTPUT_FUNCTION.get(output) ?? "text" };
  // `make_numeric_typmod` in numeric.c: the scale is a signed number of eleven bits.
  const [precision, scale] = [modifier - 4 >> 16, modifier - 4 << 21 >> 21];
  const fits = modifier >= 4 && precision <= MAX_PRECISION && scale >= 0 && scale <= precision;
  return fits ? { kind: "decimal", precision, scale } : TEXT;
}

export function elementOf(type: ValueType): ValueType {
  return { ...type, isArray: false };
}

/** An array cannot be Nullable, so there it is for the caller to say which ones are NULL. */
export function sqlTypeOf(type: ValueType, isNullable = false): string {
  const { kind, precision, scale, isArray } = type;
  const name = kind === "decimal" ? `Decimal(${precision}, ${scale})` : KINDS[kind][0];
  return isArray ? `Array(Nullable(${name}))` : isNullable ? `Nullable(${name})` : name;
}

export function widthOf({ kind, precision = 0, isArray }: ValueType): number {
  if (isArray) return 1;
  if (kind !== "decimal") return KINDS[kind][1];
  return precision <= 9 ? 4 : precision <= 18 ? 8 : precision <= 38 ? 16 : 32;
}

export function isSameType(a: ValueType, b: ValueType): boolean {
  return a.kind === b.kind && sqlTypeOf(a) === sqlTypeOf(b);
}
