import { Command } from "./commander.ts";
import { parsePath } from "./input_options.ts";
import { inform, warn } from "./messages.ts";

interface Flags {
  state: string;
  source?: string;
  keepSlot?: boolean;
}

export function dropCommand(): Command {
  return new Command("drop")
    .summary("remove a state folder and its slot")
    .description("Drops the replication slot, then removes the state folder and any shadow in it.")
    .requiredOption("--state <dir>", "the state folder, which must not be in use", parsePath)
    .option("--source <conn>", "the server that has the slot (default: the one last followed)")
    .option("--keep-slot", "remove the state alone, as when the source is gone")
    .action(run);
}

async function run({ state, source, keepSlot }: Flags): Promise<void> {
  const { drop } = await import("../src/daemon/drop.ts");
  await drop({
    stateDir: state,
    conninfo: source,
    keepsSlot: keepSlot,
    log: { info: inform, warn },
  });
}
