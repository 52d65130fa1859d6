// The sink's statements. Except for EXCHANGE, each does no harm if it runs twice in a row.

import { bytesOfName } from "../../catalog/sql_names.ts";
import { conversionOf, isWidening, relabelled } from "./expressions.ts";
import { quoteName, quoteText } from "./quote.ts";
import { type CopyStep, REPLACED } from "./steps.ts";
import {
  Meta,
  metaColumnsOf,
  type StoredColumn,
  storedColumnsOf,
  type Target,
  type TargetColumn,
} from "./target.ts";

/** Where a column's values come from when rows are copied: an old column, or else a constant. */
export type Origin = (column: TargetColumn) => TargetColumn | string | undefined;

/** The cursor moves on once an insert is acknowledged, so the insert must outlast a power cut. */
export const DURABLE: readonly string[] = ["fsync_after_insert = 1", "fsync_part_directory = 1"];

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
    const { name, columns, key, isLog, isPartitioned } = target;
    const definitions = [
      ...storedColumnsOf(columns).map((column) => definitionOf(column) + defaults(column)),
      ...metaColumnsOf(target).map(([name, type]) => `${name} ${type}`),
    ];
    const names = key.map((id) => quoteName(columns.find((column) => column.id === id)!.name));
    // Partitions need not be unique among each other, and a row that moves leaves a tombstone behind.
    const order = [
      ...key.length > 0 ? names : [Meta.version],
      ...isPartitioned ? [Meta.partition] : [],
    ];
    return this.createTable(
      name,
      definitions.join(", "),
      `(${Meta.version}${isLog ? "" : `, ${Meta.isDeleted}`})` +
        `${isPartitioned ? ` PARTITION BY ${Meta.partition}` : ""} ORDER BY (${order.join(", ")})`,
    );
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

  /** A view is its user's, who may not have made it on the whole cluster. */
  alterView(view: { database: string; name: string }, action: string): string {
    return `ALTER TABLE ${quoteName(view.database)}.${quoteName(view.name)} ${action}`;
  }

  /** Makes an empty table with another's columns and indexes, and no key that would pin a column. */
  createKeyless(name: string, like: string, isPartitioned: boolean): string {
    return `CREATE TABLE IF NOT EXISTS ${this.table(name)}${this.#onCluster} ` +
      `AS ${this.table(like)} ENGINE = MergeTree ` +
      `${isPartitioned ? "PARTITION BY tuple() " : ""}ORDER BY tuple()`;
  }

  /** Removes the rows of one source, whatever their versions. */
  clear({ name, isPartitioned }: Target, source: number): string {
    return isPartitioned
      ? this.alterTable(name, `DROP PARTITION ${source}`)
      : `TRUNCATE TABLE ${this.table(name)}${this.#onCluster}`;
  }

  /** Before a table is read: this replica may lack what another was given. */
  sync(name: string): string[] {
    return this.cluster === undefined ? [] : [`SYSTEM SYNC REPLICA ${this.table(name)}`];
  }

  /** Copies the live rows, of one source if it is given. They keep their versions. */
  copy(from: Target, to: Target, origin: Origin, source?: number): CopyStep {
    const values = to.columns.flatMap((column) => {
      const old = origin(column);
      const [value, isNull] = typeof old === "object" ? valueOf(old, column) : [
        old ?? `defaultValueOfTypeName(${quoteText(storedColumnsOf([column])[0].sqlType)})`,
        `${old === undefined}`,
      ];
      return storedColumnsOf([column]).length > 1 ? [value, isNull] : [value];
    });
    const meta = metaColumnsOf(to).map(([name]) => name);
    const metaValues = meta.map((name) => {
      if (name === Meta.partition) return `${source ?? name}`;
      return name === Meta.action && !from.isLog ? "'insert'" : name;
    });
    const names = [...storedColumnsOf(to.columns).map(({ name }) => name), ...meta];
    const expressions = [...values, ...metaValues];
    const conditions = [
      from.isLog ? "true" : `NOT ${Meta.isDeleted}`,
      ...from.isPartitioned && source !== undefined ? [`${Meta.partition} = ${source}`] : [],
    ];
    return {
      kind: "copy",
      from: from.name,
      to: to.name,
      values: names.map((name, index) => [name, expressions[index]]),
      condition: conditions.join(" AND "),
    };
  }

  insertSelect({ from, to, values, condition }: CopyStep): string {
    const names = values.map(([name]) => quoteName(name));
    return `INSERT INTO ${this.table(to)} (${names.join(", ")}) ` +
      `SELECT ${values.map(([, value]) => value).join(", ")} FROM ${this.table(from)} FINAL ` +
      `WHERE ${condition}`;
  }

  /** For changes that {@link canAlter} allows. */
  alter(old: Target, target: Target, defaults: (column: StoredColumn) => string): string[] {
    const [before, after] = [old, target].map(({ columns }) =>
      new Map(storedColumnsOf(columns).map((column) => [column.id, column]))
    );
    const actions: string[] = [];
    const rename = (from: string, to: string): void =>
      void actions.push(`RENAME COLUMN IF EXISTS ${quoteName(from)} TO ${quoteName(to)}`);
    const kept = [...before.values()].filter(({ id }) => after.has(id));
    for (const { id, name } of before.values()) {
      if (!after.has(id)) actions.push(`DROP COLUMN IF EXISTS ${quoteName(name)}`);
    }
    // Columns may swap names, so one whose name is wanted first steps aside.
    const renamed = kept.filter(({ id, name }) => after.get(id)!.name !== name);
    const names = renamed.map(({ id, name }) => {
      if (!renamed.some((other) => after.get(other.id)!.name === name)) return name;
      rename(name, `_walsieve_${id}`);
      return `_walsieve_${id}`;
    });
    for (const [index, { id }] of renamed.entries()) rename(names[index], after.get(id)!.name);
    let place = "FIRST";
    for (const column of after.values()) {
      const was = before.get(column.id);
      if (!was) {
        actions.push(
          `ADD COLUMN IF NOT EXISTS ${definitionOf(column)}${defaults(column)} ${place}`,
        );
      } else if (was.sqlType !== column.sqlType) {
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

/** ClickHouse cannot change a sorting key or its columns, and casts are all that it converts by. */
export function canAlter(old: Target, target: Target): boolean {
  if (old.isLog !== target.isLog || `${old.key}` !== `${target.key}`) return false;
  return target.columns.every((column) => {
    const was = old.columns.find(({ id }) => id === column.id);
    if (!was) return true;
    if (!isWidening(was.type, column.type) || relabellingOf(was, column)) return false;
    const [before, after] = storedColumnsOf([was, column]).filter(({ id }) => id > 0);
    return !target.key.includes(column.id) || definitionOf(before) === definitionOf(after);
  });
}

/** The labels that have been renamed, as pairs of literals. */
export function renamedLabels(old: TargetColumn, column: TargetColumn): [string, string][] {
  return Object.entries(old.labels ?? {}).flatMap(([oid, label]) => {
    const current = column.labels?.[Number(oid)] ?? label;
    const pair = [label, current].map((text) => quoteText(bytesOfName(text)));
    return current === label ? [] : [pair as [string, string]];
  });
}

/** Whether its values are whole labels, and not text that has labels somewhere in it. */
export function holdsLabels({ form, type }: TargetColumn): boolean {
  return form === (type.isArray ? "enum[]" : "enum");
}

function relabellingOf(old: TargetColumn, column: TargetColumn): [string, string][] | undefined {
  const renames = holdsLabels(old) ? renamedLabels(old, column) : [];
  return renames.length > 0 ? renames : undefined;
}

/** An old column's value in a new one's type, and whether it is a NULL array. */
function valueOf(old: TargetColumn, column: TargetColumn): [value: string, isNull: string] {
  const [name, flag] = storedColumnsOf([old]).map(({ name }) => quoteName(name));
  const renames = relabellingOf(old, column);
  const value = conversionOf(
    old.type,
    column.type,
    renames ? relabelled(old.type, renames, name) : name,
  )!;
  const isFolded = flag !== undefined && !column.type.isArray && column.isNullable;
  return [isFolded ? `if(${flag}, NULL, ${value})` : value, flag ?? "false"];
}

function definitionOf({ name, sqlType }: StoredColumn): string {
  return `${quoteName(name)} ${sqlType}`;
}
