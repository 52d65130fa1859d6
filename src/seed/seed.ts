// Takes a mirror from a running server.

import type { Mirror } from "../catalog/mirror.ts";
import { SYSTEM_CATALOGS } from "../catalog/system_catalogs.ts";
import { type ErrorCode, WalsieveError, type WarningHandler } from "../base/errors.ts";
import { retry } from "../base/retry.ts";
import { connect, type Connection, ServerError, withConnection } from "../pg/connection.ts";
import { LiveWal } from "../sources/live_wal.ts";
import { reasonOf } from "../pg/files.ts";
import { quoteIdentifier } from "../pg/quote.ts";
import { SqlState } from "../pg/server_error.ts";
import { layoutOfMajor, SUPPORTED_MAJORS } from "../wal/layouts.ts";
import { copyByReplication } from "./copy_by_replication.ts";
import { copyBySql, copyFilesBySql, FILE_FUNCTIONS, mayReadFiles } from "./copy_by_sql.ts";
import { learnMonetary } from "./learn_monetary.ts";
import { restoreMirror, restoreSinceCheckpoint } from "./restore.ts";
import type { Narrow } from "./snapshot.ts";
import type { ArchiveLine, WalOrigin } from "./backup_wal.ts";
import { withScratchFolder } from "../fs/pending_file.ts";

export interface SeedOptions {
  narrow?: Narrow;
  onWarning?: WarningHandler;
  /** Where the copied files are kept until they are loaded. The default is the temporary folder. */
  scratchFolder?: string;
  /** Reads the WAL by replication, once for each pass, so that none of it is stored. */
  streamsWal?: boolean;
  /** Reports on BASE_BACKUP, the slow way. */
  onProgress?: (doneBytes: number, totalBytes: number) => void;
}

export interface Seed {
  readonly mirror: Mirror;
  readonly method: "SQL" | "BASE_BACKUP";
}

/** BASE_BACKUP can take three passes to find rewritten catalogs; the rest are for bad luck. */
const MAX_ATTEMPTS = 8;
const ATTEMPTS_WITHOUT_CHECKPOINT = 3;
/** Errors that activity on the server can cause, so that another attempt may succeed. */
const PASSING: readonly ErrorCode[] = [
  "CATALOG_INVALID",
  "CATALOG_UNSTABLE",
  "CATALOG_WAL_MISSING",
  "WAL_GAP",
];

export function seedMirror(conninfo: string, options: SeedOptions = {}): Promise<Seed> {
  const { onWarning } = options;
  const wanted = new Set<string>();
  return retry((attempt) => trySeed(conninfo, options, wanted, attempt === 1), {
    firstMilliseconds: 100,
    maxMilliseconds: Infinity,
    mayPass: (error, attempt) => attempt < MAX_ATTEMPTS && mayPass(error),
    onRetry: (error) =>
      onWarning?.({ code: "SNAPSHOT_RETRY", message: `${reasonOf(error)}. Trying again` }),
  });
}

/** @param wanted The paths of rewritten catalogs. Each attempt adds those that it learns of. */
async function trySeed(
  conninfo: string,
  { narrow, onWarning, onProgress, scratchFolder, streamsWal = false }: SeedOptions,
  wanted: Set<string>,
  isFirstAttempt: boolean,
): Promise<Seed> {
  const { method, grant } = await chooseMethod(conninfo, wanted, onWarning);
  const replication = method === "SQL" ? undefined : "physical";
  const connection = await connect(conninfo, { onWarning, replication }).catch((error) => {
    if (!(error instanceof ServerError) || !replication || !grant) throw error;
    const remedy = `${error.remedy}. Or, to do without replication, ${grant}`;
    throw new WalsieveError(error.code, error.message, remedy, {}, { cause: error });
  });
  // The session is closed before the next is opened, since the role may have none to spare.
  const mirror = await withScratchFolder("seed", scratchFolder, async (path) => {
    if (method === "SQL") await copyBySql(connection, path, !streamsWal);
    else {
      if (isFirstAttempt) {
        onWarning?.({ code: "SNAPSHOT_SLOW", message: slowMethodWarning(connection) });
      }
      await copyByReplication(connection, path, wanted, !streamsWal, onProgress);
    }
    return await restoreMirror(path, streamsWal ? streamed(conninfo, onWarning) : [], narrow);
  }).finally(() => connection.close());
  await finish(mirror, conninfo, connection.database);
  return { mirror, method };
}

/**
 * Takes a mirror with no backup, and so with no checkpoint, for a role that may read files. Every page
 * that has changed since the last redo point has an image in the WAL, which makes the files consistent.
 * Returns undefined if that does not work, as with `full_page_writes=off`.
 *
 * @param copyWal Brings an archive of the server's WAL up to now.
 */
export async function seedWithoutCheckpoint(
  conninfo: string,
  { scratchFolder }: Pick<SeedOptions, "scratchFolder">,
  copyWal: () => Promise<ArchiveLine>,
): Promise<Mirror | undefined> {
  const attempt = (): Promise<Mirror> =>
    withScratchFolder("seed", scratchFolder, async (path) => {
      const database = await withConnection(conninfo, {}, async (connection) => {
        await copyFilesBySql(connection, path);
        return connection.database;
      });
      const mirror = await restoreSinceCheckpoint(path, await copyWal());
      await finish(mirror, conninfo, database);
      return mirror;
    });
  try {
    return await retry(attempt, {
      firstMilliseconds: 100,
      mayPass: (error, count) => count < ATTEMPTS_WITHOUT_CHECKPOINT && mayPass(error),
    });
  } catch (error) {
    if (mayPass(error)) return undefined;
    throw error;
  }
}

function mayPass(error: unknown): boolean {
  return error instanceof WalsieveError && PASSING.includes(error.code);
}

async function finish(mirror: Mirror, conninfo: string, database: string): Promise<void> {
  mirror.database = mirror.view(0).databases().find(({ name }) => name === database)?.oid;
  mirror.monetary = {};
  if (mirror.scope !== "none") await learnMonetary(conninfo, mirror);
}

function streamed(conninfo: string, onWarning?: WarningHandler): WalOrigin {
  return (cluster, lsn) => ({
    async *batches() {
      const wal = new LiveWal({ conninfo, cluster, retries: "once connected", onWarning }, { lsn });
      try {
        yield* wal.batches();
      } finally {
        await wal.close();
      }
    },
    locate: (error) => error,
  });
}

/**
 * Chooses SQL if the role may read files with it. If the role can only query, the paths of the
 * catalogs are added to `wanted`, which spares BASE_BACKUP a second pass.
 */
async function chooseMethod(
  conninfo: string,
  wanted: Set<string>,
  onWarning: WarningHandler | undefined,
): Promise<{ method: Seed["method"]; grant?: string }> {
  let connection: Connection;
  try {
    connection = await connect(conninfo, { onWarning });
  } catch (error) {
    // pg_hba.conf may admit the role for replication alone.
    if (!(error instanceof ServerError) || error.sqlState === SqlState.invalidCatalogName) {
      throw error;
    }
    return { method: "BASE_BACKUP" };
  }
  try {
    if (!layoutOfMajor(connection.major)) {
      const message = `Expected ${SUPPORTED_MAJORS}, found ${connection.major}`;
      throw new WalsieveError("WAL_UNSUPPORTED", message, "Use a source of one of those versions");
    }
    if (await mayReadFiles(connection)) return { method: "SQL" };
    const databases = await connection.query(
      "SELECT datname FROM pg_database WHERE datallowconn AND has_database_privilege(oid, 'CONNECT')",
    );
    for (const [database] of databases) {
      for (const path of await catalogFilesOf(conninfo, database!)) wanted.add(path);
    }
    return { method: "BASE_BACKUP", grant: grantFor(connection) };
  } finally {
    await connection.close();
  }
}

/** Empty if the database refuses the role. */
async function catalogFilesOf(conninfo: string, database: string): Promise<string[]> {
  const oids = `{${[...SYSTEM_CATALOGS.keys()]}}`;
  try {
    const rows = await withConnection(
      conninfo,
      { database },
      (connection) => connection.query("SELECT pg_relation_filepath(unnest($1::oid[]))", [oids]),
    );
    return rows.map(([path]) => path!);
  } catch (error) {
    if (error instanceof WalsieveError) return [];
    throw error;
  }
}

/** Gives the warning that a set-up by this role would give, if any. */
export async function warnOfSlowMethod(sql: Connection, onWarning: WarningHandler): Promise<void> {
  if (await mayReadFiles(sql)) return;
  onWarning({ code: "SNAPSHOT_SLOW", message: slowMethodWarning(sql) });
}

function slowMethodWarning(connection: Connection): string {
  return "This role may not read files through SQL, so the whole cluster passes through BASE_BACKUP. " +
    `To fetch only the catalogs, let it connect, and ${grantFor(connection)}`;
}

function grantFor({ user, database }: Connection): string {
  return `run this in database ${database}: ` +
    `GRANT EXECUTE ON FUNCTION ${FILE_FUNCTIONS.join(", ")} TO ${quoteIdentifier(user)};`;
}
