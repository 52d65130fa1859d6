import { Command } from "./commander.ts";
import { type CopyFlags, copyOptions, withCopyOptions } from "./copy_options.ts";
import { withDestinationOptions } from "./destination_options.ts";

interface Flags extends CopyFlags {
  wait: boolean;
}

export function reloadCommand(): Command {
  const command = withCopyOptions(new Command("reload"))
    .summary("have a stream load tables again")
    .description(
      "Has a stream load these tables again, now if it is running and otherwise at its next start. " +
        "The other tables flow meanwhile.",
    )
    .argument("<table...>", "each as table or schema.table, or by its copy's name")
    .option("--no-wait", "return at once, and not when the tables stream again");
  return withDestinationOptions(command).action(run);
}

async function run(tables: string[], flags: Flags): Promise<void> {
  const { reload } = await import("../src/commands/reload.ts");
  await reload({ ...await copyOptions(tables, flags), waits: flags.wait });
}
