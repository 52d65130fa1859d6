// Reads a `pg_node_tree`: the text in which PostgreSQL stores a parsed expression (outfuncs.c).
//
//   {OPEXPR :opno 551 :args ({CONST :consttype 23 :constvalue 4 [ 1 0 0 0 0 0 0 0 ]} ...)}
//
// Fields are found by name, since each major adds and drops a few. As in src/catalog/sql_names.ts, a
// string here has one character for each byte, so that any encoding passes through.

/** Why a definition cannot be printed exactly. Its message is a sentence for the user. */
export class Unprintable extends Error {}

/** A word, `<>` as null, a list, a node, or the bytes of a constant. */
type Value = string | null | Value[] | TreeNode | Uint8Array;

/** Trees are read and printed by recursion, and this depth fits the stack. */
const MAX_DEPTH = 1000;

/** A bracket, or a word in which a backslash protects the next character. */
const TOKEN = /[ \n\t]*([(){}]|(?:\\[^]|[^ \n\t(){}\\])+)/y;

export class TreeNode {
  readonly fields = new Map<string, Value>();

  constructor(readonly tag: string) {}

  /** Whether it has this field, and that is not `<>`. */
  has(field: string): boolean {
    return (this.fields.get(field) ?? null) !== null;
  }

  word(field: string): string {
    const value = this.fields.get(field);
    return typeof value === "string" ? value : this.#lacks(field);
  }

  number(field: string): number {
    const word = this.word(field);
    return /^-?\d+$/.test(word) ? Number(word) : this.#lacks(field);
  }

  flag(field: string): boolean {
    return this.word(field) === "true";
  }

  /** The choice that a field's number stands for, as in a C enum. */
  oneOf<Choice>(field: string, choices: readonly Choice[]): Choice {
    return choices[this.number(field)] ?? this.#lacks(field);
  }

  bytes(field: string): Uint8Array {
    const value = this.fields.get(field);
    return value instanceof Uint8Array ? value : this.#lacks(field);
  }

  node(field: string): TreeNode {
    const value = this.fields.get(field);
    return value instanceof TreeNode ? value : this.#lacks(field);
  }

  nodes(field: string): TreeNode[] {
    return this.optionalNodes(field).map((item) => item ?? this.#lacks(field));
  }

  optionalNodes(field: string): (TreeNode | null)[] {
    return this.#list(field).map((item) =>
      item === null || item instanceof TreeNode ? item : this.#lacks(field)
    );
  }

  /** A list of OIDs, which starts with the letter `o`. */
  oids(field: string): number[] {
    return this.#list(field).slice(1).map(Number);
  }

  /** A list of strings, which are stored between double quotes. */
  strings(field: string): string[] {
    return this.#list(field).map((item) =>
      typeof item === "string" ? item.slice(1, -1) : this.#lacks(field)
    );
  }

  #list(field: string): Value[] {
    const value = this.fields.get(field);
    return value === null ? [] : Array.isArray(value) ? value : this.#lacks(field);
  }

  #lacks(field: string): never {
    throw new Unprintable(`Its ${this.tag} node has no ${field} of a form that walsieve knows`);
  }
}

export function parseNodeTree(text: string): TreeNode {
  const reader = new TreeReader(text);
  const root = reader.value(reader.next(), 0);
  if (root instanceof TreeNode) return root;
  throw malformed();
}

/** Reads a list of expressions, such as an index has. An empty text is an empty list. */
export function parseNodeList(text: string): TreeNode[] {
  return parseNodeTree(`{LIST :items ${text || "<>"}}`).nodes("items");
}

class TreeReader {
  #at = 0;

  constructor(private readonly text: string) {}

  next(): string {
    TOKEN.lastIndex = this.#at;
    const match = TOKEN.exec(this.text);
    if (!match) throw malformed();
    this.#at = TOKEN.lastIndex;
    return match[1];
  }

  /** Reads the value that starts with this token. */
  value(token: string, depth: number): Value {
    if (depth > MAX_DEPTH) throw new Unprintable("It is nested too deeply");
    if (token === "{") return this.#node(depth + 1);
    if (token !== "(") return token === "<>" ? null : token.replace(/\\([^])/g, "$1");
    const items: Value[] = [];
    while ((token = this.next()) !== ")") items.push(this.value(token, depth + 1));
    return items;
  }

  #node(depth: number): TreeNode {
    const node = new TreeNode(this.next());
    for (let label; (label = this.next()) !== "}";) {
      if (!label.startsWith(":")) throw malformed();
      const token = this.next();
      const isDatum = label === ":constvalue" && token !== "<>";
      node.fields.set(label.slice(1), isDatum ? this.#datum() : this.value(token, depth));
    }
    return node;
  }

  /** Reads `[ 1 0 -128 ]`. Whether the bytes are signed depends on the server's platform. */
  #datum(): Uint8Array {
    const end = this.text.indexOf("]", this.#at);
    if (this.next() !== "[" || end < 0) throw malformed();
    const numbers = this.text.slice(this.#at, end).match(/-?\d+/g) ?? [];
    this.#at = end + 1;
    return Uint8Array.from(numbers, Number);
  }
}

function malformed(): Unprintable {
  return new Unprintable("Its stored form is malformed");
}
