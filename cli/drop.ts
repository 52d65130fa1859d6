import { Command } from "./commander.ts";
import { withDestinationOptions } from "./destination_options.ts";
import { parsePath } from "./input_options.ts";
import { LOG } from "./messages.ts";

interface Flags {
  state: string;
  source?: string;
  keepSlot?: boolean;
}

export function dropCommand(): Command {
  const command = new Command("drop")
    .summary("remove a state folder and its slot")
    .description(
      "Drops the replication slot and any chunk store, then removes the state folder and any shadow in it.",
    )
    .requiredOption("--state <dir>", "the state folder, which must not be in use", parsePath)
    .option("--source <conn>", "the server that has the slot (default: the one last followed)")
    .option("--keep-slot", "leave the slot alone, as when the source is gone");
  return withDestinationOptions(command).action(run);
}

async function run(flags: Flags): Promise<void> {
  const { drop } = await import("../src/commands/drop.ts");
  const { state: stateDir, source: conninfo, keepSlot: keepsSlot } = flags;
  await drop({ stateDir, conninfo, keepsSlot, flags: { ...flags }, log: LOG });
}
