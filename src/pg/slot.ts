// The physical slot that keeps the source from recycling WAL which is still needed.

import type { WarningHandler } from "../base/errors.ts";
import { retry } from "../base/retry.ts";
import { formatLsn, type Lsn } from "../wal/lsn.ts";
import type { Connection } from "./connection.ts";
import { createReplicationSlot, dropReplicationSlot, readReplicationSlot } from "./replication.ts";
import { SqlState, sqlStateOf } from "./server_error.ts";

export interface Slot {
  readonly name: string;
  /** Whether the slot is made anew for each connection, and ends with it. */
  readonly isTemporary?: boolean;
}

/** Leaves room for the prefix and a number in a slot's name, which has at most 63 characters. */
const MAX_SUBJECT_LENGTH = 48;
/** The server needs a moment to notice that a session has gone. */
const RELEASE_MILLISECONDS = 5000;

/**
 * Creates `walsieve_SUBJECT`, or `walsieve_SUBJECT_2` and so on if that exists. The name can be known
 * beforehand, because Patroni's `ignore_slots` matches whole names only.
 *
 * @param record Stores a name before its slot is made, so that no slot is ever left unknown.
 */
export async function createNamedSlot(
  connection: Connection,
  subject: string,
  record: (name: string) => Promise<void>,
  onEvent: (event: string, message: string) => void,
): Promise<void> {
  const stem = subject.toLowerCase().replace(/[^a-z0-9]/g, "_").slice(0, MAX_SUBJECT_LENGTH);
  for (let number = 1;; number++) {
    const name = number === 1 ? `walsieve_${stem}` : `walsieve_${stem}_${number}`;
    try {
      if (!await isTaken(connection, name)) {
        await record(name);
        return await createReplicationSlot(connection, name);
      }
    } catch (error) {
      if (sqlStateOf(error) !== SqlState.duplicateObject) throw error;
    }
    onEvent(
      "slot_taken",
      `Slot ${name} exists already, so this state gets another. Another walsieve, running or stopped, ` +
        "probably needs that slot. Drop it only if its state folder is gone for good",
    );
  }
}

async function isTaken(connection: Connection, name: string): Promise<boolean> {
  try {
    return await readReplicationSlot(connection, name) !== undefined;
  } catch (error) {
    // The command refuses a logical slot.
    if (sqlStateOf(error) === SqlState.featureNotSupported) return true;
    throw error;
  }
}

/** Drops a slot that a session may have held until just now. */
export function dropSlotOnceFree(connection: Connection, name: string): Promise<void> {
  return retry(() => dropReplicationSlot(connection, name), {
    firstMilliseconds: 100,
    timeoutMilliseconds: RELEASE_MILLISECONDS,
    mayPass: (error) => sqlStateOf(error) === SqlState.objectInUse,
  });
}

/** Creates the slot unless it exists and keeps WAL. Returns whether it created it. */
export async function ensureSlot(connection: Connection, slot: Slot): Promise<boolean> {
  const found = await readReplicationSlot(connection, slot.name);
  if (found?.restartLsn !== undefined) return false;
  // One that max_slot_wal_keep_size has invalidated is of no more use.
  if (found) await dropReplicationSlot(connection, slot.name);
  await createReplicationSlot(connection, slot.name, { temporary: slot.isTemporary });
  return true;
}

/**
 * Like {@link ensureSlot} for a slot that should exist, with a warning if it did not. Slots are not
 * replicated, so a standby that has been promoted lacks ours.
 */
export async function restoreSlot(
  connection: Connection,
  slot: Slot,
  onWarning?: WarningHandler,
): Promise<{ isNew: boolean; restartLsn: Lsn }> {
  const isNew = await ensureSlot(connection, slot);
  const { restartLsn = 0n } = await readReplicationSlot(connection, slot.name) ?? {};
  if (!isNew || slot.isTemporary) return { isNew, restartLsn };
  onWarning?.({
    code: "SLOT_RECREATED",
    message:
      `Slot ${slot.name} was missing or invalid at ${connection.description}, and has been ` +
      `made again. It keeps WAL from ${formatLsn(restartLsn)} on. ` +
      "If another server had the slot, drop it there",
  });
  return { isNew, restartLsn };
}
