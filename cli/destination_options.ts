// Gives a command the flags that the destinations declare for it.

import { flagsOf } from "../src/commands/destination_choice.ts";
import type { CommandName, Flag } from "../src/destinations/flags.ts";
import { PLUGINS } from "../src/destinations/registry.ts";
import { type Command, InvalidArgumentError, Option } from "./commander.ts";
import { parseCount, parsePath, parsePosition } from "./input_options.ts";

export function withDestinationOptions(command: Command): Command {
  for (const plugin of PLUGINS) {
    const flags = flagsOf(plugin, command.name() as CommandName);
    const isForToast = command.name() === "stream" && !plugin.output;
    const heading = isForToast
      ? `${plugin.title}, with --toast ${plugin.name}:`
      : `${plugin.title}:`;
    if (flags.length > 0) withFlags(command.optionsGroup(heading), flags);
  }
  return command;
}

/** The command's examples for its help: its own, and then those of the destinations. */
export function examplesOf(command: CommandName, own: readonly string[]): string {
  const all = [...own, ...PLUGINS.flatMap(({ examples }) => examples?.[command] ?? [])];
  return `\nExamples:\n${all.map((args) => `  walsieve ${command} ${args}\n`).join("")}`;
}

export function withFlags(command: Command, flags: readonly Flag[]): Command {
  for (const flag of flags) command.addOption(optionFor(flag));
  return command;
}

function optionFor({ usage, help, takes, max = Infinity }: Flag): Option {
  const option = new Option(usage, help);
  switch (takes) {
    case undefined:
      return option;
    case "path":
      return option.argParser(parsePath);
    case "lsn":
      return option.argParser(parsePosition);
    case "list":
      return option.argParser((one, all: string[] = []) => [...all, ...one.split(",")]);
    case "count":
      return option.argParser((text) => {
        const count = parseCount(text);
        if (count > max) throw new InvalidArgumentError(`Expected a number from 1 to ${max}.`);
        return count;
      });
    default:
      return option.choices(takes);
  }
}
