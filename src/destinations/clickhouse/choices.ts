// What the user has chosen for tables and columns, and which tables cannot be taken as chosen.

import type { NamedTable, TableShape } from "../../catalog/shape.ts";
import { type ErrorCode, usageError, WalsieveError } from "../../base/errors.ts";
import { nameForMessage } from "../../values/encoding.ts";
import type { Selection } from "../../run/destination.ts";
import type { Choice } from "../../decode/choice.ts";
import { selectionOf } from "../../decode/table_choice.ts";
import { TableList } from "../../decode/table_list.ts";
import { hasWholeOldRows, type OldRowOptions } from "../../decode/pages/page_needs.ts";
import { hasValues, isSameKey } from "../../schema/columns.ts";
import { isPlacing, type RuleOptions, Rules } from "./rules/rules.ts";
import { keyOf, labelOf, rootOf } from "./target.ts";

export interface ChoiceOptions extends OldRowOptions, RuleOptions {
  /** Lists of names between commas, each `table` or `schema.table`. */
  readonly tables?: string;
  readonly choice?: Choice;
  /** Whether a name in `tables` that cannot give rows is an error. */
  readonly hasStrictNames?: boolean;
  readonly appendOnly?: string;
  /** Each is `table.column` or `schema.table.column`. */
  readonly asText?: readonly string[];
}

const MAX_NAMED = 10;

export class Choices implements Selection {
  readonly wantsRewrites = true;
  readonly wantsMessage = (): boolean => false;
  readonly wantsDefinitions = true;
  readonly tableLists: readonly TableList[];
  /** The tables that were not chosen at some time, and so may have rows that were passed over. */
  readonly refused = new Set<number>();
  readonly named: TableList | undefined;
  readonly choice: Choice | undefined;
  readonly hasStrictNames: boolean | undefined;
  readonly oldRows: boolean | undefined;
  readonly rules: Rules;
  readonly needsOldRows: Selection["needsOldRows"];
  readonly #tables: Selection;
  readonly #logs: TableList | undefined;
  readonly #texts: ReadonlySet<string>;

  constructor(options: ChoiceOptions) {
    const { tables, hasStrictNames, appendOnly, asText = [] } = options;
    const wrong = asText.find((name) => !/.\../s.test(name));
    if (wrong !== undefined) {
      throw usageError(`Expected a column, found "${wrong}"`, "Write --as-text TABLE.COLUMN");
    }
    const [named, logs] = [tables, appendOnly].map((list) =>
      list === undefined ? undefined : TableList.ofNames(list)
    );
    this.choice = options.choice;
    this.#tables = selectionOf({ named, choice: this.choice, wantsRewrites: true });
    this.named = this.#tables.named;
    this.#logs = logs;
    const nameOf = this.choice?.databaseName;
    const rules = this.rules = new Rules(options, nameOf);
    const ruled = rules.tables.length > 0 ? TableList.ofNames(rules.tables, false, nameOf) : [];
    this.tableLists = [this.#tables.tableLists, logs ?? [], ruled].flat();
    this.needsOldRows = rules.placesAny
      ? (table) => isPlacing(rules.of(table)) && !this.isLog(table)
      : undefined;
    this.#texts = new Set(asText);
    this.hasStrictNames = hasStrictNames;
    this.oldRows = options.oldRows;
  }

  selects(table: NamedTable): boolean {
    const isChosen = this.#tables.selects(table);
    if (!isChosen) this.refused.add(table.oid);
    return isChosen;
  }

  isLog(table: TableShape): boolean {
    return this.#logs?.has({ ...rootOf(table), ancestors: [], encoding: table.encoding }) ?? false;
  }

  isText(table: TableShape, column: Uint8Array): boolean {
    return namesOf(table, column).some((name) => this.#texts.has(name));
  }

  /** The columns that are to be text and that none of these tables has. */
  unknownColumns(tables: readonly TableShape[]): string[] {
    const unknown = new Set(this.#texts);
    for (const table of unknown.size > 0 ? tables : []) {
      for (const { name } of table.columns) {
        for (const each of namesOf(table, name)) unknown.delete(each);
      }
    }
    return [...unknown];
  }

  /** Whether its updates and deletes do not say which row they are for. */
  lacksOldRows(table: TableShape): boolean {
    return table.identityColumns.length === 0 && !hasWholeOldRows(table, this);
  }

  /**
   * Whether an update can leave out a value, which a run with no server then lacks. Only `wal_level=logical` logs
   * such a value for REPLICA IDENTITY FULL: an old row from a page has just the pointer.
   */
  mayLackValues(table: TableShape, isLogical: boolean): boolean {
    if (table.toast === 0 || table.kind === "m") return false;
    if (isLogical && table.replicaIdentity === "full") return false;
    return table.columns.some((column, index) =>
      hasValues(column) && column.length === -1 && !table.identityColumns.includes(index)
    );
  }

  /** For a first run. Once there is a state, the second of two tables gets another name instead. */
  requireDistinctNames(tables: readonly TableShape[]): void {
    for (const [name, group] of Map.groupBy(tables, (table) => this.rules.nameOf(table))) {
      if (group.every((table) => rootOf(table).oid === rootOf(group[0]).oid)) continue;
      refuse(
        "CLICKHOUSE_CLASH",
        `Expected one table for ClickHouse's ${name}, found`,
        group,
        "Rename one of them, or leave it out with --exclude-table",
      );
    }
  }

  /** For a run with no server, which can tell rows that have no key apart only by their values. */
  requireOldRows(tables: readonly TableShape[]): void {
    // A materialized view can have no key, and a plain refresh needs none.
    const keyed = tables.filter((table) => table.kind !== "m" && !this.isLog(table));
    const keyless = [...Map.groupBy(keyed, (table) => rootOf(table).oid).values()].filter(
      (group) => {
        if (group.every((table) => hasWholeOldRows(table, this))) return false;
        const key = keyOf(group[0]);
        return group.some((table) => this.lacksOldRows(table) || !isSameKey(keyOf(table), key));
      },
    );
    refuse(
      "CLICKHOUSE_NO_KEY",
      "Expected whole old rows or one key for all partitions, found neither in",
      keyless.flat(),
      "Pass --old-rows, or name each in --append-only, or leave it out with --exclude-table",
    );
  }
}

/** Throws if any tables were found. */
function refuse(code: ErrorCode, what: string, found: TableShape[], remedy: string): void {
  const names = [...new Set(found.map((table) => labelOf(table, rootOf(table))))];
  if (names.length === 0) return;
  const more = names.length > MAX_NAMED ? ` and ${names.length - MAX_NAMED} more` : "";
  throw new WalsieveError(code, `${what} ${names.slice(0, MAX_NAMED).join(", ")}${more}`, remedy);
}

function namesOf(table: TableShape, column: Uint8Array): string[] {
  const { schema, name } = rootOf(table);
  const parts = [schema, name, column].map((part) => nameForMessage(part, table.encoding));
  return [parts.join("."), parts.slice(1).join(".")];
}
