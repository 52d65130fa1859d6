// Whether the WAL at a position can still be had, from the server or from an archive.

import { readArchived } from "../archive/gap_filler.ts";
import { type TimelineEntry, timelinesBefore } from "../archive/timelines.ts";
import { within } from "../base/waiting.ts";
import type { Lsn } from "../wal/lsn.ts";
import type { ClusterInfo } from "../wal/page.ts";
import type { Connection } from "../pg/connection.ts";
import { startReplication } from "../pg/replication.ts";
import { isWalRemoved } from "../pg/server_error.ts";

export interface WalPlaces {
  readonly connection: Connection;
  /** The end of the server's WAL, and the timelines that lead there. */
  readonly serverLsn: Lsn;
  readonly timelines: readonly TimelineEntry[];
  readonly archive?: { readonly folder: string; readonly cluster: ClusterInfo };
}

/** Waiting longer than this for unwanted WAL to arrive costs more than a new connection. */
const DISCARD_MILLISECONDS = 1000;

/**
 * Says where the segment that holds `lsn` is. The server is asked to send it, because a slot's position
 * proves nothing: `wal_keep_size` may keep more, and a slot that was moved back may keep less. If the
 * server refuses, it also drops the session's temporary slots. On a slow link, the connection is closed.
 */
export async function findSegment(
  { connection, serverLsn, timelines, archive }: WalPlaces,
  lsn: Lsn,
): Promise<"server" | "archive" | "nowhere"> {
  const { timeline } = timelinesBefore(timelines, lsn + 1n).at(-1)!;
  if (lsn >= serverLsn || await serverHas(connection, lsn, timeline)) return "server";
  if (archive === undefined) return "nowhere";
  for await (
    const _bytes of readArchived(archive.folder, archive.cluster, timelines, lsn, serverLsn)
  ) {
    return "archive";
  }
  return "nowhere";
}

async function serverHas(connection: Connection, lsn: Lsn, timeline: number): Promise<boolean> {
  try {
    const stream = await startReplication(connection, { lsn, timeline });
    await stream.next();
    const hasStopped = await within(DISCARD_MILLISECONDS, stream.stop().then(() => true));
    if (!hasStopped) await connection.close();
    return true;
  } catch (error) {
    if (isWalRemoved(error)) return false;
    throw error;
  }
}
