// `walsieve stream` with the chunk store and a file of lines. Lines show every update with its value,
// where the sink's tables would show only the last.

import { Command } from "../../cli/commander.ts";
import { runDaemon, withDaemonOptions, withSourceAndState } from "../../cli/daemon.ts";
import { openPipe } from "../../src/stdio/pipe.ts";
import { printing, withPrintOptions } from "../../cli/print_options.ts";
import { StreamJob } from "../../src/commands/stream.ts";
import { parseAddress, readPassword } from "../../src/destinations/clickhouse/client.ts";

const command = withDaemonOptions(withPrintOptions(withSourceAndState(new Command()), "the state"))
  .option("--file <path>").option("--clickhouse <url>").option("--initial-load")
  .option("--toast-window <mb>", "", "64")
  .parse(Deno.args.slice(1), { from: "user" });
const flags = command.opts<
  & Parameters<typeof printing>[0]
  & Parameters<typeof runDaemon>[0]
  & { file: string; clickhouse: string; initialLoad?: boolean; toastWindow: string }
>();
const load = flags.initialLoad ? { copiesRows: true } : undefined;
const job = new StreamJob({ ...await printing(flags), file: flags.file, load, pipe: openPipe() }, {
  address: parseAddress(flags.clickhouse),
  password: readPassword(),
  windowBytes: Number(flags.toastWindow) * 2 ** 20,
});
await runDaemon(flags, job).catch(({ code, message, remedy, stack }) => {
  console.error(JSON.stringify(code ? { code, message, remedy } : { stack }));
  Deno.exit(1);
});
