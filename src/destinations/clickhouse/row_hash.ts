// The hash by which a table with no key finds a row: the start of the SHA-256 of its columns in
// RowBinary. The sink works it out for the rows that it sends, and ClickHouse for those that it copies.

import { createHash } from "node:crypto";
import { HASH_BYTES, HASH_TYPE, storedColumnsOf, type Target } from "./target.ts";
import { type ColumnType, elementOf, scalarNameOf } from "./types.ts";

/** The one NaN of row_binary.ts. Rows from an earlier version may have another. */
const NANS: Partial<Record<string, string>> = {
  Float32: "reinterpretAsFloat32(toUInt32(0x7fc00000))",
  Float64: "reinterpretAsFloat64(toUInt64(0x7ff8000000000000))",
};

export function hashOf(row: Uint8Array): Uint8Array {
  return createHash("sha256").update(row).digest().subarray(0, HASH_BYTES);
}

/** {@link hashOf} in SQL. `values` has an expression for each of the target's stored columns. */
export function hashExpression({ columns }: Target, values: readonly string[]): string {
  const types = new Map(columns.map(({ id, type }) => [id, type]));
  const typed = storedColumnsOf(columns).map(({ id, sqlType }, index) =>
    `CAST(${withOneNaN(values[index], types.get(id))} AS ${sqlType})`
  );
  const row = typed.length > 0 ? `formatRow('RowBinary', ${typed.join(", ")})` : "''";
  return `CAST(substring(SHA256(${row}), 1, ${HASH_BYTES}) AS ${HASH_TYPE})`;
}

function withOneNaN(value: string, type: ColumnType | undefined): string {
  const nan = type && NANS[scalarNameOf(type)];
  if (!nan) return value;
  return type.isArray
    ? `arrayMap(_float -> ${withOneNaN("_float", elementOf(type))}, ${value})`
    : `if(isNaN(${value}), ${nan}, ${value})`;
}
