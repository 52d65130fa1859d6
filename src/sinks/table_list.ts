// The lists of tables in format options.

import type { TableName, TableShape } from "../catalog/shape.ts";
import { nameForMessage } from "../values/encoding.ts";
import { badOption } from "./options.ts";

interface Pattern {
  readonly text: string;
  matches(schema: string, name: string): boolean;
}

export class TableList {
  readonly #patterns: readonly Pattern[];
  readonly #unmatched: Set<Pattern>;

  private constructor(patterns: readonly Pattern[]) {
    this.#patterns = patterns;
    this.#unmatched = new Set(patterns);
  }

  /** Names between commas, each `table` or `schema.table`, matched exactly. */
  static ofNames(list: string): TableList {
    const texts = list.split(",").filter((text) => text.trim() !== "");
    if (texts.length === 0) {
      throw badOption("Option tables names no table", "Write it as tables=NAME,NAME");
    }
    return new TableList(texts.map((text) => ({
      text: text.trim(),
      matches: (schema, name) =>
        [text, text.trim()].some((wanted) => wanted === name || wanted === `${schema}.${name}`),
    })));
  }

  /** `schema.table` between commas, where `*` is any name and a backslash escapes the next character. */
  static ofPatterns(option: string, list: string): TableList {
    return new TableList(
      splitList(list).map((text) => {
        const parts = /^((?:\\.|[^\\.])+)\.((?:\\.|[^\\])+)$/s.exec(text)?.slice(1);
        if (!parts) {
          throw badOption(
            `Option ${option} takes schema.table, found "${text}"`,
            `Did you mean *.${text}?`,
          );
        }
        const fits = (part: string, name: string): boolean =>
          part === "*" || unescape(part) === name;
        return { text, matches: (schema, name) => fits(parts[0], schema) && fits(parts[1], name) };
      }),
    );
  }

  /** The entries that no table has matched so far. */
  get unmatched(): string[] {
    return Array.from(this.#unmatched, ({ text }) => text);
  }

  /** Whether the list names a table, or one that it is a partition of. */
  has(table: Pick<TableShape, "schema" | "name" | "ancestors" | "encoding">): boolean {
    const names: readonly Omit<TableName, "oid">[] = [table, ...table.ancestors];
    const found = names.flatMap(({ schema, name }) => {
      const texts = [
        nameForMessage(schema, table.encoding),
        nameForMessage(name, table.encoding),
      ] as const;
      return this.#patterns.filter((pattern) => pattern.matches(...texts));
    });
    for (const pattern of found) this.#unmatched.delete(pattern);
    return found.length > 0;
  }
}

/** Splits at commas and drops white space round the items, except where a backslash escapes them. */
export function splitList(list: string): string[] {
  return list.match(/(?:\\.|[^\\,\s])(?:\s*(?:\\.|[^\\,\s]))*/gs) ?? [];
}

export function unescape(text: string): string {
  return text.replace(/\\(.)/gs, "$1");
}
