// Works out the columns that a target needs for a source table's shape.

import type { DataType, TableShape } from "../../catalog/shape.ts";
import { nameOfBytes } from "../../catalog/sql_names.ts";
import type { Texts } from "../../decode/change_batch.ts";
import { EntryCursor } from "../../decode/entry.ts";
import { RowText } from "../../decode/row_text.ts";
import { ByteWriter } from "../../base/byte_writer.ts";
import { nameForMessage } from "../../values/encoding.ts";
import { textFormOf, withIds } from "../../schema/columns.ts";
import { withoutDomains } from "../../values/typed/types.ts";
import { viewOf } from "../../base/bytes.ts";
import type { Choices } from "./choices.ts";
import { unfitValue } from "./encoder.ts";
import { conversionOf, literalOf } from "./expressions.ts";
import { freeName, VIRTUAL_COLUMNS } from "./names.ts";
import { flagNameOf, idsOf, Meta, type Target, type TargetColumn } from "./target.ts";
import { columnTypeOf, TEXT } from "./types.ts";

/** A tuple with no attributes, in which each column has the value that old rows have. */
const OLDEST_TUPLE = Uint8Array.of(0, 0, 0, 0, 24, 0);

/** The shape that a row was written in, but with its enums' labels as they are in a later one. */
export function withLabelsOf(latest: TableShape, written: TableShape): TableShape {
  if (latest === written) return written;
  const isEnum = (type: DataType): boolean => {
    const base = withoutDomains(type);
    return base.kind === "array" ? isEnum(base.element) : base.kind === "enum";
  };
  const columns = written.columns.map((column, index) => {
    const type = latest.columns[index]?.type;
    return type && type.oid === column.type?.oid && isEnum(type) ? { ...column, type } : column;
  });
  return { ...written, columns };
}

export class Layouts {
  constructor(readonly choices: Choices, readonly texts: Texts) {}

  /** A column that was Nullable or text stays so, which spares rewriting the rows that it has. */
  columnsOf(
    shape: TableShape,
    key: readonly number[],
    isLog: boolean,
    old?: Target,
  ): TargetColumn[] {
    const decodeLabel = (label: Uint8Array): string =>
      nameOfBytes(this.texts.names(shape).convert(label));
    const columns = withIds(shape.rootColumns ?? shape.columns).map((column) => {
      const { id } = column;
      const was = old?.columns.find((each) => each.id === id);
      const isKey = key.includes(id);
      const type = columnTypeOf(column);
      const name = nameForMessage(column.name, shape.encoding);
      // ClickHouse takes arrays named `a.b` and `a.c` for one nested table, whose lengths must agree.
      const mayBeArray = !isKey && !name.includes(".");
      // A log keeps the rows from before a rewrite, so its column must hold both types.
      const isText = was?.isText || this.choices.isText(shape, column.name) ||
        (type.isArray && !mayBeArray) || (isLog && was && !conversionOf(was.type, type, "value"));
      return {
        id,
        name,
        type: isText ? TEXT : type,
        isNullable: !isKey && (isLog || !column.notNull || (was?.isNullable ?? false)),
        ...isText && { isText },
        ...textFormOf(column.type!, decodeLabel),
      };
    });
    return withFreeNames(columns);
  }

  /** A literal for the value that rows older than the column have in it. Undefined for NULL. */
  defaultOf(shape: TableShape, target: TargetColumn): string | undefined {
    const column = shape.columns[idsOf(shape).indexOf(target.id)];
    if (!column?.missingValue || column.isText) return undefined;
    const text = new RowText({ ...shape, columns: [column] }, this.texts.major, this.texts.options);
    const cursor = new EntryCursor().open(OLDEST_TUPLE, viewOf(OLDEST_TUPLE), 0);
    cursor.oldStart = cursor.oldEnd = OLDEST_TUPLE.length;
    const out = new ByteWriter(64);
    text.open(cursor, false);
    text.print(text.columns[0], out);
    const literal = literalOf(target.type, out.written());
    if (literal === undefined) throw unfitValue(shape, target, out.written());
    return literal;
  }
}

/** A column whose name ClickHouse or the sink needs gets underscores after it, until that is free. */
export function withFreeNames(columns: readonly TargetColumn[]): TargetColumn[] {
  const used = new Set<string>([...Object.values(Meta), ...VIRTUAL_COLUMNS]);
  const taken = new Set([...used, ...columns.map(({ name }) => name)]);
  const take = (wanted: string): string => {
    const name = freeName(wanted, taken);
    taken.add(name);
    return name;
  };
  return columns.map((column) => {
    const name = used.has(column.name) ? take(column.name) : column.name;
    used.add(name);
    if (!column.type.isArray || !column.isNullable) return { ...column, name };
    const flagName = take(flagNameOf(name));
    return { ...column, name, ...flagName !== flagNameOf(name) && { flagName } };
  });
}
