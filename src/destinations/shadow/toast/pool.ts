// A few sessions on the shadow. Each waits until replay is far enough before it reads.

import { WalsieveError } from "../../../base/errors.ts";
import { pause, Reminder } from "../../../base/waiting.ts";
import type { Connection } from "../../../pg/connection.ts";
import { SqlState, sqlStateOf } from "../../../pg/server_error.ts";
import { formatLsn, type Lsn, parseLsn } from "../../../wal/lsn.ts";
import type { ToastCounts } from "../../../toast/counts.ts";
import type { Dialect } from "./dialect.ts";

export interface PoolOptions {
  readonly dialect: Dialect;
  readonly counts: ToastCounts;
  readonly connect: () => Promise<Connection>;
  /** How far the shadow has replayed, as far as can be told without a session. */
  readonly progress: () => Lsn;
  /** Whether it has been given WAL that it has yet to replay. */
  readonly isBehind: () => boolean;
  /** Told now and then what a read is waiting for. */
  readonly onWait: (message: string) => void;
}

interface Session {
  connection?: Connection;
  /** A shadow that crashes comes back behind where it was, so this holds for one connection only. */
  replayedLsn: Lsn;
}

/** A socket holds only about 200 kB, so it takes several to keep the shadow busy while rows are printed. */
const POOL_SIZE = 4;
const MAX_STALL_MILLISECONDS = 600_000;
/** A query that loses its connection more often than this is taken to be crashing the shadow. */
const MAX_CUT_QUERIES = 20;
/** Conflicts with recovery, too many connections, and a cancelled statement. */
const PASSING_STATES = /^(40001|40P01|53300|57014)/;

export class Pool {
  readonly #options: PoolOptions;
  readonly #sessions = Array.from({ length: POOL_SIZE }, (): Session => ({ replayedLsn: 0n }));
  readonly #idle = [...this.#sessions];
  readonly #waiting: ((session: Session) => void)[] = [];
  readonly #closing = new AbortController();

  constructor(options: PoolOptions) {
    this.#options = options;
  }

  /** Does work that can be repeated, on a shadow that has replayed the record at `pastLsn`. */
  async run<Result>(
    pastLsn: Lsn,
    work: (connection: Connection) => Promise<Result>,
  ): Promise<Result> {
    const { counts } = this.#options;
    counts.fetches_queued++;
    const session = this.#idle.pop() ??
      await new Promise<Session>((take) => this.#waiting.push(take));
    counts.fetches_queued--;
    counts.connections_busy++;
    try {
      return await this.#persist(session, pastLsn, work);
    } finally {
      counts.connections_busy--;
      const next = this.#waiting.shift();
      if (next) next(session);
      else this.#idle.push(session);
    }
  }

  async close(): Promise<void> {
    this.#closing.abort();
    for (const { connection } of this.#sessions) await connection?.close();
  }

  async #persist<Result>(
    session: Session,
    pastLsn: Lsn,
    work: (connection: Connection) => Promise<Result>,
  ): Promise<Result> {
    const { dialect, counts, connect, isBehind, progress } = this.#options;
    const replay = new ReplayWait(this.#options, pastLsn, this.#closing.signal);
    let wasDenied = false;
    for (let cutQueries = 0;; await replay.wait(50)) {
      let isWorking = false;
      const wasBehind = isBehind();
      const startLsn = progress();
      try {
        if (!session.connection) {
          session.connection = await connect();
          session.replayedLsn = 0n;
          await dialect.probe(session.connection);
        }
        if (session.replayedLsn <= pastLsn) await this.#awaitReplay(session, pastLsn, replay);
        isWorking = true;
        return await work(session.connection!);
      } catch (error) {
        await session.connection?.close();
        session.connection = undefined;
        if (isWorking) counts.fetch_errors++;
        // The name or the right that a login lacks may be in WAL that is still to be replayed, or
        // that was replayed during this attempt.
        const mayHaveChanged = wasBehind || isBehind() || progress() !== startLsn;
        if (mayHaveChanged && error instanceof WalsieveError && error.code === "SHADOW_SETUP") {
          continue;
        }
        // Replay may have revoked this role's rights since it logged in. A new login may pick another.
        if (isWorking && !wasDenied && sqlStateOf(error) === SqlState.insufficientPrivilege) {
          wasDenied = true;
          continue;
        }
        if (!mayPass(error) || (isWorking && ++cutQueries > MAX_CUT_QUERIES)) throw error;
      }
    }
  }

  /** Replay is checked before the read: a query takes its snapshot before it could check anything. */
  async #awaitReplay(session: Session, pastLsn: Lsn, replay: ReplayWait): Promise<void> {
    const { counts } = this.#options;
    for (let tries = 0;; tries++) {
      const start = performance.now();
      const [[text]] = await session.connection!.query("SELECT pg_last_wal_replay_lsn()");
      session.replayedLsn = parseLsn(text ?? "") ?? 0n;
      counts.replay_wait_bytes = Math.max(0, Number(pastLsn - session.replayedLsn));
      if (session.replayedLsn > pastLsn) return;
      if (tries === 0) counts.replay_waits++;
      await replay.wait(Math.min(tries, 20), session.replayedLsn);
      counts.replay_wait_seconds += (performance.now() - start) / 1000;
    }
  }
}

/** Pauses between tries, reports a long wait, and fails once replay has stood still for ten minutes. */
class ReplayWait {
  readonly #reminder = new Reminder();
  #lsn: Lsn | undefined;
  #movedAt = performance.now();

  constructor(
    readonly options: PoolOptions,
    readonly pastLsn: Lsn,
    readonly closing: AbortSignal,
  ) {}

  /** @param askedLsn What a session says. A shadow reports nothing while it replays its own WAL. */
  async wait(milliseconds: number, askedLsn?: Lsn): Promise<void> {
    await pause(milliseconds, this.closing);
    this.closing.throwIfAborted();
    const now = performance.now();
    const lsn = askedLsn ?? this.options.progress();
    if (lsn !== this.#lsn) this.#movedAt = now;
    this.#lsn = lsn;
    if (!this.#reminder.take()) return;
    const [wanted, reached] = [this.pastLsn, lsn].map(formatLsn);
    const state = `the shadow to open and replay past ${wanted}; it is at ${reached}`;
    if (now - this.#movedAt < MAX_STALL_MILLISECONDS) {
      return this.options.onWait(`Waiting for ${state}`);
    }
    throw new WalsieveError(
      "SHADOW_FAILED",
      `A read has waited ten minutes with no progress for ${state}`,
      "See the shadow's postgres.log, end any query of your own on it, and run again",
    );
  }
}

function mayPass(error: unknown): boolean {
  if (PASSING_STATES.test(sqlStateOf(error))) return true;
  return error instanceof WalsieveError && error.code === "SOURCE_CONNECTION";
}
