import { Command } from "./commander.ts";
import { type DaemonFlags, runDaemon, withDaemonOptions, withSourceAndState } from "./daemon.ts";
import { parsePath } from "./input_options.ts";
import { type PrintFlags, printing, withPrintOptions } from "./print_options.ts";

interface Flags extends DaemonFlags, PrintFlags {
  file?: string;
}

const EXAMPLES = `
Examples:
  walsieve stream --source dbname=shop --state state
  walsieve stream --source postgresql://cdc@db1,db2/shop --state state --file shop.tsv --metrics 9187
  walsieve stream --source dbname=shop --state state --format wal2json --endpos now

The source needs wal_level=logical, and the role needs REPLICATION. SIGTERM stops it in
good order, and SIGHUP reopens --file.`;

export function streamCommand(): Command {
  const command = withSourceAndState(new Command("stream"))
    .summary("print a live server's row changes")
    .description("Prints one database's row changes as they commit, and goes on where it left off.")
    .option(
      "--file <path>",
      "append to this file, each line exactly once, instead of to stdout",
      parsePath,
    );
  return withDaemonOptions(withPrintOptions(command, "the state folder"))
    .addHelpText("after", EXAMPLES)
    .action(run);
}

async function run(flags: Flags): Promise<void> {
  const { StreamJob } = await import("../src/daemon/stream_job.ts");
  const { openPipe } = await import("./pipe.ts");
  const file = flags.file === "-" ? undefined : flags.file;
  const job = new StreamJob({ ...await printing(flags), file, pipe: await openPipe() });
  await runDaemon(flags, job, () => job.reopen());
}
