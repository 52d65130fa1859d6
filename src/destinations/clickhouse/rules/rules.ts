// The rules of a run, and which table each is for. See docs/reference/clickhouse-rules.md.

import { usageError, type WalsieveError } from "../../../base/errors.ts";
import type { TableName, TableShape } from "../../../catalog/shape.ts";
import { type DatabaseName, exactNames } from "../../../decode/table_list.ts";
import { nameForMessage } from "../../../values/encoding.ts";
import { OWN_PREFIX, VIRTUAL_COLUMNS } from "../names.ts";
import type { TableRule } from "../rule_schema.ts";
import { Meta, rootOf, targetNameOf } from "../target.ts";
import { flawOf } from "./expressions.ts";
import { KNOWN_TYPES, parseType } from "./types.ts";

export interface RuleOptions {
  /** By `table`, `schema.table` or `database.schema.table`. */
  readonly rules?: Readonly<Record<string, TableRule>>;
  /** For the tables whose rules name none. */
  readonly commitTimeColumn?: string;
}

export class Rules {
  readonly #rules: ReadonlyMap<string, TableRule>;
  readonly #commitTimeColumn: string | undefined;
  readonly #databaseName: DatabaseName | undefined;

  /** Throws for any mistake that shows without the tables. */
  constructor({ rules = {}, commitTimeColumn }: RuleOptions, databaseName?: DatabaseName) {
    this.#databaseName = databaseName;
    this.#rules = new Map(Object.entries(rules));
    this.#commitTimeColumn = commitTimeColumn;
    if (commitTimeColumn !== undefined && isReserved(commitTimeColumn)) {
      throw usageError(
        `Expected a name that walsieve and ClickHouse do not use, found "${commitTimeColumn}"`,
        "Give --commit-time-column another name",
      );
    }
    const named = new Map<string, string>();
    for (const [table, rule] of this.#rules) {
      requireValid(table, rule);
      if (rule.name === undefined) continue;
      // Each database has names of its own.
      const place = JSON.stringify([table.split(".").slice(0, -2), rule.name]);
      const rival = named.get(place);
      if (rival !== undefined) {
        throw ruleError(table, `name "${rule.name}" is in the rule for ${rival} too`);
      }
      named.set(place, table);
    }
  }

  /** The tables as the rules name them. */
  get tables(): string[] {
    return [...this.#rules.keys()];
  }

  /** Whether any table is placed by other columns than its key. */
  get placesAny(): boolean {
    return this.#rules.values().some(isPlacing);
  }

  /** The rule for a table, which for a partition is its root's. The fullest name wins. */
  of(shape: TableShape, table: TableName = rootOf(shape)): TableRule | undefined {
    if (this.#rules.size === 0) return undefined;
    const [schema, name] = [table.schema, table.name].map((part) =>
      nameForMessage(part, shape.encoding)
    );
    const names = exactNames(this.#databaseName?.(shape.database), schema, name);
    return names.map((each) => this.#rules.get(each)).find((rule) => rule !== undefined);
  }

  /** The target's name, before it is cut to a length that ClickHouse takes. */
  nameOf(shape: TableShape): string {
    return this.of(shape)?.name ?? targetNameOf(shape);
  }

  commitTimeColumnOf(shape: TableShape): string | undefined {
    return this.of(shape)?.["commit-time-column"] ?? this.#commitTimeColumn;
  }
}

/** Whether a row's place depends on more than its key, so that a tombstone needs the whole old row. */
export function isPlacing(rule: TableRule | undefined): boolean {
  return Boolean(rule?.["order-by"]?.length || rule?.["partition-by"] || rule?.ttl);
}

export function ruleError(
  table: string,
  problem: string,
  remedy = "Correct the rule in the file of --config",
): WalsieveError {
  return usageError(`The rule for ${table} cannot be used: ${problem}`, remedy);
}

function requireValid(table: string, rule: TableRule): void {
  if (rule.name?.startsWith(OWN_PREFIX)) {
    throw ruleError(table, `name starts with ${OWN_PREFIX}, as only walsieve's own tables do`);
  }
  const commitTime = rule["commit-time-column"];
  if (commitTime !== undefined && isReserved(commitTime)) {
    throw ruleError(table, `commit-time-column "${commitTime}" is walsieve's or ClickHouse's own`);
  }
  const twice = rule["order-by"]?.find((name, index, all) => all.indexOf(name) < index);
  if (twice !== undefined) throw ruleError(table, `order-by has "${twice}" twice`);
  for (const key of ["partition-by", "ttl"] as const) {
    const flaw = rule[key] && flawOf(rule[key]);
    if (flaw) throw ruleError(table, `${key} must be one expression, and has ${flaw}`);
  }
  for (const [column, type] of Object.entries(rule.types ?? {})) {
    if (parseType(type)) continue;
    const problem = `types gives "${column}" the type ${type}, which walsieve cannot write`;
    throw ruleError(table, problem, `Use ${KNOWN_TYPES}`);
  }
}

function isReserved(column: string): boolean {
  const used: string[] = ["", ...Object.values(Meta), ...VIRTUAL_COLUMNS];
  return used.includes(column) || column.startsWith(OWN_PREFIX);
}
