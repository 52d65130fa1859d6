// `walsieve drop`.

import { disk } from "../fs/disk.ts";
import { exists } from "../fs/files.ts";
import { type Log, WalsieveError } from "../base/errors.ts";
import type { FlagValues } from "../destinations/flags.ts";
import { PLUGINS } from "../destinations/registry.ts";
import { valuesFor } from "./destination_choice.ts";
import { connect, type Connection } from "../pg/connection.ts";
import { DEFAULT_SOCKET_FOLDERS } from "../pg/hosts.ts";
import { identifySystem, readReplicationSlot } from "../pg/replication.ts";
import { resolveSettings } from "../pg/settings.ts";
import { dropSlotOnceFree } from "../pg/slot.ts";
import type { Cursor } from "../run/cursor.ts";
import { cursorIn, isInUse, noState, StateFolder } from "../run/state_folder.ts";

export interface DropOptions {
  readonly stateDir: string;
  /** The default is the one in the state. */
  readonly conninfo?: string;
  readonly keepsSlot?: boolean;
  /** The values of the destinations' own flags. */
  readonly flags?: FlagValues;
  readonly log: Log;
}

/** The slot goes first, so that a failure leaves the state that names it. */
export async function drop(options: DropOptions): Promise<void> {
  const { stateDir, conninfo, keepsSlot, flags = {}, log } = options;
  if (!exists(`${stateDir}/cursor`)) throw noState(stateDir);
  await discardDamagedCursor(stateDir, log);
  const state = await StateFolder.open(stateDir);
  try {
    const { cursor } = state;
    if (cursor?.slot !== undefined && !keepsSlot) {
      await dropEverywhere(conninfo ?? cursor.source, cursor, cursor.slot, log).catch((error) => {
        if (!(error instanceof WalsieveError)) throw error;
        const remedy = `${error.remedy}. If the source has moved, pass --source. To remove the ` +
          `state alone, pass --keep-slot, and drop slot ${cursor.slot} yourself`;
        throw new WalsieveError(error.code, error.message, remedy, {}, { cause: error });
      });
    }
    for (const plugin of PLUGINS) await plugin.drop?.(valuesFor(plugin, "drop", flags), state, log);
    state.remove();
    log.info("dropped", `Removed the state in ${state.path}`);
  } finally {
    state.close();
  }
}

/** What such a cursor named cannot be found, but the folder must still be cleared for a fresh start. */
async function discardDamagedCursor(folder: string, log: Log): Promise<void> {
  try {
    cursorIn(folder);
  } catch (error) {
    const isDamaged = error instanceof WalsieveError && error.code === "STATE_INVALID";
    const isStateFolder = exists(`${folder}/lock`);
    if (!isDamaged || !isStateFolder || await isInUse(folder)) throw error;
    log.warn({
      code: "SLOT_LEFT",
      message: `${error.message}. So its slot is not known: find it in pg_replication_slots, ` +
        "and drop it with pg_drop_replication_slot",
    });
    disk.remove(`${folder}/cursor`);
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
    // pg_upgrade and initdb carry no physical slot over, so one of that name would be another state's.
    if ((await identifySystem(connection)).systemId !== cursor.systemId) {
      return log.warn({
        code: "SLOT_LEFT",
        message: `${connection.description} is another cluster now, as after pg_upgrade. ` +
          `If the first one still runs, drop slot ${slot} there yourself`,
      });
    }
    if (!await readReplicationSlot(connection, slot)) {
      return log.info("slot", `There is no slot ${slot} at ${connection.description}`);
    }
    await dropSlotOnceFree(connection, slot);
    log.info("slot", `Dropped replication slot ${slot} at ${connection.description}`);
  } finally {
    await connection.close();
  }
}
