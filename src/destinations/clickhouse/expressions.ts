// SQL for values that ClickHouse has to work out itself: defaults, and rows that it already holds.

import { viewOf } from "../../base/bytes.ts";
import { arrayReader } from "../../values/typed/array_text.ts";
import { textReader } from "../../values/typed/reader.ts";
import { quoteText } from "./quote.ts";
import { RowBinaryWriter } from "./row_binary.ts";
import { type ColumnType, elementOf, sqlTypeOf } from "./types.ts";

/** A constant with the value that PostgreSQL prints as `text`, or undefined if that does not fit. */
export function literalOf(type: ColumnType, text: Uint8Array): string | undefined {
  const writer = new RowBinaryWriter();
  const { out } = writer;
  if (!textReader(type, writer)(text, viewOf(text), 0, text.length) || !writer.fits) {
    return undefined;
  }
  if (type.isArray) return arrayLiteralOf(elementOf(type), text);
  switch (type.kind) {
    case "text":
      return quoteText(text);
    case "bytes":
      return `unhex(${quoteText(text.subarray(2))})`;
    case "bool":
      return out.bytes[0] ? "true" : "false";
    case "float32":
    case "float64":
      // ClickHouse's own reading of a float is not always the nearest.
      return `reinterpretAs${sqlTypeOf(type)}(${quoteText(out.written())})`;
    default: {
      const plain = new TextDecoder().decode(text).replace(/\+00$/, "");
      return `CAST(${quoteText(plain)} AS ${sqlTypeOf(type)})`;
    }
  }
}

/** The array must fit its type. */
function arrayLiteralOf(element: ColumnType, text: Uint8Array): string {
  const literals: string[] = [];
  const beginElement = (isNull: boolean): void => void (isNull && literals.push("NULL"));
  const read = arrayReader(
    { beginArray() {}, beginElement, endArray() {} },
    (bytes, _, at, end) => {
      literals.push(literalOf(element, bytes.slice(at, end))!);
      return true;
    },
  );
  read(text, viewOf(text), 0, text.length);
  return `[${literals.join(", ")}]`;
}

/** Whether ClickHouse's own cast gives what PostgreSQL has after a change that rewrites no rows. */
export function isWidening(from: ColumnType, to: ColumnType): boolean {
  if (Boolean(from.isArray) !== Boolean(to.isArray)) return false;
  if (from.kind === "decimal" && to.kind === "decimal") {
    return from.scale === to.scale && from.precision! <= to.precision!;
  }
  const isTime = ({ kind }: ColumnType): boolean => kind === "timestamp" || kind === "timestamptz";
  return from.kind === to.kind || (isTime(from) && isTime(to));
}

/** SQL that converts `value`. Undefined for a change that PostgreSQL makes only by rewriting every row. */
export function conversionOf(from: ColumnType, to: ColumnType, value: string): string | undefined {
  if (isWidening(from, to)) return value;
  if (to.kind === "text" && !to.isArray) return textOf(from, value);
  if (from.isArray && to.isArray) {
    const each = conversionOf(elementOf(from), elementOf(to), "_each");
    return each && `arrayMap(_each -> ${each}, ${value})`;
  }
  const isWord = ({ kind, isArray }: ColumnType): boolean => kind.endsWith("int32") && !isArray;
  return isWord(from) && isWord(to) ? `to${sqlTypeOf(to)}(${value})` : undefined;
}

/** SQL for PostgreSQL's text of `value`. A float's exponent may be written in another way. */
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
      return `toDecimalString(${value}, ${type.scale})`;
    case "float32":
    case "float64":
      return `replaceOne(replaceOne(${text}, 'nan', 'NaN'), 'inf', 'Infinity')`;
    case "timestamp":
    case "timestamptz": {
      const trimmed = `replaceRegexpOne(${text}, '[.]?0{1,6}$', '')`;
      return type.kind === "timestamp" ? trimmed : `concat(${trimmed}, '+00')`;
    }
    default:
      return text;
  }
}

/** SQL that replaces labels. Each rename is a pair of literals, the old label first. */
export function relabelled(
  { isArray }: ColumnType,
  renames: readonly string[][],
  value: string,
): string {
  const each = isArray ? "_label" : value;
  const cases = renames.map(([old, current]) => `${each} = ${old}, ${current}`).join(", ");
  const label = `multiIf(${cases}, ${each})`;
  return isArray ? `arrayMap(_label -> ${label}, ${value})` : label;
}
