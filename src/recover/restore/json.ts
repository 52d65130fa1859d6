// Tables as lines of JSON, with rows spelt as `changes --format json` and `undo` spell them.

import { ByteWriter } from "../../base/byte_writer.ts";
import { freeIfLarge } from "../../base/large.ts";
import type { TableShape } from "../../catalog/shape.ts";
import { EntryCursor } from "../../decode/entry.ts";
import { Presence, type RowText } from "../../decode/row_text.ts";
import { Snippet } from "../../formats/format.ts";
import { jsonColumn, JsonRowWriter } from "../../formats/json/row_writer.ts";
import { writeName } from "../../formats/json/strings.ts";
import { ValueText } from "../../formats/json/value_text.ts";
import { printBytea } from "../../values/strings.ts";
import { flushIfFull, type Write } from "../undo/lost_rows.ts";
import type { RestoredTables } from "./restored_tables.ts";

export async function writeJson(restored: RestoredTables, write: Write): Promise<void> {
  const [out, printed] = [new ByteWriter(), new ByteWriter()];
  const [cursor, value, rows] = [new EntryCursor(), new ValueText(), new JsonRowWriter()];
  rows.redirect(out, (pieces) => {
    for (const piece of pieces) {
      out.append(piece);
      flushIfFull(out, write);
    }
  });
  /** The large texts of the present line, which needs them until it ends. */
  const owned: Uint8Array[] = [];
  for (const table of restored.heaps) {
    const text = restored.textOf(table);
    const head = headOf(table, text);
    const columns = text.columns.map(({ name, column }) => jsonColumn(name, column.type!));
    const writeValue = (index: number): void => {
      const column = text.columns[index];
      if (text.presence(column) === Presence.null) return rows.writeNull(columns[index]);
      if (!text.isLarge(column)) {
        printed.length = 0;
        text.print(column, printed);
        return rows.writeValue(
          columns[index],
          value.open(printed.bytes, printed.view, 0, printed.length),
        );
      }
      if (column.print === printBytea) return rows.writeBytea(columns[index], text.pieces(column));
      const large = text.largeText(column);
      if (large.isOwned) owned.push(large.text);
      rows.writeValue(columns[index], value.of(large.text));
    };
    for await (const entries of restored.rows(table)) {
      for (cursor.open(entries.bytes, entries.view, entries.length); cursor.next();) {
        text.open(cursor, false);
        head.writeTo(out);
        rows.beginRow("row");
        for (let index = 0; index < columns.length; index++) writeValue(index);
        rows.endRow();
        rows.endLine();
        while (owned.length > 0) freeIfLarge(owned.pop()!);
        flushIfFull(out, write);
      }
    }
  }
  write(out.written());
}

/** A partition goes by its root's name, and has its own beside that. */
function headOf(table: TableShape, text: RowText): Snippet {
  const root = table.ancestors.at(-1);
  return Snippet.of((out) => {
    const member = (opening: string, name: Uint8Array): void => {
      out.ascii(opening);
      writeName(text.convert(name), out);
    };
    member('{"schema":', (root ?? table).schema);
    member(',"table":', (root ?? table).name);
    if (!root) return;
    member(',"partition":{"schema":', table.schema);
    member(',"table":', table.name);
    out.ascii("}");
  });
}
