// What it takes to read a table's rows, as of one WAL record. Shapes are immutable: DDL makes new
// ones, so later stages may cache whatever they derive from a shape by its identity.
//
// Names are bytes in the database's encoding, like the values that they are printed beside.

import type { AttributeLayout } from "../heap/tuple.ts";

/** A cache of shapes empties itself after this many, which bounds its memory. */
export const MAX_SHAPES = 20_000;

interface CommonType extends AttributeLayout {
  readonly oid: number;
  readonly schema: Uint8Array;
  readonly name: Uint8Array;
  /** Whether the default search path finds it by its bare name. */
  readonly isOnSearchPath?: boolean;
  /** `typdelim`: the byte between elements in an array of this type. */
  readonly delimiter: number;
}

/** A type with an output function of its own: built in, or from an extension. */
export interface BaseType extends CommonType {
  readonly kind: "base";
  /**
   * The name of its output function, such as `int4out` or `hstore_out`. For a `LANGUAGE internal`
   * function, that of the built-in one that it stands for.
   */
  readonly outputFunction: string;
  /**
   * For `regclass` and its kin, the text of each OID that exists. For `aclitem`, the unquoted name
   * of each role. Absent for every other type.
   */
  readonly names?: ReadonlyMap<number, Uint8Array>;
  /** For `money`, the fraction digits of the database's `lc_monetary`, if they are known. */
  readonly fractionDigits?: number;
}

/** A type printed by `array_out`. */
export interface ArrayType extends CommonType {
  readonly kind: "array";
  readonly element: DataType;
}

export interface DomainType extends CommonType {
  readonly kind: "domain";
  readonly base: DataType;
  /** `typtypmod`: the modifier that it gives its base type, if it gives one. */
  readonly modifier?: number;
}

export interface EnumType extends CommonType {
  readonly kind: "enum";
  /** Labels by the OID of their `pg_enum` row. */
  readonly labels: ReadonlyMap<number, Uint8Array>;
}

export interface CompositeType extends CommonType {
  readonly kind: "composite";
  readonly columns: readonly Column[];
}

export interface RangeType extends CommonType {
  readonly kind: "range";
  readonly subtype: DataType;
}

export interface MultirangeType extends CommonType {
  readonly kind: "multirange";
  readonly range: RangeType;
}

export type DataType =
  | ArrayType
  | BaseType
  | CompositeType
  | DomainType
  | EnumType
  | MultirangeType
  | RangeType;

/** A row of `pg_attribute`. Lists of columns are in `attnum` order and include dropped ones. */
export interface Column extends AttributeLayout {
  readonly name: Uint8Array;
  /** Undefined for a dropped column, which still takes up space in old tuples. */
  readonly type: DataType | undefined;
  /** `atttypmod`, or -1. */
  readonly typeModifier: number;
  readonly notNull: boolean;
  /** A virtual generated column is stored as NULL, though its value is not. */
  readonly generated: "no" | "stored" | "virtual";
  /**
   * The value for tuples written before the column was added, laid out as in a tuple (a varlena has
   * its header). Without one, such tuples have NULL.
   */
  readonly missingValue: Uint8Array | undefined;
  /** Set for rows of an initial load, which hold each value as a varlena with PostgreSQL's text. */
  readonly isText?: boolean;
  /** Set if the user has left it out. It keeps its type, but no output may have its values. */
  readonly isExcluded?: boolean;
  /** Its default, or null if it has none. It is absent unless the output prints defaults. */
  readonly default?: ColumnDefault | null;
}

/** A default as `pg_get_expr` prints it, or a sentence on why walsieve cannot print it so. */
export type ColumnDefault = { readonly expression: Uint8Array } | { readonly obstacle: string };

/** Names a table. */
export interface TableName {
  readonly oid: number;
  readonly schema: Uint8Array;
  readonly name: Uint8Array;
}

/** The names by which table patterns select a table. */
export interface NamedTable extends TableName {
  /** The OID of its database, if that matters. */
  readonly database?: number;
  /** For a partition, its parent, and so on up to the root. */
  readonly ancestors: readonly TableName[];
  /** For a table with `INHERITS`, its parents, their parents and so on. */
  readonly inheritsFrom?: readonly TableName[];
  /** The id of the database's encoding. */
  readonly encoding: number;
}

/**
 * A table's definition. Names are bytes in the database's encoding.
 *
 * @example Choose the tables that have a primary key
 * ```ts
 * import { ChangeStream, openCatalog, type TableShape } from "@walsieve/walsieve";
 *
 * const catalog = await openCatalog("fixtures/demo/shop.snapshot");
 * new ChangeStream({ catalog, select: (table: TableShape) => table.primaryKey.length > 0 });
 * ```
 */
export interface TableShape extends NamedTable {
  /** The OID of its database. Every other OID in the shape has a meaning only in that database. */
  readonly database: number;
  /** `relkind`: `r` for a table, `m` a materialized view, `p` a partitioned table, `t` TOAST. */
  readonly kind: string;
  readonly columns: readonly Column[];
  readonly replicaIdentity: "default" | "nothing" | "full" | "index";
  /** The columns of the replica identity's index, by position in `columns`. Empty without one. */
  readonly identityColumns: readonly number[];
  /** The primary key's columns, by position in `columns`. */
  readonly primaryKey: readonly number[];
  /** Set if that key is deferrable, so that two rows may have the same key for a while. */
  readonly isKeyDeferrable?: boolean;
  /** Set if it is unlogged. The WAL has rows of such a table only as it is being made logged. */
  readonly isUnlogged?: boolean;
  /** The OID of its TOAST table, or 0. */
  readonly toast: number;
  /** For a partition, the root's columns. They have its own columns' names, perhaps in another order. */
  readonly rootColumns?: readonly Column[];
  /** For the transient heap of a rewrite, the table whose rows it is taking. */
  readonly rewriteOf: TableShape | undefined;
  /** For a TOAST table, the table or transient heap whose values it holds. */
  readonly owner?: TableShape;
  /** Set in a classified batch if only the commit will tell the shape. No change has such a shape. */
  readonly undecided?: ShapeChoice;
}

/** A shape, none, or a choice by whether some open xids are of the row's own transaction. */
export type ShapeChoice = TableShape | undefined | {
  readonly writers: readonly number[];
  readonly ifOwn: ShapeChoice;
  readonly ifOther: ShapeChoice;
};
