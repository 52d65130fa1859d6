// Which ClickHouse type holds each of PostgreSQL's. See docs/reference/clickhouse.md.

import { UINT32, v } from "../../base/json.ts";
import type { Column, DataType } from "../../catalog/shape.ts";
import { type Kind, numericModifierOf, valueTypeOf } from "../../values/typed/types.ts";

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

/** Types are compared as JSON, so whatever makes one keeps its members in this order. */
export const COLUMN_TYPE = v.object({
  kind: v.picklist(Object.keys(KINDS) as (keyof typeof KINDS)[]),
  precision: v.optional(UINT32),
  scale: v.optional(UINT32),
  isArray: v.optional(v.boolean()),
  /** Set for a decimal that is narrower than its source. It does not keep trailing zeros. */
  isTrimmed: v.optional(v.boolean()),
  /** The scalar type that a rule has put in place of the usual one. */
  chosen: v.optional(v.pipe(
    v.string(),
    v.check((name) => name === "String" || rangeOf(name) !== undefined, "Expected a type"),
  )),
  /** Set for text that a rule has made `LowCardinality`. */
  isCompact: v.optional(v.boolean()),
});

/** A value type that ClickHouse has a counterpart of. The journal stores it. */
export type ColumnType = v.InferOutput<typeof COLUMN_TYPE>;

export const TEXT: ColumnType = { kind: "text" };

export const MAX_PRECISION = 76;
/** PostgreSQL's own quotients, such as `1 / 3.0`, have this many places. */
const UNCONSTRAINED_SCALE = 20;

/** Date32 and DateTime64 hold the years 1900 to 2299. These count from 1970. */
export const FIRST_DAY = -25_567;
export const END_DAY = 120_530;
export const SECONDS_PER_DAY = 86_400;

/** The values of a ClickHouse type for numbers or times. All but floats are stored as integers. */
export type Range =
  & { readonly bytes: number }
  & (
    | { readonly family: "float" }
    | {
      readonly family: "number" | "time";
      /** The decimal places of the number, or of the seconds. */
      readonly scale: number;
      /** Set if the integer counts days. */
      readonly isDate?: boolean;
      readonly min: bigint;
      readonly max: bigint;
    }
  );

export function columnTypeOf({ type, typeModifier }: Column): ColumnType {
  const own = valueTypeOf(type!, typeModifier);
  if (own.kind === "numeric") {
    const { isTrimmed, ...digits } = decimalFor(modifierOf(type!, typeModifier));
    const { isArray } = own;
    return { kind: "decimal", ...digits, ...isArray && { isArray }, ...isTrimmed && { isTrimmed } };
  }
  return own.kind in KINDS ? own as ColumnType : { ...own, kind: "text" };
}

/** The column's own modifier, or else that of the nearest domain that has one. */
function modifierOf(type: DataType, modifier: number): number {
  if (modifier >= 0) return modifier;
  if (type.kind === "array") return modifierOf(type.element, modifier);
  return type.kind === "domain" ? modifierOf(type.base, type.modifier ?? -1) : modifier;
}

function decimalFor(modifier: number): Pick<ColumnType, "precision" | "scale" | "isTrimmed"> {
  const declared = numericModifierOf(modifier);
  if (!declared) return { precision: MAX_PRECISION, scale: UNCONSTRAINED_SCALE, isTrimmed: true };
  const whole = Math.max(0, declared.precision - declared.scale);
  const scale = Math.max(0, declared.scale);
  if (whole + scale <= MAX_PRECISION) return { precision: whole + scale, scale };
  const room = Math.max(UNCONSTRAINED_SCALE, MAX_PRECISION - whole);
  return { precision: MAX_PRECISION, scale: Math.min(scale, room), isTrimmed: true };
}

export function elementOf(type: ColumnType): ColumnType {
  return { ...type, isArray: false };
}

/** The type of one value or element, with nothing round it. */
export function scalarNameOf({ kind, precision, scale, chosen }: ColumnType): string {
  return chosen ?? (kind === "decimal" ? `Decimal(${precision}, ${scale})` : KINDS[kind][0]);
}

/** An array cannot be Nullable, so for one the caller has to record NULL in another column. */
export function sqlTypeOf(type: ColumnType, isNullable = false): string {
  let name = scalarNameOf(type);
  if (isNullable || type.isArray) name = `Nullable(${name})`;
  if (type.isCompact) name = `LowCardinality(${name})`;
  return type.isArray ? `Array(${name})` : name;
}

export function isTime({ kind }: ColumnType): boolean {
  return kind === "date" || kind === "timestamp" || kind === "timestamptz";
}

export function isFloat({ kind }: ColumnType): boolean {
  return kind === "float32" || kind === "float64";
}

/** Whether the source can have a scalar that the type does not hold. */
export function isLimited(type: ColumnType): boolean {
  return type.kind === "decimal" || isTime(type) || (!!type.chosen && type.kind !== "text");
}

/** The same for whole values. An array holds neither a second dimension nor a lower bound. */
export function canBeUnfit(type: ColumnType): boolean {
  if (type.isArray) return true;
  if (!type.chosen || !type.kind.includes("int")) return isLimited(type);
  const [own, chosen] = [KINDS[type.kind][0], type.chosen].map((name) => rangeOf(name)!);
  if (own.family === "float" || chosen.family === "float") return true;
  const power = 10n ** BigInt(chosen.scale);
  return own.min * power < chosen.min || own.max * power > chosen.max;
}

/** Takes a name as {@link scalarNameOf} gives it. Undefined unless it is of numbers or times. */
export function rangeOf(name: string): Range | undefined {
  const integer = /^(U?)Int(8|16|32|64|128)$/.exec(name);
  if (integer) return { family: "number", scale: 0, ...bitsRange(Number(integer[2]), !integer[1]) };
  const decimal = /^Decimal\((\d+), (\d+)\)$/.exec(name);
  if (decimal) {
    const [precision, scale] = decimal.slice(1).map(Number);
    if (precision < 1 || precision > MAX_PRECISION || scale > precision) return undefined;
    const max = 10n ** BigInt(precision) - 1n;
    return { family: "number", scale, bytes: decimalBytes(precision), min: -max, max };
  }
  const time = /^DateTime64\((\d), 'UTC'\)$/.exec(name);
  if (time) {
    const scale = Number(time[1]);
    const perDay = BigInt(SECONDS_PER_DAY) * 10n ** BigInt(scale);
    const [last, { max }] = [BigInt(END_DAY) * perDay - 1n, bitsRange(64, true)];
    const min = BigInt(FIRST_DAY) * perDay;
    return { family: "time", scale, bytes: 8, min, max: last < max ? last : max };
  }
  switch (name) {
    case "DateTime('UTC')":
      return { family: "time", scale: 0, ...bitsRange(32, false) };
    case "Date":
      return { family: "time", scale: 0, isDate: true, ...bitsRange(16, false) };
    case "Date32": {
      const [min, max] = [BigInt(FIRST_DAY), BigInt(END_DAY - 1)];
      return { family: "time", scale: 0, isDate: true, bytes: 4, min, max };
    }
    case "Float32":
    case "Float64":
      return { family: "float", bytes: name === "Float32" ? 4 : 8 };
  }
  return undefined;
}

function bitsRange(bits: number, isSigned: boolean): { bytes: number; min: bigint; max: bigint } {
  const end = 1n << BigInt(isSigned ? bits - 1 : bits);
  return { bytes: bits / 8, min: isSigned ? -end : 0n, max: end - 1n };
}

export function decimalBytes(precision: number): number {
  return precision <= 9 ? 4 : precision <= 18 ? 8 : precision <= 38 ? 16 : 32;
}

/** The size in RowBinary of a zero, an empty string or an empty array. */
export function zeroBytes(type: ColumnType): number {
  return type.isArray ? 1 : rangeOf(scalarNameOf(type))?.bytes ?? KINDS[type.kind][1];
}
