// Runs the job of `walsieve stream` with the user's loop as its destination.

import { RestoreCommand } from "../archive/restore_command/restore_command.ts";
import { type Log, usageError } from "../base/errors.ts";
import { v } from "../base/json.ts";
import { within } from "../base/waiting.ts";
import { Choice } from "../decode/choice.ts";
import { type Selection, selectionOf } from "../decode/table_choice.ts";
import { TableList } from "../decode/table_list.ts";
import type { LiveBatch } from "../destinations/consumer/batch.ts";
import { ConsumerDestination } from "../destinations/consumer/destination.ts";
import { Mailbox } from "../destinations/consumer/mailbox.ts";
import type { Output } from "../destinations/plugin.ts";
import { PLUGINS } from "../destinations/registry.ts";
import type { Daemon } from "../run/daemon.ts";
import { openMirror } from "../backup/open_catalog.ts";
import { makeDaemon, requireOneSource } from "./daemon.ts";
import { configureStore } from "./destination_choice.ts";
import type { FollowOptions } from "./follow_options.ts";
import { chooseDatabases, type DatabaseChoice, SeveralDatabases } from "./several_databases.ts";
import { loadingIn, StreamJob } from "./stream.ts";

const PATH = v.pipe(v.string(), v.nonEmpty());
const COUNT = v.pipe(v.number(), v.safeInteger(), v.minValue(1));
const NAMES = v.pipe(v.array(v.pipe(v.string(), v.nonEmpty())), v.nonEmpty("It names no table"));

/** JavaScript has no compiler to catch a mistyped option, which could choose every table. */
const OPTIONS = v.partial(v.strictObject(
  {
    source: v.string(),
    state: PATH,
    archive: PATH,
    restoreCommand: v.string(),
    catalog: PATH,
    database: v.union([v.string(), v.number()]),
    databases: v.pipe(v.array(v.union([v.string(), v.number()])), v.nonEmpty("It names none")),
    moneyDigits: v.pipe(v.number(), v.integer(), v.minValue(0), v.maxValue(10)),
    timeline: COUNT,
    skipIncomplete: v.boolean(),
    slot: v.union([v.string(), v.literal(false)]),
    endLsn: v.union([v.bigint(), v.literal("now")]),
    tables: NAMES,
    excludeTables: NAMES,
    tablePatterns: NAMES,
    excludeTablePatterns: v.array(v.string()),
    excludeColumns: v.array(v.string()),
    strictNames: v.boolean(),
    initialLoad: v.boolean(),
    loadBackup: PATH,
    followDdl: v.boolean(),
    rewrites: v.boolean(),
    unknownAsHex: v.boolean(),
    oldRows: v.boolean(),
    memoryBytes: COUNT,
    spillDir: PATH,
    toast: v.picklist(["disabled", "shadow"]),
    toastReader: v.picklist(["sql", "module"]),
    toastModule: PATH,
    toastWindow: COUNT,
    pgBin: PATH,
    pgUser: v.string(),
    keepStatistics: v.boolean(),
    keepLargeObjects: v.boolean(),
    metrics: v.strictObject({ hostname: v.optional(v.string()), port: v.number() }),
    signal: v.instance(AbortSignal),
    onWarning: v.function(),
    onLog: v.function(),
  } satisfies Record<keyof FollowOptions, unknown>,
));

const COMMAND_GRACE_MILLISECONDS = 5000;

export async function* followBatches(options: FollowOptions): AsyncGenerator<LiveBatch, void> {
  requireValid(options);
  const { signal, metrics, onLog = () => {}, onWarning } = options;
  if (signal?.aborted) return;
  const warn: Log["warn"] = onWarning ??
    (({ code, message }) => console.warn(`walsieve: warning ${code}: ${message}`));
  const log = { info: onLog, warn };
  const mailbox = new Mailbox(log);
  const stopping = new AbortController();
  await using command = restoreCommandOf(options, log);
  const archive = command?.location ?? options.archive;
  const daemon = await daemonFor({ ...options, archive }, mailbox, stopping.signal);
  if (metrics) {
    const { serveMetrics } = await import("../run/metrics.ts");
    await serveMetrics({ hostname: "127.0.0.1", ...metrics }, daemon, stopping.signal);
  }
  const running = daemon.run().finally(() => mailbox.close());
  // The loop meets a fault once it has had the batches that came before.
  running.catch(() => {});
  try {
    for (let batch = await mailbox.take(signal); batch; batch = await mailbox.take(signal)) {
      yield batch;
    }
    if (mailbox.lacksAck && signal?.aborted) yield mailbox.emptyBatch();
  } finally {
    await mailbox.close();
    stopping.abort();
    // A restore command that hangs must not hold up the end.
    if (!command || await within(COMMAND_GRACE_MILLISECONDS, running.then(() => true))) {
      await running;
    } else await Promise.allSettled([command[Symbol.asyncDispose](), running]);
  }
}

function restoreCommandOf(options: FollowOptions, log: Log): RestoreCommand | undefined {
  const { restoreCommand, archive, timeline, endLsn } = options;
  if (restoreCommand === undefined) return undefined;
  if (archive !== undefined) {
    throw usageError("follow cannot take both archive and restoreCommand", "Leave out one of them");
  }
  const onNewFailure = (message: string): void => log.info("restore_command", message);
  return new RestoreCommand(restoreCommand, { waits: endLsn !== "now", timeline, onNewFailure });
}

function requireValid(options: FollowOptions): void {
  const [issue] = v.safeParse(v.required(OPTIONS, ["state"]), options).issues ?? [];
  if (!issue) return;
  const name = v.getDotPath(issue) ?? "options";
  const isUnknown = issue.expected === "never";
  throw usageError(
    isUnknown ? `follow has no option ${name}` : `follow cannot take its ${name}. ${issue.message}`,
    `The options are: ${Object.keys(OPTIONS.entries).join(", ")}`,
  );
}

async function daemonFor(
  options: FollowOptions,
  mailbox: Mailbox,
  signal: AbortSignal,
): Promise<Daemon> {
  const { archive, loadBackup, moneyDigits, slot, endLsn } = options;
  const { conninfo, database, several } = databasesIn(options);
  const { backup, initialLoad, catalog, loadsOffline } = loadingIn(options, conninfo !== undefined);
  const { unknownAsHex, memoryBytes, spillDir, skipIncomplete, toastWindow } = options;
  requireOneSource({ conninfo, archive, slot, initialLoad, loadBackup, stateDir: options.state });
  const output: Output = {
    selection: chosenBy(options),
    open: (run, { attach, toast }) =>
      attach(new ConsumerDestination(run, mailbox, toast?.renderer)),
  };
  const toastStore = await configureStore(PLUGINS.find(({ name }) => name === options.toast), {
    flags: { ...options },
    toastWindow,
    unknownAsHex,
    canFill: conninfo !== undefined,
    hasSeveral: several !== undefined,
  });
  const { oldRows } = options;
  const decoding = {
    initialLoad,
    backup,
    unknownAsHex,
    oldRows,
    memoryBytes,
    spillDir,
    skipIncomplete,
  };
  const wiring = {
    output,
    toastStore,
    decoding,
    loadsOffline,
    several: several && new SeveralDatabases(several),
  };
  const job = new StreamJob(wiring, undefined, "follow");
  const walPaths = archive === undefined ? [] : [archive];
  const need = { timeline: options.timeline, log: mailbox.log };
  const loadCatalog = catalog === undefined
    ? undefined
    : () => openMirror(catalog, { database, holdsAll: !!several, moneyDigits, walPaths, need });
  const stateDir = options.state;
  const { log } = mailbox;
  return await makeDaemon(job, {
    conninfo,
    archive,
    loadCatalog,
    database,
    moneyDigits,
    timeline: options.timeline,
    finishesSetUp: true,
    slot,
    stateDir,
    endLsn,
    log,
    signal,
  });
}

function databasesIn({ database, databases, source, state }: FollowOptions): DatabaseChoice {
  if (database !== undefined && databases) {
    throw usageError("follow cannot take both database and databases", "Leave out database");
  }
  return chooseDatabases(databases ?? (database === undefined ? [] : [database]), source, state);
}

function chosenBy(options: FollowOptions): Selection {
  const { tables, excludeTables, strictNames = true, followDdl = true, rewrites = true } = options;
  const [named, excluded] = [tables, excludeTables].map((names) =>
    names && TableList.ofNames(names)
  );
  return selectionOf({
    named,
    excluded,
    choice: new Choice(options),
    hasStrictNames: strictNames,
    wantsRewrites: rewrites,
    wantsDefinitions: true,
    printsTruncates: true,
    followsDdl: followDdl,
  });
}
