import type { HostOptions } from "../src/destinations/shadow/host.ts";
import { Command } from "./commander.ts";
import { type DaemonFlags, runDaemon, withDaemonOptions, withSourceAndState } from "./daemon.ts";
import { withDestinationOptions } from "./destination_options.ts";

const EXAMPLES = `
Examples:
  walsieve shadow --source postgresql://replica@db.example.com/shop --state /var/lib/walsieve
  pg_dump --schema-only "$(walsieve status --state /var/lib/walsieve --json | jq -r .shadow.url)&user=postgres"

This host needs the source's major of PostgreSQL, and the role needs REPLICATION. The URL
is there once the log says "walsieve is ready".`;

export function shadowCommand(): Command {
  const command = withSourceAndState(new Command("shadow"))
    .summary("keep a standby that has only the catalogs")
    .description(
      "Builds and runs a standby of every database's catalogs, with no user table's pages.",
    );
  return withDestinationOptions(withDaemonOptions(command)).addHelpText("after", EXAMPLES).action(
    run,
  );
}

async function run(flags: DaemonFlags & HostOptions): Promise<void> {
  const { shadowJob } = await import("../src/destinations/shadow/stage.ts");
  const { pgBin, pgUser, keepStatistics, keepLargeObjects } = flags;
  await runDaemon(flags, shadowJob({ pgBin, pgUser, keepStatistics, keepLargeObjects }));
}
