// Reads `[tables."schema.table"]` by the schema that a destination declares for a table's rule.

import type { WalsieveError } from "../../src/base/errors.ts";
import { v } from "../../src/base/json.ts";
import { suggest } from "../../src/formats/options.ts";
import { kindOf, mistake, type Node, type Table } from "./toml.ts";

export interface RuleOptions {
  readonly file: string;
  readonly schema: v.GenericSchema;
  /** The remedy for a key that belongs at the top of the file, if this is one. */
  readonly misplaced: (key: string) => string | undefined;
}

/** The members by which valibot's schemas hold others. */
interface Schema {
  readonly type: string;
  readonly wrapped?: Schema;
  readonly entries?: Readonly<Record<string, Schema>>;
  readonly item?: Schema;
  readonly value?: Schema;
}

const WANTED: Readonly<Record<string, string>> = {
  array: "a list",
  boolean: "true or false",
  number: "a number",
  record: "a table of keys",
  string: "text",
};

export function readRule(
  table: string,
  node: Node,
  options: RuleOptions,
): { rule: unknown; mistakes: WalsieveError[] } {
  const reader = new RuleReader(table, options);
  const plain = reader.plain(node, options.schema, []);
  if (reader.mistakes.length > 0) return { rule: undefined, mistakes: reader.mistakes };
  const { output, issues = [] } = v.safeParse(options.schema, plain, {
    // The default would quote the value.
    message: ({ expected }) => expected ? `Expected ${expected}` : "It has another form",
  });
  for (const { path = [], message } of issues) reader.note(path.map(({ key }) => key), message);
  return { rule: output, mistakes: reader.mistakes };
}

class RuleReader {
  readonly mistakes: WalsieveError[] = [];
  /** By path, as JSON. */
  readonly #lines = new Map<string, number>();

  constructor(readonly table: string, readonly options: RuleOptions) {}

  note(
    path: readonly unknown[],
    message: string,
    remedy = "Correct it. docs/reference/config.md has an example of each rule",
  ): void {
    const line = this.#lines.get(JSON.stringify(path)) ?? this.#lines.get("[]");
    const place = path.filter((key) => typeof key === "string").join(".");
    const subject = `${place && `${place} of `}the rule for ${this.table}`;
    this.mistakes.push(mistake(this.options.file, line, `In ${subject}: ${message}`, remedy));
  }

  /** The value without its lines, with keys as the schema spells them and one item as a list. */
  plain(node: Node, schema: Schema | undefined, path: readonly unknown[]): unknown {
    if (schema?.wrapped) return this.plain(node, schema.wrapped, path);
    this.#lines.set(JSON.stringify(path), node.line);
    const { value } = node;
    if (schema?.type === "array" && !(value instanceof Map)) {
      const items = Array.isArray(value) ? value : [node];
      return items.map((item, index) => this.plain(item, schema.item, [...path, index]));
    }
    const wanted = schema && WANTED[schema.entries ? "record" : schema.type];
    if (wanted && wanted !== (typeof value === "boolean" ? WANTED.boolean : kindOf(node))) {
      return this.note(path, `Expected ${wanted}, found ${kindOf(node)}`);
    }
    if (Array.isArray(value)) {
      return value.map((item, index) => this.plain(item, undefined, [...path, index]));
    }
    if (!(value instanceof Map)) return value;
    if (schema?.entries) return this.#object(value, schema.entries, path);
    return Object.fromEntries(
      Array.from(value, ([key, each]) => [key, this.plain(each, schema?.value, [...path, key])]),
    );
  }

  #object(
    table: Table,
    entries: Readonly<Record<string, Schema>>,
    path: readonly unknown[],
  ): object {
    const keys = Object.keys(entries);
    const object: Record<string, unknown> = {};
    for (const [spelling, node] of table) {
      const key = keys.find((each) => lettersOf(each) === lettersOf(spelling));
      if (key !== undefined && !Object.hasOwn(object, key)) {
        object[key] = this.plain(node, entries[key], [...path, key]);
        continue;
      }
      const [message, remedy] = key === undefined
        ? [
          `Unknown key "${spelling}" in the rule for ${this.table}`,
          this.#remedyFor(spelling, node, keys),
        ]
        : [`The rule for ${this.table} has ${key} twice`, "Keep one of the two"];
      this.mistakes.push(mistake(this.options.file, node.line, message, remedy));
    }
    return object;
  }

  #remedyFor(spelling: string, { value }: Node, keys: readonly string[]): string {
    const guess = suggest(spelling, keys, "keys");
    if (value instanceof Map && !this.table.includes(".")) {
      return `Put quotes round a name that has a dot: [tables."${this.table}.${spelling}"]. ${guess}`;
    }
    return this.options.misplaced(spelling) ?? guess;
  }
}

function lettersOf(key: string): string {
  return key.replace(/[-_]/g, "").toLowerCase();
}
