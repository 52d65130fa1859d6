// Constants in ClickHouse's SQL, for the value that rows older than a column have in it.

import { ByteWriter } from "../../base/byte_writer.ts";
import { forEachElement, type IntegerRange, nearestFinder, nearestWriter } from "./nearest.ts";
import { quoteText } from "./quote.ts";
import type { ColumnParts } from "./target.ts";
import { type ColumnType, elementOf, rangeOf, scalarNameOf, SECONDS_PER_DAY } from "./types.ts";

/** What a column stores for the value that PostgreSQL prints as `text`. */
export function literalsOf(type: ColumnType, text: Uint8Array): ColumnParts {
  const isExact = nearestWriter(type)(text, new ByteWriter(64)) === "exact";
  return { value: literalOf(type, text), isNull: "false", exact: quoteText(isExact ? "" : text) };
}

function literalOf(type: ColumnType, text: Uint8Array): string {
  if (type.isArray) {
    const literals: string[] = [];
    forEachElement(text, (each) => literals.push(each ? literalOf(elementOf(type), each) : "NULL"));
    return `[${literals.join(", ")}]`;
  }
  const name = scalarNameOf(type);
  const range = rangeOf(name);
  if (range?.family === "float") {
    const out = new ByteWriter(64);
    nearestWriter(type)(text, out);
    // ClickHouse's own reading of a float is not always the nearest.
    return `reinterpretAs${name}(${quoteText(out.written())})`;
  }
  if (range) {
    const stored = nearestFinder(type, range)(text)!.value as bigint;
    return `CAST('${textOfInteger(stored, range)}' AS ${name})`;
  }
  switch (type.kind) {
    case "text":
      return quoteText(text);
    case "bytes":
      return `unhex(${quoteText(text.subarray(2))})`;
    case "bool":
      return text[0] === "t".charCodeAt(0) ? "true" : "false";
    default:
      return `CAST(${quoteText(text)} AS ${name})`;
  }
}

/** ClickHouse's text for the number or time that it stores as this integer. */
function textOfInteger(stored: bigint, { family, scale, isDate }: IntegerRange): string {
  const power = 10n ** BigInt(scale);
  const withPlaces = (whole: string, rest: bigint): string =>
    scale === 0 ? whole : `${whole}.${`${rest}`.padStart(scale, "0")}`;
  if (family === "number") {
    const [sign, size] = stored < 0n ? ["-", -stored] : ["", stored];
    return withPlaces(`${sign}${size / power}`, size % power);
  }
  const rest = (stored % power + power) % power;
  const seconds = Number((stored - rest) / power) * (isDate ? SECONDS_PER_DAY : 1);
  const [day, time] = new Date(seconds * 1000).toISOString().split(/[T.]/);
  return isDate ? day : withPlaces(`${day} ${time}`, rest);
}
