// A column's type as typed consumers see it. Domains count as their base types.

import type { DataType } from "../../catalog/shape.ts";

export type Kind =
  | "bool"
  | "int16"
  | "int32"
  | "int64"
  | "uint32"
  | "uint64"
  | "float32"
  | "float64"
  /** `numeric(p, s)` with 0 <= s <= p <= 76, which is a whole number of 256 bits and a scale. */
  | "decimal"
  /** Any other `numeric`. */
  | "numeric"
  | "money"
  | "date"
  | "time"
  | "timestamp"
  | "timestamptz"
  | "uuid"
  | "bytes"
  | "json"
  | "enum"
  /** Strings, and every type that has no other kind. */
  | "text";

export interface ValueType {
  readonly kind: Kind;
  /** Set for a decimal, as is `scale`. */
  readonly precision?: number;
  readonly scale?: number;
  /** Set for an array of any number of dimensions. The other members describe its elements. */
  readonly isArray?: boolean;
}

const BY_OUTPUT_FUNCTION = new Map(Object.entries<Kind>({
  boolout: "bool",
  int2out: "int16",
  int4out: "int32",
  int8out: "int64",
  oidout: "uint32",
  oid8out: "uint64",
  xidout: "uint32",
  cidout: "uint32",
  xid8out: "uint64",
  float4out: "float32",
  float8out: "float64",
  numeric_out: "numeric",
  cash_out: "money",
  date_out: "date",
  time_out: "time",
  timestamp_out: "timestamp",
  timestamptz_out: "timestamptz",
  uuid_out: "uuid",
  byteaout: "bytes",
  json_out: "json",
  jsonb_out: "json",
}));

const STORED_AS_TEXT = ["textout", "varcharout", "bpcharout", "json_out", "citextout"];
const MAX_PRECISION = 76;
const COMMA = 0x2c;

export function withoutDomains(type: DataType): DataType {
  return type.kind === "domain" ? withoutDomains(type.base) : type;
}

/** Whether a value's stored bytes are its text. */
export function isStoredAsText(type: DataType): boolean {
  const base = withoutDomains(type);
  return base.kind === "base" && STORED_AS_TEXT.includes(base.outputFunction);
}

/** `modifier` is the column's `atttypmod`. An array that is not delimited by commas is text. */
export function valueTypeOf(type: DataType, modifier: number): ValueType {
  const base = withoutDomains(type);
  if (base.kind !== "array") return scalarTypeOf(base, modifier);
  if (base.element.delimiter !== COMMA) return { kind: "text" };
  return { ...scalarTypeOf(withoutDomains(base.element), modifier), isArray: true };
}

/** See `make_numeric_typmod` in numeric.c: the scale is a signed number of eleven bits. */
export function numericModifierOf(
  modifier: number,
): { precision: number; scale: number } | undefined {
  if (modifier < 4) return undefined;
  return { precision: modifier - 4 >> 16, scale: modifier - 4 << 21 >> 21 };
}

function scalarTypeOf(type: DataType, modifier: number): ValueType {
  if (type.kind !== "base") return { kind: type.kind === "enum" ? "enum" : "text" };
  const kind = BY_OUTPUT_FUNCTION.get(type.outputFunction) ?? "text";
  const declared = kind === "numeric" && numericModifierOf(modifier);
  if (!declared) return { kind };
  const { precision, scale } = declared;
  const isDecimal = scale >= 0 && scale <= precision && precision <= MAX_PRECISION;
  return isDecimal ? { kind: "decimal", precision, scale } : { kind };
}
