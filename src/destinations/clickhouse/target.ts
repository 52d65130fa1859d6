// A ClickHouse table as the sink knows it, and which one a source table's rows belong in.

import { UINT32, v } from "../../base/json.ts";
import type { TableName, TableShape } from "../../catalog/shape.ts";
import { nameOfBytes } from "../../catalog/sql_names.ts";
import { hasValues } from "../../schema/columns.ts";
import { nameForMessage } from "../../values/encoding.ts";
import { OWN_PREFIX } from "./names.ts";
import { COLUMN_TYPE, sqlTypeOf } from "./types.ts";

const FLAG = v.optional(v.boolean());
const DECIMAL_LSN = v.pipe(v.string(), v.regex(/^\d{1,20}$/));

const SOURCE = v.object({
  /** For each of the source table's columns, the id of the target's column, or 0. */
  ids: v.array(UINT32),
  /** Set while its rows or chunks are being copied. */
  load: v.optional(v.object({
    /** A load that begins anew gets another. */
    id: v.string(),
    /** The target has had every change that commits at or after this. Copied rows rank below those. */
    lsn: DECIMAL_LSN,
    /** Set if only its chunks are copied. */
    isSeedOnly: FLAG,
  })),
  /** Set if version 0.1.0 loaded it: the target has its definition as of this LSN. */
  shapeLsn: v.optional(DECIMAL_LSN),
  /** Set if the table may have rows that the target was never given. */
  lacksRows: FLAG,
});

/** Columns are compared as JSON, so the members are in the order in which layout.ts makes them. */
const TARGET_COLUMN = v.object({
  /** The column's `attnum` in the source table or the root, which outlasts a rename. */
  id: UINT32,
  name: v.string(),
  type: COLUMN_TYPE,
  isNullable: v.boolean(),
  /** Whether it is text by choice, though its type has a mapping of its own. */
  isText: FLAG,
  /** This and `labels` are its `TextForm`. A label has a character for each byte of its UTF-8. */
  form: v.string(),
  labels: v.optional(v.record(v.string(), v.string())),
  /** The name of the column that says this array is NULL, if the usual name is taken. */
  flagName: v.optional(v.string()),
  /**
   * The name of the column that has PostgreSQL's text of each value that does not fit, and is empty
   * for the others. A column from version 0.1.0 gets it with the first such value.
   */
  exactName: v.optional(v.string()),
});

/** An expression of a rule as ClickHouse is given it, and the ids of the columns that it uses. */
const EXPRESSION = v.object({ sql: v.string(), columns: v.array(UINT32) });

/** What a rule makes a row's place depend on, beside its key. */
const PLACEMENT = v.object({
  /** The ids of the columns that the sorting key starts with. */
  order: v.array(UINT32),
  partition: v.optional(EXPRESSION),
  /** It gives the `DateTime` at which a row expires. */
  ttl: v.optional(EXPRESSION),
});

const APPLIED_RULE = v.object({
  /** Tells whether the user has changed the rule. */
  text: v.string(),
  /** The columns' names in the rule, each with its id. */
  ids: v.array(v.tuple([v.string(), UINT32])),
  /** For each part of the rule that is left out, the reason. */
  problems: v.array(v.string()),
});

export const TARGET = v.object({
  /** The OID of the source table, or of the root of its partitions. */
  oid: UINT32,
  name: v.string(),
  columns: v.array(TARGET_COLUMN),
  /** The ids of the columns that it is ordered by. With none, no insert ever replaces a row. */
  key: v.pipe(v.array(UINT32), v.readonly()),
  /** Set if it has no key and is ordered by a hash of each row, from its first update or delete on. */
  isHashed: FLAG,
  /** Set if it has no key and is ordered by each row's TID on the source. Only a load can keep that up. */
  isByTid: FLAG,
  /** Set while it is filled under a name of the sink's own, out of readers' sight. */
  isStaged: FLAG,
  /** Whether it is a log: an `--append-only` table, which holds changes and not rows. */
  isLog: v.boolean(),
  isPartitioned: v.boolean(),
  /** Set if the source has so many partitions that those with nearby OIDs share one of ClickHouse's. */
  sharesPartitions: FLAG,
  /** By OID, the tables whose rows it holds: the table itself, or its partitions. */
  sources: v.record(v.string(), SOURCE),
  /** Set if its columns are those of a load, as of this LSN. */
  shapeLsn: v.optional(DECIMAL_LSN),
  /** Set once it is no longer followed. */
  isRetired: FLAG,
  /** Set for a retired table of another source, which a new table of its name is to replace. */
  isReplaceable: FLAG,
  /** Set for a retired table whose source is to be loaded again, and then takes its place. */
  isOutdated: FLAG,
  /** The name of its column for the time of each row's commit. */
  commitTimeName: v.optional(v.string()),
  placement: v.optional(PLACEMENT),
  rule: v.optional(APPLIED_RULE),
});

/** The journal stores these as JSON. A change makes a new one. */
export type Target = Readonly<v.InferOutput<typeof TARGET>>;
export type Source = Readonly<v.InferOutput<typeof SOURCE>>;
export type Placement = Readonly<v.InferOutput<typeof PLACEMENT>>;
export type TargetColumn = Readonly<v.InferOutput<typeof TARGET_COLUMN>>;

/** An expression for each of the up to three columns in which ClickHouse stores a source's column. */
export interface ColumnParts {
  readonly value: string;
  /** Whether an array is NULL. */
  readonly isNull: string;
  readonly exact: string;
}

/** A column as ClickHouse has it. */
export interface StoredColumn {
  /** Outlasts a rename. For a value it is the id of the target's column. */
  readonly id: number;
  readonly name: string;
  readonly sqlType: string;
  readonly column: TargetColumn;
  readonly part: keyof ColumnParts;
}

/** Greater than any `attnum`. */
const FIRST_EXACT_ID = 0x10000;

export const Meta = {
  action: "_action",
  hash: `${OWN_PREFIX}_hash`,
  id: `${OWN_PREFIX}_id`,
  partition: "_partition_oid",
  version: "_version",
  isDeleted: "_is_deleted",
} as const;

export const HASH_BYTES = 16;
export const HASH_TYPE = `FixedString(${HASH_BYTES})`;

/** A loaded row has NULL. */
export const COMMIT_TIME_TYPE = "Nullable(DateTime64(6, 'UTC'))";

/** The values of a log's `_action`, from 0 on. */
export const LOG_ACTIONS = ["insert", "update", "delete", "truncate", "replace"] as const;

export function storedColumnsOf(columns: readonly TargetColumn[]): StoredColumn[] {
  return columns.flatMap((column) => {
    const { id, name, flagName = flagNameOf(name), exactName, type, isNullable } = column;
    const stored: StoredColumn[] = [];
    const add = (part: keyof ColumnParts, id: number, name: string, sqlType: string): void =>
      void stored.push({ id, name, sqlType, column, part });
    add("value", id, name, sqlTypeOf(type, isNullable));
    if (type.isArray && isNullable) add("isNull", -id, flagName, "Bool");
    if (exactName) add("exact", FIRST_EXACT_ID + id, exactName, "String");
    return stored;
  });
}

export function flagNameOf(column: string): string {
  return `${column}_is_null`;
}

export function exactNameOf(column: string): string {
  return `_exact_${column}`;
}

/** The columns that follow the source's, as names and types. */
export function metaColumnsOf(target: Target): [string, string][] {
  const { isLog, isHashed, isByTid, isPartitioned, commitTimeName } = target;
  const actions = LOG_ACTIONS.map((name, index) => `'${name}' = ${index}`).join(", ");
  const hashed: [string, string][] = [[Meta.hash, HASH_TYPE], [Meta.id, "UInt128"]];
  return [
    ...isHashed ? hashed : [],
    ...isByTid ? [[Meta.id, "UInt64"] as [string, string]] : [],
    ...isPartitioned ? [[Meta.partition, "UInt32"] as [string, string]] : [],
    [Meta.version, "UInt128"],
    isLog ? [Meta.action, `Enum8(${actions})`] : [Meta.isDeleted, "UInt8"],
    ...commitTimeName ? [[commitTimeName, COMMIT_TIME_TYPE] as [string, string]] : [],
  ];
}

/** The ids of the columns that decide where a row lies. A tombstone must have the row's values in them. */
export function placingIdsOf({ key, placement }: Target): number[] {
  const { order = [], partition, ttl } = placement ?? {};
  return [...new Set([...key, ...order, ...partition?.columns ?? [], ...ttl?.columns ?? []])];
}

export function rootOf(shape: TableShape): TableName {
  return shape.ancestors.at(-1) ?? shape;
}

/** `schema.table`, for messages. */
export function labelOf(shape: TableShape, table: TableName = shape): string {
  return [table.schema, table.name].map((part) => nameForMessage(part, shape.encoding)).join(".");
}

/** The target's name, before it is cut to a length that ClickHouse takes. */
export function targetNameOf(shape: TableShape): string {
  const root = rootOf(shape);
  const [schema, name] = [root.schema, root.name].map((part) =>
    nameForMessage(part, shape.encoding)
  );
  const joined = schema === "public" ? name : `${schema}_${name}`;
  return joined.startsWith(OWN_PREFIX) ? `_${joined}` : joined;
}

/** For each column of the shape, the id of the target's column, or 0 if it has none. */
export function idsOf({ columns, rootColumns }: TableShape): number[] {
  const byName = rootColumns &&
    new Map(rootColumns.map(({ name }, index) => [nameOfBytes(name), index + 1]));
  return columns.map((column, index) =>
    !hasValues(column) ? 0 : byName ? byName.get(nameOfBytes(column.name)) ?? 0 : index + 1
  );
}

/** The positions of the columns of its replica identity's index, or else of a usable primary key. */
export function keyColumnsOf(shape: TableShape): readonly number[] {
  if (shape.identityColumns.length > 0) return shape.identityColumns;
  return shape.isKeyDeferrable ? [] : shape.primaryKey;
}

/** The ids of the columns in the shape's key. */
export function keyOf(shape: TableShape): number[] {
  const ids = idsOf(shape);
  return keyColumnsOf(shape).map((index) => ids[index]);
}
