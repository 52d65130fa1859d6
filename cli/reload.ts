import { Command } from "./commander.ts";
import { type CopyFlags, copyOptions, withCopyOptions } from "./copy_options.ts";
import { withDestinationOptions } from "./destination_options.ts";

interface Flags extends CopyFlags {
  wait: boolean;
}

export function reloadCommand(): Command {
  const command = withCopyOptions(new Command("reload"))
    .summary("load a stream's tables again")
    .description(
      "Asks a stream to load these tables again: now if it is running, and otherwise at its next start. " +
        "The other tables keep streaming.",
    )
    .argument("<table...>", "a table, as table or schema.table, or by its name in the destination")
    .option("--no-wait", "return at once, without waiting for the loads");
  return withDestinationOptions(command).action(run);
}

async function run(tables: string[], flags: Flags): Promise<void> {
  const { reload } = await import("../src/commands/reload.ts");
  await reload({ ...await copyOptions(tables, flags), waits: flags.wait });
}
