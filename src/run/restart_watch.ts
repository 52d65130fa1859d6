// Notices when the source no longer has the WAL at the restart point.
//
// A run can be caught up while its restart point lies far back, at the start of an open transaction. If
// max_slot_wal_keep_size then invalidates the slot, the run goes on unharmed, but no other could.

import type { WarningHandler } from "../base/errors.ts";
import { pause, unlessAborted } from "../base/waiting.ts";
import type { LiveWal } from "../sources/live_wal.ts";
import type { WalPlaces } from "../sources/retained_wal.ts";
import { formatLsn, type Lsn, maxLsn, minLsn } from "../wal/lsn.ts";
import { askSource } from "./ask_source.ts";
import type { Progress } from "./cursor.ts";
import { COST_OF_A_STOP } from "./health.ts";
import type { StateFolder } from "./state_folder.ts";

export interface WatchOptions {
  readonly conninfo: string;
  readonly archive: WalPlaces["archive"];
  readonly onWarning: WarningHandler;
}

const ROUND_MILLISECONDS = 2000;
/** Where nothing would tell us of a loss, the source is asked once in this many rounds. */
const POLL_ROUNDS = 5;

export class RestartWatch {
  isLost = false;
  /** The end of the source's WAL when it was last asked. */
  serverLsn: Lsn = 0n;
  readonly #state: StateFolder;
  readonly #options: WatchOptions;
  /** The furthest that the slot has been told to go. */
  #slotLsn: Lsn = 0n;

  constructor(state: StateFolder, options: WatchOptions) {
    this.#state = state;
    this.#options = options;
  }

  /** Where the slot should be. Left at a lost point, it would be invalidated at every checkpoint. */
  slotLsnFor({ points, doneLsn }: Progress, readLsn: Lsn): Lsn {
    const lsn = minLsn(this.isLost ? doneLsn : points[0].lsn, readLsn);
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
      const isBeforeSlot = this.#state.cursor!.slot === undefined || now.lsn < this.#slotLsn;
      const isUnprotected = !live.isConnected || (isBeforeSlot && now.lsn < live.serverLsn);
      const isPollDue = isUnprotected && roundsAtPoint >= POLL_ROUNDS;
      if (!hasReconnected && !(this.isLost ? now.lsn !== checked.lsn : isPollDue)) continue;
      roundsAtPoint = 0;
      if (await unlessAborted(this.#check(), ending)) checked = now;
      else await pause(POLL_ROUNDS * ROUND_MILLISECONDS, ending);
    }
  }

  get #pointLsn(): Lsn {
    return this.#state.cursor!.progress!.points[0].lsn;
  }

  /** Returns whether the source answered. */
  async #check(): Promise<boolean> {
    const { conninfo, archive, onWarning } = this.#options;
    const lsn = this.#pointLsn;
    const answer = await askSource(conninfo, this.#state.cursor!, {
      archive,
      alwaysChecksWal: true,
    });
    if (!answer) return false;
    this.serverLsn = answer.lsn;
    if (answer.isRestartLost && !this.isLost) {
      onWarning({
        code: "RESTART_POINT_LOST",
        message: `${COST_OF_A_STOP}. It would read from ${formatLsn(lsn)}. Keep walsieve running ` +
          "until the transactions that were open then have ended, and it is healthy again",
      });
    }
    this.isLost = answer.isRestartLost;
    return true;
  }
}
