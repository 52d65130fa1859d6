import type { Command } from "./commander.ts";

/** Adds the flags of `KeepOptions`. */
export function withKeepOptions(command: Command): Command {
  return command
    .option("--keep-statistics", "keep planner statistics, which hold samples of each column")
    .option("--keep-large-objects", "keep the contents of large objects");
}
