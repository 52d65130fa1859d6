// Works out from the flags where changes go, and where unchanged values come from.

import { type Log, usageError } from "../base/errors.ts";
import { Choice } from "../decode/choice.ts";
import type { TextOptions } from "../decode/row_text.ts";
import {
  type CommandName,
  type Flag,
  type FlagValues,
  memberOf,
  nameOf,
} from "../destinations/flags.ts";
import type { Output, Plugin, ToastStore } from "../destinations/plugin.ts";
import { PLUGINS } from "../destinations/registry.ts";
import type { FormatOptions } from "../formats/options.ts";

export const WINDOW_MEGABYTES = 64;

export interface ChoiceOptions extends TextOptions {
  readonly command: "changes" | "stream";
  /** The values of all plug-ins' flags, and of those that choose tables and columns. */
  readonly flags: FlagValues;
  readonly formatOptions: FormatOptions;
  /** `disabled`, or a plug-in's name. The default is the destination's own store, if it has one. */
  readonly toast?: string;
  readonly toastWindow?: number;
  readonly hasServer: boolean;
  /** Whether tables can be loaded from a backup. That also fills the destination's own TOAST store. */
  readonly hasBackup?: boolean;
  /** Whether the run follows several databases. */
  readonly hasSeveral?: boolean;
  readonly log: Log;
}

export interface Outlets {
  readonly output: Output;
  readonly toastStore?: ToastStore;
  /**
   * If there are several databases and the destination keeps them apart: configures that of one.
   *
   * @param share Its part of the memory, from 0 to 1.
   */
  readonly forDatabase?: (name: string, share: number) => Promise<Outlets>;
}

export function flagsOf(plugin: Plugin<never>, command: CommandName): Flag[] {
  return plugin.flags.filter(({ commands }) => commands.includes(command));
}

/** The values of a plug-in's own flags, which is all that it is given. */
export function valuesFor(plugin: Plugin<never>, command: CommandName, all: FlagValues): never {
  const members = [
    ...flagsOf(plugin, command).map(memberOf),
    ...plugin.tableRule ? ["tables"] : [],
  ];
  return Object.fromEntries(members.map((member) => [member, all[member]])) as never;
}

/** The plug-in whose `--NAME` is given, or else the first. */
export function chosenPlugin(flags: FlagValues): Plugin<never> {
  return PLUGINS.find(({ name, output }) => output && flags[name] !== undefined) ?? PLUGINS[0];
}

export async function chooseDestination(options: ChoiceOptions): Promise<Outlets> {
  const { command, flags, formatOptions, unknownAsHex, rawEncoding, oldRows, log } = options;
  const chosen = chosenPlugin(flags);
  const canLoad = options.hasServer || !!options.hasBackup;
  const toast = options.toast ?? (chosen.toastStore && canLoad ? chosen.name : "disabled");
  const keeper = PLUGINS.find(({ name }) => name === toast);
  const canFill = keeper === chosen ? canLoad : options.hasServer;
  const toastStore = await configureStore(keeper, { ...options, canFill });
  for (const plugin of PLUGINS) {
    if (plugin !== chosen && plugin !== keeper) refuseFlagsOf(plugin, chosen, options);
  }
  const output = await chosen.output!(valuesFor(chosen, command, flags), {
    formatOptions,
    choice: choiceIn(flags),
    unknownAsHex,
    rawEncoding,
    oldRows,
    hasToast: toastStore !== undefined,
    isCursorFinal: toastStore?.forgetsAtCursor ?? false,
    hasState: command === "stream",
    hasSeveral: options.hasSeveral,
    isOffline: !canLoad,
    log,
  });
  if (!options.hasSeveral || !chosen.flagsFor) return { output, toastStore };
  const forDatabase: Outlets["forDatabase"] = async (name, share) => {
    const own = await chosen.flagsFor!(valuesFor(chosen, command, flags), name);
    const toastWindow = toastStore && Math.ceil(share * (options.toastWindow ?? WINDOW_MEGABYTES));
    return await chooseDestination({ ...options, flags: { ...flags, ...own }, toastWindow });
  };
  return { output, toastStore, forDatabase };
}

export function choiceIn(flags: FlagValues): Choice {
  const { table, excludeTable, excludeColumn } = flags as Record<string, string[] | undefined>;
  return new Choice({
    tablePatterns: table,
    excludeTablePatterns: excludeTable,
    excludeColumns: excludeColumn,
  });
}

/** `canFill` says whether there is anywhere to copy the long values that exist from. */
export async function configureStore(
  keeper: Plugin<never> | undefined,
  options:
    & Pick<
      ChoiceOptions,
      "flags" | "toastWindow" | "hasSeveral" | keyof TextOptions
    >
    & { readonly canFill: boolean },
): Promise<ToastStore | undefined> {
  const { flags, toastWindow, canFill, unknownAsHex, rawEncoding } = options;
  if (!keeper) {
    if (toastWindow === undefined) return undefined;
    throw usageError(
      "--toast-window is for a store of long values",
      `Pass ${canFill ? "" : "--source and "}--toast shadow, or leave it out`,
    );
  }
  if (!canFill) {
    throw usageError(
      `--toast ${keeper.name} must first copy the long values that exist from a server`,
      "Pass --source, or leave out --toast. With wal_level=logical, the WAL has the long values of " +
        "tables with REPLICA IDENTITY FULL",
    );
  }
  if (options.hasSeveral && !keeper.flagsFor) {
    throw usageError(
      `--toast ${keeper.name} serves one database, and this run follows several`,
      "Leave it out, or give each database a run and a state folder of its own",
    );
  }
  const windowBytes = (toastWindow ?? WINDOW_MEGABYTES) * 2 ** 20;
  const values = valuesFor(keeper, "stream", flags);
  return await keeper.toastStore!(values, { windowBytes, unknownAsHex, rawEncoding });
}

function refuseFlagsOf(
  unused: Plugin<never>,
  chosen: Plugin<never>,
  { command, flags }: ChoiceOptions,
): void {
  if (unused.tableRule && flags.tables !== undefined) {
    const [table] = Object.keys(flags.tables as object);
    throw usageError(
      `The rule for "${table}" is for ${unused.title}`,
      `Pass --${unused.name}, or leave the rules out`,
    );
  }
  const given = flagsOf(unused, command)
    .find((flag) => !flag.isIgnoredElsewhere && flags[memberOf(flag)] !== undefined);
  if (!given) return;
  const flag = nameOf(given);
  if (unused === PLUGINS[0] || flags[unused.name] !== undefined) {
    throw usageError(
      `${flag} cannot be used with --${chosen.name}. A run has one destination`,
      `Leave out ${flag}, or give each destination a run and a state folder of its own`,
    );
  }
  const way = unused.output ? `--${unused.name}` : `--toast ${unused.name}`;
  const title = unused.title.replace(/^A /, "a ");
  throw usageError(`${flag} is for ${title}`, `Pass ${way}, or leave it out`);
}
