// The folder and the columns that a table's files have while it keeps one shape.

import { listOf, v } from "../../base/json.ts";
import type { Column, TableShape } from "../../catalog/shape.ts";
import type { TableText } from "../../decode/row_text.ts";
import { hasValues } from "../../schema/columns.ts";
import { SQL_ASCII, UTF8 } from "../../values/charsets.ts";
import { FOLDER_KEYS, tableFolderOf } from "./paths.ts";
import { canBeUnfit, FILE_TYPE, fileTypeOf, readTypeOf } from "./types.ts";

const FILE_COLUMN = v.object({ name: v.string(), type: FILE_TYPE });

/** All that it takes to turn spooled rows into a file. The spool stores it as JSON. */
export const FILE_HEAD = v.object({
  folder: v.string(),
  /** The table's own columns. */
  columns: listOf(FILE_COLUMN),
  /** The columns that name a row. Without any, a row is named by all its values. */
  key: listOf(v.string()),
});

export type FileColumn = v.InferOutput<typeof FILE_COLUMN>;
export type FileHead = v.InferOutput<typeof FILE_HEAD>;

/** The columns that `Stamp` writes. The spool relies on the position being first. */
const STAMP_COLUMNS: readonly FileColumn[] = [
  { name: "_position", type: { kind: "text" } },
  { name: "_time", type: { kind: "timestamptz" } },
  { name: "_xid", type: { kind: "int64" } },
  { name: "_op", type: { kind: "text" } },
];

const UNCHANGED_COLUMN: FileColumn = { name: "_unchanged", type: { kind: "text", isArray: true } };

/** The queries in docs/reference/parquet.md add the last names as columns. */
const RESERVED = [
  ...allColumnsOf({ columns: [] }).map(({ name }) => name),
  ...FOLDER_KEYS,
  ...["_file", "_folder", "_key", "_life", "_row"],
];

/** What a column of the source becomes. */
export interface Field {
  /** Its position in the shape. */
  readonly index: number;
  readonly value: FileColumn;
  /** The column after it, for the text of a value that does not fit. */
  readonly exact?: FileColumn;
}

export class Layout {
  /** In the order of the files' columns. */
  readonly fields: readonly Field[];
  readonly keyFields: readonly Field[];
  readonly head: FileHead;
  /** The head as JSON. Rows share a file only if they share this. */
  readonly signature: string;

  /** It needs no codec for the columns. */
  constructor(table: TableText) {
    const key = keyOf(table.shape);
    this.fields = fieldsOf(table);
    this.keyFields = this.fields.filter(({ index }) => key.includes(index));
    this.head = {
      folder: tableFolderOf(table),
      columns: this.fields.flatMap(columnsOf),
      key: this.keyFields.flatMap(columnsOf).map(({ name }) => name),
    };
    this.signature = JSON.stringify(this.head);
  }
}

/** A file's columns, in the order of its spooled rows. */
export function allColumnsOf({ columns }: Pick<FileHead, "columns">): FileColumn[] {
  return [...STAMP_COLUMNS, ...columns, UNCHANGED_COLUMN];
}

export function columnsOf({ value, exact }: Field): FileColumn[] {
  return exact ? [value, exact] : [value];
}

/** A table with no replica identity has whole old rows, and so its primary key will do. */
function keyOf({ identityColumns, primaryKey, isKeyDeferrable }: TableShape): readonly number[] {
  if (identityColumns.length > 0) return identityColumns;
  return isKeyDeferrable ? [] : primaryKey;
}

function fieldsOf(table: TableText): Field[] {
  const { encoding, columns, rootColumns } = table.shape;
  const isUtf8 = encoding === UTF8 || (encoding !== SQL_ASCII && !table.options.rawEncoding);
  const decoder = new TextDecoder("utf-8", { ignoreBOM: true });
  const nameOf = ({ name }: Column): string => decoder.decode(table.convert(name));
  // Most readers ignore case. An earlier column keeps its name when a later one is added.
  const taken = new Set(RESERVED);
  const unique = (wanted: string): string => {
    if (taken.has(wanted.toLowerCase())) return unique(`${wanted}_`);
    taken.add(wanted.toLowerCase());
    return wanted;
  };
  const indexes = new Map(columns.map((column, index) => [column.name.join(), index]));
  // A partition's columns go in the order of its root's.
  return (rootColumns ?? columns).flatMap((each) => {
    const index = indexes.get(each.name.join());
    if (index === undefined || !hasValues(columns[index])) return [];
    const type = fileTypeOf(readTypeOf(columns[index]), isUtf8);
    const value = { name: unique(nameOf(each)), type };
    if (!canBeUnfit(type)) return { index, value };
    const text = fileTypeOf({ kind: "text" }, isUtf8 || !type.isArray);
    return { index, value, exact: { name: unique(`_exact_${value.name}`), type: text } };
  });
}
