// Turns the flags into an output and a TOAST store, and opens those for a run.

import { usageError } from "../../base/errors.ts";
import { loggedTables } from "../../catalog/tables.ts";
import { Texts } from "../../decode/change_batch.ts";
import { readOptions } from "../../formats/options.ts";
import type { Output, OutputOptions, ToastStore, ToastStoreOptions } from "../plugin.ts";
import { parseAddress, readPassword } from "./address.ts";
import { Choices } from "./choices.ts";
import { requireToastAccess } from "./chunks/seed.ts";
import { ChunkStage, openChunks } from "./chunks/stage.ts";
import { ClickHouseClient, type ClientOptions } from "./client.ts";
import { ClickHouseDestination } from "./destination.ts";
import { Layouts } from "./layout.ts";
import { beyondEnd, describeOffline, explainForFiles, ownerOf } from "./offline.ts";
import type { Faults } from "./load/aside.ts";
import { DEFAULTS } from "./defaults.ts";
import type { ClickHouseFlags } from "./plugin.ts";
import { requireFittingRules } from "./rules/checks.ts";

export function configureTables(flags: ClickHouseFlags, options: OutputOptions): Output {
  const { cluster, appendOnly, asText, dropTables: dropsTables = false } = flags;
  const { formatOptions, isOffline, unknownAsHex, rawEncoding, oldRows, log } = options;
  const { tables, "strict-names": hasStrictNames } = readOptions(
    "clickhouse",
    { tables: undefined, "strict-names": true },
    formatOptions,
  );
  const login = loginOf(flags);
  const choices = new Choices({
    tables,
    choice: options.choice,
    hasStrictNames,
    appendOnly,
    asText,
    rules: flags.tables,
    commitTimeColumn: flags.commitTimeColumn,
    oldRows,
  });
  const bounds = {
    rows: flags.batchRows ?? DEFAULTS.batchRows,
    bytes: (flags.batchMb ?? DEFAULTS.batchMb) * 2 ** 20,
    milliseconds: flags.batchMs ?? DEFAULTS.batchMs,
  };
  const faults: Faults = new Map();
  return {
    selection: choices,
    loadsItself: true,
    fixed: { clickhouse: `.../${login.address.database}` },

    async check(signal) {
      const client = new ClickHouseClient({ ...login, signal });
      try {
        await client.reach();
        await client.requireVersion();
      } finally {
        client.close();
      }
    },

    checkCatalog(mirror) {
      const all = [...loggedTables(mirror, mirror.database!)];
      const chosen = all.filter((table) => choices.selects(table));
      const { isLogical } = mirror.transactions;
      const layouts = new Layouts(choices, new Texts(mirror.cluster.major, options));
      requireFittingRules(chosen, layouts, login.address.database);
      choices.requireDistinctNames(chosen);
      if (!isOffline) return;
      choices.requireOldRows(chosen);
      describeOffline(chosen.filter((table) => choices.mayLackValues(table, isLogical)), log);
    },

    async inspect(inspection) {
      const { inspectTables } = await import("./inspect.ts");
      const { loadSource } = flags;
      return await inspectTables(inspection, {
        ...options,
        login,
        choices,
        cluster,
        dropsTables,
        loadSource,
      });
    },

    explain: (error) => options.hasState ? error : explainForFiles(error, login.address.database),

    async open(run, changes) {
      const { files, initialLoad, backup, toast } = changes;
      const owner = ownerOf(run.mirror, files, { tables, oldRows, choice: options.choice });
      // Reaching the end position halts the run too, and the last batch must still be retried then.
      const client = new ClickHouseClient({
        ...login,
        signal: run.stopped,
        onWarning: run.log.warn,
      });
      const sink = { unknownAsHex, rawEncoding, choices, bounds, cluster, dropsTables, owner };
      const loads = (run.source.server || backup) && {
        initialLoad,
        backup,
        conninfo: flags.loadSource,
        jobCount: flags.loadJobs ?? DEFAULTS.loadJobs,
        rangeBytes: (flags.loadRangeMb ?? DEFAULTS.loadRangeMb) * 2 ** 20,
        faults,
        chunks: toast instanceof ChunkStage ? toast : undefined,
      };
      const destination = new ClickHouseDestination(client, { ...sink, loads }, run);
      await changes.attach(destination);
      if (files?.endLsn !== undefined && await destination.hasDelivered(files.endLsn + 1n)) {
        throw beyondEnd(login.address.database, files.endLsn);
      }
    },
  };
}

export function configureChunkStore(
  flags: ClickHouseFlags,
  { windowBytes }: ToastStoreOptions,
): ToastStore {
  if (flags.clickhouse === undefined) {
    throw usageError(
      "--toast clickhouse keeps values beside the tables of --clickhouse",
      "Pass --clickhouse, or use --toast shadow",
    );
  }
  const login = loginOf(flags);
  return {
    name: "clickhouse",
    serverChecks: () => [(_major, sql) => sql && requireToastAccess(sql)],
    open: (run) => openChunks(run, { ...login, windowBytes }),
  };
}

function loginOf(
  flags: ClickHouseFlags,
): Pick<ClientOptions, "address" | "password" | "timeoutMilliseconds"> {
  return {
    address: parseAddress(flags.clickhouse!),
    password: readPassword(flags.clickhousePasswordFile),
    timeoutMilliseconds: (flags.clickhouseTimeout ?? DEFAULTS.clickhouseTimeout) * 1000,
  };
}
