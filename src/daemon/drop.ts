// `walsieve drop`.

import { WalsieveError } from "../errors.ts";
import { pause } from "../pause.ts";
import { clearShadow } from "../shadow/shadow.ts";
import { connect, type Connection, ServerError } from "../source/connection.ts";
import { DEFAULT_SOCKET_FOLDERS } from "../source/hosts.ts";
import { dropReplicationSlot, identifySystem, readReplicationSlot } from "../source/replication.ts";
import { requireSameSystem } from "../source/server_history.ts";
import { resolveSettings } from "../source/settings.ts";
import { tableNames } from "../toast/chunks/tables.ts";
import type { Cursor } from "./cursor.ts";
import type { Log } from "./job.ts";
import { cursorIn, noState, StateFolder } from "./state_folder.ts";

export interface DropOptions {
  readonly stateDir: string;
  /** The default is the one in the state. */
  readonly conninfo?: string;
  readonly keepsSlot?: boolean;
  readonly log: Log;
}

/** The server needs a moment to notice that a killed run has gone. */
const SLOT_WAIT_MILLISECONDS = 5000;
const SLOT_IN_USE = "55006";

/** The slot goes first, so that a failure leaves the state that names it. */
export async function drop({ stateDir, conninfo, keepsSlot, log }: DropOptions): Promise<void> {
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
    await clearShadow(state.shadowPath);
    state.remove();
    log.info("dropped", `Removed the state in ${state.path}`);
    const store = cursor.progress?.outputs.chunks?.store;
    if (store === undefined) return;
    log.info("chunks", `In ClickHouse, ${tableNames(store).join(" and ")} can now be dropped`);
  } finally {
    state.close();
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
    const connection = await connect(conninfo, {
      replication: "physical",
      only,
      onWarning: log.warn,
    })
      .catch((error) =>
        error?.code === "SOURCE_CONNECTION" ? void unreached.push(error) : Promise.reject(error)
      );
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
