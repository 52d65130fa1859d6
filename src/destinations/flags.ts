// How a destination declares its options, without knowing what parses them.

export type CommandName =
  | "filter"
  | "classify"
  | "changes"
  | "stream"
  | "shadow"
  | "drop"
  | "verify"
  | "reload";

export interface Flag {
  /** As the help shows it, such as `--cluster <name>`. */
  readonly usage: string;
  readonly help: string;
  readonly commands: readonly CommandName[];
  /** What its argument must be, if not any text. A `list` adds up commas and repeats. */
  readonly takes?: "path" | "count" | "lsn" | "list" | readonly string[];
  /** The largest count. */
  readonly max?: number;
  /** Whether a state folder remembers it, because it decides what is output or where. */
  readonly isRemembered?: boolean;
  /** Whether a run that does not use its destination ignores it. By default that is refused. */
  readonly isIgnoredElsewhere?: boolean;
}

/** The values of the flags that were given, under the names of {@link memberOf}. */
export type FlagValues = Readonly<Record<string, unknown>>;

/** `--as-text` for `--as-text <table.column>`. */
export function nameOf({ usage }: Pick<Flag, "usage">): string {
  return usage.split(" ")[0];
}

/** `asText` for `--as-text <table.column>`. */
export function memberOf(flag: Pick<Flag, "usage">): string {
  return nameOf(flag).slice(2).replace(/-(.)/g, (_, letter) => letter.toUpperCase());
}

/** The flags of `KeepOptions`, for the commands in which a standby gets the WAL. */
export function keepFlags(...commands: CommandName[]): Flag[] {
  return [{
    usage: "--keep-statistics",
    help: "keep planner statistics, which hold samples of each column",
    commands,
  }, { usage: "--keep-large-objects", help: "keep the contents of large objects", commands }];
}
