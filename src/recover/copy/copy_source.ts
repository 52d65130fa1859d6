// `--source`: brings the copy of a server's WAL up to now, and sees that it has a catalog.
//
// The WAL comes first, since a checkpoint removes it. A role that may read files needs no checkpoint for
// the catalog either. Any other forces one, and only when the copy has no catalog that still serves.

import type { TimelineEntry } from "../../archive/timelines.ts";
import { type Log, WalsieveError } from "../../base/errors.ts";
import { formatBytes } from "../../base/wording.ts";
import type { Mirror } from "../../catalog/mirror.ts";
import { ServerError, withConnection } from "../../pg/connection.ts";
import { resolveSettings } from "../../pg/settings.ts";
import { seedMirror, seedWithoutCheckpoint } from "../../seed/seed.ts";
import { useNativeCrc } from "../../wal/crc32c.ts";
import { openServerWal, readGrant, type ServerState, type ServerWal } from "./server_wal.ts";
import { type KeptCatalog, WalCopy } from "./wal_copy.ts";

export interface CopyOptions {
  /** The folder in which each cluster's copy has a folder of its own. */
  readonly copyDir?: string;
  readonly needsCatalog: boolean;
  readonly log: Log;
}

export interface CopiedSource {
  readonly folder: string;
  readonly systemId: bigint;
  /** The server's line of history. */
  readonly timelines: readonly TimelineEntry[];
  /** The snapshots on that line, oldest first. */
  readonly catalogs: readonly KeptCatalog[];
  readonly isStandby: boolean;
}

export async function copySource(conninfo: string, options: CopyOptions): Promise<CopiedSource> {
  const { log } = options;
  const server = await openServerWal(conninfo, log.warn);
  let copy: WalCopy | undefined;
  try {
    copy = await WalCopy.open(options.copyDir, (await server.state()).cluster, log);
    let state = await copy.update(server);
    const unbrokenFrom = copy.unbrokenFrom(state);
    const hasCatalog = catalogsOn(state, copy).some(({ lsn }) => lsn > unbrokenFrom);
    if (options.needsCatalog && !hasCatalog) {
      await useNativeCrc();
      await copy.keep(await seed(conninfo, server, copy, log));
      state = await server.state();
    }
    const { folder } = copy;
    const { history: { timelines }, isStandby } = state;
    const { systemId } = state.cluster;
    return { folder, systemId, timelines, catalogs: catalogsOn(state, copy), isStandby };
  } finally {
    await server.close();
    // What was copied before a fault is kept too.
    if (copy) {
      try {
        if (copy.totalBytes > 0) log.info("copy", describe(copy));
      } finally {
        copy.close();
      }
    }
  }
}

/**
 * The database that a name means on the server today, or by default the connection's. A kept catalog
 * may give the name to another. It stays a name if the server has no such database, or does not say.
 */
export async function databaseOn(conninfo: string, name?: string): Promise<string | number> {
  const wanted = name ?? (await resolveSettings(conninfo, {})).database;
  try {
    const [[oid] = []] = await withConnection(
      conninfo,
      {},
      (connection) => connection.query("SELECT oid FROM pg_database WHERE datname = $1", [wanted]),
    );
    return oid ? Number(oid) : wanted;
  } catch (error) {
    if (error instanceof ServerError) return wanted;
    throw error;
  }
}

function catalogsOn({ history: { timelines } }: ServerState, copy: WalCopy): KeptCatalog[] {
  return copy.catalogs.filter(({ lsn, timeline }) =>
    timelines.findLast(({ fromLsn }) => fromLsn < lsn)?.timeline === timeline
  );
}

async function seed(conninfo: string, server: ServerWal, copy: WalCopy, log: Log): Promise<Mirror> {
  const options = { onWarning: log.warn, onProgress: log.progress, scratchFolder: copy.folder };
  if (server.method === "SQL") {
    const mirror = await seedWithoutCheckpoint(conninfo, options, async () => {
      const { history } = await copy.update(server);
      return { folder: copy.folder, timeline: history.timelines.at(-1)!.timeline };
    });
    if (mirror) return mirror;
  }
  // The checkpoint would otherwise remove the WAL between the copy's end and the catalog.
  const holder = await server.hold().catch(async (error) => {
    if (!(error instanceof ServerError)) throw error;
    const grant = readGrant(await resolveSettings(conninfo, {}));
    const way = server.method === "SQL" ? "pass --catalog" : `to do without a slot, ${grant}`;
    const message =
      `Cannot make the temporary slot that reading the catalog needs: ${error.message}`;
    throw new WalsieveError(error.code, message, `${error.remedy}. Or ${way}`, {}, {
      cause: error,
    });
  });
  try {
    await copy.update(server);
    await server.close();
    const streamsWal = server.method === "replication";
    const { mirror } = await seedMirror(conninfo, { ...options, streamsWal });
    await copy.update(server);
    return mirror;
  } finally {
    await holder.close();
  }
}

function describe({ folder, addedBytes, totalBytes }: WalCopy): string {
  const quoted = /^[\w./-]+$/.test(folder) ? folder : `'${folder.replaceAll("'", `'\\''`)}'`;
  return `Copied ${
    formatBytes(addedBytes)
  } of the source's WAL. The copy holds your data, and now ` +
    `takes ${formatBytes(totalBytes)}. When you are done, remove it: rm -r ${quoted}`;
}
