// The physical slot that keeps the source from recycling WAL which is still needed.

import type { WarningHandler } from "../errors.ts";
import { formatLsn, type Lsn } from "../wal/lsn.ts";
import type { Connection } from "./connection.ts";
import { createReplicationSlot, dropReplicationSlot, readReplicationSlot } from "./replication.ts";

export interface Slot {
  readonly name: string;
  /** It lasts only as long as each connection. */
  readonly isTemporary?: boolean;
}

/** Makes the slot unless it is there and keeps WAL. Returns whether it had to. */
export async function ensureSlot(connection: Connection, slot: Slot): Promise<boolean> {
  const found = await readReplicationSlot(connection, slot.name);
  if (found?.restartLsn !== undefined) return false;
  // One that max_slot_wal_keep_size has invalidated is of no more use.
  if (found) await dropReplicationSlot(connection, slot.name);
  await createReplicationSlot(connection, slot.name, { temporary: slot.isTemporary });
  return true;
}

/** Slots are not replicated, so a standby that has taken over lacks ours. Says where the slot is. */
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
