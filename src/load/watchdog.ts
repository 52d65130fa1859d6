// Ends a load's session if it holds up the source.
//
// The watchdog is a loop that runs on the server, in a second session. So it also works while walsieve
// is blocked, stopped or cut off. No time-out would do: none covers a COPY that waits to write.

import { WalsieveError, type WarningHandler } from "../base/errors.ts";
import { within } from "../base/waiting.ts";
import type { Connection } from "../pg/connection.ts";
import { numberColumn } from "../pg/reply.ts";
import { SqlState, sqlStateOf } from "../pg/server_error.ts";
import { isConnectionLoss } from "../pg/wire.ts";

export interface LoadLimits {
  /** For how many seconds other sessions may wait for the load. */
  blocking: number;
  /** For how many seconds on end the load's session may wait for walsieve. */
  stalled: number;
}

export const FIRST_LOAD_LIMITS: Readonly<LoadLimits> = { blocking: 5, stalled: 60 };
/** The limits never grow beyond these, even if a load then never finishes. */
const MAX_LOAD_LIMITS: Readonly<LoadLimits> = { blocking: 20, stalled: 480 };

const OUTCOME_MILLISECONDS = 5000;
/** The class of SQLSTATE for a query that was cancelled, or a session that was terminated. */
const OPERATOR_INTERVENTION = "57";

/** The watchdog has ended a load, which should be tried again. */
export class LoadGaveWay extends Error {}

export class Watchdog {
  readonly #watcher: Connection;
  readonly #limits: LoadLimits;
  readonly #onWarning: WarningHandler;
  /** Resolves, once the load's session has gone, to whether the watchdog ended it. */
  #outcome = Promise.resolve(false);

  /**
   * @param watcher A session of the load's role on the load's server.
   * @param limits A limit that a load runs into is doubled for the next attempt, up to a maximum.
   */
  constructor(watcher: Connection, limits: LoadLimits, onWarning: WarningHandler) {
    this.#watcher = watcher;
    this.#limits = limits;
    this.#onWarning = onWarning;
  }

  /** Watches until the session has gone. The watcher takes no other query meanwhile. */
  async start(load: Connection): Promise<void> {
    // The loop's snapshots would hold up a standby's replay. A standby ends by itself a session that does.
    if (load.isStandby) {
      const limit = `'${this.#limits.stalled}s'`;
      await load.query(
        `SET idle_in_transaction_session_timeout = ${limit}; SET tcp_user_timeout = ${limit}`,
      );
      return;
    }
    const [[pid]] = await load.query("SELECT pg_backend_pid()");
    this.#outcome = this.#watch(numberColumn(pid)).catch((error) =>
      this.#handleFailure(error, load)
    );
    // From here on, a pause is for the watchdog to judge.
    await load.query("SET idle_in_transaction_session_timeout = 0; SET tcp_user_timeout = 0");
  }

  /** Whether the watchdog ended the load. Call it once the load's session has been lost. */
  async hasEndedLoad(): Promise<boolean> {
    return await within(OUTCOME_MILLISECONDS, this.#outcome) ?? false;
  }

  async #watch(pid: number): Promise<boolean> {
    const limits = this.#limits;
    await this.#watcher.query(watchingLoop(pid, limits));
    const [[reached]] = await this.#watcher.query(
      "SELECT current_setting('walsieve.limit_reached', true)",
    );
    if (reached !== "blocking" && reached !== "stalled") return false;
    const reason = reached === "blocking"
      ? `other sessions had waited for it for ${limits.blocking} s`
      : `it had not moved for ${limits.stalled} s`;
    const isAtMaximum = limits[reached] >= MAX_LOAD_LIMITS[reached];
    if (!isAtMaximum) limits[reached] *= 2;
    const remedy = reached === "blocking"
      ? "Hold off DDL on these tables until it is done, or choose fewer tables at first"
      : "Make the destination take its rows without such pauses";
    this.#onWarning({
      code: "LOAD_RETRY",
      message: `The load has given up its locks and its snapshot, because ${reason}. ` +
        `It will begin again, with a limit of ${limits[reached]} s${
          isAtMaximum ? `. ${remedy}` : ""
        }`,
    });
    return true;
  }

  /** Ends a load whose watchdog was interrupted, and returns whether it did. */
  async #handleFailure(error: unknown, load: Connection): Promise<boolean> {
    if (!(error instanceof WalsieveError)) throw error;
    if (isConnectionLoss(error) || sqlStateOf(error).startsWith(OPERATOR_INTERVENTION)) {
      if (!load.isOpen) return false;
      await load.close();
      this.#onWarning({
        code: "LOAD_RETRY",
        message: "The load has given up its locks and its snapshot, because the session that " +
          `watches it was interrupted: ${error.message}. It will begin again${adviceFor(error)}`,
      });
      return true;
    }
    this.#onWarning({
      code: "LOAD_UNWATCHED",
      message: `DDL will wait for this load, because its watchdog failed: ${error.message}. ` +
        "It needs the language plpgsql and the function pg_terminate_backend",
    });
    return false;
  }
}

/** A shutdown ends a session with the same error as pg_terminate_backend. A crash sends none. */
function adviceFor(interruption: WalsieveError): string {
  const advice = "a job may be ending long queries: exempt walsieve's role from it";
  switch (sqlStateOf(interruption)) {
    case SqlState.queryCanceled:
      return `. Unless someone cancelled it by hand, ${advice}`;
    case SqlState.adminShutdown:
      return `. A restart of the source does this, and needs no remedy. If there was none, ${advice}`;
    default:
      return " once the source can be reached";
  }
}

/**
 * Looks once a second, and ends at once with the session. Waits for the load's locks are added up, so that DDL which retries under a
 * lock_timeout gets through too. COMMIT gives up the loop's own snapshot, and refreshes the statistics.
 */
function watchingLoop(pid: number, limits: LoadLimits): string {
  return `DO $walsieve_watchdog$
DECLARE
  started timestamptz := (SELECT backend_start FROM pg_stat_activity WHERE pid = ${pid});
  seen record;
  last_progress text;
  blocking int := 0;
  stalled int := 0;
BEGIN
  LOOP
    COMMIT;
    SELECT wait_event_type = 'Client' AND state <> 'idle' AS waits_for_us,
        concat(state_change, ' ', bytes_processed) AS progress
      INTO seen FROM pg_stat_activity LEFT JOIN pg_stat_progress_copy USING (pid)
      WHERE pid = ${pid} AND backend_start = started;
    EXIT WHEN NOT FOUND;
    stalled := CASE WHEN seen.waits_for_us AND seen.progress = last_progress THEN stalled + 1 ELSE 0 END;
    last_progress := seen.progress;
    IF EXISTS (
      SELECT FROM pg_locks WHERE CASE WHEN NOT granted AND locktype IN ('relation', 'virtualxid')
        THEN ${pid} = ANY (pg_blocking_pids(pid)) END
    ) THEN
      blocking := blocking + 1;
    END IF;
    IF blocking >= ${limits.blocking} OR stalled >= ${limits.stalled} THEN
      PERFORM set_config('walsieve.limit_reached',
        CASE WHEN stalled >= ${limits.stalled} THEN 'stalled' ELSE 'blocking' END, false);
      PERFORM pg_terminate_backend(${pid}, 1000);
    ELSE
      FOR step IN 1..10 LOOP
        PERFORM pg_sleep(0.1), pg_stat_clear_snapshot();
        EXIT WHEN NOT EXISTS (SELECT FROM pg_stat_get_activity(${pid}));
      END LOOP;
    END IF;
  END LOOP;
END $walsieve_watchdog$`;
}
