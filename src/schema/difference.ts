// What has changed between two shapes of a table.

import { isSameBytes } from "../base/bytes.ts";
import type { Column, TableShape } from "../catalog/shape.ts";
import { bytesOfName, formatType } from "../catalog/sql_names.ts";
import type { Definitions } from "../classify/definitions.ts";
import {
  changesText,
  type DecodeName,
  isSameKey,
  keyColumnsOf,
  matchColumns,
  renamedLabels,
  textFormOf,
  withIds,
} from "./columns.ts";

/** A column that has values: neither dropped nor virtual. */
export interface ColumnDescription {
  /** Its `attnum`, which outlasts a rename. */
  readonly id: number;
  readonly name: string;
  /** As `format_type` gives it. */
  readonly type: string;
  readonly isNullable: boolean;
  /** Whether it was added with a default, which older rows show though they do not store it. */
  readonly hasMissingValue: boolean;
}

/** A table before or after a commit. */
export interface TableDescription {
  readonly schema: string;
  readonly name: string;
  /** For a partition, the table that it is attached to. */
  readonly parent?: { readonly schema: string; readonly name: string };
  readonly columns: readonly ColumnDescription[];
  /** The names of the columns by which updates and deletes name a row, if that is always unique. */
  readonly key: readonly string[];
}

/** A column that a commit has changed. Its name and nullability can be read from both sides. */
export interface ColumnDifference {
  readonly before: ColumnDescription;
  readonly after: ColumnDescription;
  /** Whether it has another type or modifier. Renaming its type does not count. */
  readonly isRetyped: boolean;
  /** Whether stored values now print otherwise, as when a label is renamed or a field is added. */
  readonly hasNewText: boolean;
  /** The labels of enums within its type that are new, and those that are renamed. */
  readonly addedLabels: readonly string[];
  readonly renamedLabels: readonly (readonly [from: string, to: string])[];
}

/**
 * What a commit has done to one table.
 *
 * @example Name the columns that were added
 * ```ts
 * import type { TableDifference } from "@walsieve/walsieve";
 *
 * const newColumns = ({ added }: TableDifference) => added.map(({ name }) => name);
 * ```
 */
export interface TableDifference {
  readonly oid: number;
  /** Absent if the table is new, or was unlogged. */
  readonly before?: TableDescription;
  /** Absent if the table is dropped, or has become unlogged. */
  readonly after?: TableDescription;
  readonly isRenamed: boolean;
  /** Whether it has another schema name, or has been attached or detached. */
  readonly isMoved: boolean;
  /** Whether it has a new file, as after TRUNCATE, CLUSTER and most changes of a column's type. */
  readonly isRewritten: boolean;
  /** Whether other columns make up its key. */
  readonly hasNewKey: boolean;
  readonly added: readonly ColumnDescription[];
  readonly dropped: readonly ColumnDescription[];
  readonly altered: readonly ColumnDifference[];
}

/** How names and types are spelt. */
export interface Spelling {
  readonly major: number;
  readonly decode: DecodeName;
}

/** The tables that a commit has changed, by OID, if `selects` chooses them before or after it. */
export function schemaDifferences(
  { before, tables }: Pick<Definitions, "before" | "tables">,
  spelling: Spelling,
  selects: (table: TableShape) => boolean = () => true,
): TableDifference[] {
  const oids = [...new Set([...before.keys(), ...tables.keys()])].sort((a, b) => a - b);
  return oids.flatMap((oid) => {
    const old = before.get(oid);
    const { shape, hasNewFile = false } = tables.get(oid) ?? {};
    if (old === shape && !hasNewFile) return [];
    if (![old, shape].some((each) => each && selects(each))) return [];
    const difference = differenceOf(old, shape, hasNewFile, spelling);
    const { isRenamed, isMoved, isRewritten, hasNewKey, added, dropped, altered } = difference;
    const isChanged = !old || !shape || isRenamed || isMoved || isRewritten || hasNewKey ||
      added.length + dropped.length + altered.length > 0;
    return isChanged ? [difference] : [];
  });
}

/**
 * Whether a row that was printed with the shape `old` would be printed in the same way with `current`,
 * but for NULL in new columns.
 *
 * @param mayHideDefaults A new column may have values though the catalog has no default for old rows.
 */
export function printsOldRowsAlike(
  old: TableShape,
  current: TableShape,
  mayHideDefaults: boolean,
): boolean {
  // `old` has more columns only if a savepoint has since taken them back.
  const oldColumns = old.columns.slice(0, current.columns.length);
  const { added, dropped, kept } = matchColumns(withIds(oldColumns), withIds(current.columns));
  if (dropped.length > 0 || added.some(({ missingValue }) => missingValue || mayHideDefaults)) {
    return false;
  }
  return kept.every(({ before, after }) =>
    isSameBytes(before.name, after.name) &&
    (before.type === after.type || !changesText(textFormOf(before.type!), textFormOf(after.type!)))
  );
}

type NumberedColumn = Column & { readonly id: number };

function differenceOf(
  old: TableShape | undefined,
  shape: TableShape | undefined,
  hasNewFile: boolean,
  spelling: Spelling,
): TableDifference {
  const { added, dropped, kept } = matchColumns(
    withIds(old?.columns ?? []),
    withIds(shape?.columns ?? []),
  );
  const isKept = old !== undefined && shape !== undefined;
  return {
    oid: (old ?? shape)!.oid,
    before: old && describeTable(old, spelling),
    after: shape && describeTable(shape, spelling),
    isRenamed: isKept && !isSameBytes(old.name, shape.name),
    isMoved: isKept &&
      (!isSameBytes(old.schema, shape.schema) || old.ancestors[0]?.oid !== shape.ancestors[0]?.oid),
    isRewritten: isKept && hasNewFile,
    hasNewKey: isKept && !isSameKey(keyColumnsOf(old), keyColumnsOf(shape)),
    added: added.map((column) => describeColumn(column, spelling)),
    dropped: dropped.map((column) => describeColumn(column, spelling)),
    altered: kept.flatMap(({ before, after }) => columnDifference(before, after, spelling) ?? []),
  };
}

function columnDifference(
  before: NumberedColumn,
  after: NumberedColumn,
  spelling: Spelling,
): ColumnDifference | undefined {
  const [oldForm, form] = [before, after].map(({ type }) => textFormOf(type!, spelling.decode));
  const isRetyped = before.type!.oid !== after.type!.oid ||
    before.typeModifier !== after.typeModifier;
  const hasNewText = changesText(oldForm, form);
  const addedLabels = Object.entries(form.labels ?? {})
    .filter(([oid]) => oldForm.labels?.[Number(oid)] === undefined)
    .map(([, label]) => label);
  const isSame = isSameBytes(before.name, after.name) && before.notNull === after.notNull &&
    !isRetyped && !hasNewText && addedLabels.length === 0;
  return isSame ? undefined : {
    before: describeColumn(before, spelling),
    after: describeColumn(after, spelling),
    isRetyped,
    hasNewText,
    addedLabels,
    renamedLabels: renamedLabels(oldForm, form),
  };
}

function describeTable(shape: TableShape, spelling: Spelling): TableDescription {
  const { decode } = spelling;
  const parent = shape.ancestors.at(0);
  return {
    schema: decode(shape.schema),
    name: decode(shape.name),
    parent: parent && { schema: decode(parent.schema), name: decode(parent.name) },
    columns: withIds(shape.columns).map((column) => describeColumn(column, spelling)),
    key: keyColumnsOf(shape).map((index) => decode(shape.columns[index].name)),
  };
}

function describeColumn(column: NumberedColumn, { major, decode }: Spelling): ColumnDescription {
  return {
    id: column.id,
    name: decode(column.name),
    type: decode(bytesOfName(formatType(column.type!, column.typeModifier, major))),
    isNullable: !column.notNull,
    hasMissingValue: column.missingValue !== undefined,
  };
}
