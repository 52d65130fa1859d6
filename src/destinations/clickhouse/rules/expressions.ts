// A rule's `partition-by` and `ttl`, which are SQL of the user's and go into the sink's statements.

import { quoteName } from "../quote.ts";
import { sqlOf, type Token, tokensOf } from "../tokens.ts";

/** What would start a comment or a kind of quoting that tokens.ts does not know, or end the statement. */
const FORBIDDEN = /--|\/\*|\/\/|[#;"$'`\\{}]|[^\s -~]/u;

const LATE_YEAR = 2100;

/** Why this cannot be put in brackets and stay one expression, or undefined if it can. */
export function flawOf(expression: string): string | undefined {
  const tokens = tokensOf(expression);
  if (tokens.length === 0) return "nothing";
  const isQuoted = ({ word }: Token): boolean => /^['`]./s.test(word);
  const [found] = FORBIDDEN.exec(tokens.map((each) => isQuoted(each) ? "_" : each.text).join("")) ??
    [];
  if (found !== undefined) return `${found} outside a string or a name in backticks`;
  const ended = tokensOf(`${expression} _`);
  const isBalanced = ended.every(({ depth }) => depth >= 0) && ended.at(-1)!.depth === 0;
  return isBalanced ? undefined : "brackets that do not match";
}

/** Adds brackets, unless the expression is one name or one call. */
export function enclosed(expression: string): string {
  const outer = tokensOf(expression).filter(({ depth }) => depth === 0).map(({ word }) => word);
  return /^[^ ]+( \( \))?$/.test(outer.join(" ")) ? expression : `(${expression})`;
}

/** The words that may stand for columns. */
export function namesIn(expression: string): string[] {
  const tokens = tokensOf(expression);
  return tokens.flatMap((_, index) => nameAt(tokens, index) ?? []);
}

/** Puts each column's present name in place of the one that the rule has for it. */
export function withNames(expression: string, names: ReadonlyMap<string, string>): string {
  const tokens = tokensOf(expression);
  return sqlOf(tokens.map((token, index) => {
    const name = names.get(nameAt(tokens, index) ?? "") ?? token.name;
    return name === token.name ? token : { ...token, text: ` ${quoteName(name!)}` };
  }));
}

/** A word is not a column if it is called as a function, or is the unit of an interval. */
function nameAt(tokens: readonly Token[], index: number): string | undefined {
  const isUnit = tokens[index - 2]?.word.toUpperCase() === "INTERVAL" &&
    /^\d/.test(tokens[index - 1].word);
  return isUnit || tokens[index + 1]?.word === "(" ? undefined : tokens[index].name;
}

/**
 * The time at which a row expires, as the `DateTime` that a TTL needs. NULL stands for never, and
 * ClickHouse takes 0 for no TTL.
 *
 * @param times The date and time columns that it uses. Much of ClickHouse's arithmetic wraps round in
 * 2106, and would have a row with `infinity` expire at once. So one with so late a time never does.
 */
export function expiryOf(ttl: string, times: readonly string[]): string {
  const never = 2 ** 32 - 1;
  const seconds = `dateDiff('second', toDateTime64(0, 0, 'UTC'), (${ttl}), 'UTC')`;
  const isLate = times.map((name) => `toYear(${quoteName(name)}) >= ${LATE_YEAR}`).join(" OR ");
  const guarded = isLate ? `if(${isLate}, NULL, ${seconds})` : seconds;
  return `toDateTime(greatest(1, least(ifNull(${guarded}, ${never}), ${never})), 'UTC')`;
}
