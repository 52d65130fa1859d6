// A state remembers the options of `stream` that decide what is output and where, so that one which is
// forgotten at a restart cannot widen the choice of tables or change the format.

import { readOptionsFile, type SavedOptions, writeOptionsFile } from "../src/run/options_file.ts";
import { memberOf, nameOf } from "../src/destinations/flags.ts";
import { DEFAULT_FORMAT } from "../src/destinations/lines/plugin.ts";
import { SAVED_LINES } from "../src/destinations/lines/saved.ts";
import { PLUGINS } from "../src/destinations/registry.ts";
import { cursorIn } from "../src/run/state_folder.ts";
import type { OptionMemory } from "../src/commands/stream.ts";
import { usageError, WalsieveError } from "../src/base/errors.ts";
import { FORMAT_OPTIONS } from "../src/formats/formats.ts";
import { suggest } from "../src/formats/options.ts";
import { plural } from "../src/base/wording.ts";
import { absolute } from "../src/store/location.ts";
import { inform } from "./messages.ts";
import { ALL_RULES, type FileOrigin, FORMAT_OPTION, keysOfName, RULE } from "./option_keys.ts";

/** What each remembered option takes. `-o` is remembered too, name by name. */
const REMEMBERED: Readonly<Record<string, "nothing" | "sign" | "value" | "path" | "list">> = {
  ...Object.fromEntries(
    PLUGINS.flatMap(({ flags }) => flags).filter(({ isRemembered }) => isRemembered).map((flag) => {
      const { takes } = flag;
      const hasValue = flag.usage.includes("<");
      return [
        nameOf(flag),
        takes === "list" || takes === "path" ? takes : hasValue ? "value" : "nothing",
      ];
    }),
  ),
  "--table": "list",
  "--exclude-table": "list",
  "--exclude-column": "list",
  "--initial-load": "sign",
  "--load-backup": "path",
  "--unknown-as-hex": "nothing",
  "--raw-encoding": "nothing",
  "--old-rows": "sign",
  "--toast": "value",
};

/** The value that stands for the `--no-` form of an option that takes a sign. */
const NEGATED = "no";

/** Starts the entry of the saved options that lists which of them came from one configuration file. */
const FROM_FILE = "from ";
const CHOICE_KEYS = [
  "--table",
  "--exclude-table",
  "-o tables",
  "-o add-tables",
  "-o filter-tables",
];

/** The parser's result, with no value for an option that was not given. */
interface GivenFlags {
  state?: string;
  file?: string;
  option?: string[];
  unset?: string[];
  /** The rules of `--config`, by table. */
  tables?: Record<string, unknown>;
  origin?: FileOrigin;
}

export class RememberedOptions<Flags extends GivenFlags> implements OptionMemory {
  readonly #given: Flags;
  /** Undefined before the first run, and for a state from before options were remembered. */
  #saved: SavedOptions | undefined;
  readonly #merged: Record<string, readonly string[]>;
  /** The keys of the options that apply without having been given. */
  readonly #recalled: string[];
  /** By key, the configuration file that an option came from: as saved, and as it is now. */
  #savedOrigins: ReadonlyMap<string, string>;
  readonly #origins: Map<string, string>;
  #isReported = false;

  constructor(given: Flags) {
    this.#given = given;
    const cursor = given.state === undefined ? undefined : cursorIn(given.state);
    // A first run that fails removes its cursor, and its options go with that.
    const stored = cursor && readOptionsFile(given.state!);
    this.#saved = stored && withoutOrigins(stored);
    this.#savedOrigins = originsIn(stored ?? {});
    given.unset?.forEach(requireKnown);
    const { origin } = given;
    const unset = [
      ...(given.unset ?? []).flatMap((name) => [keyOfName(name), ...this.#savedKeysOf(name)]),
      // What the file gave last time counts only if it gives it again. Another file takes nothing away.
      ...this.#savedOrigins.keys().filter((key) => this.#savedOrigins.get(key) === origin?.path),
      ...origin?.keys ?? [],
    ];
    const file = SAVED_LINES.in(cursor?.progress)?.file;
    const isFileStated = given.file !== undefined || unset.includes("--file");
    if (file && !this.#saved && !isFileStated) throw fileForgotten(file.path);
    const kept = Object.entries(this.#saved ?? {}).filter(([key]) => !unset.includes(key));
    const fresh = optionsIn(given);
    const merged = this.#merged = { ...Object.fromEntries(kept), ...fresh };
    this.#origins = new Map([
      ...[...this.#savedOrigins].filter(([key]) => key in merged && !(key in fresh)),
      ...origin?.keys.filter((key) => key in fresh).map((key) => [key, origin.path] as const) ?? [],
    ]);
    const isDefault = (key: string): boolean =>
      key === "--format" && merged[key][0] === DEFAULT_FORMAT;
    this.#recalled = Object.keys(merged).filter((key) => !(key in fresh) && !isDefault(key));
    if (merged["--file"]?.[0] === "-") delete merged["--file"];
    const hasLines = PLUGINS.every(({ name }) => !merged[`--${name}`]);
    if (hasLines) merged["--format"] ??= [DEFAULT_FORMAT];
    // Every cursor has recorded this mode, even if its state has no file of options.
    if (cursor?.fixed.toast === "shadow") merged["--toast"] ??= ["shadow"];
  }

  get hasSaved(): boolean {
    return this.#saved !== undefined;
  }

  get isChoiceUnknown(): boolean {
    const stated = [...Object.keys(this.#merged), ...(this.#given.unset ?? []).map(keyOfName)];
    return !this.hasSaved && !stated.some((key) => CHOICE_KEYS.includes(key));
  }

  /** The flags, as if the remembered options had been given too. */
  get flags(): Flags {
    const flags: Record<string, unknown> = {};
    for (const [key, takes] of Object.entries(REMEMBERED)) {
      const values = this.#merged[key];
      flags[memberOf({ usage: key })] = values &&
        {
          nothing: true,
          sign: values[0] !== NEGATED,
          value: values[0],
          path: values[0],
          list: values,
        }[takes];
    }
    const option = Object.entries(this.#merged)
      .flatMap(([key, values]) => key.startsWith(FORMAT_OPTION) ? values : []);
    const rules = Object.entries(this.#merged).filter(([key]) => key.startsWith(RULE))
      .map(([key, [json]]) => [key.slice(RULE.length), JSON.parse(json)]);
    const tables = rules.length > 0 ? Object.fromEntries(rules) : undefined;
    return { ...this.#given, ...flags, option, tables };
  }

  /** A mistake in usage may lie in an option that is not on the command line. */
  explained(error: unknown): unknown {
    const recalled = this.#describeRecalled();
    if (!(error instanceof WalsieveError) || error.code !== "USAGE" || !recalled) return error;
    const unknown = error.message.match(/has no option "([^"]*)"/)?.[1];
    if (unknown !== undefined && this.#recalled.includes(keyOfName(unknown))) {
      return usageError(
        `${error.message}, and the state remembers that option from an earlier run`,
        `Pass --unset ${unknown}, and give this format's own option in its place if it has one`,
      );
    }
    const clashing = /^(\S+) cannot be used with (\S+)\. A run has one/.exec(error.message) ?? [];
    if (clashing.some((flag) => this.#recalled.includes(flag))) {
      return usageError(
        `This state folder belongs to a stream with another destination: it remembers ${recalled}`,
        "Give --state a new folder. Each destination needs a stream and a state folder of its own",
      );
    }
    const remedy =
      `${error.remedy}. The state remembers ${recalled}; --unset NAME removes an option`;
    return new WalsieveError(error.code, error.message, remedy, error.position);
  }

  report(): void {
    if (this.#isReported) return;
    this.#isReported = true;
    const recalled = this.#describeRecalled();
    if (recalled) inform("options", `The state remembers ${recalled}`);
    if (!this.#saved) return;
    for (const name of this.#given.unset ?? []) {
      if (this.#savedKeysOf(name).length > 0) continue;
      inform("options", `The state has no ${name} to unset`);
    }
  }

  async save(folder: string): Promise<void> {
    const [before, after] = [this.#saved, this.#merged];
    const changes = Object.keys({ ...before, ...after })
      .map((key) => [describe(key, before?.[key]), describe(key, after[key])])
      .filter(([old, fresh]) => old !== fresh);
    const origins = this.#origins;
    const isSameOrigin = origins.size === this.#savedOrigins.size &&
      origins.entries().every(([key, path]) => this.#savedOrigins.get(key) === path);
    if (before && changes.length === 0 && isSameOrigin) return;
    const byFile = Object.groupBy(origins.keys(), (key) => FROM_FILE + origins.get(key));
    await writeOptionsFile(folder, { ...after, ...byFile as SavedOptions });
    this.#saved = after;
    this.#savedOrigins = origins;
    for (const [old, fresh] of before ? changes : []) {
      const change = old && fresh
        ? `Changed ${old} to ${fresh}`
        : old
        ? `Unset ${old}`
        : `Set ${fresh}`;
      inform("option_changed", `${change}, for this run and later ones`);
    }
  }

  #savedKeysOf(name: string): string[] {
    return keysOfName(name, Object.keys(this.#saved ?? {}));
  }

  #describeRecalled(): string {
    const options = this.#recalled.filter((key) => !key.startsWith(RULE));
    const ruleCount = this.#recalled.length - options.length;
    return [
      options.map((key) => describe(key, this.#merged[key])).join(" "),
      ruleCount > 0 && `${ALL_RULES} for ${plural(ruleCount, "table")}`,
    ].filter(Boolean).join(" and ");
  }
}

function withoutOrigins(stored: SavedOptions): SavedOptions {
  return Object.fromEntries(Object.entries(stored).filter(([key]) => !key.startsWith(FROM_FILE)));
}

function originsIn(stored: SavedOptions): Map<string, string> {
  const lists = Object.entries(stored).filter(([name]) => name.startsWith(FROM_FILE));
  return new Map(
    lists.flatMap(([name, keys]) => keys.map((key) => [key, name.slice(FROM_FILE.length)])),
  );
}

/** Lines that went elsewhere would move the cursor on, and the file would lack them for good. */
function fileForgotten(path: string): WalsieveError {
  return usageError(
    `The last run wrote to ${path}, and the state has not saved its options`,
    "Give --file and that run's other options once more. To print to standard output, pass --file -",
  );
}

function optionsIn(flags: GivenFlags): Record<string, string[]> {
  const options: Record<string, string[]> = {};
  for (const [key, takes] of Object.entries(REMEMBERED)) {
    const value = flags[memberOf({ usage: key }) as keyof GivenFlags];
    if (value === undefined) continue;
    const given: unknown = value;
    options[key] = given === true ? [] : given === false ? [NEGATED] : [value as string].flat();
    // The next run may start in another folder.
    if (takes === "path" && value !== "-") options[key] = [absolute(value as string)];
  }
  for (const text of flags.option ?? []) {
    const name = text.split("=")[0].replaceAll("_", "-");
    (options[FORMAT_OPTION + name] ??= []).push(text);
  }
  for (const [table, rule] of Object.entries(flags.tables ?? {})) {
    options[RULE + table] = [JSON.stringify(rule)];
  }
  return options;
}

/** An option that is not set may be unset, so that one command line serves every run. */
function requireKnown(name: string): void {
  const formatKeys = FORMAT_OPTIONS.map((each) => FORMAT_OPTION + each);
  const keys = new Set([...Object.keys(REMEMBERED), ...formatKeys]);
  if (keys.has(keyOfName(name)) || name === ALL_RULES) return;
  const names = [...keys, ALL_RULES].map((key) => key.replace(/^(--|-o )/, ""));
  throw usageError(
    `Expected an option that a state remembers after --unset, found "${name}"`,
    suggest(name, names, "options"),
  );
}

/** The key for an argument of `--unset`, such as `file`, `--file` or `include_lsn`. */
function keyOfName(given: string): string {
  const name = given.replace(/^--/, "").replaceAll("_", "-").replace(
    /^no-(?=(old-rows|initial-load)$)/,
    "",
  );
  return `--${name}` in REMEMBERED ? `--${name}` : FORMAT_OPTION + name;
}

/** As on a command line. Empty for an option that is not set. */
function describe(key: string, values: readonly string[] | undefined): string {
  if (values === undefined) return "";
  if (key.startsWith(RULE)) return `the rule ${values[0]} for ${key.slice(RULE.length)}`;
  const flag = key.split(" ")[0];
  if (REMEMBERED[key] === "sign" && values[0] === NEGATED) return flag.replace("--", "--no-");
  return values.length === 0 ? flag : values.map((value) => `${flag} ${value}`).join(" ");
}
