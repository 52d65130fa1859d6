// The options of output formats, given as pg_recvlogical passes them to a plugin.

import { usageError } from "../base/errors.ts";

/** An option's value. `true` stands for an option with no value. */
type Value = string | boolean;

/** Options by name, with an array for one that is given several times. `_` may stand for `-`. */
export type FormatOptions = Readonly<Record<string, Value | readonly Value[]>>;

/** Each option's default gives its type. `undefined` is a list between commas, with no default. */
type Defaults = Readonly<Record<string, Value | undefined>>;
export type OptionValues<Known extends Defaults> = {
  readonly [Name in keyof Known]: Known[Name] extends boolean ? boolean
    : Known[Name] extends string ? string
    : string | undefined;
};

/** As in wal2json, the values of a repeated list add up. For any other option, the last one counts. */
export function readOptions<Known extends Defaults>(
  format: string,
  defaults: Known,
  given: FormatOptions,
): OptionValues<Known> {
  const settings: Record<string, Value | undefined> = { ...defaults };
  const pairs = Object.entries(given).flatMap(([spelling, values]) =>
    [values].flat().map((value) => [spelling, value] as const)
  );
  for (const [spelling, value] of pairs) {
    const name = spelling.replaceAll("_", "-");
    if (!Object.hasOwn(defaults, name)) {
      throw usageError(
        `Format ${format} has no option "${spelling}"`,
        suggest(name, Object.keys(defaults), "options"),
      );
    }
    if (typeof defaults[name] === "boolean") {
      settings[name] = typeof value === "boolean" ? value : parseBoolean(name, value);
    } else if (defaults[name] === undefined) {
      // A list with no value starts again from nothing.
      const parts = typeof value === "string" ? [settings[name] ?? "", value] : [];
      settings[name] = parts.filter((part) => part !== "").join(",");
    } else if (typeof value === "string") settings[name] = value;
    else throw usageError(`Option ${name} needs a value`, `Write it as ${name}=VALUE`);
  }
  return settings as OptionValues<Known>;
}

/** As PostgreSQL reads one: any case, and any prefix that is not ambiguous. */
function parseBoolean(name: string, text: string): boolean {
  const word = text.toLowerCase();
  const isAny = (...words: string[]): boolean =>
    word !== "" && word !== "o" && words.some((full) => full.startsWith(word));
  if (isAny("true", "yes", "on", "1")) return true;
  if (isAny("false", "no", "off", "0")) return false;
  throw usageError(
    `Option ${name} takes a boolean, found "${text}"`,
    suggest(word, ["true", "false", "on", "off", "yes", "no", "1", "0"], "values"),
  );
}

/** Names the nearest choice, if one is near, and then all of them. */
export function suggest(wrong: string, choices: readonly string[], noun: string): string {
  const distances = choices.map((choice) => editDistance(wrong.toLowerCase().slice(0, 64), choice));
  const least = Math.min(...distances);
  const guess = least <= Math.ceil(wrong.length / 2) && wrong.length > 2
    ? `Did you mean ${choices[distances.indexOf(least)]}? `
    : "";
  return `${guess}The ${noun} are: ${choices.join(", ")}`;
}

function editDistance(a: string, b: string): number {
  let row = Array.from({ length: b.length + 1 }, (_, index) => index);
  for (let i = 0; i < a.length; i++) {
    const next = [i + 1];
    for (let j = 0; j < b.length; j++) {
      next.push(Math.min(next[j] + 1, row[j + 1] + 1, row[j] + Number(a[i] !== b[j])));
    }
    row = next;
  }
  return row[b.length];
}
