// A target is a table that rows are written for. The partitions of a table share their root's target, so
// that a row can move between them. Tables are followed by OID and columns by number, and both are named
// as they are at the end of the WAL.

import { isSameBytes } from "../../base/bytes.ts";
import { withUsualMoney } from "../../catalog/monetary.ts";
import type { Column, NamedTable, TableShape } from "../../catalog/shape.ts";
import { bytesOfName, nameOfBytes } from "../../catalog/sql_names.ts";
import { RowText, type TextOptions } from "../../decode/row_text.ts";
import { hasValues, withIds } from "../../schema/columns.ts";
import type { Use } from "./collector.ts";
import { RowPrinter } from "./row_printer.ts";
import type { SchemaHistory } from "./schema_history.ts";

/** A table as the chosen transactions used it, and as it is now, unless it has been dropped. */
export interface Source {
  readonly use: Use;
  readonly today: TableShape | undefined;
}

export interface Target {
  readonly table: NamedTable;
  /** For a script, `id` is the column's `attnum`. */
  readonly columns: readonly (Column & { readonly id: number })[];
  /** The positions among those of the primary key's columns, if it is unique at every moment. */
  readonly key: readonly number[];
  readonly printers: ReadonlyMap<Use, RowPrinter>;
}

export interface TargetOptions extends Pick<TextOptions, "unknownAsHex"> {
  readonly major: number;
  readonly history: SchemaHistory;
  /** A script has today's columns and types. Otherwise rows are given as they were. */
  readonly isForScript: boolean;
}

/** The table whose target a source belongs to. */
export function rootOf({ use, today }: Source): NamedTable {
  const table = today ?? use.shape;
  const root = table.ancestors.at(-1);
  return root ? { ...root, ancestors: [], encoding: table.encoding } : table;
}

/** The columns of a source that a rewrite has converted since, so that its values may not fit. */
export function convertedColumns({ use, today }: Source, history: SchemaHistory): Column[] {
  return today!.columns.filter((column, index) =>
    hasValues(column) && use.shape.columns[index]?.type &&
    history.isConverted(use.shape, use.commit.lsn, today!, index)
  );
}

/** @param sources All have the same root. For a script, none has been dropped. */
export function makeTarget(sources: readonly Source[], options: TargetOptions): Target {
  const latest = sources.at(-1)!;
  const table = latest.today ?? latest.use.shape;
  const columns = options.isForScript
    ? withIds(table.rootColumns ?? table.columns)
    : withIds(columnsAsTheyWere(sources));
  const positionOf = (index: number): number =>
    columns.findIndex(({ name }) => isSameBytes(name, table.columns[index].name));
  const key = table.isKeyDeferrable ? [] : table.primaryKey.map(positionOf);
  return {
    table: rootOf(latest),
    columns,
    key: key.includes(-1) ? [] : key,
    printers: new Map(sources.map((source) => [source.use, printerOf(source, columns, options)])),
  };
}

/** Every column that any of the sources had, dropped since or not. */
function columnsAsTheyWere(sources: readonly Source[]): Column[] {
  const named = sources.flatMap((source) =>
    source.use.shape.columns.flatMap((column, index) =>
      hasValues(column) ? { ...column, name: presentName(source, index) } : []
    )
  );
  return [...new Map(named.map((column) => [nameOfBytes(column.name), column])).values()];
}

/** A dropped column keeps its old name, unless another column has taken that. */
function presentName({ use, today }: Source, index: number): Uint8Array {
  if (today?.columns[index]?.type) return today.columns[index].name;
  const { name } = use.shape.columns[index];
  const isTaken = today?.columns.some((other) => isSameBytes(other.name, name));
  return isTaken ? bytesOfName(`${nameOfBytes(name)} (dropped)`) : name;
}

function printerOf(source: Source, targets: readonly Column[], options: TargetOptions): RowPrinter {
  const { use: { shape }, today } = source;
  const { history, isForScript, major, unknownAsHex } = options;
  const converted = isForScript ? convertedColumns(source, history) : [];
  const stored = shape.columns.map((column, index): Column => {
    if (!hasValues(column)) return column;
    const name = presentName(source, index);
    if (!isForScript) return { ...column, name };
    // Stored bytes are read with today's type, as the server would, so an enum has today's labels.
    const now = today!.columns[index];
    const type = converted.includes(now) ? column.type : now?.type;
    return { ...column, name, type: type && withUsualMoney(type) };
  });
  const added = (today?.columns.slice(stored.length) ?? []).map((now, offset): Column => {
    const then = history.addedColumn(shape.oid, stored.length + offset);
    // A column may have been added in a gap of the WAL.
    const missingValue = (then ?? now).missingValue;
    const isKnown = missingValue || (then && !now.notNull);
    const isWanted = isKnown && now.type && targets.some(({ name }) => isSameBytes(name, now.name));
    const type = !isWanted ? undefined : isForScript ? withUsualMoney(now.type!) : now.type;
    return { ...now, type, missingValue };
  });
  const text = new RowText({ ...today ?? shape, columns: [...stored, ...added] }, major, {
    rawEncoding: isForScript,
    unknownAsHex,
  });
  const byName = new Map(text.columns.map((each) => [nameOfBytes(each.column.name), each]));
  return new RowPrinter(
    text,
    targets.map(({ name }) => {
      const column = byName.get(nameOfBytes(name));
      return { column, isAdded: !column || column.index >= stored.length };
    }),
  );
}
