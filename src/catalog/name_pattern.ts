// Patterns for tables and columns, as pg_dump and psql read them. See "Patterns" in psql's manual.

import { usageError, type WalsieveError } from "../base/errors.ts";
import { nameRegex } from "./name_regex.ts";

/** This bounds the time of a match, and the depth of its recursion. */
const MAX_CHARACTERS = 1000;
/** What a regular expression does not take literally. */
const SPECIAL = /[|*+?()[\]{}.^$\\]/g;
/** A quoted run, whose last quote may be missing, or else `[]` or one character. */
const TOKEN = /"((?:[^"]|"")*)"?|\[\]|./gsu;

/** The text between two dots. */
interface Part {
  /** With quotes removed and case folded. */
  text: string;
  regex: string;
  hasWildcard: boolean;
}

export interface TablePattern {
  /** As it was given. */
  readonly text: string;
  /** The one database that it is for, if it names one. */
  readonly database: string | undefined;
  /** Whether the table's or the schema's part is more than a plain name. */
  readonly hasWildcard: boolean;
  matches(schema: string, table: string): boolean;
}

export interface ColumnPattern extends TablePattern {
  matchesColumn(name: string): boolean;
}

/** Reads `[[database.]schema.]table`. With no schema, it matches in every schema. */
export function tablePattern(text: string): TablePattern {
  const parts = split(text);
  if (parts.length > 3) throw badPattern(text, "it has more parts than database.schema.table");
  return patternOf(text, parts);
}

/** Reads `[[database.]schema.]table.column`. */
export function columnPattern(text: string): ColumnPattern {
  const parts = split(text);
  if (parts.length < 2) {
    throw usageError(
      `Expected TABLE.COLUMN, found "${text}"`,
      `For a column of that name in any table, write *.${text}`,
    );
  }
  if (parts.length > 4) {
    throw badPattern(text, "it has more parts than database.schema.table.column");
  }
  const matchesColumn = matcherOf(text, parts.pop()!);
  return { ...patternOf(text, parts), matchesColumn };
}

function patternOf(text: string, parts: readonly Part[]): TablePattern {
  const names = parts.slice(-2);
  const [matchesTable, matchesSchema] = names.toReversed().map((part) => matcherOf(text, part));
  return {
    text,
    // As in pg_dump, a database is named literally.
    database: parts.at(-3)?.text,
    hasWildcard: names.some(({ hasWildcard }) => hasWildcard),
    matches: (schema, table) => matchesTable(table) && (matchesSchema?.(schema) ?? true),
  };
}

function matcherOf(pattern: string, { text, regex, hasWildcard }: Part): (name: string) => boolean {
  if (!hasWildcard) return (name) => name === text;
  try {
    return nameRegex(`^(${regex})$`);
  } catch (error) {
    throw error instanceof SyntaxError ? badPattern(pattern, error.message) : error;
  }
}

function split(pattern: string): Part[] {
  if (pattern.length > MAX_CHARACTERS) {
    throw badPattern(`${pattern.slice(0, 40)}...`, `it has over ${MAX_CHARACTERS} characters`);
  }
  const emptyPart = (): Part => ({ text: "", regex: "", hasWildcard: false });
  const parts = [emptyPart()];
  for (const [token, quoted] of pattern.matchAll(TOKEN)) {
    if (token === ".") {
      parts.push(emptyPart());
      continue;
    }
    const part = parts.at(-1)!;
    // Only ASCII letters are folded, as in an identifier.
    const text = quoted?.replaceAll('""', '"') ?? token.replace(/[A-Z]/, (c) => c.toLowerCase());
    const escaped = text.replace(SPECIAL, "\\$&");
    // Names have `$` and `[]` in them more often than patterns need those.
    const isLiteral = quoted !== undefined || escaped === text || token === "$";
    const wildcard = token === "*" ? ".*" : token === "?" ? "." : token === "[]" ? "\\[]" : token;
    part.text += text;
    part.regex += isLiteral ? escaped : wildcard;
    part.hasWildcard ||= !isLiteral;
  }
  if (parts.some(({ text }) => text === "")) throw badPattern(pattern, "a name in it is empty");
  return parts;
}

function badPattern(pattern: string, problem: string): WalsieveError {
  return usageError(
    `Cannot read the pattern "${pattern}": ${problem}`,
    'Write it as for pg_dump. Characters between double quotes stand for themselves, as in "a+b"',
  );
}
