// A session on the source that reads tables in short transactions, beside a running stream.

import { type Log, WalsieveError } from "../base/errors.ts";
import type { Mirror } from "../catalog/mirror.ts";
import { connect, type Connection, withConnection } from "../pg/connection.ts";
import { sqlStateOf } from "../pg/server_error.ts";
import { explained, requireFollowed, TEXT_SETTINGS } from "./load_session.ts";
import { flushedEnd } from "./visibility.ts";
import { FIRST_LOAD_LIMITS, Watchdog } from "./watchdog.ts";

/** The source cannot give a table's rows just now, and nothing is wrong. The message says what it awaits. */
export class NotYet extends Error {}

/** The SQLSTATEs of a cancelled query, a standby's conflict with recovery, and a lack of resources. */
const PASSING_STATES = /^(57|40|53)/;

/** Whether a fault of the source usually passes. */
export function isPassing(error: unknown): boolean {
  const isLoss = error instanceof WalsieveError && error.code === "SOURCE_CONNECTION";
  return isLoss || PASSING_STATES.test(sqlStateOf(error));
}

export interface RangeSource {
  readonly conninfo: string;
  /** It has the database's name, as far as the stream knows it. */
  readonly mirror: Mirror;
  /** The newest timeline of the server that the stream follows. */
  readonly timeline: () => number | undefined;
  readonly log: Log;
}

/** While we queue for one lock, we hold up the DDL that waits for those that we have. */
const SETTINGS = `${TEXT_SETTINGS}; SET lock_timeout = '1s'; SET enable_tidscan = on;
  SET max_parallel_workers_per_gather = 0; SET jit = off; SET default_transaction_isolation = 'read committed'`;

/** The SQLSTATEs that DDL causes: a lock that takes too long, a deadlock, or a name that has just gone. */
const DDL_STATES = /^(55P03|40P01|42P01|3F000|22012)/;
const IDLE_MILLISECONDS = 5000;

/** It connects when it is used, and hangs up when it has been idle for a while. */
export class RangeSession {
  readonly #source: RangeSource;
  readonly #limits = { ...FIRST_LOAD_LIMITS };
  /** The session that reads, and then the one that watches it. */
  #connections: Connection[] = [];
  #watchdog: Watchdog | undefined;
  #idleTimer: ReturnType<typeof setTimeout> | undefined;
  #isClosed = false;

  constructor(source: RangeSource) {
    this.#source = source;
  }

  /** Calls must not overlap. Whatever `work` throws, it holds nothing on the source afterwards. */
  async use<Result>(work: (connection: Connection) => Promise<Result>): Promise<Result> {
    clearTimeout(this.#idleTimer);
    try {
      return await work(this.#connections[0]?.isOpen ? this.#connections[0] : await this.#open());
    } catch (error) {
      const isByDdl = DDL_STATES.test(sqlStateOf(error));
      const isUsable = (isByDdl || error instanceof NotYet) && this.#connections.length === 2;
      if (isUsable) await this.#connections[0].query("ROLLBACK").catch(() => this.hangUp());
      else await this.hangUp();
      throw isByDdl ? new NotYet("DDL on it to end") : explained(error);
    } finally {
      if (!this.#isClosed) this.#idleTimer = setTimeout(() => this.hangUp(), IDLE_MILLISECONDS);
    }
  }

  /** For work that is in the middle of a COPY: waits until no crash of the source can undo what that sees. */
  async awaitFlush(): Promise<void> {
    const [reader] = this.#connections;
    if (!reader || reader.isStandby) return;
    const { database, host: only } = reader;
    await withConnection(this.#source.conninfo, { database, only }, flushedEnd);
  }

  /** Ends any work that is under way. The next use connects again. */
  async hangUp(): Promise<void> {
    clearTimeout(this.#idleTimer);
    const [reader, watcher] = this.#connections.splice(0);
    const watchdog = this.#watchdog;
    this.#watchdog = undefined;
    await reader?.close();
    // The watchdog ends soon after that. Hanging up on it would put an error in the server's log.
    await watchdog?.hasEndedLoad();
    await watcher?.close();
  }

  close(): Promise<void> {
    this.#isClosed = true;
    return this.hangUp();
  }

  async #open(): Promise<Connection> {
    const { conninfo, mirror, log } = this.#source;
    await this.hangUp();
    // The connection string keeps the name that the database had at the start.
    const database = mirror.view(0).databases().find(({ oid }) => oid === mirror.database)?.name;
    const connection = this.#keep(await connect(conninfo, { database }));
    await requireFollowed(connection, mirror.cluster.systemId, mirror.database!);
    await this.#requireTimeline(connection);
    await connection.query(SETTINGS);
    const watcher = this.#keep(await connect(conninfo, { database, only: connection.host }));
    this.#watchdog = new Watchdog(watcher, this.#limits, log.warn);
    await this.#watchdog.start(connection);
    return connection;
  }

  #keep(connection: Connection): Connection {
    this.#connections.push(connection);
    if (this.#isClosed) throw new NotYet("the next run");
    return connection;
  }

  /** A primary on another timeline has rows that the stream will never hear of. */
  async #requireTimeline(connection: Connection): Promise<void> {
    if (connection.isStandby) return;
    const [[segment]] = await connection.query("SELECT pg_walfile_name(pg_current_wal_lsn())");
    const [found, expected] = [parseInt(segment!.slice(0, 8), 16), this.#source.timeline()];
    if (found === expected) return;
    throw new WalsieveError(
      "SOURCE_CONNECTION",
      `Expected to load from a server on the stream's timeline ${expected}, found ` +
        `${connection.description} on timeline ${found}`,
      "Point --load-source at the source, or at a standby of it",
    );
  }
}
