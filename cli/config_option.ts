// `--config FILE`: a TOML file that gives what the command line leaves out. See docs/reference/config.md.

import { type Position, WalsieveError, type Warning } from "../src/base/errors.ts";
import type { Command, Option } from "./commander.ts";
import type { ConfigFile } from "./config/config_file.ts";
import { parsePath } from "./input_options.ts";

/** These take any of their options from the file. */
const RUNS = ["stream", "check", "changes"];
/** These work on the state of a stream, and read its file for how to reach that and its servers. */
const STATE_COMMANDS = ["status", "drop", "verify", "reload"];

/** The parser would miss a required option before the file has been read, so we check those. */
const required = new WeakSet<Option>();
let file: ConfigFile | undefined;

/** Adds `--config`, if this command takes it. */
export function withConfigOption(command: Command): Command {
  const isRun = RUNS.includes(command.name());
  if (!isRun && !STATE_COMMANDS.includes(command.name())) return command;
  for (const option of command.options) {
    if (option.mandatory) required.add(option.makeOptionMandatory(false));
  }
  const help = isRun
    ? "read options and rules for tables from this TOML file; flags override it"
    : "the stream's TOML file, in place of --state and --source";
  return command.optionsGroup("Options:").option("--config <file>", help, parsePath);
}

/** Gives a parsed command the settings of its `--config`, as if they had been flags. */
export async function applyConfig(command: Command): Promise<void> {
  const path = command.getOptionValue("config");
  if (path !== undefined) {
    const { ConfigFile } = await import("./config/config_file.ts");
    const isRun = RUNS.includes(command.name());
    const owner = isRun ? command : (await import("./stream.ts")).streamCommand();
    file = await ConfigFile.read(path, owner);
    if (isRun) file.applyTo(command);
    else file.lendTo(command);
  }
  for (const option of command.options.filter((each) => required.has(each))) {
    if (command.getOptionValue(option.attributeName()) !== undefined) continue;
    const where = path === undefined ? "" : `, and ${path} has no ${option.name()}`;
    command.error(`error: required option '${option.flags}' not specified${where}`);
  }
}

/** The line of the setting that a fault is about, if that is one of the file's. */
export function configLineOf(fault: Warning): Position | undefined {
  return file?.locate(fault);
}

/** Adds that line to an error that has no place yet. */
export function withConfigLine(error: unknown): unknown {
  const hasNoPlace = error instanceof WalsieveError && error.position.file === undefined;
  if (hasNoPlace) Object.assign(error.position, configLineOf(error));
  return error;
}
