// ClickHouse's part in `walsieve drop`. Nothing there holds the source up, so no failure stops it.

import { type Log, WalsieveError } from "../../base/errors.ts";
import type { Progress } from "../../run/cursor.ts";
import { databasesOf } from "../../run/saved_databases.ts";
import type { StateFolder } from "../../run/state_folder.ts";
import { type Address, readPassword } from "./address.ts";
import { ChunkTables, tableNames } from "./chunks/tables.ts";
import { ClickHouseClient } from "./client.ts";
import type { ClickHouseFlags } from "./plugin.ts";
import { releaseDatabase } from "./release.ts";
import { SAVED_CHUNKS, SAVED_TABLES } from "./saved.ts";

export async function drop(
  flags: ClickHouseFlags,
  { cursor }: StateFolder,
  log: Log,
): Promise<void> {
  for (const { progress } of databasesOf(cursor?.progress)) {
    await dropOne(flags, progress, cursor!.systemId, log);
  }
}

/** Cleans up after one source database. */
async function dropOne(
  flags: ClickHouseFlags,
  progress: Progress,
  systemId: bigint,
  log: Log,
): Promise<void> {
  const chunks = SAVED_CHUNKS.in(progress);
  if (chunks) {
    const { store, address } = chunks;
    const names = `${tableNames(store).join(" and ")} in ClickHouse's database ${address.database}`;
    const fault = await tryOnce(flags, address, (client) => new ChunkTables(client, store).drop());
    if (fault) log.warn({ code: "CHUNK_STORE_LEFT", message: `${fault}. Drop ${names} yourself` });
    else log.info("chunks", `Dropped ${names}`);
  }
  // A stream that never began may have been refused the database, which is then another's.
  const tables = SAVED_TABLES.in(progress);
  const address = tables && (tables.address ?? chunks?.address);
  if (!address) return;
  const fault = await tryOnce(flags, address, (client) => releaseDatabase(client, systemId));
  // A stream from another source is then refused, and says how to release the database by hand.
  if (fault) {
    log.info("clickhouse", `Database ${address.database} stays tied to this source: ${fault}`);
  }
}

/** Returns the message of a fault. */
async function tryOnce(
  flags: ClickHouseFlags,
  address: Address,
  work: (client: ClickHouseClient) => Promise<void>,
): Promise<string | undefined> {
  const password = readPassword(flags.clickhousePasswordFile);
  // A client that has been told to stop makes one attempt, of a few seconds.
  const client = new ClickHouseClient({ address, password, signal: AbortSignal.abort() });
  try {
    await work(client);
    return undefined;
  } catch (error) {
    if (!(error instanceof WalsieveError)) throw error;
    return error.message;
  } finally {
    client.close();
  }
}
