// Lists of tables: those of `--table` and `--exclude-table`, and those in format options.

import { usageError } from "../base/errors.ts";
import type { TablePattern } from "../catalog/name_pattern.ts";
import type { NamedTable } from "../catalog/shape.ts";
import { isWorkingTable } from "../catalog/working_tables.ts";
import { nameForMessage } from "../values/encoding.ts";

export interface Entry {
  readonly text: string;
  readonly hasWildcard: boolean;
  /** Set for a pattern of pg_dump's kind, which must match a table unless it has a wildcard. */
  readonly isPattern?: boolean;
  /** Whether it stands for a table's partitions and inheriting tables too. */
  readonly hasChildren: boolean;
  /** How such entries are written, as the remedy for one that matches nothing. */
  readonly spelling: string;
  matches(schema: string, name: string, database: number | undefined): boolean;
}

const SPELLINGS = {
  names: "Write table or schema.table as the catalog spells it, with no quotes and no *",
  wal2json: "Write schema.table as the catalog spells it, with no quotes. " +
    "A * stands for a whole name, and never for part of one",
  pgDump: "Write table or schema.table as for pg_dump, with double quotes round a name that has " +
    "capitals or a dot. For several tables, repeat the option",
};

/** Gives the name by which the user knows a database, from its OID. */
export type DatabaseName = (oid: number | undefined) => string | undefined;

/** The ways to write a table's name, with the fullest first. */
export function exactNames(database: string | undefined, schema: string, name: string): string[] {
  const names = [`${schema}.${name}`, name];
  return database === undefined ? names : [`${database}.${names[0]}`, ...names];
}

export class TableList {
  readonly #entries: readonly Entry[];
  readonly #unmatched: Set<Entry>;

  private constructor(entries: readonly Entry[]) {
    this.#entries = entries;
    this.#unmatched = new Set(entries);
  }

  /** One list of the entries of both. */
  static union(a: TableList | undefined, b: TableList | undefined): TableList | undefined {
    return a && b ? new TableList([...a.#entries, ...b.#entries]) : a ?? b;
  }

  static ofDumpPatterns(
    patterns: readonly TablePattern[],
    nameOf: DatabaseName,
  ): TableList {
    return new TableList(patterns.map(({ text, hasWildcard, database, matches }) => ({
      text,
      hasWildcard,
      isPattern: true,
      hasChildren: true,
      spelling: SPELLINGS.pgDump + (database ? `. Database ${database} must be followed` : ""),
      matches: (schema, name, oid) =>
        (database === undefined || database === nameOf(oid)) && matches(schema, name),
    })));
  }

  /**
   * Names in an array or between commas, each `table` or `schema.table`, matched exactly. With `nameOf`,
   * `database.schema.table` matches too.
   */
  static ofNames(
    list: string | readonly string[],
    hasChildren = true,
    nameOf?: DatabaseName,
  ): TableList {
    const parts = typeof list === "string" ? list.split(",") : list;
    const texts = parts.filter((text) => text.trim() !== "");
    if (texts.length === 0) {
      throw usageError("Option tables names no table", "Write it as tables=NAME,NAME");
    }
    const entries = texts.map((text): Entry => ({
      text: text.trim(),
      hasWildcard: false,
      hasChildren,
      spelling: SPELLINGS.names,
      matches: (schema, name, oid) =>
        exactNames(nameOf?.(oid), schema, name).some((each) =>
          each === text || each === text.trim()
        ),
    }));
    return new TableList(entries);
  }

  /** `schema.table` between commas, where `*` is any name and a backslash escapes the next character. */
  static ofPatterns(option: string, list: string, hasChildren: boolean): TableList {
    const entries = splitList(list).map((text): Entry => {
      const parts = /^((?:\\.|[^\\.])+)\.((?:\\.|[^\\])+)$/s.exec(text)?.slice(1);
      if (!parts) {
        throw usageError(
          `Option ${option} takes schema.table, found "${text}"`,
          `Did you mean *.${text}?`,
        );
      }
      const fits = (part: string, name: string): boolean => part === "*" || unescape(part) === name;
      return {
        text,
        hasWildcard: parts[1] === "*",
        hasChildren,
        spelling: SPELLINGS.wal2json,
        matches: (schema, name) => fits(parts[0], schema) && fits(parts[1], name),
      };
    });
    return new TableList(entries);
  }

  get entries(): string[] {
    return this.#entries.map(({ text }) => text);
  }

  /** The entries that no table has matched so far. */
  get unmatched(): Entry[] {
    return [...this.#unmatched];
  }

  get hasWildcards(): boolean {
    return this.#entries.some(({ hasWildcard }) => hasWildcard);
  }

  /** Whether the list has a table, or one whose `SELECT` gives this table's rows. */
  has(table: NamedTable): boolean {
    return this.#find(table).length > 0;
  }

  /** Like {@link has}, but a pattern's wildcard does not choose an extension's working table. */
  chooses(table: NamedTable): boolean {
    return this.#find(table)
      .some(({ isPattern, hasWildcard }) => !(isPattern && hasWildcard && isWorkingTable(table)));
  }

  /** The entries that have it by a table's name, and not by a wildcard. */
  entriesNaming(table: NamedTable): string[] {
    return this.#matching(table).filter(({ hasWildcard }) => !hasWildcard).map(({ text }) => text);
  }

  #find(table: NamedTable): Entry[] {
    const found = this.#matching(table);
    for (const entry of found) this.#unmatched.delete(entry);
    return found;
  }

  #matching(table: NamedTable): Entry[] {
    const { ancestors, inheritsFrom = [], encoding, database } = table;
    return [table, ...ancestors, ...inheritsFrom].flatMap((each) => {
      const schema = nameForMessage(each.schema, encoding);
      const name = nameForMessage(each.name, encoding);
      return this.#entries.filter((entry) =>
        (each === table || entry.hasChildren) && entry.matches(schema, name, database)
      );
    });
  }
}

/** Splits at commas and drops white space round the items, except where a backslash escapes them. */
export function splitList(list: string): string[] {
  return list.match(/(?:\\.|[^\\,\s])(?:\s*(?:\\.|[^\\,\s]))*/gs) ?? [];
}

export function unescape(text: string): string {
  return text.replace(/\\(.)/gs, "$1");
}
