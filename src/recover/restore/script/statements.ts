// Small pieces of SQL that many parts of the script share.

import { literal } from "../../psql_text.ts";
import type { Source } from "./source.ts";

/** Any text as a dollar-quoted string, in which it stays readable. */
export function dollarQuoted(text: string): string {
  let tag = "$$";
  for (let count = 1; `${text}${tag}`.indexOf(tag) < text.length; count++) tag = `$q${count}$`;
  return tag + text + tag;
}

/** Calls one of the procedures in procedures.ts. */
export function call(procedure: string, ...args: (string | number | boolean)[]): string {
  return `CALL pg_temp.restore_${procedure}(${args.join(", ")});`;
}

/**
 * Statements that need something which the script does not create, such as a role. They run together
 * or not at all, and if not, the script warns and goes on.
 */
export function attempt(statements: readonly string[]): string[] {
  return statements.length === 0 ? [] : [call("try", dollarQuoted(statements.join("\n")))];
}

export function attemptUnless(isCertain: boolean, statements: readonly string[]): string[] {
  return isCertain ? [...statements] : attempt(statements);
}

/** The psql variable in which {@link ifMissing} keeps its answer. */
export function missingVariable(kind: string, oid: number): string {
  return `lacks_${kind.toLowerCase()}_${oid}`;
}

/** Runs statements only if the database lacks an object. */
export function ifMissing(
  kind: string,
  oid: number,
  name: string,
  statements: readonly string[],
): string[] {
  const variable = missingVariable(kind, oid);
  return [
    "",
    `SELECT pg_temp.restore_find('${kind}', ${literal(name)}) IS NULL AS ${variable} \\gset`,
    `\\if :${variable}`,
    ...statements,
    "\\endif",
  ];
}

/** @param stored As in `reloptions`: `name=value`. */
export function optionList(source: Source, stored: readonly string[], prefix = ""): string[] {
  return stored.map((option) => {
    const [name, value] = splitOption(option);
    return `${prefix}${source.names.quote(name)}=${literal(value)}`;
  });
}

export function splitOption(option: string): [name: string, value: string] {
  const at = option.indexOf("=");
  return at < 0 ? [option, ""] : [option.slice(0, at), option.slice(at + 1)];
}

/** A list in parentheses after some words, or nothing if it is empty. */
export function clause(words: string, items: readonly string[]): string {
  return items.length === 0 ? "" : `${words} (${items.join(", ")})`;
}

export function arrayOf(texts: readonly string[]): string {
  return `ARRAY[${texts.map((text) => `\n  ${literal(text)}`).join(",")}]::text[]`;
}

/** Has statements create their relation in a tablespace, if the server has that. */
export function inTablespace(source: Source, oid: number, statements: string[]): string[] {
  if (oid === 0) return statements;
  const name = source.row("pg_tablespace", oid).text("spcname");
  return [
    call("use_tablespace", literal(name)),
    ...statements,
    "SET LOCAL default_tablespace = '';",
  ];
}
