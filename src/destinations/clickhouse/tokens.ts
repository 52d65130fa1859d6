// Reads the SQL that ClickHouse gives back in `system.tables`. It prints that in one canonical form,
// with keywords in capitals and no comments, so telling names from strings and brackets is enough.

export interface Token {
  /** As it was written, with the space before it. */
  readonly text: string;
  /** The same without that space. */
  readonly word: string;
  /** For a word or a quoted name, the name that it would stand for. */
  readonly name: string | undefined;
  /** How many brackets are open round it. A bracket itself counts as outside. */
  readonly depth: number;
}

const TOKEN = /\s*('(?:\\.|[^'\\])*'|`(?:\\.|[^`\\])*`|\w+|\S)/gsu;
const ESCAPES: Readonly<Record<string, string>> = {
  0: "\0",
  b: "\b",
  f: "\f",
  n: "\n",
  r: "\r",
  t: "\t",
};

export function tokensOf(sql: string): Token[] {
  let depth = 0;
  return Array.from(sql.matchAll(TOKEN), ([text, word]) => {
    if (word === ")" || word === "]") depth--;
    const token = { text, word, name: nameOf(word), depth };
    if (word === "(" || word === "[") depth++;
    return token;
  });
}

export function sqlOf(tokens: readonly Token[]): string {
  return tokens.map(({ text }) => text).join("").trim();
}

/**
 * Whether ClickHouse has masked a secret here, such as the key of `HMAC` or `encrypt`. Such SQL must
 * never be run: the mask would become the key.
 */
export function hasSecret(tokens: readonly Token[]): boolean {
  return tokens.some(({ word }) => word.startsWith("'") && word.includes("[HIDDEN]"));
}

/** Cuts a list at the commas that are in no inner bracket. */
export function itemsOf(tokens: readonly Token[]): Token[][] {
  const items: Token[][] = tokens.length > 0 ? [[]] : [];
  for (const token of tokens) {
    if (token.word === "," && token.depth === tokens[0].depth) items.push([]);
    else items.at(-1)!.push(token);
  }
  return items;
}

/** Cuts before each of these keywords. What comes before the first has the empty keyword. */
export function clausesOf(
  tokens: readonly Token[],
  keywords: readonly string[],
): Map<string, Token[]> {
  let clause: Token[] = [];
  const clauses = new Map([["", clause]]);
  for (const token of tokens) {
    const isKeyword = token.depth === tokens[0].depth && keywords.includes(token.word);
    if (isKeyword && !clauses.has(token.word)) clauses.set(token.word, clause = []);
    clause.push(token);
  }
  return clauses;
}

/** The table that is named at `index`, if `database.table` is written there. */
export function tableAt(
  tokens: readonly Token[],
  index: number,
  database: string,
): string | undefined {
  const isQualified = tokens[index]?.name === database && tokens[index + 1]?.word === ".";
  return isQualified && tokens[index - 1]?.word !== "." ? tokens[index + 2]?.name : undefined;
}

/** Every table of this database that is named with it. */
export function tablesIn(tokens: readonly Token[], database: string): string[] {
  return tokens.flatMap((_, index) => tableAt(tokens, index, database) ?? []);
}

function nameOf(word: string): string | undefined {
  if (!word.startsWith("`")) return /^[a-z_]/i.test(word) ? word : undefined;
  return word.slice(1, -1).replace(/((?:\\x[0-9a-f]{2})+)|\\(.)/gis, (_, hex, letter) => {
    if (!hex) return ESCAPES[letter] ?? letter;
    const bytes = (hex as string).split("\\x").slice(1).map((byte) => parseInt(byte, 16));
    return new TextDecoder().decode(Uint8Array.from(bytes));
  });
}
