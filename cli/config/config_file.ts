// The settings of a configuration file, and how they join those of the command line.

import { resolve } from "node:path";
import type { Position, Warning } from "../../src/base/errors.ts";
import { memberOf } from "../../src/destinations/flags.ts";
import { PLUGINS } from "../../src/destinations/registry.ts";
import type { Command } from "../commander.ts";
import { reportError } from "../messages.ts";
import { type FileOrigin, FORMAT_OPTION, keysOfName, RULE } from "../option_keys.ts";
import { readSettings, type Setting } from "./settings.ts";
import { readToml } from "./toml.ts";

const MAX_MISTAKES_SHOWN = 20;
/** What a command that works on a state takes from its stream's file, if it has such a flag. */
const LENT = ["state", "source", ...PLUGINS.flatMap(({ flags }) => flags.map(memberOf))];
/** The faults that a setting can cause once the file has been read. */
const LOCATED_CODES = /^(USAGE|TABLE_UNKNOWN|COLUMN_UNKNOWN|COLUMN_IN_KEY)$/;

export class ConfigFile {
  /** The settings that no flag outranks. */
  #applied: readonly Setting[] = [];

  private constructor(readonly path: string, readonly settings: readonly Setting[]) {}

  /** Reports every mistake but the last, and throws that. `owner`'s flags are the file's keys. */
  static async read(path: string, owner: Command): Promise<ConfigFile> {
    const { settings, mistakes } = await readSettings(path, readToml(path), owner.options);
    if (mistakes.length === 0) return new ConfigFile(path, settings);
    const shown = mistakes.slice(0, MAX_MISTAKES_SHOWN);
    for (const error of shown.slice(0, -1)) reportError(error);
    throw shown.at(-1);
  }

  applyTo(command: Command): void {
    const { option = [], unset = [] } = command.opts<{ option?: string[]; unset?: string[] }>();
    const stated = new Set([
      ...option.map((text) => FORMAT_OPTION + text.split("=")[0].replaceAll("_", "-")),
      ...unset.flatMap((name) => keysOfName(name, this.settings.map(({ key }) => key))),
    ]);
    const applied = this.#applied = this.settings.filter(({ key }) =>
      !stated.has(key) && !(isFlag(key) && isOnCommandLine(command, key))
    );
    const given = applied.filter(({ value }) => value !== undefined);
    const set = (name: string, value: unknown): void =>
      void command.setOptionValueWithSource(name, value, "config");
    for (const { key, value } of given) if (isFlag(key)) set(memberOf({ usage: key }), value);
    const formatOptions = given.filter(({ key }) => key.startsWith(FORMAT_OPTION));
    set("option", [...formatOptions.flatMap(({ value }) => value), ...option]);
    const rules = given.filter(({ key }) => key.startsWith(RULE));
    if (rules.length > 0) {
      set(
        "tables",
        Object.fromEntries(rules.map(({ key, value }) => [key.slice(RULE.length), value])),
      );
    }
    set(
      "origin",
      { path: resolve(this.path), keys: applied.map(({ key }) => key) } satisfies FileOrigin,
    );
  }

  /** For a command that works on the state of the stream that the file describes. */
  lendTo(command: Command): void {
    const members = command.options.map((option) => option.attributeName());
    for (const { key, value } of this.settings) {
      const member = memberOf({ usage: key });
      if (!LENT.includes(member) || !members.includes(member)) continue;
      if (!isOnCommandLine(command, key)) command.setOptionValueWithSource(member, value, "config");
    }
  }

  /** Where the first setting is that a fault's message mentions. */
  locate({ code, message }: Warning): Position | undefined {
    if (!LOCATED_CODES.test(code)) return undefined;
    const text = `${message.toLowerCase()} `;
    const firstOf = (
      marks: readonly (readonly [words: string, line: number])[],
    ): number | undefined =>
      marks.map(([words, line]) => ({ at: text.indexOf(words.toLowerCase()), line }))
        .filter(({ at }) => at >= 0).sort((a, b) => a.at - b.at)[0]?.line;
    const line = firstOf(
      this.#applied.flatMap((setting) =>
        mentionsOf(setting).map((words) => [words, setting.line] as const)
      ),
    );
    if (line === undefined) return undefined;
    // A rule has a line for each of its keys.
    const { parts = [] } = this.#applied.find((setting) => setting.line === line)!;
    return {
      file: this.path,
      line: firstOf(parts.map(([key, line]) => [` ${key} `, line])) ?? line,
    };
  }
}

/** The ways in which messages speak of a setting. */
function mentionsOf({ key, texts }: Setting): string[] {
  if (key.startsWith(RULE)) {
    const table = key.slice(RULE.length);
    // A message has the schema even if the rule leaves it out.
    const mentions = [`rule for ${table} `, `.${table} `, `"${table}"`];
    // It has a database only in front, and only if the run follows several.
    const [, database, rest] = /^([^.]+)\.(.+\..+)$/s.exec(table) ?? [];
    if (rest) mentions.push(`Database ${database}: The rule for ${rest} `, `rule for ${rest} `);
    return mentions;
  }
  const name = key.replace(/^(--|-o )/, "");
  const isDestination = PLUGINS.some((plugin) => plugin.name === name);
  const names = isFlag(key) ? [`${key} `] : [`option ${name} `, `option "${name}"`];
  return [...names, ...isDestination ? [`${name} URL`] : [], ...texts.map((text) => `"${text}"`)];
}

function isFlag(key: string): boolean {
  return key.startsWith("--");
}

function isOnCommandLine(command: Command, key: string): boolean {
  return command.getOptionValueSource(memberOf({ usage: key })) === "cli";
}
