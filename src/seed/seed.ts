// Takes a mirror from a running server.

import { ioError } from "../fs/io_error.ts";
import { removeOnExit } from "../fs/pending_file.ts";
import type { Mirror } from "../catalog/mirror.ts";
import { SYSTEM_CATALOGS } from "../catalog/system_catalogs.ts";
import { type ErrorCode, WalsieveError, type WarningHandler } from "../base/errors.ts";
import { pause } from "../base/waiting.ts";
import { connect, type Connection, ServerError } from "../pg/connection.ts";
import { LiveWal } from "../sources/live_wal.ts";
import { quoteIdentifier } from "../pg/quote.ts";
import { SqlState } from "../pg/server_error.ts";
import { layoutOfMajor } from "../wal/layouts.ts";
import { copyByReplication } from "./copy_by_replication.ts";
import { copyBySql, FILE_FUNCTIONS, mayReadFiles } from "./copy_by_sql.ts";
import { learnMonetary } from "./learn_monetary.ts";
import { restoreMirror } from "./restore.ts";
import type { Narrow } from "./snapshot.ts";
import type { WalOrigin } from "./window.ts";

export interface SeedOptions {
  narrow?: Narrow;
  onWarning?: WarningHandler;
  /** Where the files go meanwhile, if not to the temporary folder. */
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
/** What a server at work can cause, and a second try can cure. */
const PASSING: readonly ErrorCode[] = [
  "CATALOG_INVALID",
  "CATALOG_UNSTABLE",
  "CATALOG_WAL_MISSING",
  "WAL_GAP",
];

export async function seedMirror(conninfo: string, options: SeedOptions = {}): Promise<Seed> {
  const { onWarning, scratchFolder, streamsWal = false } = options;
  const wanted = new Set<string>();
  for (let attempt = 1;; attempt++) {
    const { method, grant } = await chooseMethod(conninfo, wanted, onWarning);
    const replication = method === "SQL" ? undefined : "physical";
    const connection = await connect(conninfo, { onWarning, replication }).catch((error) => {
      if (!(error instanceof ServerError) || !replication || !grant) throw error;
      const remedy = `${error.remedy}. Or, to do without replication, ${grant}`;
      throw new WalsieveError(error.code, error.message, remedy, {}, { cause: error });
    });
    const path = await Deno.makeTempDir({ dir: scratchFolder, prefix: "walsieve-seed-" }).catch(
      async (error) => {
        await connection.close();
        throw ioError(
          error,
          "create a folder in",
          scratchFolder ?? "the temporary folder (TMPDIR)",
        );
      },
    );
    const remove = removeOnExit(path);
    try {
      if (method === "SQL") await copyBySql(connection, path, !streamsWal);
      else {
        if (attempt === 1) onWarning?.({ code: "SNAPSHOT_SLOW", message: slowWay(connection) });
        await copyByReplication(connection, path, wanted, !streamsWal, options.onProgress);
      }
      const mirror = await restoreMirror(
        path,
        streamsWal ? streamed(conninfo, onWarning) : [],
        options.narrow,
      );
      mirror.database = mirror.view(0).databases().find(({ name }) => name === connection.database)
        ?.oid;
      // This session is closed first, since the role may have no connection to spare.
      await connection.close();
      mirror.monetary = {};
      if (mirror.scope !== "none") await learnMonetary(conninfo, mirror);
      return { mirror, method };
    } catch (error) {
      const mayPass = error instanceof WalsieveError && PASSING.includes(error.code);
      if (!mayPass || attempt === MAX_ATTEMPTS) throw error;
      onWarning?.({ code: "SNAPSHOT_RETRY", message: `${error.message}. Trying again` });
    } finally {
      await connection.close();
      remove();
    }
    await pause(50 * 2 ** attempt);
  }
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

/** SQL is the quick way. Where it is open but the files are not, it still says where catalogs are. */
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
      const message = `Expected PostgreSQL 15 to 18, found ${connection.major}`;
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

/** Asking spares BASE_BACKUP a second pass. A database that turns us away only costs that pass. */
async function catalogFilesOf(conninfo: string, database: string): Promise<string[]> {
  let connection: Connection | undefined;
  try {
    connection = await connect(conninfo, { database });
    const oids = `{${[...SYSTEM_CATALOGS.keys()]}}`;
    const paths = await connection.query("SELECT pg_relation_filepath(unnest($1::oid[]))", [oids]);
    return paths.map(([path]) => path!);
  } catch (error) {
    if (error instanceof WalsieveError) return [];
    throw error;
  } finally {
    await connection?.close();
  }
}

function slowWay(connection: Connection): string {
  return "This role may not read files through SQL, so the whole cluster passes through BASE_BACKUP. " +
    `To fetch only the catalogs, let it connect, and ${grantFor(connection)}`;
}

function grantFor({ user, database }: Connection): string {
  return `run this in database ${database}: ` +
    `GRANT EXECUTE ON FUNCTION ${FILE_FUNCTIONS.join(", ")} TO ${quoteIdentifier(user)};`;
}
