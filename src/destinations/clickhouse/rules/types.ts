// The types that a rule can give a column.

import { type ColumnType, isFloat, isTime, rangeOf, scalarNameOf, TEXT } from "../types.ts";

/** A type as a rule has it. Whether it is Nullable follows the source. */
export interface TypeChoice {
  /** As `scalarNameOf` would give it. */
  readonly name: string;
  readonly isArray: boolean;
  readonly isCompact: boolean;
}

export const KNOWN_TYPES = "String, LowCardinality(String), Int8 to Int128, UInt8 to UInt128, " +
  "Float32, Float64, Decimal(P, S), Date, Date32, DateTime or DateTime64(N) in UTC, Bool, UUID, " +
  "or an Array of one of those";

const DECIMAL_PRECISIONS: Readonly<Record<string, number>> = { 32: 9, 64: 18, 128: 38, 256: 76 };

/** Undefined for a type that the sink cannot write. */
export function parseType(text: string): TypeChoice | undefined {
  let name = text.trim().replace(/\s*([(),])\s*/g, "$1");
  const unwrap = (wrapper: string): boolean => {
    const isWrapped = name.startsWith(`${wrapper}(`) && name.endsWith(")");
    if (isWrapped) name = name.slice(wrapper.length + 1, -1);
    return isWrapped;
  };
  const [isArray, isCompact] = ["Array", "LowCardinality", "Nullable"].map(unwrap);
  name = name
    .replace(/^Decimal(32|64|128|256)\(/, (_, bits) => `Decimal(${DECIMAL_PRECISIONS[bits]},`)
    .replace(/^Decimal\((\d+)\)$/, "Decimal($1,0)")
    .replace(/^DateTime$/, "DateTime('UTC')")
    .replace(/^DateTime64$/, "DateTime64(3)")
    .replace(/^DateTime64\((\d)\)$/, "DateTime64($1,'UTC')")
    .replace(",", ", ");
  const isKnown = name === "String" ||
    (!isCompact && (name === "Bool" || name === "UUID" || rangeOf(name) !== undefined));
  return isKnown ? { name, isArray, isCompact } : undefined;
}

/** A number can have any type for numbers, a time any for times, and all else can be text. */
export function chosenTypeOf(usual: ColumnType, choice: TypeChoice): ColumnType | undefined {
  const { name, isArray, isCompact } = choice;
  const compact = isCompact ? { isCompact } : {};
  if (isChosenType(usual, choice)) return { ...usual, ...compact };
  if (isArray && !usual.isArray) return undefined;
  if (name === "String") return { ...TEXT, ...isArray && { isArray }, chosen: name, ...compact };
  const family = rangeOf(name)?.family;
  const isNumber = usual.kind === "decimal" || usual.kind.includes("int") || isFloat(usual);
  const fits = family === "time" ? isTime(usual) : family !== undefined && isNumber;
  return fits && isArray === Boolean(usual.isArray) ? { ...usual, chosen: name } : undefined;
}

export function isChosenType(type: ColumnType, { name, isArray }: TypeChoice): boolean {
  return scalarNameOf(type) === name && Boolean(type.isArray) === isArray;
}
