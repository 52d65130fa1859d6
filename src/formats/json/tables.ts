// How a line names a table, and how a schema change describes one.

import { ByteWriter } from "../../base/byte_writer.ts";
import { bytesOfName, formatType } from "../../catalog/sql_names.ts";
import type { TableText } from "../../decode/row_text.ts";
import { keyColumnsOf, withIds } from "../../schema/columns.ts";
import { writeName } from "./strings.ts";

/** Appends `"schema":...,"table":...`. A partition has those of its root, and then its own. */
export function writeTableNames(text: TableText, out: ByteWriter): void {
  const root = text.shape.ancestors.at(-1);
  out.ascii('"schema":');
  writeName(root ? text.convert(root.schema) : text.schema, out);
  out.ascii(',"table":');
  writeName(root ? text.convert(root.name) : text.name, out);
  if (!root) return;
  out.ascii(',"partition_schema":');
  writeName(text.schema, out);
  out.ascii(',"partition":');
  writeName(text.name, out);
}

/** The JSON of a table's names, columns and key. */
export function describeTable(text: TableText): Uint8Array {
  const { shape, major } = text;
  const out = new ByteWriter(256);
  out.ascii("{");
  writeTableNames(text, out);
  out.ascii(',"columns":[');
  for (const [index, column] of withIds(shape.columns).entries()) {
    out.ascii(`${index > 0 ? "," : ""}{"id":${column.id},"name":`);
    writeName(text.convert(column.name), out);
    out.ascii(',"type":');
    writeName(text.convert(bytesOfName(formatType(column.type!, column.typeModifier, major))), out);
    out.ascii(`,"nullable":${!column.notNull}}`);
  }
  out.ascii('],"key":[');
  for (const [index, column] of keyColumnsOf(shape).entries()) {
    if (index > 0) out.ascii(",");
    writeName(text.convert(shape.columns[column].name), out);
  }
  out.ascii("]}");
  return out.written();
}
