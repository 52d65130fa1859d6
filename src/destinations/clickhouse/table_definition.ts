// A table's CREATE statement in parts, so that what a user has added to one of the sink's tables can
// be given to the table that replaces it.

import { quoteName } from "./quote.ts";
import { REPLACED } from "./steps.ts";
import { clausesOf, hasSecret, itemsOf, sqlOf, type Token, tokensOf } from "./tokens.ts";

/** The sink's columns in an old table, each with its name in the new one, or null if it is dropped. */
export type ColumnFates = [old: string, current: string | null][];

/** What an old table has by its rule. Unlike what a user has added, a new table does not inherit it. */
export interface RuledParts {
  readonly hasTtl: boolean;
  readonly compactColumns: readonly string[];
}

const OTHER_ELEMENTS = ["INDEX", "PROJECTION", "CONSTRAINT"];
const VALUE_CLAUSES = ["DEFAULT", "MATERIALIZED", "ALIAS", "EPHEMERAL"];
const STORAGE_CLAUSES = ["COMMENT", "CODEC", "STATISTICS", "TTL", "SETTINGS"];
/** In the order in which they follow the sorting key. */
const TABLE_CLAUSES = ["SAMPLE", "TTL", "SETTINGS", "COMMENT"];

/** How the constants of literals.ts begin. The sink gives one as DEFAULT to a column that it adds. */
const OWN_CONSTANT = /^(CAST\('|unhex\('|reinterpretAs|\[|true$|false$)/;

/** A column's clauses by their keywords. Its type has the empty keyword. */
export type Column = ReadonlyMap<string, readonly Token[]>;

export class TableDefinition {
  readonly columns = new Map<string, Column>();
  /** Indexes, projections and constraints. */
  readonly others: Token[][] = [];
  /** The statement up to its list of columns. */
  readonly #head: readonly Token[];
  /** The clauses after that list. The engine and its keys have the empty keyword. */
  readonly #clauses: ReadonlyMap<string, readonly Token[]>;

  constructor(statement: string) {
    const tokens = tokensOf(statement);
    const open = tokens.findIndex(({ word }) => word === "(");
    const close = tokens.findIndex(({ word, depth }) => word === ")" && depth === 0);
    this.#head = tokens.slice(0, open);
    this.#clauses = clausesOf(tokens.slice(close + 1), TABLE_CLAUSES);
    for (const element of itemsOf(tokens.slice(open + 1, close))) {
      const [{ word, name }, ...rest] = element;
      if (OTHER_ELEMENTS.includes(word)) this.others.push(element);
      else this.columns.set(name!, clausesOf(rest, [...VALUE_CLAUSES, ...STORAGE_CLAUSES]));
    }
  }

  /** By name, each as `name = value`. */
  get settings(): Map<string, string> {
    const items = itemsOf(this.#clauses.get("SETTINGS")?.slice(1) ?? []);
    return new Map(items.map((item) => [item[0].word, sqlOf(item)]));
  }

  /** The indexes, projections and constraints that use any of these columns, as `INDEX name`. */
  dependentsOf(columns: ReadonlySet<string>): string[] {
    return this.others.filter((element) => uses(element.slice(2), columns)).map(labelOf);
  }

  /** The columns, indexes, projections and constraints in which ClickHouse has masked a secret. */
  get elementsWithSecrets(): string[] {
    const columns = [...this.columns].filter(([, column]) => columnHasSecret(column));
    return [
      ...columns.map(([name]) => `COLUMN ${name}`),
      ...this.others.filter(hasSecret).map(labelOf),
    ];
  }

  /** The same for the clauses of the table itself, such as TTL and SETTINGS. */
  get clausesWithSecrets(): string[] {
    return TABLE_CLAUSES.filter((keyword) =>
      keyword !== "COMMENT" && hasSecret(this.#clauses.get(keyword) ?? [])
    );
  }

  /**
   * Whether a rebuild copies a column's stored values. A MATERIALIZED column is computed again only
   * if the rebuild gives other values to one of its inputs, which are the columns in `converted`.
   */
  keepsValues(name: string, converted: ReadonlySet<string>): boolean {
    const column = this.columns.get(name)!;
    if (column.has("ALIAS") || column.has("EPHEMERAL")) return false;
    return !this.#computedFrom(converted).has(name);
  }

  /** This statement, but taking its columns, indexes and so on from another table, which is quoted. */
  withStructureOf(table: string): string {
    return joined([sqlOf(this.#head), `AS ${table}`, sqlOf([...this.#clauses.values()].flat())]);
  }

  /**
   * This statement, with all that `old` has beyond the sink's own columns, engine and keys. As in
   * PostgreSQL, an index or constraint goes with a column that it uses, and so does a projection.
   */
  withAdditionsOf(old: TableDefinition, fates: ColumnFates, ruled?: RuledParts): string {
    const names = new Map(fates);
    const oldNames = new Map(fates.map(([name, current]) => [current, name]));
    const follow = (tokens: readonly Token[]): string => withNewNames(tokens, names);
    const ours = Array.from(this.columns, ([name, column]) => {
      const was = old.columns.get(oldNames.get(name) ?? "");
      const kept = STORAGE_CLAUSES.flatMap((keyword) => was?.get(keyword) ?? []);
      const type = sqlOf(column.get("")!);
      const isCompact = was && sqlOf(was.get("")!) === `LowCardinality(${type})` &&
        !ruled?.compactColumns.includes(oldNames.get(name)!);
      const own = column.get("DEFAULT");
      const value = own ? sqlOf(own) : follow(was ? defaultToKeep(was, type) : []);
      return [quoteName(name), isCompact ? `LowCardinality(${type})` : type, value, follow(kept)];
    });
    const theirs = [...old.columns]
      .filter(([name]) => !names.has(name) && !this.columns.has(name))
      .map(([name, column]) => {
        const [type, ...clauses] = column.values();
        return [quoteName(name), sqlOf(type), follow(clauses.flat())];
      });
    const dropped = droppedColumns(fates);
    const others = old.others.filter((element) => !uses(element.slice(2), dropped))
      .map((element) => [labelOf(element), follow(element.slice(2))]);
    const comment = sqlOf(old.#clauses.get("COMMENT") ?? []);
    const ownTtl = this.#clauses.get("TTL");
    const settings = new Map([...this.settings, ...old.settings]);
    return joined([
      sqlOf(this.#head),
      `(${[...ours, ...theirs, ...others].map(joined).join(", ")})`,
      sqlOf(this.#clauses.get("")!),
      follow(old.#clauses.get("SAMPLE") ?? []),
      ownTtl ? sqlOf(ownTtl) : follow(ruled?.hasTtl ? [] : old.#clauses.get("TTL") ?? []),
      `SETTINGS ${[...settings.values()].join(", ")}`,
      // An exchange that was refused leaves its mark, with which a repeat would undo the next one.
      comment.includes(REPLACED) ? "" : comment,
    ]);
  }

  /** These columns, and those that are computed from them, directly or through others. */
  #computedFrom(inputs: ReadonlySet<string>): Set<string> {
    const found = new Set(inputs);
    // A set's iterator also visits what is added meanwhile.
    for (const input of found) {
      for (const [name, column] of this.columns) {
        const expression = column.get("MATERIALIZED") ?? column.get("ALIAS") ?? [];
        if (uses(expression, new Set([input]))) found.add(name);
      }
    }
    return found;
  }
}

/** Whether any clause of a column, other than its comment, has a masked secret. */
export function columnHasSecret(column: Column): boolean {
  return column.entries().some(([keyword, tokens]) => keyword !== "COMMENT" && hasSecret(tokens));
}

/** An old column's DEFAULT clause, unless it is the sink's own constant of another type. */
function defaultToKeep(old: Column, type: string): readonly Token[] {
  const clause = old.get("DEFAULT") ?? [];
  const plain = (sqlType: string): string => sqlType.replace(/LowCardinality|Nullable|[()]/g, "");
  const oldType = plain(sqlOf(old.get("")!));
  const value = sqlOf(clause.slice(1));
  const isOwn = OWN_CONSTANT.test(value) || (oldType === "String" && value.startsWith("'"));
  return isOwn && oldType !== plain(type) ? [] : clause;
}

export function droppedColumns(fates: ColumnFates): Set<string> {
  return new Set(fates.filter(([, current]) => current === null).map(([name]) => name));
}

export function labelOf(element: readonly Token[]): string {
  return sqlOf(element.slice(0, 2));
}

function joined(parts: readonly string[]): string {
  return parts.filter((part) => part !== "").join(" ");
}

/** A name is not a column's if it is called as a function, or is the type of an index. */
function columnAt(tokens: readonly Token[], index: number): string | undefined {
  const isCalled = tokens[index + 1]?.text === "(";
  return isCalled || tokens[index - 1]?.word === "TYPE" ? undefined : tokens[index].name;
}

export function uses(tokens: readonly Token[], columns: ReadonlySet<string>): boolean {
  return tokens.some((_, index) => columns.has(columnAt(tokens, index) ?? ""));
}

function withNewNames(tokens: readonly Token[], names: ReadonlyMap<string, string | null>): string {
  return sqlOf(tokens.map((token, index) => {
    const name = names.get(columnAt(tokens, index) ?? "") ?? token.name;
    return name === token.name ? token : { ...token, text: ` ${quoteName(name!)}` };
  }));
}
