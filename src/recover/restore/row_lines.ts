// Writes stored rows as the lines of `COPY`, in its text format or as CSV.

import { ByteWriter } from "../../base/byte_writer.ts";
import { EntryCursor } from "../../decode/entry.ts";
import { Presence, type RowText, type TextColumn } from "../../decode/row_text.ts";
import { COPY_CSV, type Dialect } from "../copy_text.ts";
import { flushIfFull, type Write } from "../undo/lost_rows.ts";

const LINE_FEED = 0x0a;
const QUOTE = 0x22;

export class RowLines {
  /** What has not been passed on yet. Other text may be appended between two blocks of rows. */
  readonly out = new ByteWriter();
  readonly #cursor = new EntryCursor();

  constructor(readonly dialect: Dialect, readonly write: Write) {}

  /** @param entries A block of inserts of the table of `text`. */
  add(entries: ByteWriter, text: RowText, columns: readonly TextColumn[]): void {
    const { out, dialect } = this;
    const cursor = this.#cursor.open(entries.bytes, entries.view, entries.length);
    while (cursor.next()) {
      text.open(cursor, false);
      for (let index = 0; index < columns.length; index++) {
        const column = columns[index];
        if (index > 0) out.byte(dialect.delimiter);
        if (text.presence(column) === Presence.null) out.ascii(dialect.null);
        else if (text.isLarge(column)) this.#addLarge(text, column);
        else {
          const start = out.length;
          text.print(column, out);
          dialect.escape(out, start, column.isPlain);
        }
      }
      out.byte(LINE_FEED);
      flushIfFull(out, this.write);
    }
  }

  flush(): void {
    this.write(this.out.written());
    this.out.clear();
  }

  #addLarge(text: RowText, column: TextColumn): void {
    const { out, dialect } = this;
    const isQuoted = dialect === COPY_CSV;
    if (isQuoted) out.byte(QUOTE);
    for (const piece of text.pieces(column)) {
      dialect.appendPiece(piece, out);
      flushIfFull(out, this.write);
    }
    if (isQuoted) out.byte(QUOTE);
  }
}
