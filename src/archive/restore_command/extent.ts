// Finds out which files an archive has, where they can only be asked for by name.
//
// From a segment that is known to be wanted, it probes at doubling distances and then by halves, so a
// stretch of n segments costs about 2 log n fetches in each direction. The segments in between are
// taken to be there until a read shows otherwise. Timelines are found as PostgreSQL finds them: by
// asking for each next history file.

import type { Lsn } from "../../wal/lsn.ts";
import { historyName, segmentName } from "../../wal/segment_name.ts";
import {
  MAX_HISTORY_BYTES,
  parseHistory,
  type TimelineEntry,
  timelineOfSegment,
} from "../timelines.ts";
import type { Fetcher } from "./fetcher.ts";

/** A place from which WAL is wanted. */
export interface Start {
  readonly timeline: number;
  readonly lsn: Lsn;
  /** Whether the WAL before it may be of use too. */
  readonly looksBack: boolean;
}

/** Segments of one timeline that follow each other, by their numbers. */
interface Stretch {
  readonly timeline: number;
  first: number;
  last: number;
  /** False for a timeline that has ended before the start. */
  readonly mayGrow: boolean;
  isFirstKnown: boolean;
}

export class Extent {
  readonly #fetcher: Fetcher;
  readonly #folder: string;
  readonly #segmentBytes: number;
  readonly #stretches: Stretch[] = [];
  /** The line of history of each timeline whose history file has been read. */
  readonly #lines = new Map<number, readonly TimelineEntry[]>();

  /** @param folder What messages call the archive. */
  constructor(fetcher: Fetcher, folder: string, segmentBytes: number) {
    this.#fetcher = fetcher;
    this.#folder = folder;
    this.#segmentBytes = segmentBytes;
  }

  /** The last segment of the newest timeline, and the one that would follow it. */
  get end(): { last: string; next: string } | undefined {
    const newest = this.#stretches.toSorted((a, b) => a.timeline - b.timeline || a.last - b.last);
    if (newest.length === 0) return undefined;
    const { timeline, last } = newest.at(-1)!;
    return { last: this.#name(timeline, last), next: this.#name(timeline, last + 1) };
  }

  /** Whether a segment lies between two that have been seen. */
  covers(name: string): boolean {
    return this.#stretches.some(({ timeline, first, last }) =>
      this.#name(timeline, first) <= name && name <= this.#name(timeline, last)
    );
  }

  /** The files that are thought to be there, but for the segments that end before `fromLsn`. */
  names(fromLsn: Lsn): string[] {
    const names = new Set([...this.#lines.keys()].map(historyName));
    const { doubtful } = this.#fetcher;
    for (const { timeline, first, last } of this.#stretches) {
      const from = Math.max(first, this.#numberOf(fromLsn));
      for (let number = from; number <= last; number++) names.add(this.#name(timeline, number));
      // A short or damaged file at the end is listed, so that its reader reports it.
      const next = this.#name(timeline, last + 1);
      if (doubtful.includes(next)) names.add(next);
    }
    return [...names].filter((name) => this.#fetcher.failureOf(name) === undefined);
  }

  /** Looks for whatever is not yet known. `chosen` is a timeline that the user has asked for. */
  async explore(starts: readonly Start[], chosen: number | undefined): Promise<void> {
    for (const stretch of this.#stretches) await this.#growForwards(stretch);
    for (const start of starts) {
      await this.#readHistory(start.timeline);
      for (let next = start.timeline + 1; await this.#readHistory(next);) next++;
      if (chosen !== undefined) await this.#readHistory(chosen);
      await this.#exploreFrom(start);
    }
    for (const name of this.#fetcher.doubtful.filter((each) => this.covers(each))) {
      await this.#probe(name);
    }
  }

  async #exploreFrom({ timeline, lsn, looksBack }: Start): Promise<void> {
    const number = this.#numberOf(lsn);
    const line = this.#lines.get(timeline) ?? [{ timeline, fromLsn: 0n }];
    const own = await this.#stretchAt(timeline, number, true);
    if (looksBack) {
      // The start's own segment may not have been archived yet.
      let stretch = own ?? await this.#stretchBefore(number, line, timeline);
      while (stretch && await this.#growBackwards(stretch, line)) {
        stretch = await this.#stretchBefore(stretch.first, line, timeline);
      }
    }
    for (const [later, entries] of this.#lines) {
      if (later <= timeline || this.#stretches.some((each) => each.timeline === later)) continue;
      const fork = this.#numberOf(entries.at(-1)!.fromLsn);
      // Its first segments may have expired.
      if (!await this.#stretchAt(later, fork, true) && fork < number) {
        await this.#stretchAt(later, number, true);
      }
    }
  }

  /** The stretch that has a segment, or undefined if the archive lacks that. */
  async #stretchAt(
    timeline: number,
    number: number,
    mayGrow: boolean,
  ): Promise<Stretch | undefined> {
    const known = this.#stretches.find((each) =>
      each.timeline === timeline && each.first <= number && number <= each.last
    );
    if (known || await this.#probe(this.#name(timeline, number)) === "missing") return known;
    const stretch = { timeline, first: number, last: number, mayGrow, isFirstKnown: false };
    this.#stretches.push(stretch);
    await this.#growForwards(stretch);
    return stretch;
  }

  async #stretchBefore(
    number: number,
    line: readonly TimelineEntry[],
    current: number,
  ): Promise<Stretch | undefined> {
    if (number <= 1) return undefined;
    const timeline = timelineOfSegment(line, BigInt(number) * BigInt(this.#segmentBytes))!;
    await this.#readHistory(timeline);
    return await this.#stretchAt(timeline, number - 1, timeline === current);
  }

  async #growForwards(stretch: Stretch): Promise<void> {
    const { timeline } = stretch;
    while (stretch.mayGrow) {
      stretch.last += await this.#reach((distance) =>
        this.#name(timeline, stretch.last + distance)
      );
      // One lost file, or one failed fetch, must not pass for the end.
      if (await this.#probe(this.#name(timeline, stretch.last + 2)) !== "whole") return;
      stretch.last += 2;
    }
  }

  /** Returns whether the stretch goes back to where its timeline begins. */
  async #growBackwards(stretch: Stretch, line: readonly TimelineEntry[]): Promise<boolean> {
    const { timeline, first } = stretch;
    const begin = this.#numberOf(line.find((entry) => entry.timeline === timeline)!.fromLsn);
    if (!stretch.isFirstKnown) {
      const nameAt = (distance: number): string => this.#name(timeline, first - distance);
      stretch.first -= await this.#reach(nameAt, first - Math.max(begin, 1));
      stretch.isFirstKnown = true;
    }
    return stretch.first <= begin;
  }

  /** A distance, of at most `limit`, at which there is a whole segment with none just beyond it. */
  async #reach(nameAt: (distance: number) => string, limit = Infinity): Promise<number> {
    let [found, lacking] = [0, limit + 1];
    let isDoubling = true;
    while (lacking - found > 1) {
      const distance: number = isDoubling
        ? Math.min(2 * found || 1, limit)
        : Math.floor((found + lacking) / 2);
      if (await this.#probe(nameAt(distance)) === "whole") found = distance;
      else [lacking, isDoubling] = [distance, false];
    }
    return found;
  }

  async #probe(name: string): Promise<"whole" | "other" | "missing"> {
    const file = await this.#fetcher.fetch(name, "probe");
    file?.release();
    return !file ? "missing" : file.segmentBytes ? "whole" : "other";
  }

  /** Returns whether the timeline has a history file. */
  async #readHistory(timeline: number): Promise<boolean> {
    if (timeline === 1 || this.#lines.has(timeline)) return timeline > 1;
    const name = historyName(timeline);
    const file = await this.#fetcher.fetch(name, "probe");
    if (!file) return false;
    const content = file.readAt(0, Math.min(file.bytes, MAX_HISTORY_BYTES));
    file.release();
    const line = parseHistory(content, timeline, `${this.#folder}/${name}`);
    this.#lines.set(timeline, line);
    return true;
  }

  #numberOf(lsn: Lsn): number {
    return Number(lsn / BigInt(this.#segmentBytes));
  }

  #name(timeline: number, number: number): string {
    return segmentName(timeline, BigInt(number) * BigInt(this.#segmentBytes), this.#segmentBytes);
  }
}
