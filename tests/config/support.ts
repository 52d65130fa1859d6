import { Command } from "../../cli/commander.ts";
import { applyConfig, withConfigOption } from "../../cli/config_option.ts";
import { type StreamFlags, withStreamOptions } from "../../cli/stream.ts";

/** The flags that `stream` gets from these arguments, with those of any `--config`. */
export async function flagsOf(args: string[], command = withStreamOptions(new Command("stream"))) {
  await withConfigOption(command).exitOverride().action(() => applyConfig(command))
    .parseAsync(args, { from: "user" });
  return command.opts<StreamFlags & Record<string, unknown>>();
}
