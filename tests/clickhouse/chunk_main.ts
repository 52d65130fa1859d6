// `walsieve stream` with the chunk store and a file of lines. Lines show every update with its value,
// where the sink's tables would show only the last.

import { decodingOptions, formatOptions, withChangeOptions } from "../../cli/change_options.ts";
import { Command } from "../../cli/commander.ts";
import { runDaemon, withDaemonOptions, withSourceAndState } from "../../cli/daemon.ts";
import { LOG } from "../../cli/messages.ts";
import { StreamJob } from "../../src/commands/stream.ts";
import { configureChunkStore } from "../../src/destinations/clickhouse/output.ts";
import { lines } from "../../src/destinations/lines/plugin.ts";

const flags = withDaemonOptions(withChangeOptions(withSourceAndState(new Command()), "the state"))
  .option("--file <path>").option("--format <name>").option("--clickhouse <url>")
  .option("--initial-load").option("--toast-window <mb>", "", "64")
  .parse(Deno.args.slice(1), { from: "user" }).opts();
const output = await lines.output!(flags, {
  ...flags,
  formatOptions: formatOptions(flags.option ?? []),
  hasToast: true,
  hasState: true,
  log: LOG,
});
const job = new StreamJob({
  output,
  toastStore: configureChunkStore(flags, { windowBytes: flags.toastWindow * 2 ** 20 }),
  decoding: { ...decodingOptions(flags), initialLoad: flags.initialLoad },
});
await runDaemon(flags, job).catch(({ code, message, remedy, stack }) => {
  console.error(JSON.stringify(code ? { code, message, remedy } : { stack }));
  Deno.exit(1);
});
