// The keys under which a state remembers options, and a configuration file gives them: `--file` for a
// flag, `-o tables` for an option of the format, and `[tables] public.orders` for a table's rule.

export const FORMAT_OPTION = "-o ";
export const RULE = "[tables] ";
/** What `--unset` calls all the tables' rules. */
export const ALL_RULES = "rules";

/** Which of a run's options come from `--config`. */
export interface FileOrigin {
  /** Absolute. */
  readonly path: string;
  /** These include the keys that it turns off, with `false` or `[]`. */
  readonly keys: readonly string[];
}

/** Those of `keys` that an argument of `--unset` stands for, such as `file` or `include_lsn`. */
export function keysOfName(given: string, keys: readonly string[]): string[] {
  const name = given.replace(/^--/, "").replaceAll("_", "-");
  if (name === ALL_RULES) return keys.filter((key) => key.startsWith(RULE));
  const spellings = [`--${name}`, `--${name.replace(/^no-/, "")}`, FORMAT_OPTION + name];
  return keys.filter((key) => spellings.includes(key));
}
