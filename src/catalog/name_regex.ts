// Matches a name against a regular expression in PostgreSQL's dialect, as far as a name pattern can spell
// one: it has no `?`, and so no lookahead and no flags.
//
// JavaScript's engine backtracks, and would take years over `(a+)+b`. This one carries the set of all
// positions that the match may have reached, as the bits of one number, so its time is polynomial.

/** Bit `n` stands for the position before the name's character `n`. */
type Positions = bigint;

type Node =
  | { readonly kind: "character"; readonly fits: (character: string) => boolean }
  | { readonly kind: "constraint"; readonly holds: Constraint }
  | { readonly kind: "sequence" | "alternatives"; readonly parts: readonly Node[] }
  | { readonly kind: "repeat"; readonly part: Node; readonly min: number; readonly max: number };

/** Takes the characters on both sides of a position. They are empty at the ends of the name. */
type Constraint = (before: string, after: string) => boolean;

/** `DUPMAX` in PostgreSQL's regguts.h. */
const MAX_COUNT = 255;

/** The POSIX classes of a UTF-8 locale, as the insides of JavaScript's brackets. */
const CLASSES: Readonly<Record<string, string>> = {
  alnum: "\\p{L}0-9",
  alpha: "\\p{L}",
  ascii: "\\0-\\x7f",
  blank: " \\t",
  cntrl: "\\p{Cc}",
  digit: "0-9",
  graph: "\\p{L}\\p{M}\\p{N}\\p{P}\\p{S}",
  lower: "\\p{Ll}",
  print: "\\p{L}\\p{M}\\p{N}\\p{P}\\p{S}\\p{Zs}",
  punct: "\\p{P}\\p{S}",
  space: "\\s",
  upper: "\\p{Lu}",
  word: "\\p{L}0-9_",
  xdigit: "0-9A-Fa-f",
};

const CLASS_ESCAPES: Readonly<Record<string, string>> = { d: "digit", s: "space", w: "word" };
const CONTROL_ESCAPES: Readonly<Record<string, number>> = {
  a: 7,
  b: 8,
  t: 9,
  n: 10,
  v: 11,
  f: 12,
  r: 13,
  e: 27,
};

const isWord = (character: string): boolean => /[\p{L}0-9_]/u.test(character);

const CONSTRAINTS: Readonly<Record<string, Constraint>> = {
  "^": (before) => before === "",
  "$": (_, after) => after === "",
  "\\m": (before, after) => !isWord(before) && isWord(after),
  "\\y": (before, after) => isWord(before) !== isWord(after),
};

/** Makes a test of whether a name has a match. Throws a SyntaxError that says what is wrong. */
export function nameRegex(source: string): (name: string) => boolean {
  const root = new Parser(source).parse();
  return (name) => {
    const characters = [...name];
    const everywhere = (2n << BigInt(characters.length)) - 1n;
    return new Search(characters).advance(root, everywhere) !== 0n;
  };
}

class Parser {
  #rest: string;

  constructor(source: string) {
    this.#rest = source;
  }

  parse(): Node {
    const node = this.#alternatives();
    if (this.#rest !== "") throw new SyntaxError("its parentheses are not balanced");
    return node;
  }

  /** Consumes what an expression that starts with `^` matches. */
  #take(expected: RegExp): string[] | undefined {
    const match = expected.exec(this.#rest) ?? undefined;
    if (match) this.#rest = this.#rest.slice(match[0].length);
    return match;
  }

  #alternatives(): Node {
    const parts: Node[] = [];
    do {
      const sequence: Node[] = [];
      while (/^[^|)]/.test(this.#rest)) sequence.push(this.#piece());
      parts.push({ kind: "sequence", parts: sequence });
    } while (this.#take(/^\|/));
    return { kind: "alternatives", parts };
  }

  #piece(): Node {
    const constraint = this.#take(/^(\^|\$|\\[my])/);
    if (constraint) return { kind: "constraint", holds: CONSTRAINTS[constraint[0]] };
    const part = this.#atom();
    if (this.#take(/^\*/)) return { kind: "repeat", part, min: 0, max: Infinity };
    if (this.#take(/^\+/)) return { kind: "repeat", part, min: 1, max: Infinity };
    if (!/^\{\d/.test(this.#rest)) return part;
    const [, least, most = least] = this.#take(/^\{(\d+)(?:,(\d*))?\}/) ?? [];
    const [min, max] = [Number(least), most === "" ? Infinity : Number(most)];
    if (min <= Math.min(max, MAX_COUNT) && (max <= MAX_COUNT || most === "")) {
      return { kind: "repeat", part, min, max };
    }
    throw new SyntaxError(`a count is not like {2} or {2,5}, or is over ${MAX_COUNT}`);
  }

  #atom(): Node {
    if (this.#take(/^([*+]|\{\d)/)) throw new SyntaxError("a + or a count has nothing to repeat");
    if (this.#take(/^\./)) return { kind: "character", fits: () => true };
    if (this.#take(/^\(/)) {
      const group = this.#alternatives();
      if (this.#take(/^\)/)) return group;
      throw new SyntaxError("its parentheses are not balanced");
    }
    const set = new RegExp(`[${this.#take(/^\[/) ? this.#brackets() : this.#member()}]`, "u");
    return { kind: "character", fits: (character) => set.test(character) };
  }

  /** Reads the rest of a bracket expression, and gives the inside of JavaScript's. */
  #brackets(): string {
    let members = this.#take(/^\^/)?.[0] ?? "";
    do {
      if (this.#rest === "") throw new SyntaxError("its brackets are not balanced");
      const name = this.#take(/^\[:(.*?):\]/)?.[1];
      if (name !== undefined && !Object.hasOwn(CLASSES, name)) {
        throw new SyntaxError(`there is no class [:${name}:]`);
      }
      if (this.#take(/^\[=/)) throw new SyntaxError("equivalence classes are not supported");
      members += name === undefined ? this.#member() : CLASSES[name];
      if (this.#take(/^-(?!\]|$)/)) members += `-${this.#member()}`;
    } while (!this.#take(/^\]/));
    try {
      new RegExp(`[${members}]`, "u");
    } catch {
      throw new SyntaxError("a range of characters is not valid");
    }
    return members;
  }

  /** Reads a character or an escape, and gives it as a member of JavaScript's brackets. */
  #member(): string {
    const hex = this.#take(/^\\(?:x([0-9a-f]{1,5})|u([0-9a-f]{4}))/);
    if (hex) return `\\u{${hex[1] ?? hex[2]}}`;
    const letter = this.#take(/^\\([0-9A-Za-z])/)?.[1];
    if (letter && CLASS_ESCAPES[letter]) return CLASSES[CLASS_ESCAPES[letter]];
    const code = letter ? CONTROL_ESCAPES[letter] : this.#take(/^\\?(.)/su)![1].codePointAt(0);
    if (code === undefined) throw new SyntaxError(`the escape \\${letter} is not supported`);
    return `\\u{${code.toString(16)}}`;
  }
}

/** The search in one name. */
class Search {
  readonly #characters: readonly string[];
  /** For a character or a constraint, the positions where it matches. */
  readonly #places = new Map<Node, Positions>();
  /** For a repeat, by start, where it can end. Without this, each level of nesting would multiply the time. */
  readonly #ends = new Map<Node, Positions[]>();

  constructor(characters: readonly string[]) {
    this.#characters = characters;
  }

  /** Where a match of the node can end, if it starts at any of these positions. */
  advance(node: Node, from: Positions): Positions {
    if (from === 0n) return 0n;
    const name = this.#characters;
    switch (node.kind) {
      case "character":
        return (from & this.#where(node, (at) => at < name.length && node.fits(name[at]))) << 1n;
      case "constraint":
        return from & this.#where(node, (at) => node.holds(name[at - 1] ?? "", name[at] ?? ""));
      case "sequence":
        return node.parts.reduce((reached, part) => this.advance(part, reached), from);
      case "alternatives":
        return node.parts.reduce((reached, part) => reached | this.advance(part, from), 0n);
      case "repeat": {
        if (node.part.kind === "character") return this.#repeat(node, from);
        const ends = this.#ends.get(node) ?? [];
        this.#ends.set(node, ends);
        let reached = 0n;
        for (let at = 0, bit = 1n; bit <= from; at++, bit <<= 1n) {
          if (from & bit) reached |= ends[at] ??= this.#repeat(node, bit);
        }
        return reached;
      }
    }
  }

  #repeat({ part, min, max }: Node & { kind: "repeat" }, from: Positions): Positions {
    // With more rounds than characters, some round is empty, and further ones change nothing.
    const required = Math.min(min, this.#characters.length + 1);
    for (let round = 0; round < required; round++) from = this.advance(part, from);
    let reached = from;
    for (let round = min; round < max && from !== 0n; round++) {
      from = this.advance(part, from) & ~reached;
      reached |= from;
    }
    return reached;
  }

  #where(node: Node, matchesAt: (position: number) => boolean): Positions {
    let places = this.#places.get(node);
    if (places !== undefined) return places;
    places = 0n;
    for (let at = 0; at <= this.#characters.length; at++) {
      if (matchesAt(at)) places |= 1n << BigInt(at);
    }
    this.#places.set(node, places);
    return places;
  }
}
