// The rows that were deleted or overwritten, as CSV or as lines of JSON, in UTF-8.

import { ByteWriter } from "../../base/byte_writer.ts";
import { isSameBytes } from "../../base/bytes.ts";
import { usageError } from "../../base/errors.ts";
import { labelOf } from "../../decode/row_text.ts";
import { Snippet } from "../../formats/format.ts";
import { jsonColumn, JsonRowWriter } from "../../formats/json/row_writer.ts";
import { writeName } from "../../formats/json/strings.ts";
import { nameForMessage } from "../../values/encoding.ts";
import { appendField, COPY_CSV, unescapeField } from "../copy_text.ts";
import { listOf, type Plan } from "./plan.ts";
import { fieldsOf, isNull, isUnknown, type RowChange } from "./row_log.ts";
import type { TableRows } from "./table_rows.ts";

const COMMA = 0x2c;
const LINE_FEED = 0x0a;
const FLUSH_BYTES = 256 * 1024;

const encoder = new TextEncoder();

export type Write = (bytes: Uint8Array) => void;

/** Passes a writer's bytes on once there are enough of them. */
export function flushIfFull(out: ByteWriter, write: Write): void {
  if (out.length < FLUSH_BYTES) return;
  write(out.written());
  out.length = 0;
}

export function tablesWithLostRows({ tables }: Plan): TableRows[] {
  return tables.filter(({ rows }) => rows.counts.delete < rows.count);
}

/** As `COPY ... (FORMAT csv, HEADER)` reads it. */
export function writeCsv(plan: Plan, write: Write): void {
  const tables = tablesWithLostRows(plan);
  if (tables.length > 1) {
    const labels = tables.map(({ target }) => labelOf(target.table));
    throw usageError(
      `A CSV file holds one table, but rows were lost from ${listOf(labels)}`,
      "Run once for each with --table, or pass --format json",
    );
  }
  const out = new ByteWriter();
  const line = (fields: readonly Uint8Array[], writeField: (field: Uint8Array) => void): void => {
    for (const [column, field] of fields.entries()) {
      if (column > 0) out.byte(COMMA);
      writeField(field);
    }
    out.byte(LINE_FEED);
    flushIfFull(out, write);
  };
  const writeValue = (field: Uint8Array): void => {
    if (!isNull(field)) appendField(COPY_CSV, unescapeField(field), out);
  };
  for (const table of tables) {
    requireNoneLostInUnknown(table);
    const isKnown = (_: unknown, column: number): boolean => !table.rows.unknownColumns.has(column);
    const names = namesOf(table).filter(isKnown).map((name) => encoder.encode(name));
    line(names, (name) => appendField(COPY_CSV, name, out));
    forEachLostRow(table, ({ old }) => line(fieldsOf(old!).filter(isKnown), writeValue));
  }
  write(out.written());
}

/** The columns in which the WAL lacks a value of some row. */
export function unknownNamesOf(table: TableRows): string[] {
  return namesOf(table).filter((_, column) => table.rows.unknownColumns.has(column));
}

/** CSV has no way to say that a value is unknown. Its column can be left out only if it lost nothing. */
function requireNoneLostInUnknown(table: TableRows): void {
  const columns = [...table.rows.unknownColumns];
  if (columns.length === 0) return;
  forEachLostRow(table, (change) => {
    const [old, fresh] = [fieldsOf(change.old!), change.new && fieldsOf(change.new)];
    const lost = columns.find((column) =>
      !isUnknown(old[column]) && !(fresh && isSameBytes(old[column], fresh[column]))
    );
    if (lost === undefined) return;
    throw usageError(
      `The WAL has column ${namesOf(table)[lost]} of ${labelOf(table.target.table)} for only ` +
        "some of the lost rows, and CSV cannot say that a value is unknown",
      "Pass --format json",
    );
  });
}

/** Rows are spelt as in `--format json` of `changes`. */
export function writeJson(plan: Plan, write: Write): void {
  const out = new ByteWriter();
  const rows = new JsonRowWriter(out);
  for (const each of tablesWithLostRows(plan)) {
    const { table, columns: stored, printers } = each.target;
    const { inUtf8 } = [...printers.values()][0];
    const columns = stored.map(({ name }, index) => {
      const types = [...printers.values()].flatMap((printer) => printer.typeAt(index) ?? []);
      return jsonColumn(inUtf8(name), ...types);
    });
    const head = Snippet.of((head) => {
      head.ascii('{"schema":');
      writeName(inUtf8(table.schema), head);
      head.ascii(',"table":');
      writeName(inUtf8(table.name), head);
    });
    forEachLostRow(each, (change) => {
      const texts = fieldsOf(change.old!).map(textOfField);
      const unchanged = columns.filter((_, index) => texts[index] === undefined);
      head.writeTo(out);
      out.ascii(change.new ? ',"action":"update"' : ',"action":"delete"');
      rows.writeRow("row", columns, texts);
      if (unchanged.length > 0) rows.writeUnchanged(unchanged);
      rows.endLine();
      flushIfFull(out, write);
    });
  }
  write(out.written());
}

/** Null for NULL, and undefined for a value that the WAL lacks. */
function textOfField(field: Uint8Array): Uint8Array | null | undefined {
  if (isUnknown(field)) return undefined;
  return isNull(field) ? null : unescapeField(field);
}

function forEachLostRow({ rows }: TableRows, visit: (change: RowChange) => void): void {
  rows.forEach((change) => {
    if (change.old && !(change.new && isSameBytes(change.old, change.new))) visit(change);
  });
}

function namesOf({ target: { columns, table } }: TableRows): string[] {
  return columns.map(({ name }) => nameForMessage(name, table.encoding));
}
