// Which ClickHouse type holds each of PostgreSQL's. See docs/clickhouse.md.

import { UINT32, v } from "../../base/json.ts";
import type { Column } from "../../catalog/shape.ts";
import { type Kind, valueTypeOf } from "../../values/typed/types.ts";

/** For each kind that has one, its ClickHouse type and the size of a zero in RowBinary. */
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
} as const satisfies Partial<Record<Kind, unknown>>;

export const COLUMN_TYPE = v.object({
  kind: v.picklist(Object.keys(KINDS) as (keyof typeof KINDS)[]),
  precision: v.optional(UINT32),
  scale: v.optional(UINT32),
  isArray: v.optional(v.boolean()),
});

/** A value type that ClickHouse has a counterpart of. The journal stores it. */
export type ColumnType = v.InferOutput<typeof COLUMN_TYPE>;

export const TEXT: ColumnType = { kind: "text" };

export function columnTypeOf({ type, typeModifier }: Column): ColumnType {
  const own = valueTypeOf(type!, typeModifier);
  return own.kind in KINDS ? own as ColumnType : { ...own, kind: "text" };
}

export function elementOf(type: ColumnType): ColumnType {
  return { ...type, isArray: false };
}

/** An array cannot be Nullable, so for one the caller has to record NULL in another column. */
export function sqlTypeOf(type: ColumnType, isNullable = false): string {
  const { kind, precision, scale, isArray } = type;
  const name = kind === "decimal" ? `Decimal(${precision}, ${scale})` : KINDS[kind][0];
  if (isArray) return `Array(Nullable(${name}))`;
  return isNullable ? `Nullable(${name})` : name;
}

export function decimalBytes(precision: number): number {
  return precision <= 9 ? 4 : precision <= 18 ? 8 : precision <= 38 ? 16 : 32;
}

/** The size in RowBinary of a zero, an empty string or an empty array. */
export function zeroBytes({ kind, precision = 0, isArray }: ColumnType): number {
  if (isArray) return 1;
  return kind === "decimal" ? decimalBytes(precision) : KINDS[kind][1];
}
