import { chooseDestination, WINDOW_MEGABYTES } from "../src/commands/destination_choice.ts";
import { PLUGINS } from "../src/destinations/registry.ts";
import {
  type ChangeFlags,
  decodingOptions,
  formatOptions,
  withChangeOptions,
} from "./change_options.ts";
import { Command, Option } from "./commander.ts";
import { type DaemonFlags, runDaemon, withDaemonOptions, withSourceAndState } from "./daemon.ts";
import { withDestinationOptions } from "./destination_options.ts";
import { parseCount } from "./input_options.ts";
import { LOG } from "./messages.ts";

interface Flags extends DaemonFlags, ChangeFlags {
  initialLoad?: boolean;
  unset?: string[];
  toast?: string;
  toastWindow?: number;
}

const EXAMPLES = `
Examples:
  walsieve stream --source dbname=shop --state state
  walsieve stream --source postgresql://cdc@db1/shop --state state --file shop.tsv --metrics 9187
  walsieve stream --source dbname=shop --state state --format wal2json --endpos now
  walsieve stream --source dbname=shop --state /var/lib/walsieve --toast shadow
  walsieve stream --source dbname=shop --state state --clickhouse http://localhost:8123/shop --initial-load

The source needs wal_level=logical, and the role needs REPLICATION. The state remembers the
options that decide what is output and where. SIGTERM stops it in good order.`;

export function streamCommand(): Command {
  const command = withSourceAndState(new Command("stream"))
    .summary("print a live server's row changes")
    .description("Prints one database's row changes as they commit, and goes on where it left off.")
    .option("--initial-load", "first copy the rows that the chosen tables already have")
    .option(
      "--unset <name>",
      "forget a remembered option, such as raw-encoding or the -o named tables; repeat for more",
      (name, names: string[] = []) => [...names, name],
    );
  const stores = PLUGINS.filter(({ toastStore }) => toastStore).map(({ name }) => name);
  withDaemonOptions(withChangeOptions(command, "the state folder"))
    .optionsGroup("Long values that an update leaves unchanged:")
    .addOption(
      new Option(
        "--toast <mode>",
        "leave them out, or where to keep them (default: in the destination if it can, else disabled)",
      ).choices(["disabled", ...stores]),
    )
    .option(
      "--toast-window <mb>",
      `memory for recent values (default: ${WINDOW_MEGABYTES})`,
      parseCount,
    );
  return withDestinationOptions(command).addHelpText("after", EXAMPLES).action(run);
}

async function run(given: Flags): Promise<void> {
  const { RememberedOptions } = await import("./remembered_options.ts");
  const { StreamJob } = await import("../src/commands/stream.ts");
  const remembered = new RememberedOptions(given);
  const { flags } = remembered;
  const { toast, toastWindow, unknownAsHex, rawEncoding, initialLoad } = flags;
  const { output, toastStore } = await chooseDestination({
    command: "stream",
    flags: { ...flags },
    formatOptions: formatOptions(flags.option ?? []),
    toast,
    toastWindow,
    unknownAsHex,
    rawEncoding,
    hasServer: true,
    log: LOG,
  }).catch((error) => {
    throw remembered.explained(error);
  });
  const decoding = { ...decodingOptions(flags), initialLoad };
  const job = new StreamJob({ output, toastStore, decoding }, remembered);
  await runDaemon(flags, job, { onHangUp: () => job.reopen() }).catch((error) => {
    throw output.explain?.(error) ?? error;
  });
}
