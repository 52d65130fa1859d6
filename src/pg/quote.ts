// Replication commands take no parameters, so names and labels have to be quoted. The same quoting
// is right for SQL, because every session has standard_conforming_strings on.

import { WalsieveError } from "../base/errors.ts";

/** Quotes the name of a slot, a setting, a table or the like. */
export function quoteIdentifier(name: string): string {
  return quote(name, '"');
}

/** Quotes a string constant. */
export function quoteLiteral(text: string): string {
  return quote(text, "'");
}

function quote(text: string, mark: string): string {
  if (text.includes("\0")) {
    throw new WalsieveError(
      "USAGE",
      `${JSON.stringify(text)} has a zero byte, which PostgreSQL cannot take`,
      "Remove it",
    );
  }
  return mark + text.replaceAll(mark, mark + mark) + mark;
}
