import type { History } from "../../archive/timelines.ts";
import { formatLsn } from "../../wal/lsn.ts";

export function currentTimeline({ timelines }: History): number {
  return timelines.at(-1)!.timeline;
}

/**
 * A timeline's history file, or undefined for the first timeline and those still to come. A standby
 * finds the newest timeline by counting up until a file is missing, so one that the source did not
 * supply, such as an abandoned branch's, gets a stand-in.
 */
export function historyFile(history: History, timeline: number): Uint8Array | undefined {
  if (timeline < 2 || timeline > currentTimeline(history)) return undefined;
  const { timelines, files } = history;
  const original = files.get(timeline);
  if (original) return original;
  const index = timelines.findIndex((entry) => entry.timeline === timeline);
  const lines = timelines.slice(1, index + 1)
    .map(({ fromLsn }, parent) => `${timelines[parent].timeline}\t${formatLsn(fromLsn)}\n`);
  return new TextEncoder().encode(`# Written by walsieve.\n${lines.join("")}`);
}
