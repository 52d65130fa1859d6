// A server's line of history, and whether it contains what has been read.

import { forkOf, type History, parseHistory, type TimelineEntry } from "../archive/timelines.ts";
import { WalsieveError } from "../base/errors.ts";
import { formatLsn, type Lsn } from "../wal/lsn.ts";
import type { ClusterInfo } from "../wal/page.ts";
import type { Connection } from "../pg/connection.ts";
import { START_ANEW } from "./continuity.ts";
import { type SystemIdentity, timelineHistory } from "../pg/replication.ts";
import { SqlState, sqlStateOf } from "../pg/server_error.ts";

/** The server's history left ours before the point that we had read to. */
export class ForkError extends WalsieveError {
  constructor(readonly forkLsn: Lsn, readonly timeline: number, consequence: string) {
    super(
      "SOURCE_DIVERGED",
      `The source's timeline ${timeline} forked at ${formatLsn(forkLsn)}, ${consequence}`,
      START_ANEW,
      { lsn: forkLsn },
    );
  }
}

export async function fetchHistory(connection: Connection, timeline: number): Promise<History> {
  const files = new Map<number, Uint8Array>();
  if (timeline === 1) return { timelines: [{ timeline, fromLsn: 0n }], files };
  const { fileName, content } = await timelineHistory(connection, timeline);
  const timelines = parseHistory(content, timeline, fileName);
  for (const { timeline: older } of timelines.slice(1, -1)) {
    try {
      files.set(older, (await timelineHistory(connection, older)).content);
    } catch (error) {
      if (sqlStateOf(error) !== SqlState.undefinedFile) throw error;
      // A server that was restored from an archive may lack it, and its lines are known.
      const own = timelines.filter((entry) => entry.timeline <= older);
      const lines = own.slice(1)
        .map(({ fromLsn }, index) => `${own[index].timeline}\t${formatLsn(fromLsn)}\tunknown\n`);
      files.set(older, new TextEncoder().encode(lines.join("")));
    }
  }
  return { timelines, files: files.set(timeline, content) };
}

export function requireSameSystem(
  connection: Connection,
  { systemId }: SystemIdentity,
  expected: Pick<ClusterInfo, "systemId">,
): void {
  if (systemId === expected.systemId) return;
  throw new WalsieveError(
    "WAL_OTHER_CLUSTER",
    `This is another cluster: expected system ${expected.systemId}, found system ${systemId} ` +
      `at ${connection.description}`,
    "Point --source at the first cluster or a standby of it. After initdb, a restored dump or " +
      `pg_upgrade, the state is of no more use. ${START_ANEW}`,
  );
}

/** Throws unless the server has all the WAL up to `reachedLsn`, on the line that we read it on. */
export function requireReached(
  connection: Connection,
  server: SystemIdentity,
  theirs: readonly TimelineEntry[],
  ours: readonly TimelineEntry[],
  reachedLsn: Lsn,
): void {
  const fork = forkOf(ours, theirs);
  const hasForked = fork !== undefined && fork < reachedLsn;
  if (!hasForked && server.lsn >= reachedLsn) return;
  const timeline = ours.at(-1)!.timeline;
  const isOnOurLine = forkOf(ours.slice(0, theirs.length), theirs) === undefined;
  if (hasForked && !isOnOurLine) {
    throw new ForkError(fork, server.timeline, `and WAL was read up to ${formatLsn(reachedLsn)}`);
  }
  const found = `Expected WAL up to ${formatLsn(reachedLsn)} on timeline ${timeline}, but ` +
    `${connection.description} is at ${formatLsn(server.lsn)} on timeline ${server.timeline}`;
  if (connection.isStandby) {
    throw new WalsieveError("SOURCE_CONNECTION", found, "Let that standby catch up");
  }
  throw new WalsieveError(
    "SOURCE_DIVERGED",
    found,
    hasForked
      ? "This is the old primary. Point --source at the server that was promoted"
      : `The source has lost WAL, or was restored from a copy. ${START_ANEW}`,
  );
}
