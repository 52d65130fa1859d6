// `walsieve drop`.

import { WalsieveError } from "../errors.ts";
import { pause } from "../pause.ts";
import { clearShadow } from "../shadow/shadow.ts";
import { ClickHouseClient } from "../sinks/clickhouse/client.ts";
import { connect, type Connection, ServerError } from "../source/connection.ts";
import { DEFAULT_SOCKET_FOLDERS } from "../source/hosts.ts";
import { dropReplicationSlot, identifySystem, readReplicationSlot } from "../source/replication.ts";
import { Secret } from "../source/secret.ts";
import { requireSameSystem } from "../source/server_history.ts";
import { resolveSettings } from "../source/settings.ts";
import { ChunkTables, tableNames } from "../toast/chunks/tables.ts";
import type { Cursor, Outputs } from "./cursor.ts";
import type { Log } from "./job.ts";
import { cursorIn, noState, StateFolder } from "./state_folder.ts";

export interface DropOptions {
  readonly stateDir: string;
  /** The default is the one in the state. */
  readonly conninfo?: string;
  readonly keepsSlot?: boolean;
  /** For ClickHouse, if the state has a chunk store. */
  readonly password?: Secret;
  readonly log: Log;
}

/** The server needs a moment to notice that a killed run has gone. */
const SLOT_WAIT_MILLISECONDS = 5000;
const SLOT_IN_USE = "55006";

/** The slot goes first, so that a failure leaves the state that names it. */
export async function drop(options: DropOptions): Promise<void> {
  const { stateDir, conninfo, keepsSlot, password = new Secret(""), log } = options;
  if (!cursorIn(stateDir)) throw noState(stateDir);
  const state = await StateFolder.open(stateDir);
  try {
    const cursor = state.cursor!;
    if (cursor.slot !== undefined && !keepsSlot) {
      await dropEverywhere(conninfo ?? cursor.source, cursor, cursor.slot, log).catch((error) => {
        if (!(error instanceof WalsieveError)) throw error;
        const remedy = `${error.remedy}. If the source has moved, pass --source. To remove the ` +
          `state alone, pass --keep-slot, and drop slot ${cursor.slot} yourself`;
        throw new WalsieveError(error.code, error.message, remedy, {}, { cause: error });
      });
    }
    const chunks = cursor.progress?.outputs.chunks;
    if (chunks) await dropChunks(chunks, password, log);
    await clearShadow(state.shadowPath);
    state.remove();
    log.info("dropped", `Removed the state in ${state.path}`);
  } finally {
    state.close();
  }
}

/** Tables that are left hold nothing up, as a slot would, so a failure is only a warning. */
async function dropChunks(
  { store, address }: NonNullable<Outputs["chunks"]>,
  password: Secret,
  log: Log,
): Promise<void> {
  const names = `${tableNames(store).join(" and ")} in ClickHouse's database ${address.database}`;
  // A client that has been told to stop makes one attempt, of a few seconds.
  const client = new ClickHouseClient({ address, password, signal: AbortSignal.abort() });
  try {
    await new ChunkTables(client, store).drop();
    log.info("chunks", `Dropped ${names}`);
  } catch (error) {
    if (!(error instanceof WalsieveError)) throw error;
    log.warn({ code: "CHUNK_STORE_LEFT", message: `${error.message}. Drop ${names} yourself` });
  } finally {
    client.close();
  }
}

/** After a failover, any of the hosts may have a slot of that name. One that is down is no obstacle. */
async function dropEverywhere(
  conninfo: string,
  cursor: Cursor,
  slot: string,
  log: Log,
): Promise<void> {
  const { targets } = await resolveSettings(conninfo);
  const unreached: WalsieveError[] = [];
  for (const only of targets) {
    const options = { replication: "physical", only, onWarning: log.warn } as const;
    const connection = await connect(conninfo, options).catch((error) => {
      if (error?.code !== "SOURCE_CONNECTION") throw error;
      unreached.push(error);
    });
    if (connection) await dropSlot(connection, cursor, slot, log);
  }
  if (unreached.length === targets.length) throw unreached[0];
  // With no host named, the targets are only the folders in which one server may be.
  if (targets.every(({ host }) => DEFAULT_SOCKET_FOLDERS.includes(host))) return;
  for (const { message } of unreached) {
    log.warn({
      code: "SLOT_LEFT",
      message: `${message}. If it has slot ${slot}, drop that yourself`,
    });
  }
}

async function dropSlot(
  connection: Connection,
  cursor: Cursor,
  slot: string,
  log: Log,
): Promise<void> {
  try {
    requireSameSystem(connection, await identifySystem(connection), cursor);
    if (!await readReplicationSlot(connection, slot)) {
      return log.info("slot", `There is no slot ${slot} at ${connection.description}`);
    }
    for (const deadline = Date.now() + SLOT_WAIT_MILLISECONDS;; await pause(100)) {
      try {
        await dropReplicationSlot(connection, slot);
        return log.info("slot", `Dropped replication slot ${slot} at ${connection.description}`);
      } catch (error) {
        const isHeld = error instanceof ServerError && error.sqlState === SLOT_IN_USE;
        if (!isHeld || Date.now() > deadline) throw error;
      }
    }
  } finally {
    await connection.close();
  }
}
