// Notices when the source no longer has the WAL at the restart point.
//
// A run can be caught up while its restart point lies far back, at the start of an open transaction. If
// max_slot_wal_keep_size then invalidates the slot, the run goes on unharmed, but no other could.

import { pause, unlessAborted } from "../base/waiting.ts";
import { formatLsn, type Lsn, maxLsn, minLsn } from "../wal/lsn.ts";
import { askServer } from "./ask_server.ts";
import type { LiveOptions, LiveWal } from "./live_wal.ts";
import { COST_OF_A_STOP, type SavedPosition } from "./source.ts";

const ROUND_MILLISECONDS = 2000;
/** Where nothing would tell us of a loss, the source is asked once in this many rounds. */
const POLL_ROUNDS = 5;

export class RestartWatch {
  isLost = false;
  /** The end of the source's WAL when it was last asked. */
  serverLsn: Lsn = 0n;
  readonly #options: LiveOptions;
  /** The restart point of the saved cursor. */
  #pointLsn: Lsn;
  /** The furthest that the slot has been told to go. */
  #slotLsn: Lsn = 0n;

  constructor(options: LiveOptions, restartLsn: Lsn) {
    this.#options = options;
    this.#pointLsn = restartLsn;
  }

  /** Where the slot should be. Left at a lost point, it would be invalidated at every checkpoint. */
  slotLsnFor({ restartLsn, doneLsn, readLsn }: SavedPosition): Lsn {
    const lsn = minLsn(this.isLost ? doneLsn : restartLsn, readLsn);
    this.#pointLsn = restartLsn;
    this.#slotLsn = maxLsn(this.#slotLsn, lsn);
    return lsn;
  }

  /** Watches until `ending` aborts. The first connection has shown that the WAL is there. */
  async run(live: LiveWal, ending: AbortSignal): Promise<void> {
    let checked = { connectionCount: live.connectionCount, lsn: this.#pointLsn };
    let roundsAtPoint = 0;
    for (let lastLsn = this.#pointLsn; !ending.aborted; await pause(ROUND_MILLISECONDS, ending)) {
      const now = { connectionCount: live.connectionCount, lsn: this.#pointLsn };
      roundsAtPoint = now.lsn === lastLsn ? roundsAtPoint + 1 : 0;
      lastLsn = now.lsn;
      // The server ends the session that holds a slot before it invalidates the slot.
      const hasReconnected = now.connectionCount !== checked.connectionCount;
      const isBeforeSlot = this.#options.slot === undefined || now.lsn < this.#slotLsn;
      const isUnprotected = !live.isConnected || (isBeforeSlot && now.lsn < live.serverLsn);
      const isPollDue = isUnprotected && roundsAtPoint >= POLL_ROUNDS;
      if (!hasReconnected && !(this.isLost ? now.lsn !== checked.lsn : isPollDue)) continue;
      roundsAtPoint = 0;
      if (await unlessAborted(this.#check(), ending)) checked = now;
      else await pause(POLL_ROUNDS * ROUND_MILLISECONDS, ending);
    }
  }

  /** Returns whether the source answered. */
  async #check(): Promise<boolean> {
    const { conninfo, cluster, slot, archive: folder, onWarning } = this.#options;
    const lsn = this.#pointLsn;
    const claim = { systemId: cluster.systemId, slot: slot?.name, restartLsn: lsn };
    const archive = folder === undefined ? undefined : { folder, cluster };
    const answer = await askServer(conninfo, claim, { archive, alwaysChecksWal: true });
    if (!answer) return false;
    this.serverLsn = answer.lsn;
    if (answer.isRestartLost && !this.isLost) {
      onWarning?.({
        code: "RESTART_POINT_LOST",
        message: `${COST_OF_A_STOP}. It would read from ${formatLsn(lsn)}. Keep walsieve running ` +
          "until the transactions that were open then have ended, and it is healthy again",
      });
    }
    this.isLost = answer.isRestartLost;
    return true;
  }
}
