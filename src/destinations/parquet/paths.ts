// The names of folders and files:
//
//   pg_database=shop/pg_schema=public/pg_table=orders/[pg_partition=orders_2026/]POSITION.parquet
//
// A file is named after the position of its last row, so names sort in the order of the log.

import { createHash } from "node:crypto";
import { isSameBytes } from "../../base/bytes.ts";
import type { TableText } from "../../decode/row_text.ts";

/** Readers turn these into columns, so no column of a file may have such a name. */
export const FOLDER_KEYS = ["pg_database", "pg_schema", "pg_table", "pg_partition"];

const FILE_NAME = /^([0-9A-F]{16}-[0-9A-F]{16}-[0-9A-F]{10})\.parquet$/;
/** A folder's name may have 255 bytes, and a whole key on S3 1,024. */
const MAX_VALUE_LENGTH = 192;
const HASH_DIGITS = 16;

export function databaseFolderOf(name: string): string {
  return `pg_database=${shortened(escaped(new TextEncoder().encode(name)))}`;
}

/** A table's folder within that of its database. */
export function tableFolderOf(table: TableText): string {
  const { shape } = table;
  const root = shape.ancestors.at(-1) ?? shape;
  const valueOf = (...names: Uint8Array[]): string =>
    shortened(names.map((name) => escaped(table.convert(name))).join("."));
  const folder = `pg_schema=${valueOf(root.schema)}/pg_table=${valueOf(root.name)}`;
  if (root === shape) return folder;
  const names = isSameBytes(shape.schema, root.schema) ? [shape.name] : [shape.schema, shape.name];
  return `${folder}/pg_partition=${valueOf(...names)}`;
}

export function fileNameOf(lastPosition: string): string {
  return `${lastPosition}.parquet`;
}

/** Undefined for a file that is not ours. */
export function lastPositionOf(fileName: string): string | undefined {
  return FILE_NAME.exec(fileName)?.[1];
}

/** Capitals are escaped too, since some file systems would take `"Order"` and `order` for one name. */
function escaped(name: Uint8Array): string {
  return String.fromCharCode(...name).replace(
    /[^a-z0-9_-]/g,
    (byte) => `%${byte.charCodeAt(0).toString(16).toUpperCase().padStart(2, "0")}`,
  );
}

function shortened(value: string): string {
  if (value.length <= MAX_VALUE_LENGTH) return value;
  // The last escapes are dropped with the character that they may be only a part of.
  const start = value.slice(0, MAX_VALUE_LENGTH - HASH_DIGITS - 1)
    .replace(/%\w?$/, "")
    .replace(/%[C-F]\w(%[89AB]\w)*$/, "");
  return `${start}~${createHash("sha256").update(value).digest("hex").slice(0, HASH_DIGITS)}`;
}
