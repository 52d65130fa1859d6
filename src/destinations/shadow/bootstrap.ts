// Copies the shadow's files while the WAL flows.
//
// The mirror says which files to copy, once it has reached the backup's start. A file that it does not
// know by then gets all its pages from the WAL. So no user page is ever stored.

import type { Mirror } from "../../catalog/mirror.ts";
import { WalsieveError, type WarningHandler } from "../../base/errors.ts";
import type { KeptFiles } from "../../classify/kept_files.ts";
import { within } from "../../base/waiting.ts";
import { mayReadFiles } from "../../seed/copy_by_sql.ts";
import { DataFolder } from "../../seed/data_folder.ts";
import { connect, type Connection, ServerError } from "../../pg/connection.ts";
import type { Lsn } from "../../wal/lsn.ts";
import { requireSameCluster } from "../../wal/page.ts";
import type { Locator } from "../../wal/record.ts";
import { copyFiles, type CopyResult } from "./copy_files.ts";
import type { FileFate } from "./data_paths.ts";
import { knownFate } from "./file_fates.ts";
import { type Account, makeSharedFolder } from "./ownership.ts";
import { clearShadow } from "./shadow.ts";

export interface BootstrapOptions {
  readonly kept: KeptFiles;
  readonly conninfo: string;
  readonly folder: string;
  readonly account: Account | undefined;
  /** The caller goes on feeding it WAL. */
  readonly mirror: Mirror;
  readonly onWarning: WarningHandler;
  readonly onProgress?: (done: number, total: number) => void;
  /** How long the backup may wait for the mirror. The default is ten minutes. */
  readonly timeoutMilliseconds?: number;
}

export interface Bootstrap {
  /** Where the shadow's replay will start. */
  readonly startLsn: Lsn;
  /** Says that the mirror has reached `startLsn`, so that the copy can begin. */
  proceed(): void;
  readonly copied: Promise<CopyResult>;
  /** Cancels the backup, unless it has ended. */
  close(): Promise<void>;
}

/** Throws away any earlier shadow, and returns once the backup has begun. */
export async function beginBootstrap(options: BootstrapOptions): Promise<Bootstrap> {
  const { folder, account, mirror, onProgress, timeoutMilliseconds = 600_000 } = options;
  await clearShadow(folder);
  await makeSharedFolder(folder, account);
  const { connection, method } = await connectForCopy(options);
  const started = Promise.withResolvers<Lsn>();
  const reached = Promise.withResolvers<void>();
  const dataFolder = `${folder}/data`;
  const copied = copyFiles({
    connection,
    method,
    dataFolder,
    account,
    onProgress,
    onStart: async ({ lsn }) => {
      started.resolve(lsn);
      // Meanwhile the source is in backup mode, and may have a walsender waiting for us.
      const hasReached = await within(timeoutMilliseconds, reached.promise.then(() => true));
      if (!hasReached) throw backupGivenUp(lsn);
      return (file) => fateOf(file, options);
    },
  }).then((result) => {
    requireSameCluster(mirror.cluster, new DataFolder(dataFolder).control.cluster, "the state", {});
    return result;
  }).finally(() => connection.close());
  copied.catch(started.reject);
  return {
    startLsn: await started.promise,
    proceed: reached.resolve,
    copied,
    async close(): Promise<void> {
      await connection.close();
      reached.resolve();
      await copied.catch(() => {});
    },
  };
}

/** The code is one that makes the daemon retry. By then it will have read more of the WAL. */
function backupGivenUp(lsn: Lsn): WalsieveError {
  return new WalsieveError(
    "SOURCE_CONNECTION",
    "Gave up the shadow's backup, since the WAL has not been read as far as its start",
    "Run walsieve again. If it recurs, check that the source has two free walsenders",
    { lsn },
  );
}

async function connectForCopy(
  { conninfo, onWarning }: BootstrapOptions,
): Promise<{ connection: Connection; method: "sql" | "replication" }> {
  // pg_hba.conf may admit the role for replication alone.
  const sql = await connect(conninfo).catch((error) =>
    error instanceof ServerError && error.code !== "SOURCE_CONNECTION"
      ? undefined
      : Promise.reject(error)
  );
  if (sql && await mayReadFiles(sql)) return { connection: sql, method: "sql" };
  await sql?.close();
  const connection = await connect(conninfo, { replication: "physical", onWarning });
  return { connection, method: "replication" };
}

function fateOf(locator: Locator, { mirror, kept }: BootstrapOptions): FileFate {
  const fate = knownFate(locator, mirror, kept);
  if (fate !== undefined) return fate;
  const { database } = locator;
  const seen = mirror.storage.find(locator);
  // A REINDEX of a mapped catalog that began before the seed has pages that only its commit will name.
  const mayBeCatalog = seen?.createdLsn === undefined &&
    [...mirror.rule.activity.values()].some(({ catalogLocks }) => catalogLocks.includes(database));
  return mayBeCatalog ? "keep" : "empty";
}
