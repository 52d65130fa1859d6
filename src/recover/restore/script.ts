// Writes the psql script that creates the tables and fills them, in the database's encoding.

import type { TableShape } from "../../catalog/shape.ts";
import { formatType, nameOfBytes, qualifyName, quoteName } from "../../catalog/sql_names.ts";
import { CHARSETS } from "../../values/charsets.ts";
import { COPY_TEXT } from "../copy_text.ts";
import type { Write } from "../undo/lost_rows.ts";
import type { RestoredTables } from "./restored_tables.ts";
import { RowLines } from "./row_lines.ts";

export async function writeScript(restored: RestoredTables, write: Write): Promise<void> {
  const { database, mirror: { cluster: { major } } } = restored.recovery;
  const lines = new RowLines(COPY_TEXT, write);
  const { out } = lines;
  const quoted = (name: Uint8Array): string => quoteName(nameOfBytes(name), major);
  const nameOf = ({ schema, name }: TableShape): string =>
    qualifyName(nameOfBytes(schema), nameOfBytes(name), major);
  out.ascii(`\\set ON_ERROR_STOP on\nBEGIN;\n`);
  out.ascii(`SET LOCAL client_encoding = '${CHARSETS[database.encoding].name}';\n`);
  for (const table of restored.heaps) {
    const text = restored.textOf(table);
    const columns = text.columns.map(({ column: { name, type, typeModifier } }) =>
      `  ${quoted(name)} ${formatType(type!, typeModifier, major)}`
    );
    out.ascii(`CREATE TABLE ${nameOf(table)} (\n${columns.join(",\n")}\n);\n`);
    out.ascii(`COPY ${nameOf(table)} FROM stdin;\n`);
    for await (const entries of restored.rows(table)) lines.add(entries, text, text.columns);
    out.ascii("\\.\n");
  }
  out.ascii("COMMIT;\n");
  lines.flush();
}
