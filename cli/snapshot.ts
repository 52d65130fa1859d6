import { formatLsn } from "../src/wal/lsn.ts";
import { Command } from "./commander.ts";
import { formatBytes, plural } from "../src/base/wording.ts";
import { parsePath } from "./input_options.ts";
import { say, showProgress, warn } from "./messages.ts";
import { cleanUpOnSignal } from "./signals.ts";

interface Flags {
  source: string;
  out: string;
  force?: boolean;
}

const EXAMPLES = `
Examples:
  walsieve snapshot --source postgresql://backup@db.example.com/shop --out shop.snapshot
  walsieve snapshot --source "host=/var/run/postgresql dbname=shop" --out shop.snapshot

PG* variables, .pgpass and service files apply as they do for psql.`;

export function snapshotCommand(): Command {
  return new Command("snapshot")
    .summary("save a running server's catalogs, for --catalog")
    .description("Saves a running server's catalogs, so that its WAL can be read with no server.")
    .requiredOption("--source <conn>", "a libpq URL or key=value string")
    .requiredOption("--out <file>", "where to save the snapshot", parsePath)
    .option("--force", "replace a file that is there and is no snapshot")
    .addHelpText("after", EXAMPLES)
    .action(run);
}

async function run({ source, out, force = false }: Flags): Promise<void> {
  const { takeSnapshot } = await import("../src/commands/snapshot.ts");
  cleanUpOnSignal();
  const { mirror, method } = await takeSnapshot(source, out, {
    force,
    onWarning: warn,
    onProgress: showProgress,
  });
  const databases = plural(mirror.view(0).databases().length, "database");
  const size = formatBytes(Deno.statSync(out).size);
  say(`Saved the catalogs of ${databases} to ${out} (${size}, by ${method})`);
  say(`It serves PostgreSQL ${mirror.cluster.major} WAL from ${formatLsn(mirror.lsn)} on`);
}
