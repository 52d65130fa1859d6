// The lists of tables in format options.

import { usageError } from "../base/errors.ts";
import type { NamedTable } from "../catalog/shape.ts";
import { nameForMessage } from "../values/encoding.ts";

interface Entry {
  readonly text: string;
  readonly hasWildcard: boolean;
  matches(schema: string, name: string): boolean;
}

export class TableList {
  readonly #entries: readonly Entry[];
  readonly #unmatched: Set<Entry>;

  /**
   * @param spelling How entries are written, as the remedy for one that matches nothing.
   * @param hasChildren Whether a name stands for a table's partitions and inheriting tables too.
   */
  private constructor(
    entries: readonly Entry[],
    readonly spelling: string,
    private readonly hasChildren: boolean,
  ) {
    this.#entries = entries;
    this.#unmatched = new Set(entries);
  }

  /** Names in an array or between commas, each `table` or `schema.table`, matched exactly. */
  static ofNames(list: string | readonly string[], hasChildren = true): TableList {
    const parts = typeof list === "string" ? list.split(",") : list;
    const texts = parts.filter((text) => text.trim() !== "");
    if (texts.length === 0) {
      throw usageError("Option tables names no table", "Write it as tables=NAME,NAME");
    }
    const entries = texts.map((text): Entry => ({
      text: text.trim(),
      hasWildcard: false,
      matches: (schema, name) =>
        [text, text.trim()].some((wanted) => wanted === name || wanted === `${schema}.${name}`),
    }));
    const spelling =
      "Write table or schema.table as the catalog spells it, with no quotes and no *";
    return new TableList(entries, spelling, hasChildren);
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
        matches: (schema, name) => fits(parts[0], schema) && fits(parts[1], name),
      };
    });
    const spelling = "Write schema.table as the catalog spells it, with no quotes. " +
      "A * stands for a whole name, and never for part of one";
    return new TableList(entries, spelling, hasChildren);
  }

  get entries(): string[] {
    return this.#entries.map(({ text }) => text);
  }

  /** The entries that no table has matched so far. */
  get unmatched(): string[] {
    return Array.from(this.#unmatched, ({ text }) => text);
  }

  /** Whether the list has a table, or one whose `SELECT` gives this table's rows. */
  has(table: NamedTable): boolean {
    const found = this.#matching(table);
    for (const entry of found) this.#unmatched.delete(entry);
    return found.length > 0;
  }

  /** The entries that have it by a table's name, and not by a wildcard. */
  entriesNaming(table: NamedTable): string[] {
    return this.#matching(table).filter(({ hasWildcard }) => !hasWildcard).map(({ text }) => text);
  }

  #matching(table: NamedTable): Entry[] {
    const { ancestors, inheritsFrom = [], encoding } = table;
    const tables = this.hasChildren ? [table, ...ancestors, ...inheritsFrom] : [table];
    return tables.flatMap((each) => {
      const schema = nameForMessage(each.schema, encoding);
      const name = nameForMessage(each.name, encoding);
      return this.#entries.filter((entry) => entry.matches(schema, name));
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
