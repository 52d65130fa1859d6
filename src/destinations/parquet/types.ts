// Which Parquet type holds each of PostgreSQL's. See docs/reference/parquet.md.

import { UINT32, v } from "../../base/json.ts";
import type { Column } from "../../catalog/shape.ts";
import { numericModifierOf, type ValueType, valueTypeOf } from "../../values/typed/types.ts";
import type { SchemaElement } from "./library.ts";

type Leaf = Omit<SchemaElement, "name">;

const MICROSECONDS = { unit: "MICROS", isAdjustedToUTC: false } as const;

/** The Parquet type of each kind but `decimal`, which depends on its precision. */
const LEAVES = {
  bool: { type: "BOOLEAN" },
  int16: { type: "INT32", converted_type: "INT_16" },
  int32: { type: "INT32" },
  int64: { type: "INT64" },
  uint64: { type: "INT64", converted_type: "UINT_64" },
  float32: { type: "FLOAT" },
  float64: { type: "DOUBLE" },
  date: { type: "INT32", converted_type: "DATE", logical_type: { type: "DATE" } },
  time: { type: "INT64", logical_type: { type: "TIME", ...MICROSECONDS } },
  timestamp: { type: "INT64", logical_type: { type: "TIMESTAMP", ...MICROSECONDS } },
  timestamptz: {
    type: "INT64",
    converted_type: "TIMESTAMP_MICROS",
    logical_type: { type: "TIMESTAMP", unit: "MICROS", isAdjustedToUTC: true },
  },
  uuid: { type: "FIXED_LEN_BYTE_ARRAY", type_length: 16, logical_type: { type: "UUID" } },
  bytes: { type: "BYTE_ARRAY" },
  text: { type: "BYTE_ARRAY", converted_type: "UTF8", logical_type: { type: "STRING" } },
} as const satisfies Record<string, Leaf>;

export const FILE_TYPE = v.object({
  kind: v.picklist([...Object.keys(LEAVES) as (keyof typeof LEAVES)[], "decimal"]),
  precision: v.optional(UINT32),
  scale: v.optional(UINT32),
  isArray: v.optional(v.boolean()),
});

/** The type of a column in a file. */
export type FileType = v.InferOutput<typeof FILE_TYPE>;

/** No wider decimal is read as one by DuckDB, Spark or Trino. */
const MAX_PRECISION = 38;
/** Spark gives an unconstrained `numeric` this scale too. */
const UNCONSTRAINED_SCALE = 18;

/** The type as which a column's values are read. */
export function readTypeOf({ type, typeModifier }: Column): ValueType {
  const own = valueTypeOf(type!, typeModifier);
  const isWide = own.kind === "numeric" || (own.precision ?? 0) > MAX_PRECISION;
  if (!isWide) return own;
  const declared = numericModifierOf(typeModifier)?.scale ?? UNCONSTRAINED_SCALE;
  const scale = Math.max(0, Math.min(declared, UNCONSTRAINED_SCALE));
  return { ...own, kind: "decimal", precision: MAX_PRECISION, scale };
}

/** @param isUtf8 Readers refuse a string that is not UTF-8, so text that may not be is kept as bytes. */
export function fileTypeOf(type: ValueType, isUtf8: boolean): FileType {
  if (type.kind === "uint32") return { ...type, kind: "int64" };
  if (type.kind === "decimal" || (type.kind in LEAVES && type.kind !== "text")) {
    return type as FileType;
  }
  return { ...type, kind: isUtf8 ? "text" : "bytes" };
}

/** Whether the source can have a value that the type does not hold. */
export function canBeUnfit({ kind, isArray }: FileType): boolean {
  return isArray || kind === "decimal" || kind === "date" || kind.startsWith("timestamp");
}

export function decimalBytes(precision: number): 4 | 8 | 16 {
  return precision <= 9 ? 4 : precision <= 18 ? 8 : 16;
}

/** The Parquet type of a value, or of an array's element. */
export function leafOf({ kind, precision = 0, scale = 0 }: FileType): Leaf {
  if (kind !== "decimal") return LEAVES[kind];
  const storage = {
    4: { type: "INT32" },
    8: { type: "INT64" },
    16: { type: "FIXED_LEN_BYTE_ARRAY", type_length: 16 },
  } as const;
  return {
    ...storage[decimalBytes(precision)],
    converted_type: "DECIMAL",
    precision,
    scale,
    logical_type: { type: "DECIMAL", precision, scale },
  };
}

/** The type's name, for `walsieve check`. */
export function nameOfType({ kind, precision, scale, isArray }: FileType): string {
  const others: Partial<Record<FileType["kind"], string>> = {
    bool: "BOOLEAN",
    float32: "FLOAT",
    float64: "DOUBLE",
    decimal: `DECIMAL(${precision}, ${scale})`,
    timestamptz: "TIMESTAMP(UTC)",
    bytes: "BINARY",
    text: "STRING",
  };
  const name = others[kind] ?? kind.toUpperCase();
  return isArray ? `LIST(${name})` : name;
}
