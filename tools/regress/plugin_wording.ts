// A change in test_decoding's words.

import type { TableShape } from "../../src/catalog/shape.ts";
import {
  bytesOfName,
  formatType,
  nameOfBytes,
  quoteName,
  TypeOid,
} from "../../src/catalog/sql_names.ts";
import type { Change } from "../../src/decode/change_batch.ts";
import { type RowValues, UNCHANGED } from "../../src/decode/row_values.ts";

const BARE_TYPES: readonly number[] = [
  TypeOid.int2,
  TypeOid.int4,
  TypeOid.int8,
  TypeOid.oid,
  TypeOid.float4,
  TypeOid.float8,
  TypeOid.numeric,
];

interface ColumnWords {
  readonly name: string;
  /** ` name[type]:` */
  readonly label: string;
  readonly typeOid: number;
}

const decoder = new TextDecoder("utf-8", { ignoreBOM: true });
const columnWords = new WeakMap<TableShape, ColumnWords[]>();

/**
 * The changes in one of the plugin's lines. It names all the tables of a TRUNCATE at once, with the
 * statement's options, where walsieve has a change for each table and no options.
 */
export function changesInPluginLine(line: string): string[] {
  if (/^(?:BEGIN|COMMIT)/.test(line)) return [];
  const tables = /^table ((?:"[^"]*"|[^":])*): TRUNCATE: [a-z_() -]*$/.exec(line)?.[1];
  return tables?.match(/(?:"[^"]*"|[^", ])+/g)?.map((name) => `table ${name}: TRUNCATE`) ?? [line];
}

/** A rewrite has no line. `xid` is 0 for a message outside any transaction. */
export function asTestDecoding(change: Change, xid: number, major: number): string[] {
  if (change.action === "rewrite") return [];
  if (change.action === "message") {
    const { prefix, content } = change;
    const head = `message: transactional: ${xid === 0 ? 0 : 1} prefix: ${prefix}`;
    return [`${head}, sz: ${content.length} content:${decoder.decode(content)}`];
  }
  const name = `${quoteName(change.schema, major)}.${quoteName(change.table, major)}`;
  const head = `table ${name}: ${change.action.toUpperCase()}`;
  const row = (values: RowValues, skipsNulls = false): string =>
    wordsFor(change.shape, major).map(({ name, label, typeOid }) => {
      // The plugin shows a virtual column as NULL.
      const value = values.get(name) ?? null;
      return value === null && skipsNulls ? "" : label + literal(typeOid, value);
    }).join("");
  switch (change.action) {
    case "insert":
      return [`${head}:${row(change.row)}`];
    case "update": {
      const old = change.old ? ` old-key:${row(change.old, true)} new-tuple:` : "";
      return [`${head}:${old}${row(change.row)}`];
    }
    case "delete":
      return [`${head}:${change.old ? row(change.old, true) : " (no-tuple-data)"}`];
    default:
      return [head];
  }
}

function wordsFor(shape: TableShape, major: number): ColumnWords[] {
  const words = columnWords.get(shape) ?? shape.columns.flatMap(({ name, type }) => {
    if (!type) return [];
    const typeName = formatType(type, -1, major).replace(/^bpchar\b/, "character")
      .replace(/^"bit"/, "bit");
    const label = ` ${quoteName(nameOfBytes(name), major)}[${typeName}]:`;
    return {
      name: decoder.decode(name),
      label: decoder.decode(bytesOfName(label)),
      typeOid: type.oid,
    };
  });
  columnWords.set(shape, words);
  return words;
}

function literal(typeOid: number, value: string | null | typeof UNCHANGED): string {
  if (value === null) return "null";
  if (value === UNCHANGED) return "unchanged-toast-datum";
  if (BARE_TYPES.includes(typeOid)) return value;
  if (typeOid === TypeOid.bool) return String(value === "t");
  const isBits = typeOid === TypeOid.bit || typeOid === TypeOid.varbit;
  return `${isBits ? "B" : ""}'${value.replaceAll("'", "''")}'`;
}
