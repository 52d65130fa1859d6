// The sink's statements. Except for EXCHANGE, each does no harm if it runs twice in a row.

import { bytesOfName } from "../../catalog/sql_names.ts";
import { matchColumns, type MatchedColumns } from "../../schema/columns.ts";
import { conversionOf, keepsValues } from "./conversions.ts";
import { literalsOf } from "./literals.ts";
import { quoteName, quoteText } from "./quote.ts";
import { hashExpression } from "./row_hash.ts";
import { type CopyStep, REPLACED } from "./steps.ts";
import {
  type ColumnParts,
  COMMIT_TIME_TYPE,
  Meta,
  metaColumnsOf,
  placingIdsOf,
  type StoredColumn,
  storedColumnsOf,
  type Target,
  type TargetColumn,
} from "./target.ts";
import { sqlTypeOf } from "./types.ts";

/**
 * Where a column's values come from when rows are copied: an old column, or else PostgreSQL's text of
 * a constant, with a character for each byte. Undefined stands for NULL.
 */
export type Origin = (column: TargetColumn) => TargetColumn | string | undefined;

/** The cursor moves on once an insert is acknowledged, so the insert must outlast a power cut. */
export const DURABLE: readonly string[] = ["fsync_after_insert = 1", "fsync_part_directory = 1"];

const OIDS_PER_SHARED_PARTITION = 1000;

export class Statements {
  readonly #onCluster: string;

  constructor(readonly database: string, readonly cluster?: string) {
    this.#onCluster = cluster === undefined ? "" : ` ON CLUSTER ${quoteName(cluster)}`;
  }

  table(name: string): string {
    return `${quoteName(this.database)}.${quoteName(name)}`;
  }

  createDatabase(): string {
    return `CREATE DATABASE IF NOT EXISTS ${quoteName(this.database)}${this.#onCluster}`;
  }

  /** `rest` follows the engine's arguments. */
  createTable(name: string, columns: string, rest: string): string {
    const isReplicated = this.cluster !== undefined;
    // A block that is sent again after a truncation must not be taken for a duplicate.
    const settings = isReplicated ? [...DURABLE, "replicated_deduplication_window = 0"] : DURABLE;
    return `CREATE TABLE IF NOT EXISTS ${this.table(name)}${this.#onCluster} (${columns}) ` +
      `ENGINE = ${isReplicated ? "Replicated" : ""}ReplacingMergeTree${rest} ` +
      `SETTINGS ${settings.join(", ")}`;
  }

  makeDurable(name: string): string {
    return this.alterTable(name, `MODIFY SETTING ${DURABLE.join(", ")}`);
  }

  create(target: Target, defaults: (column: StoredColumn) => string = () => ""): string {
    const { name, columns, isLog, placement, commitTimeName } = target;
    const definitions = [
      ...storedColumnsOf(columns).map((column) => definitionOf(column) + defaults(column)),
      ...metaColumnsOf(target).map(([name, type]) =>
        `${name === commitTimeName ? quoteName(name) : name} ${type}`
      ),
    ];
    const partition = partitionKeyOf(target);
    const ttl = placement?.ttl?.sql;
    const rest = [
      `(${Meta.version}${isLog ? "" : `, ${Meta.isDeleted}`})`,
      ...partition ? [`PARTITION BY ${partition}`] : [],
      `ORDER BY (${sortingKeyOf(target).join(", ")})`,
      // A tombstone that expired before its row would bring the row back.
      ...ttl ? [`TTL ${ttl}${isLog ? "" : ` WHERE ${Meta.isDeleted} = 0`}`] : [],
    ];
    const statement = this.createTable(name, definitions.join(", "), rest.join(" "));
    return placement ? `${statement}, allow_nullable_key = 1` : statement;
  }

  drop(name: string): string {
    return `DROP TABLE IF EXISTS ${this.table(name)}${this.#onCluster} SYNC`;
  }

  rename(from: string, to: string): string {
    return `RENAME TABLE IF EXISTS ${this.table(from)} TO ${this.table(to)}${this.#onCluster}`;
  }

  markReplaced(name: string): string {
    return this.alterTable(name, `MODIFY COMMENT ${quoteText(REPLACED)}`);
  }

  exchange(first: string, second: string): string {
    return `EXCHANGE TABLES ${this.table(first)} AND ${this.table(second)}${this.#onCluster}`;
  }

  /** Has no ON CLUSTER, since the view's user may not have made it on the whole cluster. */
  alterView(view: { database: string; name: string }, action: string): string {
    return `ALTER TABLE ${quoteName(view.database)}.${quoteName(view.name)} ${action}`;
  }

  /** Makes an empty table with another's columns and indexes, and no key that would pin a column. */
  createKeyless(name: string, like: string, isPartitioned: boolean): string {
    return `CREATE TABLE IF NOT EXISTS ${this.table(name)}${this.#onCluster} ` +
      `AS ${this.table(like)} ENGINE = MergeTree ` +
      `${isPartitioned ? "PARTITION BY tuple() " : ""}ORDER BY tuple()`;
  }

  truncate(name: string): string {
    return `TRUNCATE TABLE ${this.table(name)}${this.#onCluster}`;
  }

  /** Removes the rows of one source, whatever their versions. */
  clear({ name, isPartitioned, sharesPartitions, placement }: Target, source: number): string {
    if (!isPartitioned) return this.truncate(name);
    const where = `WHERE ${Meta.partition} = ${source}`;
    // This only marks the rows. A mutation would write those of the other sources again.
    if (sharesPartitions) {
      return `DELETE FROM ${
        this.table(name)
      }${this.#onCluster} ${where} SETTINGS lightweight_deletes_sync = 2`;
    }
    const action = placement?.partition
      ? `DELETE ${where} SETTINGS mutations_sync = 2`
      : `DROP PARTITION ${source}`;
    return this.alterTable(name, action);
  }

  /** What to run before a table is read, since this replica may lack rows that another was given. */
  sync(name: string): string[] {
    return this.cluster === undefined ? [] : [`SYSTEM SYNC REPLICA ${this.table(name)}`];
  }

  /** Copies the live rows, of one source if it is given. They keep their versions. */
  copy(from: Target, to: Target, origin: Origin, source?: number): CopyStep {
    const values = to.columns.flatMap((column) => {
      const parts = partsFrom(origin(column), column);
      return storedColumnsOf([column]).map(({ part }) => parts[part]);
    });
    const meta = metaColumnsOf(to).map(([name]) => name);
    const metaValues = meta.map((name) => {
      if (name === to.commitTimeName) {
        return from.commitTimeName ? quoteName(from.commitTimeName) : "NULL";
      }
      if (name === Meta.hash) return hashExpression(to, values);
      // A live row has the version that it was inserted with.
      if (name === Meta.id && to.isHashed && !from.isHashed) return Meta.version;
      if (name === Meta.partition) return `${source ?? name}`;
      return name === Meta.action && !from.isLog ? "'insert'" : name;
    });
    const names = [...storedColumnsOf(to.columns).map(({ name }) => name), ...meta];
    const expressions = [...values, ...metaValues];
    // A hashed table's tombstones say which changes it has had, in case those are sent again.
    const keepsTombstones = from.isHashed && to.isHashed;
    const conditions = [
      from.isLog || keepsTombstones ? "true" : `NOT ${Meta.isDeleted}`,
      ...from.isPartitioned && source !== undefined ? [`${Meta.partition} = ${source}`] : [],
    ];
    return {
      kind: "copy",
      from: from.name,
      to: to.name,
      values: names.map((name, index) => [name, expressions[index]]),
      condition: conditions.join(" AND "),
      keepsTombstones,
    };
  }

  insertSelect({ from, to, values, condition, keepsTombstones }: CopyStep): string {
    const names = values.map(([name]) => quoteName(name));
    return `INSERT INTO ${this.table(to)} (${names.join(", ")}) ` +
      `SELECT ${values.map(([, value]) => value).join(", ")} FROM ${this.table(from)} ` +
      `${keepsTombstones ? "" : "FINAL "}WHERE ${condition}`;
  }

  /** Changes a table in place, which {@link canAlter} must allow. */
  alter(old: Target, target: Target, defaults: (column: StoredColumn) => string): string[] {
    const { added, dropped, kept } = matchStoredColumns(old, target);
    const actions: string[] = [];
    const rename = (from: string, to: string): void =>
      void actions.push(`RENAME COLUMN IF EXISTS ${quoteName(from)} TO ${quoteName(to)}`);
    for (const { name } of dropped) actions.push(`DROP COLUMN IF EXISTS ${quoteName(name)}`);
    // Columns may swap names, so one whose name another is to get first takes a temporary one.
    const renamed = kept.filter(({ before, after }) => before.name !== after.name);
    const names = renamed.map(({ before: { id, name } }) => {
      if (!renamed.some(({ after }) => after.name === name)) return name;
      rename(name, `_walsieve_${id}`);
      return `_walsieve_${id}`;
    });
    for (const [index, { after }] of renamed.entries()) rename(names[index], after.name);
    actions.push(...commitTimeActions(old.commitTimeName, target.commitTimeName));
    const retyped = kept.filter(({ before, after }) => before.sqlType !== after.sqlType);
    let place = "FIRST";
    for (const column of storedColumnsOf(target.columns)) {
      if (added.some(({ id }) => id === column.id)) {
        actions.push(
          `ADD COLUMN IF NOT EXISTS ${definitionOf(column)}${defaults(column)} ${place}`,
        );
      } else if (retyped.some(({ after }) => after.id === column.id)) {
        actions.push(`MODIFY COLUMN ${definitionOf(column)}`);
      }
      place = `AFTER ${quoteName(column.name)}`;
    }
    return actions.map((action) => this.alterTable(target.name, action));
  }

  alterTable(name: string, action: string): string {
    return `ALTER TABLE ${this.table(name)}${this.#onCluster} ${action}`;
  }
}

/** Rows that are equal in these columns are versions of one row. */
function sortingKeyOf(target: Target): string[] {
  const { columns, key, placement, isLog, isByTid, isHashed, isPartitioned } = target;
  const columnOf = (id: number): TargetColumn => columns.find((column) => column.id === id)!;
  const namesOf = (ids: readonly number[] = []): string[] =>
    ids.map((id) => quoteName(columnOf(id).name));
  const rowId = isByTid ? [Meta.id] : isHashed ? [Meta.hash, Meta.id] : [Meta.version];
  const names = [
    ...namesOf(placement?.order),
    ...key.length > 0 ? namesOf(key) : rowId,
    // Two keys that do not fit can have the same nearest value.
    ...key.flatMap((id) => columnOf(id).exactName ?? []).map(quoteName),
    // A version that expired before an older one would bring that back, so all must expire together.
    ...isLog ? [] : namesOf(placement?.ttl?.columns),
    // Partitions need not be unique among each other, and a row that moves leaves a tombstone behind.
    ...isPartitioned ? [Meta.partition] : [],
  ];
  return [...new Set(names)];
}

function commitTimeActions(old: string | undefined, name: string | undefined): string[] {
  if (old === name) return [];
  if (name === undefined) return [`DROP COLUMN IF EXISTS ${quoteName(old!)}`];
  if (old === undefined) return [`ADD COLUMN IF NOT EXISTS ${quoteName(name)} ${COMMIT_TIME_TYPE}`];
  return [`RENAME COLUMN IF EXISTS ${quoteName(old)} TO ${quoteName(name)}`];
}

function partitionKeyOf(
  { placement, isPartitioned, sharesPartitions }: Target,
): string | undefined {
  if (placement?.partition) return placement.partition.sql;
  if (sharesPartitions) return `intDiv(${Meta.partition}, ${OIDS_PER_SHARED_PARTITION})`;
  return isPartitioned ? Meta.partition : undefined;
}

export function matchStoredColumns(old: Target, target: Target): MatchedColumns<StoredColumn> {
  return matchColumns(storedColumnsOf(old.columns), storedColumnsOf(target.columns));
}

/** Whether ALTER TABLE will do. It cannot change the sorting key's columns, and only casts values. */
export function canAlter(old: Target, target: Target): boolean {
  if (old.isLog !== target.isLog || `${old.key}` !== `${target.key}`) return false;
  if (old.isByTid !== target.isByTid) return false;
  if (JSON.stringify(old.placement) !== JSON.stringify(target.placement)) return false;
  // The commit-time column may be trading names with another.
  const [oldNames, names] = [old, target].map(({ columns }) =>
    `${columns.map(({ name }) => name)}`
  );
  if (old.commitTimeName !== target.commitTimeName && oldNames !== names) return false;
  const placing = placingIdsOf(target);
  if (hashedColumnsOf(old) !== hashedColumnsOf(target)) return false;
  return matchColumns(old.columns, target.columns).kept.every(({ before, after }) => {
    if (!keepsValues(before, after)) return false;
    const [was, is] = [before, after].map((each) => `${storedColumnsOf([each]).map(definitionOf)}`);
    return !placing.includes(after.id) || was === is;
  });
}

/** What the hashes of a table's rows depend on beside the values, if it has hashes. */
function hashedColumnsOf({ isHashed, columns }: Target): string | undefined {
  if (!isHashed) return undefined;
  return storedColumnsOf(columns).map(({ id, sqlType }) => `${id} ${sqlType}`).join();
}

/** What a column has in rows that come from this {@link Origin}. */
export function partsFrom(origin: ReturnType<Origin>, column: TargetColumn): ColumnParts {
  if (typeof origin === "object") return conversionOf(origin, column)!;
  if (origin !== undefined) return literalsOf(column.type, bytesOfName(origin));
  const sqlType = sqlTypeOf(column.type, column.isNullable);
  return { value: `defaultValueOfTypeName(${quoteText(sqlType)})`, isNull: "true", exact: "''" };
}

function definitionOf({ name, sqlType }: StoredColumn): string {
  return `${quoteName(name)} ${sqlType}`;
}
