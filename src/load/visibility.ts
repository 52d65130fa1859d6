// Relates what a session on the source sees to positions in the stream.
//
// On a standby, a commit is visible once it is replayed. On a primary, a commit is in the WAL before it is
// visible, for as long as it waits for a synchronous standby. And it can be visible before it is flushed.

import { pause } from "../base/waiting.ts";
import type { Connection } from "../pg/connection.ts";
import { lsnColumn } from "../pg/reply.ts";
import type { Lsn } from "../wal/lsn.ts";
import { parseSnapshot, sees } from "./cut.ts";

const POLL_MILLISECONDS = 10;

/** Each transaction that may have changed one of the tables $1, with its xid and its subtransactions'. */
const WRITERS = `
  WITH locks AS MATERIALIZED (SELECT * FROM pg_locks WHERE granted)
  SELECT w.relation, string_agg(x.transactionid::text, ',')
  FROM locks w JOIN locks x USING (virtualtransaction)
  WHERE w.relation = ANY ($1) AND w.mode NOT IN ('AccessShareLock', 'RowShareLock')
    AND w.database = (SELECT oid FROM pg_database WHERE datname = current_database())
    AND x.locktype = 'transactionid' AND x.mode = 'ExclusiveLock'
  GROUP BY w.relation, virtualtransaction`;

/** Tells when a table's rows on the source have every commit that the stream had read at one time. */
export class Barrier {
  /** What it waits for. Undefined once it has been passed. */
  obstacle: string | undefined = "the source";
  /** The transactions that were writing the table at the first look, and may have committed unseen. */
  #writers: readonly number[] | undefined;

  /** @param lsn Where the stream was. */
  constructor(readonly table: number, readonly lsn: Lsn) {}

  /** @param isOpen Whether the stream has yet to read a transaction's end, and so will deliver its changes. */
  static async update(
    connection: Connection,
    barriers: readonly Barrier[],
    isOpen: (xid: number) => boolean,
  ): Promise<void> {
    const replayedLsn = await replayedLsnOf(connection);
    const rows = replayedLsn === undefined
      ? await connection.query(WRITERS, [`{${barriers.map(({ table }) => table)}}`])
      : [];
    for (const barrier of barriers) {
      // A commit keeps its locks until it is visible.
      const writers = rows.filter(([table]) => Number(table) === barrier.table)
        .map(([, xids]) => xids!.split(",").map(Number))
        .filter((xids) => !xids.some(isOpen)).flat();
      barrier.#writers = barrier.#writers?.filter((xid) => writers.includes(xid)) ?? writers;
      const [xid] = barrier.#writers;
      if (replayedLsn !== undefined && replayedLsn < barrier.lsn) {
        barrier.obstacle = "the standby to replay what has been streamed";
      } else barrier.obstacle = xid === undefined ? undefined : `transaction ${xid} to end`;
    }
  }
}

/** Whether the session sees these transactions, the last of which commits at `commitLsn`. */
export async function seesCommits(
  connection: Connection,
  xids: Iterable<number>,
  commitLsn: Lsn,
): Promise<boolean> {
  const replayedLsn = await replayedLsnOf(connection);
  if (replayedLsn !== undefined) return replayedLsn > commitLsn;
  const [[text]] = await connection.query("SELECT pg_current_snapshot()");
  const snapshot = parseSnapshot(text!);
  return [...xids].every((xid) => sees(snapshot, xid));
}

/**
 * Returns a position that is beyond every commit that the session has seen. It waits until the WAL is
 * flushed up to there, so that no crash of the source can take back a row that has been read.
 */
export async function flushedEnd(connection: Connection): Promise<Lsn> {
  const replayedLsn = await replayedLsnOf(connection);
  if (replayedLsn !== undefined) return replayedLsn;
  const read = async (position: string): Promise<Lsn> =>
    lsnColumn((await connection.query(`SELECT pg_current_wal_${position}_lsn()`))[0][0]);
  const endLsn = await read("insert");
  for (let polls = 0; await read("flush") < endLsn; polls++) {
    // Taking a transaction ID writes a commit record, which the WAL writer soon flushes.
    if (polls === 0) await connection.query("SELECT pg_current_xact_id()");
    await pause(POLL_MILLISECONDS);
  }
  return endLsn;
}

/** Undefined on a primary. */
async function replayedLsnOf(connection: Connection): Promise<Lsn | undefined> {
  if (!connection.isStandby) return undefined;
  const [[lsn]] = await connection.query(
    "SELECT CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() END",
  );
  return lsn === null ? undefined : lsnColumn(lsn);
}
