// Chooses one file for each segment, where an archive has several timelines or several copies.

import { WalsieveError } from "../base/errors.ts";
import type { Lsn } from "../wal/lsn.ts";
import { type ClusterInfo, requireSameCluster } from "../wal/page.ts";
import { hex8, parseSegmentName } from "../wal/segment_name.ts";
import { type ArchiveFile, archiveFolderOf } from "./listing.ts";
import { isUnwritten, peekHeader, type SegmentFile } from "./segment_file.ts";
import { probe } from "./timeline_scan.ts";
import { readHistory, type TimelineEntry, timelineOfSegment } from "./timelines.ts";

export class LineOfHistory {
  /** @param known The files among which history files are looked for. */
  constructor(readonly cluster: ClusterInfo, readonly known: readonly ArchiveFile[]) {}

  /**
   * Chooses one file for each segment of a timeline and of its ancestors, in order.
   *
   * @param isChecked Whether to refuse two files of one segment that cannot both be right.
   */
  async follow(
    files: readonly SegmentFile[],
    timeline: number,
    isChecked = false,
  ): Promise<SegmentFile[]> {
    const isSingle = files.every((file) => file.timeline === timeline);
    const timelines = isSingle
      ? [{ timeline, fromLsn: 0n }]
      : await this.timelines(files, timeline);
    const size = BigInt(this.cluster.segmentBytes);
    const onLine = files.filter(({ lsn, timeline }) =>
      timelineOfSegment(timelines, lsn + size) === timeline
    );
    const copies = Map.groupBy(onLine, ({ lsn }) => lsn);
    const chosen: SegmentFile[] = [];
    for (const [lsn, [first, ...others]] of [...copies].sort(([a], [b]) => Number(a - b))) {
      let best = first;
      for (const other of others) {
        const preferred = await this.#better(best, other, isChecked);
        const rejected = preferred === best ? other : best;
        const isLonger = isChecked &&
          await this.#mayBeUnfinished(preferred, copies.get(lsn + size)) &&
          await lastRecordLsn(rejected) > await lastRecordLsn(preferred);
        best = isLonger ? rejected : preferred;
      }
      chosen.push(best);
    }
    return chosen;
  }

  /**
   * Whether a file is the last written one of its folder. In a copy of pg_wal that segment may be
   * unfinished, while an archive has all of it.
   */
  async #mayBeUnfinished(file: SegmentFile, next: readonly SegmentFile[] = []): Promise<boolean> {
    const beside = next.find(({ path }) => archiveFolderOf(path) === archiveFolderOf(file.path));
    return !beside || await isUnwritten(beside, this.cluster);
  }

  /** `files` and the nearby segments, on the newest line of history that includes all of `files`. */
  async siblingsOf(
    files: readonly SegmentFile[],
    nearby: readonly ArchiveFile[],
  ): Promise<SegmentFile[]> {
    const { segmentBytes } = this.cluster;
    const all = [
      ...files,
      ...nearby.filter(({ kind }) => kind === "segment")
        .map((file) => ({ ...file, ...parseSegmentName(file.name, segmentBytes) })),
    ];
    const newestTimeline = all.reduce((newest, file) => Math.max(newest, file.timeline), 0);
    const newest = await this.follow(all, newestTimeline);
    const timelineIds = new Map(newest.map(({ lsn, timeline }) => [lsn, timeline]));
    const isOnNewest = files.every(({ lsn, timeline }) => timelineIds.get(lsn) === timeline);
    return isOnNewest ? newest : await this.follow(all, files.at(-1)!.timeline);
  }

  /** The history files that a standby needs to follow these segments. */
  historyFiles(files: readonly SegmentFile[]): ArchiveFile[] {
    return [...new Set(files.map(({ timeline }) => timeline))].flatMap((t) =>
      this.#history(t) ?? []
    );
  }

  hasHistory(timeline: number): boolean {
    return this.#history(timeline) !== undefined;
  }

  #history(timeline: number): ArchiveFile | undefined {
    return this.known.find(({ kind, name }) =>
      kind === "history" && name.startsWith(hex8(timeline))
    );
  }

  /** The timelines that lead to one, oldest first. */
  async timelines(files: readonly SegmentFile[], timeline: number): Promise<TimelineEntry[]> {
    const history = this.#history(timeline);
    if (history) return await readHistory(history.path, timeline);
    // With no history file, each timeline starts in its first segment. The walker checks the joins.
    const timelines: TimelineEntry[] = [];
    const sorted = files.toSorted((a, b) => b.timeline - a.timeline || Number(a.lsn - b.lsn));
    let first = sorted.find((file) => file.timeline === timeline);
    if (!first) throw noSuchTimeline(timeline, files);
    while (first) {
      const child: SegmentFile = first;
      // The child's first page was copied from before the fork. Timelines between the one that this
      // page names and the child are ruled out as its parent.
      const copied = (await peekHeader(child))?.timeline ?? child.timeline;
      const newestParent = Math.min(copied, child.timeline - 1);
      first = sorted.find((file) => file.timeline <= newestParent && file.lsn < child.lsn);
      const fromLsn = copied < child.timeline ? await timelineStartIn(child) : child.lsn;
      timelines.unshift({ timeline: child.timeline, fromLsn });
    }
    return timelines;
  }

  /** Chooses between two files of one segment. */
  async #better(first: SegmentFile, second: SegmentFile, isChecked: boolean): Promise<SegmentFile> {
    if (first.isPartial !== second.isPartial) return first.isPartial ? second : first;
    if (!isChecked) return first;
    if (first.checksum && second.checksum && first.checksum !== second.checksum) {
      throw new WalsieveError(
        "ARCHIVE_CONFLICT",
        `Expected one version of segment ${first.name}, found also ${first.path}`,
        "Remove the one that is not from this cluster's history",
        { file: second.path },
      );
    }
    // A compressed copy beside the plain file may still be being written.
    if (second.path.endsWith(second.name) && first.path.startsWith(second.path)) return second;
    if (second.path.startsWith(first.path)) return first;
    const header = await peekHeader(second);
    if (header) requireSameCluster(this.cluster, header.cluster, first.path, { file: second.path });
    return first;
  }
}

/** Where a timeline's own records start in its first segment. */
async function timelineStartIn(file: SegmentFile): Promise<Lsn> {
  const lsn = await probe(
    file,
    ({ batch, lsn }) => batch.timeline >= file.timeline ? lsn : undefined,
  );
  return lsn ?? file.lsn;
}

/** Where the last sound record of a file starts. */
async function lastRecordLsn(file: SegmentFile): Promise<Lsn> {
  let last = 0n;
  await probe(file, ({ lsn }) => {
    last = lsn;
  });
  return last;
}

function noSuchTimeline(timeline: number, files: readonly SegmentFile[]): WalsieveError {
  const found = [...new Set(files.map((file) => file.timeline))].sort((a, b) => a - b);
  return new WalsieveError(
    "WAL_TIMELINE",
    `Expected segments or the history of timeline ${timeline}, found only ${found.join(", ")}`,
    "Choose one of those with --timeline, or restore the timeline's files",
  );
}
