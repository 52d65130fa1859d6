// Options that people bring from psql and other tools, and what to pass in their place.

import type { Command } from "./commander.ts";

/** Each has the unknown options, the option that does their job, and an example of its value. */
const EQUIVALENTS: readonly (readonly [RegExp, string, string])[] = [
  [
    /^(-[dUp]|--(host|port|user|username|database)(=|$))/,
    "--source",
    '"host=HOST port=PORT user=USER dbname=DB"',
  ],
  [/^--(since|after)(=|$)/, "--start-time", '"10 minutes ago"'],
  [/^--(until|before)(=|$)/, "--end-time", '"10 minutes ago"'],
  [/^--xid(=|$)/, "--before-xid", "XID"],
];

/** Replaces the parser's guess, which goes by spelling alone, where the meaning is known. */
export function withEquivalent(message: string, command: Command): string {
  const [firstLine, unknown = ""] = /^error: unknown option '(.*)'/.exec(message) ?? [];
  const found = EQUIVALENTS.find(([pattern, flag]) =>
    pattern.test(unknown) && command.options.some(({ long }) => long === flag)
  );
  return found ? `${firstLine}\n(Did you mean ${found[1]} ${found[2]}?)\n` : message;
}
