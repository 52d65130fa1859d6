// Turns a file's keys into settings. The command's own options say which keys there are, and their
// parsers read the values.

import { WalsieveError } from "../../src/base/errors.ts";
import { FORMAT_OPTIONS } from "../../src/formats/formats.ts";
import { suggest } from "../../src/formats/options.ts";
import { PLUGINS } from "../../src/destinations/registry.ts";
import { InvalidArgumentError, type Option } from "../commander.ts";
import { FORMAT_OPTION, RULE } from "../option_keys.ts";
import { conninfoFrom, pathFrom } from "./paths.ts";
import { readRule } from "./rules.ts";
import { kindOf, mistake, type Node, type Table } from "./toml.ts";

export interface Setting {
  /** See option_keys.ts. */
  readonly key: string;
  readonly line: number;
  /** As the flag's parser gives it. Undefined if the file turns it off, with `false` or `[]`. */
  readonly value: unknown;
  /** What the file says, by which a later error can be traced to it. */
  readonly texts: readonly string[];
  /** For a rule, the line of each of its keys. */
  readonly parts?: readonly (readonly [name: string, line: number])[];
}

const BOOLEANS = new Map<unknown, boolean>([
  ...[true, 1, "true", "yes", "on"].map((word) => [word, true] as const),
  ...[false, 0, "false", "no", "off"].map((word) => [word, false] as const),
]);
/** A password in a URL, or among libpq's pairs. */
const PASSWORD = /:\/\/[^/@]*:.*@|[=?&].*password\s*=|^password\s*=\s*\S+$/is;
const PASSWORDS = "PostgreSQL's password goes in source, PGPASSWORD or a password file, and a " +
  "destination's in the file that its own option names";

export async function readSettings(
  file: string,
  root: Table,
  options: readonly Option[],
): Promise<{ settings: Setting[]; mistakes: WalsieveError[] }> {
  const reader = new SettingsReader(file, options);
  // A file that a failed deployment has emptied must not lift what it used to exclude.
  if (root.size === 0) {
    throw mistake(
      file,
      undefined,
      "The configuration file has no settings",
      "Check that --config names the right file",
    );
  }
  for (const [spelling, node] of root) await reader.readKey(spelling, node);
  const mistakes = reader.mistakes.sort((a, b) => a.position.line! - b.position.line!);
  return { settings: [...reader.settings.values()], mistakes };
}

/** People also write a flag's name with underscores, in capitals or with its dashes. */
function nameOf(spelling: string): string {
  return spelling.replace(/^--/, "").replaceAll("_", "-").toLowerCase();
}

/** Only these and a restore command may hold a password, since nothing shows or keeps their text. */
function isConninfo({ flags }: Option): boolean {
  return flags.endsWith("<conn>");
}

function ruleSchema(): ReturnType<NonNullable<typeof PLUGINS[number]["tableRule"]>> {
  return PLUGINS.find(({ tableRule }) => tableRule)!.tableRule!();
}

async function isKeyOfRule(name: string): Promise<boolean> {
  const schema = await ruleSchema();
  return "entries" in schema && Object.hasOwn(schema.entries as object, name);
}

class SettingsReader {
  readonly settings = new Map<string, Setting>();
  readonly mistakes: WalsieveError[] = [];
  readonly #file: string;
  /** By name, with `slot` and `no-slot` apart. */
  readonly #options: ReadonlyMap<string, Option>;

  constructor(file: string, options: readonly Option[]) {
    this.#file = file;
    this.#options = new Map(
      options.filter((each) => each.name() !== "config").map((each) => [each.name(), each]),
    );
  }

  async readKey(spelling: string, node: Node): Promise<void> {
    const name = nameOf(spelling);
    if (name === "tables") return await this.#readRules(node);
    const isFlag = name === "option" || this.#options.has(name) || this.#options.has(`no-${name}`);
    const isRuleKey = !isFlag && await isKeyOfRule(name);
    this.#collect(() => {
      if (isRuleKey) {
        const remedy = 'It is a rule for one table. Put it below a heading [tables."schema.table"]';
        this.#refuse(node, `Unknown key "${spelling}"`, remedy);
      }
      if (name === "option") this.#readFormatOptions(node);
      else this.#readFlag(spelling, node);
    });
  }

  /** Notes a mistake and goes on, so that one run shows them all. */
  #collect(read: () => void): void {
    try {
      read();
    } catch (error) {
      if (!(error instanceof WalsieveError)) throw error;
      this.mistakes.push(error);
    }
  }

  #refuse({ line }: Node, message: string, remedy: string): never {
    throw mistake(this.#file, line, message, remedy);
  }

  #put(key: string, node: Node, value: unknown, texts: readonly string[] = []): void {
    const earlier = this.settings.get(key);
    if (earlier) {
      this.#refuse(node, `Line ${earlier.line} has set this already`, "Keep one of the two");
    }
    const entries = node.value instanceof Map ? [...node.value] : [];
    const parts = entries.map(([spelling, { line }]) => [nameOf(spelling), line] as const);
    this.settings.set(key, { key, line: node.line, value, texts, parts });
  }

  #readFlag(spelling: string, node: Node): void {
    const name = nameOf(spelling);
    const [option, negation] = [name, `no-${name}`].map((each) => this.#options.get(each));
    if (!option && !negation) this.#refuseUnknown(spelling, node);
    const key = `--${option?.negate ? name.slice("no-".length) : name}`;
    if (option?.required && !(negation && node.value === false)) {
      return this.#readValues(key, option, node);
    }
    const { value } = node;
    const isOn = BOOLEANS.get(typeof value === "string" ? value.toLowerCase() : value);
    if (isOn === undefined) {
      const message = `Expected true or false for ${name}, found ${kindOf(node)}`;
      this.#refuse(node, message, `Write ${name} = true`);
    }
    if (isOn) this.#put(key, node, option && !option.negate);
    else this.#put(key, node, negation ? false : undefined);
  }

  #readValues(key: string, option: Option, node: Node): void {
    const name = option.name();
    if (!isConninfo(option) && name !== "restore-command") this.#refusePasswords(node);
    const items = Array.isArray(node.value) ? node.value : [node];
    const texts = items.map((item) => this.#textOf(name, item));
    let value: unknown;
    for (const [index, item] of items.entries()) {
      value = this.#parse(option, item, texts[index], value);
    }
    if (items.length > 1 && !Array.isArray(value)) {
      // Such a flag, with `<tables>` or the like, takes its list between commas.
      if (!option.flags.endsWith("s>") || typeof value !== "string") {
        this.#refuse(node, `Expected one value for ${name}, found a list`, "Keep one of them");
      }
      value = texts.join(",");
    }
    this.#put(key, node, value, texts.flatMap((text) => [text, ...text.split(",")]));
  }

  #textOf(name: string, node: Node): string {
    if (typeof node.value === "string" || typeof node.value === "number") return `${node.value}`;
    const message = `Expected text or a number for ${name}, found ${kindOf(node)}`;
    this.#refuse(node, message, `Write ${name} = "VALUE", or leave the key out`);
  }

  #parse(option: Option, node: Node, given: string, earlier: unknown): unknown {
    try {
      const isPath = /<(path|dir|file)>/.test(option.flags);
      const text = isPath
        ? pathFrom(this.#file, given)
        : isConninfo(option)
        ? conninfoFrom(this.#file, given)
        : option.argChoices?.find((choice) => choice === given.toLowerCase()) ?? given;
      return option.parseArg ? option.parseArg(text, earlier) : text;
    } catch (error) {
      if (error instanceof WalsieveError) this.#refuse(node, error.message, error.remedy);
      if (!(error instanceof InvalidArgumentError)) throw error;
      const message = `The value of ${option.name()} is wrong. ${error.message.replace(/\.$/, "")}`;
      this.#refuse(node, message, `Give what ${option.flags} takes: ${option.description}`);
    }
  }

  /** Takes `[option]`, or a list of what `-o` takes. */
  #readFormatOptions(node: Node): void {
    if (node.value instanceof Map) {
      for (const [name, each] of node.value) {
        this.#collect(() => this.#readFormatOption(name, each));
      }
      return;
    }
    for (const item of Array.isArray(node.value) ? node.value : [node]) {
      this.#refusePasswords(item);
      const [, name, value] = /^([^=]*)(?:=(.*))?$/s.exec(this.#textOf("option", item))!;
      this.#collect(() => this.#readFormatOption(name, { line: item.line, value: value ?? true }));
    }
  }

  #readFormatOption(spelling: string, node: Node): void {
    const name = nameOf(spelling);
    if (!FORMAT_OPTIONS.includes(name)) {
      const remedy = this.#misplaced(name) ?? suggest(name, FORMAT_OPTIONS, "options");
      this.#refuse(node, `No format has the option "${spelling}"`, remedy);
    }
    this.#refusePasswords(node);
    const key = FORMAT_OPTION + name;
    if (typeof node.value === "boolean") {
      return this.#put(key, node, [node.value ? name : `${name}=off`]);
    }
    const items = Array.isArray(node.value) ? node.value : [node];
    const texts = items.map((item) => this.#textOf(name, item));
    const value = texts.length > 0 ? [`${name}=${texts.join(",")}`] : undefined;
    this.#put(key, node, value, texts.flatMap((text) => text.split(",")));
  }

  async #readRules(node: Node): Promise<void> {
    const schema = await ruleSchema();
    const { value: rules } = node;
    if (!(rules instanceof Map)) {
      const message = `Expected rules under tables, found ${kindOf(node)}`;
      const remedy =
        'To choose tables, write table = ["a", "b"]. A rule starts with [tables."schema.table"]';
      return void this.mistakes.push(mistake(this.#file, node.line, message, remedy));
    }
    for (const [table, rule] of rules) {
      this.#collect(() => {
        this.#refusePasswords(rule);
        const misplaced = (key: string): string | undefined => this.#misplaced(nameOf(key));
        const result = readRule(table, rule, { file: this.#file, schema, misplaced });
        this.mistakes.push(...result.mistakes);
        this.#put(RULE + table, rule, result.rule);
      });
    }
  }

  /** Any other value may be shown in a log or kept in the state. */
  #refusePasswords(node: Node): void {
    const { value } = node;
    if (typeof value === "object") {
      for (const each of value.values()) {
        this.#refusePasswords(each);
      }
    }
    if (typeof value !== "string" || !PASSWORD.test(value)) return;
    this.#refuse(
      node,
      "Found a password in a value that is no connection string of PostgreSQL",
      `${PASSWORDS}. The key source goes above the first [heading]`,
    );
  }

  /** The remedy for a key that was added at the end of the file, and so fell under a heading. */
  #misplaced(name: string): string | undefined {
    if (!this.#options.has(name)) return undefined;
    return `Move ${name} above the first [heading]: a key belongs to the heading before it`;
  }

  #refuseUnknown(spelling: string, node: Node): never {
    const name = nameOf(spelling);
    const keys = [...this.#options.keys(), "tables"];
    const remedy = FORMAT_OPTIONS.includes(name)
      ? "Move it below the heading [option]"
      : name.endsWith("password")
      ? PASSWORDS
      : suggest(name, keys, "keys").replace(
        /The keys are:.*/,
        "Keys are the flags that --help lists",
      );
    const hint = node.value instanceof Map && !remedy.startsWith("Did you mean")
      ? 'The only headings are [option] and [tables."schema.table"]. Other keys go above them'
      : remedy;
    this.#refuse(node, `Unknown key "${spelling}"`, hint);
  }
}
