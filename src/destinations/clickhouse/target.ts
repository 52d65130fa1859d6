// A ClickHouse table as the sink knows it, and which one a source table's rows belong in.

import type { Column, TableName, TableShape } from "../../catalog/shape.ts";
import { nameOfBytes } from "../../catalog/sql_names.ts";
import { nameForMessage } from "../../values/encoding.ts";
import { OWN_PREFIX } from "./names.ts";
import { type ColumnType, sqlTypeOf } from "./types.ts";

/** It is immutable, and is stored in ClickHouse as JSON. */
export interface Target {
  /** That of the source table, or of the root of its partitions. */
  readonly oid: number;
  readonly name: string;
  readonly columns: readonly TargetColumn[];
  /** The ids of the columns that it is ordered by. With none, no row ever replaces another. */
  readonly key: readonly number[];
  /** Whether it holds changes and not rows. */
  readonly isLog: boolean;
  readonly isPartitioned: boolean;
  /** By OID, the tables whose rows it holds: the table itself, or its partitions. */
  readonly sources: Readonly<Record<number, Source>>;
  /** Its columns are those of a load, as of this LSN in decimal. */
  readonly shapeLsn?: string;
  /** Set once it is no longer followed. */
  readonly isRetired?: boolean;
  /** Set for a retired table of another source, which a new table of its name is to replace. */
  readonly isReplaceable?: boolean;
}

export interface Source {
  /** For each of its columns the id of the target's, or 0. */
  readonly ids: readonly number[];
  /** It was loaded, and has all that happened to its definition before this LSN in decimal. */
  readonly shapeLsn?: string;
  /** It may have rows that the target was never given. */
  readonly lacksRows?: boolean;
}

export interface TargetColumn {
  /** Its `attnum` in the source table or the root, which outlasts a rename. */
  readonly id: number;
  readonly name: string;
  /** The name of the flag that says its array is NULL, if a column has the usual one. */
  readonly flagName?: string;
  readonly type: ColumnType;
  readonly isNullable: boolean;
  /** Whether it is text by choice, though its type has a mapping of its own. */
  readonly isText?: boolean;
  /** Differs between types whose stored values would print differently. */
  readonly form: string;
  /** By OID, the labels of the enums in its type, with a character for each byte. */
  readonly labels?: Readonly<Record<number, string>>;
}

/** A column as ClickHouse has it. */
export interface StoredColumn {
  /** That of the target's column, or its negative for the flag that says an array is NULL. */
  readonly id: number;
  readonly name: string;
  readonly sqlType: string;
}

export const Meta = {
  action: "_action",
  partition: "_partition_oid",
  version: "_version",
  isDeleted: "_is_deleted",
} as const;

/** The values of a log's `_action`, from 0 on. */
export const LOG_ACTIONS = ["insert", "update", "delete", "truncate", "replace"] as const;

export function storedColumnsOf(columns: readonly TargetColumn[]): StoredColumn[] {
  return columns.flatMap(({ id, name, flagName = flagNameOf(name), type, isNullable }) => [
    { id, name, sqlType: sqlTypeOf(type, isNullable) },
    ...type.isArray && isNullable ? [{ id: -id, name: flagName, sqlType: "Bool" }] : [],
  ]);
}

export function flagNameOf(column: string): string {
  return `${column}_is_null`;
}

/** The columns that follow the source's, as names and types. */
export function metaColumnsOf({ isLog, isPartitioned }: Target): [string, string][] {
  const actions = LOG_ACTIONS.map((name, index) => `'${name}' = ${index}`).join(", ");
  return [
    ...isPartitioned ? [[Meta.partition, "UInt32"] as [string, string]] : [],
    [Meta.version, "UInt128"],
    isLog ? [Meta.action, `Enum8(${actions})`] : [Meta.isDeleted, "UInt8"],
  ];
}

export function rootOf(shape: TableShape): TableName {
  return shape.ancestors.at(-1) ?? shape;
}

/** `schema.table`, for messages. */
export function labelOf(shape: TableShape, table: TableName = shape): string {
  return [table.schema, table.name].map((part) => nameForMessage(part, shape.encoding)).join(".");
}

/** Before it is cut to a length that ClickHouse takes. */
export function targetNameOf(shape: TableShape): string {
  const root = rootOf(shape);
  const [schema, name] = [root.schema, root.name].map((part) =>
    nameForMessage(part, shape.encoding)
  );
  const joined = schema === "public" ? name : `${schema}_${name}`;
  return joined.startsWith(OWN_PREFIX) ? `_${joined}` : joined;
}

export function hasValues({ type, generated }: Column): boolean {
  return type !== undefined && generated !== "virtual";
}

/** See {@link Source.ids}. */
export function idsOf({ columns, rootColumns }: TableShape): number[] {
  const byName = rootColumns &&
    new Map(rootColumns.map(({ name }, index) => [nameOfBytes(name), index + 1]));
  return columns.map((column, index) =>
    !hasValues(column) ? 0 : byName ? byName.get(nameOfBytes(column.name)) ?? 0 : index + 1
  );
}

/** The columns that every update and delete names its row by, if they are unique at all times. */
export function keyColumnsOf(shape: TableShape): readonly number[] {
  if (shape.replicaIdentity !== "full") return shape.identityColumns;
  return shape.isKeyDeferrable ? [] : shape.primaryKey;
}

/** The same, as ids. */
export function keyOf(shape: TableShape): number[] {
  const ids = idsOf(shape);
  return keyColumnsOf(shape).map((index) => ids[index]);
}

export function isSameKey(a: readonly number[], b: readonly number[]): boolean {
  return a.length === b.length && a.every((id) => b.includes(id));
}
