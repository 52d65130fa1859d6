// Reads a TOML file into values that know their lines. No message quotes a value, which may be a
// password.

import { type AST, ParseError, parseTOML } from "npm:toml-eslint-parser@1.0.3";
import { WalsieveError } from "../../src/base/errors.ts";
import { formatBytes } from "../../src/base/wording.ts";
import { attemptIo } from "../../src/fs/io_error.ts";

/** A date or a time is kept as its text. */
export type Scalar = string | number | boolean;
export type Table = Map<string, Node>;

/** A value, and the line of its key. */
export interface Node {
  readonly line: number;
  readonly value: Scalar | Node[] | Table;
}

export const MAX_BYTES = 1024 * 1024;
/** No setting lies deeper, and reading is recursive. */
const MAX_DEPTH = 10;

/** Causes that the parser's message does not name, by the text of the line before and from the fault. */
const CAUSES:
  readonly (readonly [before: RegExp, from: RegExp, message: string, remedy: string])[] = [
    [
      /(?:)/,
      /^[“”„‘’«»]/,
      "Expected a straight quote, found a typographic one",
      'Type " in its place',
    ],
    [
      /"[^"]*[“”]|'[^']*[‘’]/,
      /^$/,
      "Expected a straight quote, found a typographic one",
      'Type " in its place',
    ],
    [
      /(?:)/,
      /^[\u00a0\u2000-\u200f\u202f\u2060\u3000\ufeff]/,
      "Found a no-break space or another invisible character",
      "Type that part of the line again",
    ],
    [/^\s*$/, /^```/, "Found the fence of a Markdown code block", "Remove the lines of ```"],
    [/(?:)/, /^[\u2010-\u2015\u2212]/, "Expected a hyphen, found a dash", "Type - in its place"],
    [
      /\r$/,
      /(?:)/,
      "Found a line that ends with CR alone",
      "Save the file with LF or CRLF line ends",
    ],
    [
      /\\[0-9A-Za-z]*$/,
      /(?:)/,
      "Found a backslash that starts no escape",
      "Use single quotes round text that has backslashes",
    ],
    [
      /^\s*$|\s$/,
      /^(;|\/\/|-- )/,
      "Found a comment that TOML does not know",
      "Start a comment with #",
    ],
    [
      /^\s*[\w-]+\s*$/,
      /^:/,
      "Expected = after the key, found :",
      "Write key = value. The file is TOML, not YAML",
    ],
    [
      /=\s*$/,
      /^(true|false|yes|no|on|off)\s*(#|$)/i,
      "Expected true or false, in lower case",
      "Write one of those",
    ],
  ];

const SYNTAX = 'Write key = "text", key = 5, key = true or key = ["a", "b"], each key once. ' +
  "Text needs quotes";

export function mistake(
  file: string,
  line: number | undefined,
  message: string,
  remedy: string,
): WalsieveError {
  return new WalsieveError("USAGE", message, remedy, { file, line });
}

export function readToml(file: string): Table {
  const text = new TextDecoder().decode(readBounded(file));
  // The decoder puts U+FFFD for what is not UTF-8, and UTF-16 has a zero byte in each ASCII letter.
  const unreadable = text.search(/[\ufffd\0]/);
  if (unreadable >= 0) {
    throw mistake(
      file,
      text.slice(0, unreadable).split("\n").length,
      "Expected UTF-8 text, found another encoding, such as UTF-16 or Windows-1252",
      "Save the file as UTF-8",
    );
  }
  try {
    return new TreeBuilder(file).build(parseTOML(text, { tomlVersion: "1.1" }));
  } catch (error) {
    // The parser itself can run out of stack, and then names no line.
    if (error instanceof RangeError) throw tooDeep(file, undefined);
    throw error instanceof ParseError ? syntaxMistake(file, text, error) : error;
  }
}

/** The file may be a pipe, which has no size to ask for. */
function readBounded(path: string): Uint8Array {
  const bytes = new Uint8Array(MAX_BYTES + 1);
  let length = 0;
  attemptIo("read", path, () => {
    const file = Deno.openSync(path);
    try {
      for (let count; length < bytes.length && (count = file.readSync(bytes.subarray(length)));) {
        length += count;
      }
    } finally {
      file.close();
    }
  });
  if (length <= MAX_BYTES) return bytes.subarray(0, length);
  const message = `Expected a configuration of at most ${
    formatBytes(MAX_BYTES)
  }, found a larger file`;
  throw mistake(path, undefined, message, "Check that --config names the TOML file");
}

function syntaxMistake(file: string, text: string, error: ParseError): WalsieveError {
  const before = text.slice(0, error.index).split("\n").at(-1)!;
  const [from] = text.slice(error.index).split(/\r?\n/, 1);
  const cause = CAUSES.find((each) => each[0].test(before.slice(-200)) && each[1].test(from));
  const message = cause?.[2] ?? `This is not TOML, at column ${error.column + 1}: ${error.message}`;
  return mistake(file, error.lineNumber, message, cause?.[3] ?? SYNTAX);
}

/** The parser has already refused a key that is given twice, or as both a value and a table. */
class TreeBuilder {
  constructor(readonly file: string) {}

  build(program: AST.TOMLProgram): Table {
    const root: Table = new Map();
    for (const item of program.body[0].body) {
      const { line } = item.loc.start;
      if (item.type === "TOMLKeyValue") this.#add(root, item, 0);
      else if (item.kind === "array") {
        throw mistake(
          this.file,
          line,
          "Expected a heading in single brackets, found [[ ]]",
          "Write [name]",
        );
      } else {
        const keys = keysOf(item.key);
        const table = this.#descend(root, keys, line, 0);
        for (const pair of item.body) this.#add(table, pair, keys.length);
      }
    }
    return root;
  }

  #add(table: Table, pair: AST.TOMLKeyValue, depth: number): void {
    const keys = keysOf(pair.key);
    const { line } = pair.loc.start;
    const holder = this.#descend(table, keys.slice(0, -1), line, depth);
    holder.set(keys.at(-1)!, this.#node(pair.value, line, depth + keys.length));
  }

  /** Finds or makes the table that a dotted key names. */
  #descend(table: Table, keys: readonly string[], line: number, depth: number): Table {
    this.#requireDepth(depth + keys.length, line);
    for (const key of keys) {
      if (!table.has(key)) table.set(key, { line, value: new Map() });
      table = table.get(key)!.value as Table;
    }
    return table;
  }

  #node(content: AST.TOMLContentNode, line: number, depth: number): Node {
    this.#requireDepth(depth, line);
    if (content.type === "TOMLArray") {
      const value = content.elements.map((each) =>
        this.#node(each, each.loc.start.line, depth + 1)
      );
      return { line, value };
    }
    if (content.type === "TOMLValue") {
      return { line, value: "datetime" in content ? content.datetime : content.value };
    }
    const value: Table = new Map();
    for (const pair of content.body) this.#add(value, pair, depth);
    return { line, value };
  }

  #requireDepth(depth: number, line: number): void {
    if (depth > MAX_DEPTH) throw tooDeep(this.file, line);
  }
}

function tooDeep(file: string, line: number | undefined): WalsieveError {
  return mistake(file, line, `Values nest more than ${MAX_DEPTH} deep`, SYNTAX);
}

function keysOf({ keys }: AST.TOMLKey): string[] {
  return keys.map((key) => key.type === "TOMLBare" ? key.name : key.value);
}

/** What a value is, for a message that must not show it. */
export function kindOf({ value }: Node): string {
  if (typeof value === "object") return Array.isArray(value) ? "a list" : "a table of keys";
  return typeof value === "string" ? "text" : typeof value === "number" ? "a number" : `${value}`;
}
