import { Command } from "./commander.ts";
import { parsePath } from "./input_options.ts";
import { inform, warn } from "./messages.ts";

interface Flags {
  state: string;
  source?: string;
  keepSlot?: boolean;
  clickhousePasswordFile?: string;
}

export function dropCommand(): Command {
  return new Command("drop")
    .summary("remove a state folder and its slot")
    .description(
      "Drops the replication slot and any chunk store, then removes the state folder and any shadow in it.",
    )
    .requiredOption("--state <dir>", "the state folder, which must not be in use", parsePath)
    .option("--source <conn>", "the server that has the slot (default: the one last followed)")
    .option("--keep-slot", "leave the slot alone, as when the source is gone")
    .option("--clickhouse-password-file <path>", "(default: CLICKHOUSE_PASSWORD)", parsePath)
    .action(run);
}

async function run({ state, source, keepSlot, clickhousePasswordFile }: Flags): Promise<void> {
  const { drop } = await import("../src/commands/drop.ts");
  const { readPassword } = await import("../src/destinations/clickhouse/address.ts");
  await drop({
    stateDir: state,
    conninfo: source,
    keepsSlot: keepSlot,
    password: readPassword(clickhousePasswordFile),
    log: { info: inform, warn },
  });
}
