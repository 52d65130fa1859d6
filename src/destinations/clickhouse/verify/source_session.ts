// A session on the source or a standby of it, which only reads.

import { WalsieveError } from "../../../base/errors.ts";
import { retry } from "../../../base/retry.ts";
import { pause } from "../../../base/waiting.ts";
import { clock } from "../../../base/clock.ts";
import { explained, TEXT_SETTINGS } from "../../../load/load_session.ts";
import { flushedEnd } from "../../../load/visibility.ts";
import { Watchdog } from "../../../load/watchdog.ts";
import { connect, type Connection, type Parameter, type Row } from "../../../pg/connection.ts";
import { lsnColumn } from "../../../pg/reply.ts";
import { sqlStateOf } from "../../../pg/server_error.ts";
import { isConnectionLoss } from "../../../pg/wire.ts";
import type { Lsn } from "../../../wal/lsn.ts";
import type { FollowedDatabase } from "../../copy.ts";

/** Without the last three, the planner may read a whole table for one range of its blocks. */
const SETTINGS = `${TEXT_SETTINGS}; SET default_transaction_read_only = on; SET lock_timeout = '1s';
  SET enable_seqscan = off; SET jit = off; SET max_parallel_workers_per_gather = 0`;
/** A lock that took too long, a deadlock, or a standby's conflict with recovery. */
const PASSING_STATES = /^(55P03|40P01|40001)/;
const ATTEMPTS = 4;
const POLL_MILLISECONDS = 20;
const WRITERS_MILLISECONDS = 1000;

/**
 * Of the transactions that hold a lock for writing on the tables $1, those that may be committing,
 * and whether each may be waiting for a synchronous standby. Other roles' states may be hidden.
 */
const WRITERS = `
  SELECT virtualtransaction,
    current_setting('synchronous_standby_names') <> '' AND (state IS NULL OR wait_event = 'SyncRep')
  FROM pg_locks LEFT JOIN pg_stat_activity USING (pid)
  WHERE relation = ANY ($1) AND granted AND mode ~ '^(Row|ShareRow|Access)?Exclusive'
    AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
    AND state IS DISTINCT FROM 'idle in transaction'`;

export class SourceSession {
  readonly #database: FollowedDatabase;
  readonly #systemId: bigint;
  #connection: Connection | undefined;
  #watcher: Connection | undefined;
  #watchdog: Watchdog | undefined;

  constructor(database: FollowedDatabase, systemId: bigint) {
    this.#database = database;
    this.#systemId = systemId;
  }

  /** Only once a statement has run. */
  get isStandby(): boolean {
    return this.#connection!.isStandby;
  }

  /** Runs `work` again after a fault that passes. A source that was never reached gets one try. */
  run<Result>(work: (connection: Connection) => Promise<Result>): Promise<Result> {
    const mayPass = (error: unknown, attempt: number): boolean =>
      attempt < ATTEMPTS && this.#connection !== undefined &&
      (!this.#connection.isOpen || isConnectionLoss(error) ||
        PASSING_STATES.test(sqlStateOf(error)));
    const attempt = async (): Promise<Result> => await work(await this.#connect());
    return retry(attempt, { firstMilliseconds: 200, maxMilliseconds: 1000, mayPass })
      .catch((error) => Promise.reject(sqlStateOf(error) === "42501" ? explained(error) : error));
  }

  query(text: string, parameters?: readonly Parameter[]): Promise<Row[]> {
    return this.run((connection) => connection.query(text, parameters));
  }

  /** No commit that a snapshot can see lies at or after this. */
  endLsn(): Promise<Lsn> {
    return this.#lsn("pg_current_wal_insert_lsn");
  }

  /** Like {@link endLsn}, once the WAL up to there is flushed, and so can be streamed. */
  flushedEndLsn(): Promise<Lsn> {
    return this.run(flushedEnd);
  }

  /**
   * A position such that later snapshots see every commit to these tables before it. A commit is in
   * the WAL before it can be seen, and holds its locks until then.
   *
   * `isCertain` is false if one may still be waiting for a synchronous standby.
   */
  async startLsn(oids: readonly number[]): Promise<{ lsn: Lsn; isCertain: boolean }> {
    const lsn = await this.#lsn("pg_current_wal_flush_lsn");
    const deadline = clock.now() + WRITERS_MILLISECONDS;
    const list = (): Promise<Row[]> => this.query(WRITERS, [`{${oids}}`]);
    let writers = this.isStandby ? [] : await list();
    const awaited = new Set(writers.map(([id]) => id));
    while (writers.length > 0 && clock.now() < deadline) {
      await pause(POLL_MILLISECONDS);
      writers = (await list()).filter(([id]) => awaited.has(id));
    }
    return { lsn, isCertain: writers.every(([, mayWait]) => mayWait !== "t") };
  }

  async close(): Promise<void> {
    await this.#connection?.close();
    // The watchdog ends within a second of that. Hanging up on it would put an error in the server's log.
    await this.#watchdog?.hasEndedLoad();
    await this.#watcher?.close();
  }

  /** A standby gives the position that it has replayed. */
  async #lsn(ofPrimary: string): Promise<Lsn> {
    const [[text]] = await this.query(
      `SELECT CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() ELSE ${ofPrimary}() END`,
    );
    return lsnColumn(text);
  }

  async #connect(): Promise<Connection> {
    if (this.#connection?.isOpen) return this.#connection;
    await this.close();
    const { conninfo, log } = this.#database;
    const connection = this.#connection = await connect(conninfo, { onWarning: log.warn });
    await connection.query(SETTINGS);
    await this.#requireFollowed(connection);
    // No time-out covers a COPY that waits to write, as it does when this process is suspended.
    this.#watcher = await connect(conninfo, { only: connection.host });
    this.#watchdog = new Watchdog(this.#watcher, { blocking: 3, stalled: 60 }, () => {});
    await this.#watchdog.start(connection);
    return connection;
  }

  async #requireFollowed(connection: Connection): Promise<void> {
    const [[found]] = await connection.query(
      `SELECT system_identifier || '/' || oid FROM pg_control_system(), pg_database
       WHERE datname = current_database()`,
    );
    const expected = `${BigInt.asIntN(64, this.#systemId)}/${this.#database.oid}`;
    if (found === expected) return;
    throw new WalsieveError(
      "WAL_OTHER_CLUSTER",
      `Expected the state's system and database, ${expected}, found ${found} at ${connection.description}`,
      "Give --source the server that the stream follows, or a standby of it",
    );
  }
}
