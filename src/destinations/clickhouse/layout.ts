// Works out the columns that a target needs for a source table's shape.

import { Buffer } from "node:buffer";
import type { Column, DataType, TableShape } from "../../catalog/shape.ts";
import { nameOfBytes } from "../../catalog/sql_names.ts";
import type { Texts } from "../../decode/change_batch.ts";
import { EntryCursor } from "../../decode/entry.ts";
import { RowText } from "../../decode/row_text.ts";
import { ByteWriter } from "../../base/byte_writer.ts";
import { nameForMessage } from "../../values/encoding.ts";
import { textFormOf, withIds } from "../../schema/columns.ts";
import { valueTypeOf, withoutDomains } from "../../values/typed/types.ts";
import { viewOf } from "../../base/bytes.ts";
import type { Choices } from "./choices.ts";
import { conversionOf } from "./conversions.ts";
import { freeName, VIRTUAL_COLUMNS } from "./names.ts";
import { bindingOf } from "./rules/binding.ts";
import { withRule } from "./rules/placement.ts";
import { Probes } from "./rules/probes.ts";
import { chosenTypeOf, parseType, type TypeChoice } from "./rules/types.ts";
import { exactNameOf, flagNameOf, idsOf, Meta, type Target, type TargetColumn } from "./target.ts";
import { canBeUnfit, type ColumnType, columnTypeOf, scalarNameOf, TEXT } from "./types.ts";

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
  readonly probes: Probes = new Probes();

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
    const ruled = this.#typeChoicesOf(shape, old);
    const columns = withIds(shape.rootColumns ?? shape.columns).map((column) => {
      const { id } = column;
      const was = old?.columns.find((each) => each.id === id);
      const isKey = key.includes(id);
      const name = nameForMessage(column.name, shape.encoding);
      const form = textFormOf(column.type!, decodeLabel);
      const isNullable = !isKey && (isLog || !column.notNull || (was?.isNullable ?? false));
      const choice = ruled.get(id);
      const type = (choice && chosenTypeOf(columnTypeOf(column), choice)) ??
        usualTypeOf(column, was?.form === form.form ? was.type : undefined);
      const typed = { id, name, type, isNullable, ...form };
      // ClickHouse takes arrays named `a.b` and `a.c` for one nested table, whose lengths must agree.
      const mayBeArray = !isKey && !name.includes(".");
      // A log keeps the rows from before a rewrite, so its column must hold both types.
      const isText = (was?.isText && (isLog || !choice)) ||
        this.choices.isText(shape, column.name) ||
        (type.isArray && !mayBeArray) || (isLog && was && !conversionOf(was, typed));
      if (isText) {
        const text = { ...TEXT, ...choice?.isCompact && { isCompact: true } };
        return { id, name, type: text, isNullable, isText, ...form };
      }
      const isOld = was && !was.exactName && scalarNameOf(was.type) === scalarNameOf(type) &&
        was.type.isArray === type.isArray;
      return isOld ? typed : withExactText(typed);
    });
    return withFreeNames(columns);
  }

  /** Gives a target that has the columns for `shape` the rest of what its rule asks for. */
  withRule(target: Target, shape: TableShape, old?: Target): Target {
    return withRule(target, shape, old, this);
  }

  /** The text of the value that rows older than the column have in it, as an `Origin` gives it. */
  defaultOf(shape: TableShape, target: TargetColumn): string | undefined {
    const column = shape.columns[idsOf(shape).indexOf(target.id)];
    if (!column?.missingValue || column.isText) return undefined;
    const text = new RowText({ ...shape, columns: [column] }, this.texts.major, this.texts.options);
    const cursor = new EntryCursor().open(OLDEST_TUPLE, viewOf(OLDEST_TUPLE), 0);
    cursor.oldStart = cursor.oldEnd = OLDEST_TUPLE.length;
    const out = new ByteWriter(64);
    text.open(cursor, false);
    text.print(text.columns[0], out);
    return Buffer.from(out.written()).toString("latin1");
  }

  /** By the ids of their columns, the types that the table's rule has. */
  #typeChoicesOf(shape: TableShape, old: Target | undefined): Map<number | undefined, TypeChoice> {
    const rule = this.choices.rules.of(shape);
    if (!rule?.types) return new Map();
    const ids = bindingOf(rule, shape, old);
    return new Map(
      Object.entries(rule.types).map(([name, text]) => [ids.get(name), parseType(text)!]),
    );
  }
}

/** Version 0.1.0 kept as text any `numeric` that its own modifier did not make a decimal. */
function usualTypeOf(column: Column, was: ColumnType | undefined): ColumnType {
  const { kind, isArray } = valueTypeOf(column.type!, column.typeModifier);
  const staysText = kind === "numeric" && was?.kind === "text" && !was.chosen;
  return staysText ? { ...TEXT, ...isArray && { isArray } } : columnTypeOf(column);
}

/** Gives these columns, or else all, a place for the text of values that do not fit. */
export function withExactTexts(
  columns: readonly TargetColumn[],
  ids?: readonly number[],
): TargetColumn[] {
  return withFreeNames(
    columns.map((column) => ids?.includes(column.id) ?? true ? withExactText(column) : column),
  );
}

function withExactText(column: TargetColumn): TargetColumn {
  return canBeUnfit(column.type) ? { ...column, exactName: exactNameOf(column.name) } : column;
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
  return columns.map(({ flagName: _, exactName, ...column }) => {
    const name = used.has(column.name) ? take(column.name) : column.name;
    used.add(name);
    const flagName = column.type.isArray && column.isNullable ? take(flagNameOf(name)) : undefined;
    return {
      ...column,
      name,
      ...flagName && flagName !== flagNameOf(name) && { flagName },
      ...exactName && { exactName: take(exactNameOf(name)) },
    };
  });
}
