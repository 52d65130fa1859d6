import { type Log, usageError } from "../src/base/errors.ts";
import { chooseDestination, WINDOW_MEGABYTES } from "../src/commands/destination_choice.ts";
import type { StreamJob, StreamWiring } from "../src/commands/stream.ts";
import { memberOf } from "../src/destinations/flags.ts";
import { PLUGINS } from "../src/destinations/registry.ts";
import {
  type ChangeFlags,
  decodingOptions,
  formatOptions,
  withChangeOptions,
} from "./change_options.ts";
import { Command, Option } from "./commander.ts";
import {
  type DaemonFlags,
  type DaemonHooks,
  runDaemon,
  withDaemonOptions,
  withSourceAndState,
} from "./daemon.ts";
import { parseDatabase } from "./database_option.ts";
import { examplesOf, withDestinationOptions } from "./destination_options.ts";
import { loadCatalog, parseCount, parseMoneyDigits, parsePath } from "./input_options.ts";
import { LOG } from "./messages.ts";
import { explainOffline, OFFLINE_LOG } from "./offline.ts";

export interface StreamFlags extends DaemonFlags, ChangeFlags {
  initialLoad?: boolean;
  loadBackup?: string;
  unset?: string[];
  toast?: string;
  toastWindow?: number;
  catalog?: string;
  dbname?: string[];
  timeline?: number;
  skipIncomplete?: boolean;
  moneyDigits?: number;
}

const ARCHIVE_FLAGS = [
  "--catalog",
  "--timeline",
  "--skip-incomplete",
  "--money-digits",
];

const HELP = `${
  examplesOf("stream", [
    "--source dbname=shop --state state",
    "--source postgresql://cdc@db1/shop --state state --file shop.tsv --metrics 9187",
    "--source dbname=shop --state state --format wal2json --endpos now",
    "--source dbname=shop --state /var/lib/walsieve --toast shadow",
    "--source host=db1 --dbname shop --dbname billing --state state",
    "--archive /archive --catalog shop.snapshot --state state --file shop.tsv",
  ])
}
The source needs wal_level=replica or logical, and a role with REPLICATION. The state folder
remembers the options that decide what is output and where. SIGTERM stops the stream cleanly.`;

export function streamCommand(): Command {
  return withStreamOptions(new Command("stream"))
    .summary("print row changes live, from a server or an archive")
    .description(
      "Prints the row changes of one or more databases as they commit, and resumes where it left off. " +
        "It follows a server (--source), or an archive alone (--archive).",
    )
    .addHelpText("after", HELP)
    .action(run);
}

/** `check` takes these too. */
export function withStreamOptions(command: Command): Command {
  withSourceAndState(command, false)
    .option(
      "--dbname <db>",
      "the database to follow (default: the source's or the catalog's); repeat for several",
      (name, names: string[] = []) => [...names, name],
    )
    .option("--initial-load", "first copy the rows that the chosen tables already have")
    .option(
      "--no-initial-load",
      "do not copy existing rows, which every destination but lines gets by default",
    )
    .option(
      "--load-backup <path>",
      "copy existing rows from this base backup or repository instead of from the source",
      parsePath,
    )
    .option(
      "--unset <name>",
      "return a remembered option to its default, as in --unset table; repeat for more",
      (name, names: string[] = []) => [...names, name],
    );
  const stores = PLUGINS.filter(({ toastStore }) => toastStore).map(({ name }) => name);
  const archiveHelp = "the archive to follow; with --source, for WAL that the server no longer has";
  withDaemonOptions(withChangeOptions(command, "the state folder"), archiveHelp)
    .optionsGroup("With --archive and no --source:")
    .option(
      "--catalog <path>",
      "where the first run starts: a catalog snapshot, base backup or stopped data directory",
      parsePath,
    )
    .option("--timeline <n>", "follow only this timeline, if the archive has several", parseCount)
    .option("--skip-incomplete", "leave out transactions that began before the archive")
    .option(
      "--money-digits <n>",
      "the decimal places of the money type, if the catalog does not record them",
      parseMoneyDigits,
    )
    .optionsGroup("Long values that an update leaves unchanged:")
    .addOption(
      new Option(
        "--toast <mode>",
        "where to keep long values, to fill them in (default: in the destination if it has a store for them, else disabled)",
      ).choices(["disabled", ...stores]),
    )
    .option(
      "--toast-window <mb>",
      `memory for caching recent long values (default: ${WINDOW_MEGABYTES})`,
      parseCount,
    );
  return withDestinationOptions(command);
}

/** A stream as the flags and the state describe it. Nothing has been opened or asked yet. */
export interface StreamSetUp {
  readonly flags: StreamFlags;
  readonly job: StreamJob;
  readonly wiring: StreamWiring;
  readonly hooks: DaemonHooks;
}

export async function setUpStream(given: StreamFlags, ownLog?: Log): Promise<StreamSetUp> {
  const { RememberedOptions } = await import("./remembered_options.ts");
  const { requireOneSource } = await import("../src/commands/daemon.ts");
  const { loadingIn, StreamJob } = await import("../src/commands/stream.ts");
  const { chooseDatabases, SeveralDatabases } = await import(
    "../src/commands/several_databases.ts"
  );
  const remembered = new RememberedOptions(given);
  const named = (given.dbname ?? []).map((text) => parseDatabase(text)!);
  const { conninfo, database, several } = chooseDatabases(named, given.source, given.state);
  const flags = { ...remembered.flags, source: conninfo };
  const { source, archive, timeline, moneyDigits, skipIncomplete } = flags;
  const hasServer = source !== undefined;
  if (hasServer) refuseArchiveFlags({ ...flags });
  requireOneSource({ ...flags, conninfo: source, stateDir: flags.state });
  const { backup, catalog, loadsOffline, ...asked } = loadingIn(flags, hasServer);
  const log = ownLog ?? (hasServer || backup ? LOG : OFFLINE_LOG);
  const { toast, toastWindow, unknownAsHex, rawEncoding, oldRows } = flags;
  const { output, toastStore, forDatabase } = await chooseDestination({
    command: "stream",
    flags: { ...flags },
    formatOptions: formatOptions(flags.option ?? []),
    toast,
    toastWindow,
    unknownAsHex,
    rawEncoding,
    oldRows,
    hasServer,
    hasBackup: backup !== undefined,
    hasSeveral: several !== undefined,
    log,
  }).catch((error) => {
    throw remembered.explained(error);
  });
  const initialLoad = asked.initialLoad ?? (hasServer && output.loadsByDefault ? true : undefined);
  const decoding = { ...decodingOptions(flags), initialLoad, backup, skipIncomplete };
  const wiring = {
    output,
    toastStore,
    decoding,
    loadsOffline,
    several: several && new SeveralDatabases(several, forDatabase),
  };
  const job = new StreamJob(wiring, remembered);
  const catalogOptions = { database, holdsAll: several !== undefined, moneyDigits };
  const hooks = {
    loadCatalog: catalog === undefined
      ? undefined
      : () => loadCatalog(catalog, { inputs: [archive!], timeline }, catalogOptions),
    database,
    moneyDigits,
    timeline,
    log,
    onHangUp: () => job.reopen(),
  };
  return { flags, job, wiring, hooks };
}

async function run(given: StreamFlags): Promise<void> {
  const { cursorIn } = await import("../src/run/state_folder.ts");
  const { flags, job, wiring, hooks } = await setUpStream(given);
  await runDaemon(flags, job, hooks).catch((error) => {
    if (flags.source !== undefined || wiring.loadsOffline) {
      throw wiring.output.explain?.(error) ?? error;
    }
    throw explainOffline(error, cursorIn(flags.state!) !== undefined);
  });
}

function refuseArchiveFlags(flags: Record<string, unknown>): void {
  const flag = ARCHIVE_FLAGS.find((usage) => flags[memberOf({ usage })] !== undefined);
  if (flag === undefined) return;
  throw usageError(
    `${flag} is for a stream from an archive alone. With --source, the server is asked`,
    `Leave out ${flag}. Or leave out --source, and pass --archive`,
  );
}
