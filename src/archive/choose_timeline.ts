// Decides which timeline to follow, where an archive has several.
//
// A failover and a restore drill leave the same kinds of file: a history file, and segments of a new
// timeline. Two things tell them apart. First, a catalog was taken on one line of history (a timeline
// and its ancestors), which rules out lines that forked off earlier. Second, a failed primary commits
// nothing once its successor has begun, while production goes on committing after a drill.

import { WalsieveError, type WarningHandler } from "../base/errors.ts";
import { formatLsn, type Lsn, maxLsn } from "../wal/lsn.ts";
import type { RecordReader } from "../wal/record.ts";
import { formatTime } from "../wal/time.ts";
import type { LineOfHistory } from "./line_of_history.ts";
import type { SegmentFile } from "./segment_file.ts";
import { type Commit, endOf, lastCommit, probe, takeoverTime } from "./timeline_scan.ts";
import { forkOf, type TimelineEntry } from "./timelines.ts";

/** A catalog's place in the cluster's history. */
export interface CatalogPoint {
  /** The catalog reflects every record before this LSN. */
  readonly lsn: Lsn;
  /** Where the last of those records starts, and on which timeline, if that is known. */
  readonly previousLsn?: Lsn;
  readonly timeline?: number;
}

export interface TimelineOptions {
  /** Follow this timeline's history. */
  timeline?: number;
  /** Only a line of history that passes through this catalog's point is followed. */
  catalog?: CatalogPoint;
  /** Where a state folder has got to. A line that passes through it is preferred to the others. */
  resumedAt?: CatalogPoint;
  /** No WAL after this is wanted, so later forks do not matter. */
  endLsn?: Lsn;
  onWarning?: WarningHandler;
}

/** A place in the WAL of one timeline. */
interface Point {
  readonly timeline: number;
  readonly lsn: Lsn;
}

/** A timeline, with the timelines and the files that lead to its end. */
interface Line {
  readonly timeline: number;
  readonly timelines: readonly TimelineEntry[];
  readonly files: readonly SegmentFile[];
}

/** Throws WAL_TIMELINE where the files do not show which line is the cluster's. */
export async function chooseTimeline(
  history: LineOfHistory,
  files: readonly SegmentFile[],
  options: TimelineOptions,
): Promise<number> {
  const timelineIds = [...new Set(files.map(({ timeline }) => timeline))];
  const catalog = options.catalog ?? options.resumedAt;
  const point = catalog && await locate(catalog, timelineIds.length > 1 ? files : [], history);
  const only = options.timeline ?? (timelineIds.length === 1 ? timelineIds[0] : undefined);
  if (only !== undefined) {
    if (options.catalog && point && point.timeline < only) {
      requireOnLine(await history.timelines(files, only), point);
    }
    return only;
  }
  if (point && history.hasHistory(point.timeline)) timelineIds.push(point.timeline);
  const lines: Line[] = [];
  for (const timeline of new Set(timelineIds.sort((a, b) => b - a))) {
    const timelines = await history.timelines(files, timeline);
    lines.push({ timeline, timelines, files: await history.follow(files, timeline) });
  }
  const own = lines.filter(({ timelines }) => !point || passesThrough(timelines, point));
  const candidates = own.length > 0 ? own : lines;
  const [newest] = candidates;
  if (options.catalog && point) requireOnLine(newest.timelines, point);
  // An older line that does not pass through the catalog's point was abandoned before the catalog
  // was taken, so it needs no warning.
  const others = lines.filter((line) =>
    candidates.includes(line) || line.timeline > newest.timeline
  );
  for (const other of others.filter((line) => line !== newest)) {
    await checkSkippedLine(other, newest, candidates.includes(other), history, options);
  }
  return newest.timeline;
}

/** Warns if `other` has commits that `followed` lacks, and throws if the user may have meant `other`. */
async function checkSkippedLine(
  other: Line,
  followed: Line,
  isCandidate: boolean,
  { cluster }: LineOfHistory,
  { endLsn, onWarning }: TimelineOptions,
): Promise<void> {
  const fork = forkBetween(followed.timelines, other.timelines);
  if (endLsn !== undefined && endLsn < fork) return;
  const ownFiles = other.files.filter(({ timeline }) => timeline === other.timeline);
  const theirs = await lastCommit(ownFiles, fork, cluster);
  if (!theirs) return;
  if (isCandidate) {
    const successors = followed.files.filter(({ timeline }) => timeline > other.timeline);
    const takeover = await takeoverTime(successors, other.timeline, cluster);
    if (takeover === undefined || theirs.time > takeover) {
      const ours = await lastCommit(successors, fork, cluster);
      throw ambiguousTimeline(fork, [other, theirs], [followed, ours]);
    }
  }
  const reason = isCandidate ? "was given up for it" : "forked off before the catalog was taken";
  onWarning?.({
    code: "TIMELINE_SKIPPED",
    message: `Following timeline ${followed.timeline}. Timeline ${other.timeline} ${reason}, so ` +
      `its commits from ${formatLsn(fork)} on are left out. The last is ${describe(theirs)}`,
  });
}

/**
 * Finds the timeline that a catalog was taken on. A snapshot of version 0.1.0 does not name it, so
 * the files are searched for the snapshot's last record.
 */
async function locate(
  { lsn, previousLsn = lsn, timeline }: CatalogPoint,
  files: readonly SegmentFile[],
  { cluster }: LineOfHistory,
): Promise<Point | undefined> {
  if (timeline !== undefined) return { timeline, lsn: previousLsn };
  const size = BigInt(cluster.segmentBytes);
  const timelineOfLast = (record: RecordReader): number | undefined =>
    record.lsn === previousLsn && endOf(record) === lsn ? record.batch.timeline : undefined;
  const found = new Set<number>();
  for (const file of files) {
    const holdsIt = file.lsn <= previousLsn && previousLsn < file.lsn + size;
    const candidate = holdsIt ? await probe(file, timelineOfLast) : undefined;
    if (candidate !== undefined) found.add(candidate);
  }
  return found.size === 1 ? { timeline: [...found][0], lsn: previousLsn } : undefined;
}

/** Where two lines fork. Without history files, their lists may start at different timelines. */
function forkBetween(ours: readonly TimelineEntry[], theirs: readonly TimelineEntry[]): Lsn {
  const indexIn = (timelines: readonly TimelineEntry[], wanted: number): number =>
    timelines.findIndex(({ timeline }) => timeline === wanted);
  const shared = ours.findLast(({ timeline }) => indexIn(theirs, timeline) >= 0);
  if (!shared) return maxLsn(ours[0].fromLsn, theirs[0].fromLsn);
  const after = (timelines: readonly TimelineEntry[]): TimelineEntry[] =>
    timelines.slice(indexIn(timelines, shared.timeline) + 1);
  return forkOf(after(ours), after(theirs))!;
}

/** Whether a line includes a point. If its list starts after the point, it is assumed to. */
function passesThrough(timelines: readonly TimelineEntry[], { timeline, lsn }: Point): boolean {
  const there = timelines.findLast(({ fromLsn }) => fromLsn <= lsn);
  return there ? there.timeline === timeline : timelines[0].timeline >= timeline;
}

/** Refuses a line that misses the catalog's point. One that ends on an earlier timeline may lead to it. */
function requireOnLine(timelines: readonly TimelineEntry[], point: Point): void {
  const { timeline } = timelines.at(-1)!;
  if (timeline <= point.timeline || passesThrough(timelines, point)) return;
  throw new WalsieveError(
    "WAL_TIMELINE",
    `The catalog comes from another line of history: it is on timeline ${point.timeline} at ` +
      `${formatLsn(point.lsn)}, which is not on the way to timeline ${timeline}`,
    `Give the segments of timeline ${point.timeline}, with --timeline ${point.timeline}. For ` +
      `timeline ${timeline}, use a catalog that was taken on it, or from before the timelines parted`,
    { lsn: point.lsn },
  );
}

function ambiguousTimeline(
  fork: Lsn,
  [older, olderCommit]: [Line, Commit],
  [newer, newerCommit]: [Line, Commit | undefined],
): WalsieveError {
  const newerEnd = newerCommit
    ? `its last commit is ${describe(newerCommit)}`
    : "it has no commit of its own";
  return new WalsieveError(
    "WAL_TIMELINE",
    `Two lines of history part at ${formatLsn(fork)}, and either may be meant. Timeline ` +
      `${older.timeline} went on with commits, the last ${describe(olderCommit)}. Timeline ` +
      `${newer.timeline} is newer, but may be a restore drill's: ${newerEnd}`,
    `Pass --timeline ${older.timeline} or --timeline ${newer.timeline}. On the primary, ` +
      "SELECT timeline_id FROM pg_control_checkpoint() says which it is on",
    { lsn: fork },
  );
}

function describe({ lsn, time }: Commit): string {
  return `at ${formatLsn(lsn)}, ${formatTime(time)}`;
}
