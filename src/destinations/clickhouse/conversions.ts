// SQL that takes the values which ClickHouse already holds from an old column to a new one.

import { bytesOfName } from "../../catalog/sql_names.ts";
import { renamedLabels } from "../../schema/columns.ts";
import { nearestExpression } from "./nearest_sql.ts";
import { quoteName, quoteText } from "./quote.ts";
import { type ColumnParts, storedColumnsOf, type TargetColumn } from "./target.ts";
import {
  type ColumnType,
  elementOf,
  isFloat,
  isLimited,
  isTime,
  rangeOf,
  scalarNameOf,
  sqlTypeOf,
} from "./types.ts";

/** The labels that `array_out` puts in quotes. Its white space is ASCII's only. */
const NEEDS_QUOTES = /^$|^null$|[{}",\\ \t-\r]/i;
/** An element of an array's text, or a character between elements. */
const ARRAY_TOKEN = String.raw`(?s)"(?:[^"\\]|\\.)*"|[^{},"]+|.`;

/** Undefined for a change that only the source can make, as by rewriting every row. */
export function conversionOf(old: TargetColumn, column: TargetColumn): ColumnParts | undefined {
  const [from, to] = [old.type, column.type];
  const parts = relabelledPartsOf(old, column);
  if (to.kind === "text" && !to.isArray) {
    const value = textOfParts(from, parts);
    const isFolded = from.isArray && old.isNullable && column.isNullable;
    if (value === undefined) return undefined;
    return { ...parts, value: isFolded ? `if(${parts.isNull}, NULL, ${value})` : value };
  }
  const value = castOf(from, to, parts.value);
  if (value !== undefined) {
    return { ...parts, value, exact: old.exactName ? withZoneOf(from, to, parts.exact) : "''" };
  }
  // With another form, the source has converted the values in a way of its own.
  const range = old.form === column.form ? rangeOf(scalarNameOf(to)) : undefined;
  if (!range || range.family === "float" || isFloat(to) || from.isArray || to.isArray) {
    return undefined;
  }
  const known = textOfParts(from, parts);
  if (known === undefined) return undefined;
  const text = `CAST(ifNull(${known}, '') AS String)`;
  const nearest = nearestExpression(text, scalarNameOf(to), range);
  return {
    ...parts,
    value: old.isNullable ? `if(${parts.value} IS NULL, NULL, ${nearest.value})` : nearest.value,
    exact: `if(${nearest.isExact}, '', ${text})`,
  };
}

/** Whether ClickHouse's own cast is all that a column's values need. */
export function keepsValues(old: TargetColumn, column: TargetColumn): boolean {
  const changesTexts = old.exactName !== undefined && old.type.kind !== column.type.kind;
  return isWidening(old.type, column.type) && !changesTexts && renamesOf(old, column).length === 0;
}

/** Whether converting gives any text that is equal in value to the source's, but spelt in another way. */
export function respells({ type: from }: TargetColumn, { type: to }: TargetColumn): boolean {
  // ClickHouse has its own way with exponents, and a trimmed decimal has lost its trailing zeros.
  if (isFloat(from)) return to.kind === "text";
  return !!from.isTrimmed && from.scale! > 0 && !isWidening(from, to);
}

/** Whether its values are whole labels, and not text that has labels somewhere in it. */
export function holdsLabels({ form, type }: TargetColumn): boolean {
  return form === (type.isArray ? "enum[]" : "enum");
}

/**
 * SQL for PostgreSQL's text of a column, where that can be told. A float's exponent may be written in
 * another way, and a trimmed decimal lacks its trailing zeros. A NULL array gives `{}`.
 */
export function exactTextOf(column: TargetColumn): string | undefined {
  return textOfParts(column.type, partsOf(column));
}

/** Whether ClickHouse's own cast gives what PostgreSQL has after a change that rewrites no rows. */
function isWidening(from: ColumnType, to: ColumnType): boolean {
  if (Boolean(from.isArray) !== Boolean(to.isArray)) return false;
  const isAlike = from.kind === to.kind || (isTimestamp(from) && isTimestamp(to));
  if (!isAlike || scalarNameOf(from) === scalarNameOf(to)) return isAlike;
  if (from.kind !== "decimal" || from.chosen || to.chosen || from.isTrimmed) return false;
  const keepsPlaces = to.isTrimmed ? from.scale! <= to.scale! : from.scale === to.scale;
  return keepsPlaces && from.precision! - from.scale! <= to.precision! - to.scale!;
}

function isTimestamp(type: ColumnType): boolean {
  return isTime(type) && type.kind !== "date";
}

/** Converts a value in a way that leaves it as near to the source's as it was. */
function castOf(from: ColumnType, to: ColumnType, value: string): string | undefined {
  if (isWidening(from, to)) return value;
  if (from.isArray && to.isArray) {
    const each = castOf(elementOf(from), elementOf(to), "_each");
    return each && `arrayMap(_each -> ${each}, ${value})`;
  }
  if (to.kind === "text" && !to.isArray) return isLimited(from) ? undefined : textOf(from, value);
  const isWord = ({ kind, isArray, chosen }: ColumnType): boolean =>
    kind.endsWith("int32") && !isArray && !chosen;
  return isWord(from) && isWord(to) ? `to${sqlTypeOf(to)}(${value})` : undefined;
}

/** In UTC, PostgreSQL changes between `timestamp` and `timestamptz` without rewriting rows. */
function withZoneOf(from: ColumnType, to: ColumnType, text: string): string {
  if (from.kind === to.kind || !isTimestamp(from)) return text;
  if (to.kind === "timestamp") return `replaceAll(${text}, '+00', '')`;
  return `replaceRegexpAll(${text}, ' [0-9]+:[0-9:.]+', ${quoteText("\\0+00")})`;
}

function partsOf(column: TargetColumn): ColumnParts {
  const names = storedColumnsOf([column]).map(({ part, name }) => [part, quoteName(name)]);
  return { isNull: "false", exact: "''", ...Object.fromEntries(names) };
}

function renamesOf(old: TargetColumn, column: TargetColumn): string[][] {
  return holdsLabels(old) ? renamedLabels(old, column) : [];
}

/** The old column, with the labels that the new one has. */
function relabelledPartsOf(old: TargetColumn, column: TargetColumn): ColumnParts {
  const parts = partsOf(old);
  const renames = renamesOf(old, column);
  if (renames.length === 0) return parts;
  const replaced = (value: string, spell = (label: string): string => label): string => {
    const cases = renames.map((labels) => {
      const [from, to] = labels.map((label) => quoteText(bytesOfName(spell(label))));
      return `${value} = ${from}, ${to}`;
    });
    return `multiIf(${cases.join(", ")}, ${value})`;
  };
  if (!old.type.isArray) return { ...parts, value: replaced(parts.value) };
  const tokens = `extractAll(${parts.exact}, ${quoteText(ARRAY_TOKEN)})`;
  const exact = `arrayStringConcat(arrayMap(_label -> ${
    replaced("_label", asElement)
  }, ${tokens}))`;
  return {
    ...parts,
    value: `arrayMap(_label -> ${replaced("_label")}, ${parts.value})`,
    ...old.exactName && { exact },
  };
}

function asElement(label: string): string {
  return NEEDS_QUOTES.test(label) ? `"${label.replace(/["\\]/g, "\\$&")}"` : label;
}

function textOfParts(type: ColumnType, { value, exact }: ColumnParts): string | undefined {
  // A float that stands for another type, or the other way round, prints in a way of its own.
  if (type.chosen && (isFloat(type) || rangeOf(type.chosen)?.family === "float")) return undefined;
  const text = textOf(type, value);
  return exact === "''" ? text : `if(${exact} = '', ${text}, ${exact})`;
}

/** SQL for PostgreSQL's text of a value that its type holds exactly. */
function textOf(type: ColumnType, value: string): string {
  if (type.isArray) {
    const [slash, quote] = [quoteText("\\"), quoteText('"')];
    const escaped = `replaceAll(replaceAll(_text, ${slash}, ${quoteText("\\\\")}), ` +
      `${quote}, ${quoteText('\\"')})`;
    const needsQuotes = `match(_text, ${quoteText('^$|^(?i:null)$|[{}",\\\\\\s\\v]')})`;
    const quoted =
      `ifNull(if(${needsQuotes}, concat(${quote}, ${escaped}, ${quote}), _text), 'NULL')`;
    const texts = `arrayMap(_each -> ${textOf(elementOf(type), "_each")}, ${value})`;
    return `concat('{', arrayStringConcat(arrayMap(_text -> ${quoted}, ${texts}), ','), '}')`;
  }
  const text = `toString(${value})`;
  switch (type.kind) {
    case "text":
      return value;
    case "bytes":
      return `concat(${quoteText("\\x")}, lower(hex(${value})))`;
    case "bool":
      return `substring(${text}, 1, 1)`;
    case "decimal":
      return type.isTrimmed ? text : `toDecimalString(${value}, ${type.scale})`;
    case "float32":
    case "float64":
      return `replaceOne(replaceOne(${text}, 'nan', 'NaN'), 'inf', 'Infinity')`;
    case "date":
      return `substring(${text}, 1, 10)`;
    case "timestamp":
    case "timestamptz": {
      const whole = /^Date(32)?$/.test(scalarNameOf(type)) ? `concat(${text}, ' 00:00:00')` : text;
      const trimmed = `replaceRegexpOne(${whole}, '([.][0-9]*[1-9])0*$|[.]0*$', ${
        quoteText("\\1")
      })`;
      return type.kind === "timestamp" ? trimmed : `concat(${trimmed}, '+00')`;
    }
    default:
      return text;
  }
}
