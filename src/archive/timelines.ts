// Reads timeline history files, and compares lines of history: a timeline with its ancestors.

import { WalsieveError } from "../base/errors.ts";
import { type Lsn, minLsn, parseLsn } from "../wal/lsn.ts";
import { readStart } from "./read_start.ts";

/** A timeline, and the LSN at which it forks from its parent: `TimeLineHistoryEntry` in PostgreSQL. */
export interface TimelineEntry {
  readonly timeline: number;
  readonly fromLsn: Lsn;
}

/** A line of history, oldest first, and the history file of each timeline on it but the first. */
export interface History {
  readonly timelines: readonly TimelineEntry[];
  readonly files: ReadonlyMap<number, Uint8Array>;
}

/** Room for some ten thousand promotions. */
export const MAX_HISTORY_BYTES = 1 << 20;

export async function readHistoryFile(path: string): Promise<Uint8Array> {
  const bytes = await readStart(path, MAX_HISTORY_BYTES + 1);
  if (bytes.length > MAX_HISTORY_BYTES) {
    throw badHistory(path, `at most ${MAX_HISTORY_BYTES} bytes`, "more");
  }
  return bytes;
}

/** The timelines that lead to `timeline`, oldest first, from its history file. */
export async function readHistory(path: string, timeline: number): Promise<TimelineEntry[]> {
  return parseHistory(await readHistoryFile(path), timeline, path);
}

export function parseHistory(content: Uint8Array, timeline: number, path: string): TimelineEntry[] {
  const timelines: TimelineEntry[] = [];
  let fromLsn = 0n;
  const lines = new TextDecoder().decode(content).split(/\r\n?|\n/);
  for (const [index, line] of lines.entries()) {
    const [first, second = ""] = line.trim().split(/\s+/);
    if (first === "" || first.startsWith("#")) continue;
    const parent = /^\d+$/.test(first) ? Number(first) : NaN;
    const switchLsn = parseLsn(second);
    if (
      switchLsn === undefined || !(parent > (timelines.at(-1)?.timeline ?? 0) && parent < timeline)
    ) {
      const expected = `a rising timeline below ${timeline} and an LSN on line ${index + 1}`;
      throw badHistory(path, expected, JSON.stringify(line.slice(0, 80)));
    }
    timelines.push({ timeline: parent, fromLsn });
    fromLsn = switchLsn;
  }
  if (timelines.length === 0) throw badHistory(path, "a line for each parent timeline", "none");
  return [...timelines, { timeline, fromLsn }];
}

/**
 * The timeline whose file holds the segment that ends at `segmentEnd`. A new timeline's first file
 * repeats the old one's bytes up to the fork, so it serves for the whole segment.
 */
export function timelineOfSegment(
  timelines: readonly TimelineEntry[],
  segmentEnd: Lsn,
): number | undefined {
  return timelines.findLast(({ fromLsn }) => fromLsn < segmentEnd)?.timeline;
}

/** The part of a line of history that holds the WAL before `lsn`. */
export function timelinesBefore(timelines: readonly TimelineEntry[], lsn: Lsn): TimelineEntry[] {
  return timelines.filter(({ fromLsn }) => fromLsn < lsn);
}

/** Where two lines of history part, if they do. Each one's last timeline is taken to have no end. */
export function forkOf(
  ours: readonly TimelineEntry[],
  theirs: readonly TimelineEntry[],
): Lsn | undefined {
  for (let index = 0; index < Math.max(ours.length, theirs.length); index++) {
    const [a, b] = [ours.at(index), theirs.at(index)];
    if (a?.timeline === b?.timeline && a?.fromLsn === b?.fromLsn) continue;
    return a && b ? minLsn(a.fromLsn, b.fromLsn) : (a ?? b)!.fromLsn;
  }
  return undefined;
}

function badHistory(file: string, expected: string, found: string): WalsieveError {
  return new WalsieveError(
    "ARCHIVE_BAD_HISTORY",
    `Invalid timeline history: expected ${expected}, found ${found}`,
    "Copy the history file again from the server's pg_wal",
    { file },
  );
}
